"""Runs the user's TFLite model in LiteRT, in a child process."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import metadata
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from edgekit.errors import InputError
from edgekit.frontends.tflite import editing, flatbuffer
from edgekit.frontends.tflite.entry import Entry, Selection, open_entry
from edgekit.frontends.tflite.postprocess import POSTPROCESS, Settings, inner_names, recover_inner
from edgekit.streaming import closed_loop
from edgekit.tensors import Array, Tensors


class Kernels(NamedTuple):
    """By default, as an app runs the model."""

    xnnpack: bool = True
    nudge: int = 0  # the direction in which the weights' scales are first moved, by too little to matter in floats


def run_original(
    selection: Selection,
    kernels: Kernels,
    feeds: Sequence[Tensors],
    probes: Sequence[str],
    states: Mapping[str, str] | None,
    required: int | None,
) -> tuple[str, list[Tensors]]:
    """As `ModelFile.run` describes."""
    entry = open_entry(selection)
    session = _Session(entry, probes or [*entry.outputs], kernels)

    def run(index: int, feed: Tensors) -> Tensors:
        try:
            return session.run(feed)
        except (RuntimeError, ValueError):
            if required is None or index < required:
                raise
            return {}

    return session.engine, list(closed_loop(partial(map, run, count()), feeds, states or {}))


class _Session:
    def __init__(self, entry: Entry, wanted: Sequence[str], kernels: Kernels) -> None:
        self._entry, self._wanted, self._kernels = entry, wanted, kernels
        model, graph = entry.model, entry.graph
        self._tensors = [*graph.tensors]  # as the file has them
        self._indices = {name: index for index, name in enumerate(entry.names)} | entry.outputs
        found = (each for each in graph.operators if flatbuffer.operator_name(model, each) == POSTPROCESS)
        self._postprocess = [(each, [*each.inputs], [*each.outputs]) for each in found]
        shown = [self._indices[name] for name in wanted if name in self._indices]
        shown += [index for _, inputs, outputs in self._postprocess for index in (*inputs, *outputs)]
        computed = {index for operator in graph.operators for index in operator.outputs}
        added = sorted(computed.intersection(shown).difference(graph.outputs))
        graph.outputs += added

        self.engine = f"ai-edge-litert {metadata.version('ai-edge-litert')}"
        is_edited = editing.dequantize_weights(model)
        self.engine += ", with the weights dequantized" * is_edited
        is_edited |= editing.mend_bias_axes(model) | editing.nudge_scales(model, kernels.nudge) | bool(added)
        self._content = flatbuffer.pack(model) if is_edited or not entry.content else entry.content
        self._interpreter: Any = None
        self._shapes: list[tuple[int, ...]] = []

    def _load(self, feed: Tensors) -> Any:
        """Afresh for each shape, since not every kernel survives a resize. XNNPACK gives up on some valid models."""
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        def load(resolver: Any) -> Any:
            try:
                interpreter = Interpreter(
                    model_content=self._content, num_threads=1, experimental_op_resolver_type=resolver
                )
            except ValueError as error:
                message = f"LiteRT does not load the original, so no build can be checked: {str(error)[:300]}"
                raise InputError(message, "write the file again with a current converter") from None
            for name, index in self._entry.inputs.items():
                if feed[name].shape != flatbuffer.shape_of(self._tensors[index]):
                    interpreter.resize_tensor_input(index, feed[name].shape)
            interpreter.allocate_tensors()
            return interpreter

        try:
            if self._kernels.xnnpack:
                return load(OpResolverType.AUTO)
        except RuntimeError as error:
            if "XNNPACK" not in str(error).upper():
                raise
        return load(OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)

    def run(self, feed: Tensors) -> Tensors:
        entry, shapes = self._entry, [feed[name].shape for name in self._entry.inputs]
        if not self._interpreter or shapes != self._shapes:
            self._interpreter, self._shapes = self._load(feed), shapes
        for name, index in entry.inputs.items():
            self._interpreter.set_tensor(index, self._convert(feed[name], index, to_integers=True))
        self._interpreter.invoke()
        found = self._detections()
        for name in (name for name in self._wanted if name not in found):
            if name not in self._indices:
                raise LookupError(f"LiteRT has no tensor `{name}`")
            found[name] = self._read(self._indices[name], entry.keeps_type(name))
        return {name: found[name] for name in self._wanted}

    def _convert(self, array: Array, index: int, to_integers: bool) -> Array:
        scales = flatbuffer.scales_of(tensor := self._tensors[index])
        if not scales or to_integers == (array.dtype.kind != "f"):
            return array
        return scales.quantize(array, flatbuffer.dtype_of(tensor)) if to_integers else scales.dequantize(array)

    def _read(self, index: int, as_stored: bool = False) -> Array:
        if flatbuffer.is_constant(self._entry.model, tensor := self._tensors[index]):
            return self._convert(flatbuffer.stored_array(self._entry.model, tensor), index, as_stored)
        return self._convert(np.asarray(self._interpreter.get_tensor(index)), index, as_stored)

    def _detections(self) -> Tensors:
        """Without the rows past the count, which LiteRT leaves as they were."""
        found: Tensors = {}
        for operator, inputs, outputs in self._postprocess:
            rows = [self._read(index)[:, : int(self._read(outputs[3]).item())] for index in outputs[:3]]
            inner = recover_inner(Settings.read(bytes(operator.customOptions)), [*map(self._read, inputs)], rows)
            found |= zip(inner_names(self._entry.names[outputs[0]]), inner, strict=True)
            by_index = dict(zip(outputs, rows, strict=False))
            found |= {name: by_index[index] for name, index in self._indices.items() if index in by_index}
        return found
