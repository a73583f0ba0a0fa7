"""Translates the chosen part of a TFLite file to an ONNX model, operator by operator. Runs in a child."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from edgekit.bundle.metadata import ModelMetadata
from edgekit.errors import InputError, RefusedError
from edgekit.frontends.base import DetectionRows, ModelInfo, TensorInfo
from edgekit.frontends.onnx.reading import REFUSED_DOMAIN, names_read
from edgekit.frontends.tflite import flatbuffer
from edgekit.frontends.tflite.entry import Entry, Selection, blaming_the_file, open_entry, short_name
from edgekit.frontends.tflite.flatbuffer import UntranslatableError, operator_name
from edgekit.frontends.tflite.metadata import read_port_metadata
from edgekit.frontends.tflite.operators import (  # noqa: F401 - they register
    control_flow,
    detection,
    elementwise,
    images,
    movement,
    recurrent,
    reductions,
)
from edgekit.frontends.tflite.operators.registry import BUILTIN, CUSTOM, MOVES, RECURRENT, TAKES_COMPLEX, activate
from edgekit.frontends.tflite.postprocess import POSTPROCESS, Settings
from edgekit.frontends.tflite.writer import Operand, Writer
from edgekit.graph.ir import Origin
from edgekit.source.limits import MAX_NODES, check_total_size

_OPSET = 21


class Translation(NamedTuple):
    onnx: bytes
    info: ModelInfo
    tensors: frozenset[str]  # the names that LiteRT can be asked for
    states: dict[str, str]
    scales: dict[str, tuple[float, int]]  # and zero points, of the inputs and outputs that are quantized
    computes_in_integers: bool
    postprocess: tuple[str, int] | None  # the name of that node, and its number of rows
    metadata: ModelMetadata
    rows: DetectionRows | None
    value_ranges: dict[str, tuple[float, float]]  # of the floats that each quantized input can stand for


class _NoOptions:
    """An operator may leave out its table if every option is zero."""

    newShape = squeezeDims = None

    def __getattr__(self, name: str) -> int:
        return 0


def translate(selection: Selection) -> Translation:
    with blaming_the_file(selection.path):
        entry = open_entry(selection)
        graph = _translate_entry(entry)
        check_total_size(selection.path, sum(len(tensor.raw_data) for tensor in graph.initializer))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
        ports = {name: entry.graph.tensors[index] for name, index in (entry.inputs | entry.outputs).items()}
        scales = {name: flatbuffer.scales_of(tensor) for name, tensor in ports.items() if entry.keeps_type(name)}
        results = (each.tensors[x] for each in entry.model.subgraphs for op in each.operators for x in op.outputs)
        return Translation(
            model.SerializeToString(),
            _describe(entry),
            frozenset((*entry.names, *entry.outputs)),
            entry.states,
            {name: (float(own.scale[0]), int(own.zero[0])) for name, own in scales.items() if own},
            any(map(flatbuffer.scales_of, results)),
            _find_postprocess(entry),
            read_port_metadata(selection, entry),
            _find_rows(entry),
            _find_value_ranges(entry),
        )


def _translate_entry(entry: Entry) -> onnx.GraphProto:
    b = Writer(entry, _walk_subgraph)
    operands = [Operand(entry.model, entry.graph, tensor) for tensor in entry.graph.tensors]
    inputs = [_declare(entry, name, operands[index]) for name, index in entry.inputs.items()]
    for name, index in entry.inputs.items():
        x, b.origin = operands[index], Origin(name, "input")
        x.name = name
        if x.scales:
            x.name = b.dequantize(b.cast(name, np.float32), x) if entry.keeps_type(name) else b.rounded(name, x)
    # An output's name is for its integers, so the floats that they stand for need another.
    ports = {name for name, index in entry.outputs.items() if operands[index].scales}
    origins = _walk(b, entry.graph, operands, entry.names, [entry.fresh(x) if x in ports else x for x in entry.names])
    outputs = [_declare(entry, name, operands[index]) for name, index in entry.outputs.items()]
    for name, index in entry.outputs.items():
        x, b.origin = operands[index], origins.get(index, Origin(name, "output"))
        if x.name != name:
            is_stored = x.scales and entry.keeps_type(name)
            b.op("Identity", b.cast(x.integers or b.quantize(x, x), x.stored_dtype) if is_stored else x)
            b.nodes[-1].output[0] = name
    # A refused operator with no result must be reported too, so the importer is made to reach it.
    outputs += [onnx.ValueInfoProto(name=node.output[0]) for node in b.shared if node.domain == REFUSED_DOMAIN]
    return helper.make_graph([*b.shared, *b.nodes], "main", inputs, outputs, b.constants)


def _declare(entry: Entry, name: str, x: Operand) -> onnx.ValueInfoProto:
    if not flatbuffer.holds_numbers(x.tensor):
        message = f"`{name}` is {flatbuffer.type_name(x.tensor.type)}, which the device runtimes cannot take or give"
        raise RefusedError(message, "`--inputs` and `--outputs` can start or end the model at tensors of numbers")
    dtype = x.stored_dtype if entry.keeps_type(name) else x.dtype
    dims = flatbuffer.shape_of(x.tensor) if name in entry.states.values() else x.dims
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), dims)


def _walk_subgraph(b: Writer, number: int, inputs: Sequence[str]) -> list[str]:
    graph = b.entry.model.subgraphs[number]
    operands = [Operand(b.entry.model, graph, tensor) for tensor in graph.tensors]
    for index, name in zip(graph.inputs, inputs, strict=True):
        operands[index].name = name
    labels = [short_name(tensor, index) for index, tensor in enumerate(graph.tensors)]
    _walk(b, graph, operands, labels, [*map(b.entry.fresh, labels)])
    return [b.name_of(operands[index]) for index in graph.outputs]


def _walk(b: Writer, graph: Any, operands: list[Operand], labels: list[str], names: list[str]) -> dict[int, Origin]:
    """A node is called after the label of its first result. Gives each tensor's node."""
    origins: dict[int, Origin] = {}
    for position, operator in enumerate(graph.operators):
        b.visited += 1
        if b.visited > MAX_NODES:
            raise InputError(
                f"with its subgraphs inlined, the model passes the limit of {MAX_NODES:,} nodes", "shorten it"
            )
        label = labels[operator.outputs[0]] if operator.outputs else f"node {position}"
        b.origin, b.results = (
            Origin(label, operator_name(b.entry.model, operator)),
            [*(operands[x] for x in operator.outputs)],
        )
        origins |= dict.fromkeys(operator.outputs, b.origin)
        inputs, first = [operands[index] if index >= 0 else None for index in operator.inputs], len(b.nodes)
        try:
            results = _translate_operator(b, operator, inputs)
        except UntranslatableError as error:
            del b.nodes[first:]
            computed = [x.name for x in inputs if x and x.name]
            results = b.node(b.origin.op, computed, len(b.results) or 1, domain=REFUSED_DOMAIN, reason=str(error))
            if not b.results:
                b.nodes[-1].ClearField("input")
                b.shared.append(b.nodes.pop())
        made, read = b.nodes[first:], {name for node in b.nodes[first:] for name in names_read(node)}
        read.update(x.name for x in inputs if x)
        for index, result in zip(operator.outputs, results, strict=False):
            maker = next((node for node in made if result in node.output), None)
            if not maker or result in read or results.count(result) > 1:
                result, maker = b.op("Identity", result), b.nodes[-1]
            maker.output[[*maker.output].index(result)] = operands[index].name = names[index]
    return origins


def _translate_operator(b: Writer, operator: Any, inputs: list[Operand | None]) -> list[str]:
    op, is_custom = b.origin.op, flatbuffer.is_custom(b.entry.model, operator)
    if not (translator := (CUSTOM if is_custom else BUILTIN).get(op)):
        raise UntranslatableError(_why_unknown(op, is_custom))
    for x in filter(None, (*inputs, *b.results)):
        is_handle = flatbuffer.type_name(x.tensor.type) == "resource" and "VAR" in op
        if not is_handle and not (x.is_complex and (op in TAKES_COMPLEX or op == "RFFT2D")):
            flatbuffer.dtype_of(x.tensor)
    options = operator.builtinOptions or operator.builtinOptions2 or _NoOptions()
    found = translator(b, bytes(operator.customOptions) if is_custom else options, *inputs)
    results = [found] if isinstance(found, str) else found
    if op not in RECURRENT:
        results = [activate(b, options, result) for result in results]
    for place, x in enumerate(b.results[: len(results)]):
        if op in MOVES and op != "QUANTIZE":
            results[place] = _keep_integers(b, results[place], inputs, x)
        if x.scales and not (
            op in MOVES and all(_same_scales(x, source) for source in inputs if source and source.dtype.kind == "f")
        ):
            x.integers = b.quantize(results[place], x)
            results[place] = b.dequantize(x.integers, x)
    return results


def _keep_integers(b: Writer, value: str, inputs: Sequence[Operand | None], result: Operand) -> str:
    """A kernel that moves elements copies their bytes, whatever scale the file gives to the result."""
    source = next((x for x in inputs if x and x.tensor.type == result.tensor.type), None)
    if not source or not (source.scales or result.scales) or _same_scales(source, result):
        return value
    integers = b.cast(b.quantize(value, source) if source.scales else value, result.dtype)
    return b.dequantize(integers, result) if result.scales else integers


def _same_scales(x: Operand, y: Operand) -> bool:
    own, other = x.scales, y.scales
    if not own or not other or x.tensor.type != y.tensor.type:
        return False
    return np.array_equal(own.scale, other.scale) and np.array_equal(own.zero, other.zero)


def _why_unknown(op: str, is_custom: bool) -> str:
    if not is_custom:
        return f"edgekit has no translation for TFLite's {op}"
    if op.startswith("Flex"):
        return f"`{op}` is an operator of TensorFlow, which only the Flex delegate runs"
    return f"`{op}` is a custom operator that edgekit does not know"


def _find_postprocess(entry: Entry) -> tuple[str, int] | None:
    found = (each for each in entry.graph.operators if operator_name(entry.model, each) == POSTPROCESS)
    return next(((entry.names[x.outputs[0]], Settings.read(bytes(x.customOptions)).most) for x in found), None)


def _find_rows(entry: Entry) -> DetectionRows | None:
    found = [each for each in entry.graph.operators if operator_name(entry.model, each) == POSTPROCESS]
    if len(found) != 1:
        return None
    boxes, classes, scores = (entry.names[index] for index in found[0].outputs[:3])
    return DetectionRows(boxes, classes, scores, Settings.read(bytes(found[0].customOptions)).classes)


def _find_value_ranges(entry: Entry) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, index in entry.inputs.items():
        if not entry.keeps_type(name) and (scales := flatbuffer.scales_of(tensor := entry.graph.tensors[index])):
            limits = np.iinfo(flatbuffer.dtype_of(tensor))
            low, high = scales.dequantize(np.array([limits.min, limits.max])).tolist()
            ranges[name] = low, high
    return ranges


def _describe(entry: Entry) -> ModelInfo:
    model = entry.model
    tensors = (tensor for graph in model.subgraphs for tensor in graph.tensors if flatbuffer.is_constant(model, tensor))
    weights = (x for x in tensors if flatbuffer.is_quantized(x) or "float" in flatbuffer.type_name(x.type))

    def side(ports: dict[str, int]) -> list[TensorInfo]:
        own = {name: entry.graph.tensors[index] for name, index in ports.items()}
        return [(name, flatbuffer.type_name(x.type), flatbuffer.dims_of(x)) for name, x in own.items()]

    return ModelInfo(
        opset=None,
        producer=flatbuffer.text(model.description),
        parameters=sum({x.buffer: math.prod(flatbuffer.shape_of(x)) for x in weights}.values()),
        operators=dict(Counter(operator_name(model, each) for each in entry.graph.operators).most_common()),
        inputs=side(entry.inputs),
        outputs=side(entry.outputs),
    )
