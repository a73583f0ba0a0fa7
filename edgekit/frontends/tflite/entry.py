"""The part of a file that is converted: one signature, cut as the user asked, with a name for every tensor."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgekit.errors import InputError, choices_hint
from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.editing import make_hybrid_weights_symmetric
from edgekit.frontends.tflite.flatbuffer import text
from edgekit.frontends.tflite.variables import expose_resource_variables
from edgekit.source.flags import NamesOption, parse_names


@dataclass(frozen=True)
class Selection:
    path: Path
    signature: str | None = None
    inputs: NamesOption = ()
    outputs: NamesOption = ()
    as_floats: bool = False  # for a task: of its quantized inputs and outputs, only an input of bytes keeps its type


@dataclass
class Entry:
    model: Any  # its first subgraph is the chosen one
    content: bytes | None  # of the file, for as long as LiteRT can run that in place of `model`
    names: list[str] = field(default_factory=list)  # of that subgraph's tensors
    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)  # the ports that stand for the file's variables
    taken: Counter[str] = field(default_factory=Counter)
    is_main: bool = True  # it is the file's first subgraph
    as_floats: bool = False

    @property
    def graph(self) -> Any:
        return self.model.subgraphs[0]

    def fresh(self, name: str) -> str:
        found = name
        while self.taken[found]:
            found = f"{name}_{self.taken[name]}"
            self.taken[name] += 1
        self.taken[found] = 1
        return found

    def keeps_type(self, name: str) -> bool:
        """The file's own inputs and outputs do. Any other quantized tensor is seen as the floats it stands for."""
        if self.as_floats:
            return name in self.inputs and flatbuffer.type_name(self.graph.tensors[self.inputs[name]].type) == "uint8"
        return (name in self.inputs or name in self.outputs) and name not in (*self.states, *self.states.values())


@contextmanager
def blaming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise damaged_error(path, error) from error


def damaged_error(path: Path, cause: object) -> InputError:
    return InputError(f"`{path}` starts like a TFLite model but is cut short or damaged: {cause}", "copy it again")


def open_entry(selection: Selection) -> Entry:
    entry = Entry(*flatbuffer.unpack(selection.path), as_floats=selection.as_floats)
    make_hybrid_weights_symmetric(entry.model)
    signature = _choose_signature(entry.model, selection)
    if signature and signature.subgraphIndex:
        entry.model.subgraphs[0], entry.content = entry.model.subgraphs[signature.subgraphIndex], None
        entry.is_main = False
    entry.model.signatureDefs = None
    _name_tensors(entry, signature)
    if selection.inputs or selection.outputs:
        _cut(entry, selection)
    _add_states(entry)
    return entry


def _choose_signature(model: Any, selection: Selection) -> Any:
    signatures = {text(each.signatureKey): each for each in model.signatureDefs or ()}
    if (key := selection.signature) is None and len(signatures) > 1:
        message = f"`{selection.path.name}` has several signatures: {', '.join(f'`{key}`' for key in signatures)}"
        raise InputError(message, f"choose one, as with `--signature {shlex.quote(next(iter(signatures)))}`")
    if key is not None and key not in signatures:
        hint = choices_hint(key, signatures) if signatures else "it has none, so drop `--signature`"
        raise InputError(f"`{selection.path.name}` has no signature `{key}`", hint)
    return next(iter(signatures.values()), None) if key is None else signatures[key]


def short_name(tensor: Any, index: int) -> str:
    """TensorFlow's converter joins the names of all that it fuses."""
    return text(tensor.name).partition(";")[0] or f"tensor_{index}"


def _name_tensors(entry: Entry, signature: Any) -> None:
    """Inputs and outputs are called as in the signature, and keep the subgraph's order."""
    graph, names = entry.graph, dict[int, str]()
    for side, ports in (("inputs", entry.inputs), ("outputs", entry.outputs)):
        listed = getattr(signature, side, None) or ()
        for index in dict.fromkeys(getattr(graph, side)):
            keys = [text(each.name) for each in listed if each.tensorIndex == index and each.name]
            for key in keys or [names.get(index) or short_name(graph.tensors[index], index)]:
                name = key if entry.inputs.get(key) == index else entry.fresh(key)
                ports[name] = index
                names.setdefault(index, name)
    entry.names = [names.get(index) or entry.fresh(short_name(each, index)) for index, each in enumerate(graph.tensors)]


def _cut(entry: Entry, selection: Selection) -> None:
    graph = entry.graph
    computed = [*graph.inputs, *(index for operator in graph.operators for index in operator.outputs)]
    known = {text(graph.tensors[index].name): index for index in computed}
    known |= {entry.names[index]: index for index in computed} | entry.outputs
    fed, read = (
        {entry.names[known[name]]: known[name] for name in parse_names(option, flag, [*known])}
        for flag, option in (("inputs", selection.inputs), ("outputs", selection.outputs))
    )
    entry.outputs = read or entry.outputs
    needed, kept = set(entry.outputs.values()), []
    for operator in reversed(graph.operators):
        if not operator.outputs or needed.intersection(operator.outputs).difference(fed.values()):
            for place, index in enumerate(operator.outputs):
                if index in fed.values():  # it is still computed beside another result, and must not be overwritten
                    operator.outputs[place] = flatbuffer.add_tensor(graph, graph.tensors[index])
            needed.update(operator.inputs)
            kept.append(operator)
    if unused := [name for name, index in fed.items() if index not in needed]:
        raise InputError(f"no output depends on `{unused[0]}`", "take it out of `--inputs`")
    entry.inputs = fed | {name: index for name, index in entry.inputs.items() if index in needed}
    graph.operators, entry.content = kept[::-1], None
    graph.inputs, graph.outputs = [*entry.inputs.values()], [*entry.outputs.values()]


def _add_states(entry: Entry) -> None:
    """What LiteRT keeps from one call to the next becomes an input and an output."""
    graph, count = entry.graph, len(entry.graph.tensors)
    read = dict.fromkeys(index for operator in graph.operators for index in operator.inputs if index >= 0)
    pairs = [(index, index) for index in read if graph.tensors[index].isVariable]
    pairs += expose_resource_variables(entry.model)
    if len(graph.tensors) > count:
        entry.content = None
    entry.names += [entry.fresh(f"tensor_{index}") for index in range(len(entry.names), len(graph.tensors))]
    for number, (before, after) in enumerate(pairs):
        name, output = entry.fresh(f"state_{number}"), entry.fresh(f"next_state_{number}")
        entry.names[before], entry.inputs[name], entry.outputs[output], entry.states[output] = name, before, after, name
