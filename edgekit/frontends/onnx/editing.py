"""Edits an ONNX model in memory: cuts it at `--inputs` and `--outputs`, or tidies it so that a runtime loads it."""

import math
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from edgekit.errors import InputError
from edgekit.frontends.onnx import reading
from edgekit.frontends.onnx.reading import all_graphs, names_read, needed_nodes, running_order
from edgekit.source.flags import NamesOption, parse_names

_WIDELY_READ_OPSET = 21
_LAYER_WORDS = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_BULK = 0.8  # of the layers, and of the weights


@dataclass(frozen=True)
class Cut:
    """The new inputs and outputs, typed as far as is known. With none on a side, that side stays."""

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
        needed.update(name for node in needed_nodes(graph) for name in names_read(node))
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
    fed, read = parse_names(inputs, "inputs", known), parse_names(outputs, "outputs", known)
    types = _tensor_types(model)
    unknown = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    return Cut(
        tuple(onnx.helper.make_value_info(name, types.get(name, unknown)) for name in fed),
        tuple(onnx.ValueInfoProto(name=name, type=types.get(name)) for name in read),
    )


def _tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Inferred afresh, since declared shapes may be stale. Behind a custom operator only those are to be had."""
    declared = [*model.graph.value_info, *model.graph.output]
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    for field in ("value_info", "output", "node"):
        bare.graph.ClearField(field)
    produced = [name for node in model.graph.node for name in node.output]
    bare.graph.node.extend(running_order(model.graph.node, produced))
    inferred = onnx.shape_inference.infer_shapes(bare).graph.value_info
    found = (*declared, *inferred, *model.graph.input)
    return {value.name: value.type for value in found if value.type.tensor_type.elem_type}


def flag_that_cuts_off(graph: onnx.GraphProto, refused: Collection[str], computed: Collection[str]) -> str | None:
    """The cut must keep the bulk of the work. New inputs must need no layer, since the app has to compute them."""

    def is_refused(node: onnx.NodeProto) -> bool:
        return any(reading.node_name(one) in refused for one in _with_nested(node))

    results = [value.name for value in graph.output]
    nodes = needed_nodes(graph)
    affected: set[str] = set()
    ends = []
    for node in nodes:
        if is_refused(node) or affected.intersection(names_read(node)):
            ends += [name for name in names_read(node) if name in computed and name not in affected]
            affected.update(node.output)
    ends += [name for name in results if name not in affected]
    made = [name for node in nodes if is_refused(node) for name in node.output]
    after = running_order([node for node in nodes if not is_refused(node)], results)
    read = {name for node in after for name in names_read(node)}
    starts = [] if set(made).intersection(results) else [name for name in made if name in read]

    work = _Work(graph, [node for node in nodes if not is_refused(node)])
    cuts = [("--outputs", ends, running_order(nodes, ends))]
    if not any(map(_is_layer, (node for node in running_order(nodes, starts) if not is_refused(node)))):
        cuts.append(("--inputs", starts, after))
    flag, names, kept = max(cuts, key=lambda cut: work.share(cut[2]) if cut[1] else 0)
    if not names or work.share(kept) < work.bulk:
        return None
    return " ".join(f"{flag} {shlex.quote(name)}" for name in dict.fromkeys(names))


def _with_nested(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [node, *(other for body in reading.subgraphs(node) for nested in all_graphs(body) for other in nested.node)]


def _is_layer(node: onnx.NodeProto) -> bool:
    return any(word in one.op_type for one in _with_nested(node) for word in _LAYER_WORDS)


class _Work:
    """Sizes may be unknown, so work is told by layers and by their weights. Without any, it is told by nodes."""

    def __init__(self, graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
        self._sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
        self._has_layers = any(map(_is_layer, nodes))
        self._whole = self._measure(nodes)
        self.bulk = _BULK if self._has_layers else 1 / 2

    def share(self, nodes: Sequence[onnx.NodeProto]) -> float:
        parts = zip(self._measure(nodes), self._whole, strict=True)
        return min((part / whole for part, whole in parts if whole), default=0)

    def _measure(self, nodes: Sequence[onnx.NodeProto]) -> tuple[int, int]:
        if not self._has_layers:
            return sum(node.op_type != "Constant" for node in nodes), 0
        read = {name for node in nodes for name in names_read(node)}
        return sum(map(_is_layer, nodes)), sum(self._sizes.get(name, 0) for name in read)


def read_with_weights(path: Path) -> onnx.ModelProto:
    model = reading.parse_model(path)
    for tensor in reading.all_tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            tensor.raw_data = reading.external_bytes(tensor, path.parent)
            tensor.data_location = tensor.DEFAULT
            tensor.ClearField("external_data")
    return model


def read_tidy_model(path: Path, cut: Cut | None, outputs: Sequence[str] = ()) -> onnx.ModelProto:
    """The model with its nodes in order, its weights inside, and no declared shapes but its inputs'."""
    model = read_with_weights(path)
    if cut:
        cut.apply(model.graph)
    if outputs:
        model.graph.ClearField("output")
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for graph in reversed(list(all_graphs(model.graph))):
        graph.ClearField("value_info")
        for output in graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        nodes = needed_nodes(graph)
        graph.ClearField("node")
        graph.node.extend(nodes)
        for node in graph.node:
            node.ClearField("name")  # exporters repeat them
            if level := _accuracy_level(node):
                node.attribute.remove(level)
    _declare_oldest_opset(model)
    return model


def _accuracy_level(node: onnx.NodeProto) -> onnx.AttributeProto | None:
    return next(
        (each for each in node.attribute if (node.op_type, each.name) == ("MatMulNBits", "accuracy_level")), None
    )


def permits_rounding(model: onnx.ModelProto) -> bool:
    """Whether a runtime may round some product's input, as suits its CPU. The tidy model does not permit that."""
    return any(level.i > 1 for level in filter(None, map(_accuracy_level, reading.all_nodes(model))))


def _declare_oldest_opset(model: onnx.ModelProto) -> None:
    """Exporters stamp the newest opset, which runtimes lag behind. Keep one in which each operator used is the same."""
    used = {node.op_type for node in reading.all_nodes(model) if node.domain in reading.STANDARD_DOMAINS}
    for entry in model.opset_import:
        if entry.domain in reading.STANDARD_DOMAINS and not model.functions:
            schemas = [onnx.defs.get_schema(op, entry.version) for op in used if onnx.defs.has(op, entry.version)]
            floor = max(min(entry.version, _WIDELY_READ_OPSET), reading.OLDEST_OPSET)
            entry.version = max([floor, *(schema.since_version for schema in schemas)])
    needed = onnx.helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    model.ir_version = max(min(model.ir_version, 10), needed, 4)
