"""Imports an ONNX graph: walks it, with its subgraphs and functions, and hands each node to its operator's function."""

import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import AttributeProto

from edgekit.errors import InputError, RefusedError, choices_hint
from edgekit.frontends.onnx import reading
from edgekit.frontends.onnx.operators import families, registry  # noqa: F401 - they register
from edgekit.frontends.onnx.operators.foreign import Call, keep_foreign, standard_function
from edgekit.frontends.onnx.operators.registry import (
    IMPORTERS,
    DisputedError,
    Importer,
    MeaninglessError,
    UnsupportedError,
)
from edgekit.frontends.onnx.ports import Ports
from edgekit.frontends.onnx.prequantized import split_off_quantization
from edgekit.frontends.onnx.stages import find_stages
from edgekit.frontends.onnx.varying import indexing, resize, rows, selection, shapes, windows  # noqa: F401
from edgekit.frontends.onnx.varying.builder import OnnxBuilder, Place
from edgekit.frontends.onnx.varying.registry import VARYING, varying_importer
from edgekit.graph.dump import dump
from edgekit.graph.imported import Imported, UnreadableError
from edgekit.graph.ir import Graph, Node, Origin, Value
from edgekit.graph.lengths.builder import TiedError
from edgekit.graph.lengths.sizes import VaryingError
from edgekit.graph.lengths.values import Padded, Symbolic, varies
from edgekit.graph.passes.float_types import with_core_floats
from edgekit.graph.support import Refusal
from edgekit.source.limits import MAX_NODES
from edgekit.source.signature import Inputs, list_briefly
from edgekit.tensors import Array, Spec

if TYPE_CHECKING:
    from edgekit.frontends.onnx.model import OnnxSource

_UNKNOWN = object()  # the result of a refused node; the walk goes on, to report every refusal at once


class _BlockedError(Exception):
    """A subgraph holds a refused node, which is already on the list."""


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Any]  # a Value, or a tuple of them for a sequence
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]  # of the function call being expanded
    caller: Origin | None  # that call, which its body's nodes are reported as


def import_model(source: "OnnxSource", inputs: Inputs) -> Imported:
    return walk_model(source, inputs).finish()


def walk_model(source: "OnnxSource", inputs: Inputs, detections: tuple[str, int] | None = None) -> "Walk":
    """Ranges that the model needs to be equal become one length."""
    while True:
        walker = _Walker(source, inputs, detections)
        try:
            return walker.model()
        except TiedError as tie:
            lengths = [length.port for length in walker.ports.input_lengths]
            inputs = inputs.with_lengths_tied(*map(lengths.index, tie.ports))


@dataclass(frozen=True)
class Walk:
    """A model whose nodes have all been built."""

    proto: onnx.ModelProto
    inputs: Inputs
    b: OnnxBuilder
    ports: Ports
    values: dict[str, Any]  # all its tensors by name
    results: dict[str, Value]
    half_precision: bool

    def finish(self) -> Imported:
        declared, specs = {info.name: info for info in self.proto.graph.output}, {}
        for name, value in self.results.items():
            self.b.origins = (self.b.inner(value).node or Node("", (), {}, ())).origins
            self.ports.add_output(name, value)
            if name in declared and declared[name].type.tensor_type.elem_type:
                dtype = reading.read_declared(declared[name]).dtype
                specs[name] = dtype if registry.core_dtype(dtype) == value.dtype else value.dtype  # it may be stale
        varying = self.ports.close(self.inputs, self.values, self.results)
        fed, given = self.ports.inputs, self.ports.outputs
        graph, needs_fp64 = with_core_floats(dump("import", Graph(fed, given, _computed_values(self.values))))
        outputs = {name: Spec(specs.get(name, value.dtype), value.shape) for name, value in given.items()}
        if varying:
            varying = replace(varying, stages=find_stages(self.proto.graph, self.values, self.b, graph))
        graph, prequantized = split_off_quantization(graph, reading.all_nodes(self.proto), self.values)
        inputs = self.ports.describe_inputs(self.inputs)
        return Imported(graph, inputs, outputs, self.half_precision, prequantized, None, needs_fp64, varying)


def _computed_values(values: Mapping[str, Any]) -> dict[str, Value]:
    return {name: value for name, value in values.items() if isinstance(value, Value) and value.node}


class _Walker:
    def __init__(self, source: "OnnxSource", inputs: Inputs, detections: tuple[str, int] | None) -> None:
        self.b = OnnxBuilder(inputs, detections)
        self._source, self._inputs, graph = source, inputs, source.proto.graph
        made = (name for node in graph.node for name in node.output)
        self.ports = Ports(self.b, (*(x.name for x in (*graph.input, *graph.output, *graph.initializer)), *made))
        self.refusals: list[Refusal] = []
        self.half_precision = self._is_disputed = False
        self._folder = source.located.path.parent
        self._functions = {(function.domain, function.name): function for function in source.proto.functions}
        self._visited = 0

    def model(self) -> Walk:
        proto, inputs = self._source.proto, self._inputs
        fed = self.ports.open(inputs, {name: self.dtype(spec.dtype) for name, spec in inputs.specs.items()})
        values = fed | {name: self.constant(array) for name, array in inputs.constants.items()}
        values |= self._initializers(proto.graph)
        scope = _Scope(ChainMap(values), reading.opsets(proto.opset_import), {}, None)
        names = [value.name for value in proto.graph.output]
        try:
            results = dict(zip(names, self._nodes(proto.graph.node, names, scope), strict=True))
        except _BlockedError:
            computed = _computed_values({name: x.inner if isinstance(x, Padded) else x for name, x in values.items()})
            readable, _ = with_core_floats(Graph(self.ports.every_input(), computed, computed))
            raise UnreadableError(self._source.located.label, self.refusals, readable, self._is_disputed) from None
        for name in (name for name, value in results.items() if not isinstance(value, Value)):
            raise RefusedError(f"the output `{name}` is not a tensor", "export the model with tensor outputs")
        for name in inputs.capacities.keys() - self.b.consulted:
            message = f"`--capacity` names `{name}`, whose size the data does not decide"
            raise InputError(message, choices_hint(name, self.b.consulted) if self.b.consulted else "drop it")
        return Walk(proto, inputs, self.b, self.ports, values, results, self.half_precision)

    def dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        self.half_precision |= dtype.name in ("float16", "bfloat16")
        return registry.core_dtype(dtype)

    def constant(self, array: Array) -> Value:
        if array.dtype.kind in "OSUc":  # only a node that reads it is at fault
            return Value(array.dtype, array.shape, array)
        return self.b.constant(array, self.dtype(array.dtype))

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Value]:
        dense = {x.name: self.constant(reading.tensor_array(x, self._folder)) for x in graph.initializer}
        return dense | {sparse.values.name: self._dense(sparse) for sparse in graph.sparse_initializer}

    def _nodes(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope) -> list[Any]:
        ordered = reading.running_order(nodes, outputs)
        read = {*outputs, *(name for node in ordered for name in reading.names_read(node))}
        for node in ordered:
            names = list(node.output)
            while not names[-1]:
                names.pop()
            self.b.place = Place(names, {*names} - read, not scope.caller and len(scope.values.maps) == 1)
            scope.values.update(zip(names, self._node(node, len(names), scope), strict=False))
        results = [_look_up(name, scope, "the graph's output list") for name in outputs]
        if any(result is _UNKNOWN for result in results):
            raise _BlockedError
        return results

    def _node(self, node: onnx.NodeProto, output_count: int, scope: _Scope) -> Sequence[Any]:
        origin = scope.caller or self._source.origin_of(node)
        self._visited += 1
        if self._visited > (limit := MAX_NODES):
            raise InputError(f"with {origin} unrolled, the model passes the limit of {limit:,} nodes", "shorten it")
        read = [_look_up(name, scope, origin) for name in reading.names_read(node)]
        inputs = [scope.values[name] if name else None for name in node.input]
        self.b.origins = (origin,)
        try:
            if all(value is not _UNKNOWN for value in read):
                return self._import(node, inputs, output_count, scope)
            if not self._is_known(node):
                raise _unknown_operator(node)
        except (UnsupportedError, VaryingError) as error:
            self.refusals.append(Refusal(origin, str(error)))
            self._is_disputed |= isinstance(error, DisputedError)
        except _BlockedError:
            pass
        except (ValueError, TypeError, IndexError, KeyError, AttributeError, ArithmeticError, RecursionError) as error:
            given = list_briefly([str(value.spec) for value in inputs if isinstance(value, Value)]) or "its inputs"
            hint = "check the input shapes; if they are right, the file is damaged: export it again"
            raise InputError(f"{origin} cannot take {given}: {error}", hint) from error
        return [_UNKNOWN] * output_count

    def _is_known(self, node: onnx.NodeProto) -> bool:
        in_standard = node.domain in reading.STANDARD_DOMAINS and onnx.defs.has(node.op_type)
        return in_standard or _op_key(node) in IMPORTERS or (node.domain, node.op_type) in self._functions

    def _import(self, node: onnx.NodeProto, inputs: list[Any], output_count: int, scope: _Scope) -> Sequence[Any]:
        call = Call(node, inputs, _resolve_attributes(node, scope), scope.opsets.get("", 0))
        if function := self._functions.get((node.domain, node.op_type)):
            return self._expand(function, call, scope)
        if not self._is_known(node):
            raise _unknown_operator(node)
        key = _op_key(node)
        if varies(*inputs) and (importer := _importer_for_varying(key, inputs)):
            return self._through_importer(importer, call, output_count, scope)
        try:
            if key in IMPORTERS:
                return self._through_importer(IMPORTERS[key], call, output_count, scope)
            if expansion := standard_function(call):
                return self._expand(expansion[0], call._replace(attributes=expansion[1]), scope)
            raise UnsupportedError("edgekit has no rewrite for this operator")
        except MeaninglessError:
            raise
        except UnsupportedError as error:
            reason = str(error)
        try:
            return keep_foreign(self.b, call, reason)
        except UnsupportedError:  # the size of its result depends on the data
            if key not in VARYING:
                raise
        return self._through_importer(VARYING[key], call, output_count, scope)

    def _through_importer(self, importer: Importer, call: Call, output_count: int, scope: _Scope) -> Sequence[Any]:
        node, inputs, attributes, opset = call
        ignored = registry.IGNORED.get(_op_key(node), ())
        keywords = registry.keywords(IMPORTERS.get(_op_key(node), importer))
        if unknown := sorted(set(attributes).difference(ignored, keywords)):
            raise UnsupportedError(f"edgekit does not handle its attribute `{unknown[0]}`")
        settings = {name: self._attribute(value, scope) for name, value in attributes.items() if name not in ignored}
        context = {"op_type": node.op_type, "opset": scope.opsets.get(node.domain, opset), "output_count": output_count}
        settings = {name: value for name, value in context.items() if name in keywords} | settings
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        result = importer(self.b, *inputs, **settings)
        results = result if isinstance(result, list) else [result]
        for name, computed in itertools.zip_longest(node.output, results):
            if name and computed is None:
                raise UnsupportedError(f"edgekit does not compute its output `{name}`")
        return results

    def _expand(self, function: onnx.FunctionProto, call: Call, scope: _Scope) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, call.inputs, strict=False))
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        versions = {**scope.opsets, **reading.opsets(function.opset_import)}
        inner = _Scope(ChainMap(values), versions, {**defaults, **call.attributes}, self.b.origins[0])
        wanted = [name for name, used in zip(function.output, call.node.output, strict=False) if used]
        results = iter(self._nodes(function.node, wanted, inner))
        return [next(results) if used else None for used in call.node.output]

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [item.decode() for item in value]
            case AttributeProto.TENSOR:
                return self.constant(reading.tensor_array(value, self._folder))
            case AttributeProto.SPARSE_TENSOR:
                return self._dense(value)
            case AttributeProto.GRAPH:
                return lambda *inputs: self._subgraph(value, inputs, scope)
            case AttributeProto.INT if attribute.name == "to":
                self.dtype(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value)))
        return value

    def _subgraph(self, graph: onnx.GraphProto, inputs: Sequence[Any], outer: _Scope) -> list[Any]:
        origins, place, is_repeated = self.b.origins, self.b.place, self.b.is_repeated
        values = outer.values.new_child({info.name: value for info, value in zip(graph.input, inputs, strict=False)})
        values.update(self._initializers(graph))
        self.b.is_repeated |= bool(graph.input)  # a branch has none
        try:
            return self._nodes(graph.node, [value.name for value in graph.output], replace(outer, values=values))
        finally:
            self.b.origins, self.b.place, self.b.is_repeated = origins, place, is_repeated

    def _dense(self, sparse: onnx.SparseTensorProto) -> Value:
        values, indices = (reading.tensor_array(tensor, self._folder) for tensor in (sparse.values, sparse.indices))
        Spec(values.dtype, tuple(sparse.dims)).check_size(f"the weight `{sparse.values.name}`")
        array = np.zeros(sparse.dims, values.dtype)
        array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
        return self.constant(array)


def _importer_for_varying(key: str, inputs: list[Any]) -> Importer | None:
    """None where the usual function will do, or ONNX's own definition."""
    if importer := varying_importer(key):
        return importer
    if key in IMPORTERS and any(varies(x) and not isinstance(x, Symbolic) for x in inputs):
        raise UnsupportedError("edgekit has no form of it for a size that varies")
    return None


def _op_key(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in reading.STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _unknown_operator(node: onnx.NodeProto) -> UnsupportedError:
    if node.domain == reading.REFUSED_DOMAIN and node.attribute:
        return UnsupportedError(node.attribute[0].s.decode(errors="replace"))
    return UnsupportedError(f"`{_op_key(node)}` is not an operator that edgekit knows")


def _look_up(name: str, scope: _Scope, reader: object) -> Any:
    if name not in scope.values:
        raise InputError(f"{reader} names the tensor `{name}`, which nothing produces", "export the model again")
    return scope.values[name]


def _resolve_attributes(node: onnx.NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    return {
        attribute.name: scope.attributes[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
        for attribute in node.attribute
        if not attribute.ref_attr_name or attribute.ref_attr_name in scope.attributes
    }
