"""`--inputs` and `--outputs`: the part of a graph between named tensors."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx

from edgekit.errors import InputError, choices_hint
from edgekit.source.ordering import names_read, running_order
from edgekit.source.reading import all_graphs, subgraphs

NamesOption = str | Sequence[str]


@dataclass(frozen=True)
class Cut:
    """The new edges, typed as far as is known. With none on a side, that side stays."""

    inputs: tuple[onnx.ValueInfoProto, ...] = ()
    outputs: tuple[onnx.ValueInfoProto, ...] = ()

    def apply(self, graph: onnx.GraphProto) -> None:
        if self.outputs:
            graph.ClearField("output")
            graph.output.extend(self.outputs)
        fed = {value.name: value for value in self.inputs}
        for node in graph.node:
            node.output[:] = [f"{name} (cut off)" if name in fed else name for name in node.output]
        needed = {value.name for value in graph.output}
        for position in running_order(graph.node, needed):
            needed.update(names_read(graph.node[position]))
        if unused := sorted(set(fed) - needed):
            raise InputError(f"no output depends on `{unused[0]}`", "take it out of `--inputs`")
        kept = [value for value in graph.input if value.name in needed and value.name not in fed]
        graph.ClearField("input")
        graph.input.extend([*fed.values(), *kept])


def plan_cut(model: onnx.ModelProto, inputs: NamesOption, outputs: NamesOption) -> Cut | None:
    if not inputs and not outputs:
        return None
    graph = model.graph
    known = [*(value.name for value in graph.input), *(name for node in graph.node for name in node.output if name)]
    fed, read = _names(inputs, "inputs", known), _names(outputs, "outputs", known)
    types = _tensor_types(model)
    unknown = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    return Cut(
        tuple(onnx.helper.make_value_info(name, types.get(name, unknown)) for name in fed),
        tuple(onnx.ValueInfoProto(name=name, type=types.get(name)) for name in read),
    )


def _names(option: NamesOption, flag: str, known: Sequence[str]) -> list[str]:
    names = []
    for text in [option] if isinstance(option, str) else option:
        names += [text] if text in known else [name.strip() for name in str(text).split(",")]
    if missing := [name for name in names if name not in known]:
        raise InputError(f"`--{flag}` names `{missing[0]}`, which is not a tensor", choices_hint(missing[0], known))
    return list(dict.fromkeys(names))


def _tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Inferred afresh, since declared shapes may be stale. Behind a custom operator only those are to be had."""
    declared = [*model.graph.value_info, *model.graph.output]
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for field in ("value_info", "output", "node"):
        bare.graph.ClearField(field)
    produced = [name for node in model.graph.node for name in node.output]
    bare.graph.node.extend(model.graph.node[index] for index in running_order(model.graph.node, produced))
    inferred = onnx.shape_inference.infer_shapes(bare).graph.value_info
    found = (*declared, *inferred, *model.graph.input)
    return {value.name: value.type for value in found if value.type.tensor_type.elem_type}


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def flag_that_cuts_off(graph: onnx.GraphProto, refused: Collection[str], computed: Collection[str]) -> str | None:
    """The flag that keeps the larger part without these nodes. `computed` names the tensors that are not constant."""

    def is_refused(node: onnx.NodeProto) -> bool:
        inner = (other for body in subgraphs(node) for nested in all_graphs(body) for other in nested.node)
        return any(node_name(one) in refused for one in (node, *inner))

    results = [value.name for value in graph.output]
    nodes = [graph.node[index] for index in running_order(graph.node, results)]
    spoilt: set[str] = set()
    ends = []
    for node in nodes:
        if is_refused(node) or spoilt.intersection(names_read(node)):
            ends += [name for name in names_read(node) if name in computed and name not in spoilt]
            spoilt.update(node.output)
    ends += [name for name in results if name not in spoilt]
    made = [name for node in nodes if is_refused(node) for name in node.output]
    others = [node for node in nodes if not is_refused(node)]
    after = [others[index] for index in running_order(others, results)]
    read = {name for node in after for name in names_read(node)}
    starts = [] if set(made).intersection(results) else [name for name in made if name in read]

    before = len(running_order(nodes, ends))
    flag, names = ("--inputs", starts) if starts and len(after) > before else ("--outputs", ends)
    return " ".join(f"{flag} {shlex.quote(name)}" for name in dict.fromkeys(names)) or None
