"""Adds a task's arithmetic to an ONNX model. The user's file is only read, and the result is a new one."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.errors import InputError, RefusedError, writing
from edgekit.frontends.base import RENAMED, Translated
from edgekit.frontends.onnx import reading
from edgekit.frontends.onnx.editing import read_with_weights
from edgekit.frontends.onnx.model import OnnxFile
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.source.flags import Declared
from edgekit.spill import spill
from edgekit.tensors import Array, Tensors

_OLDEST_OPSET = 10  # with NonMaxSuppression, and with the settings of Slice and TopK as inputs
_AXES_AS_INPUT = {"ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18}
_PASSES_ON = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "QuantizeLinear", "DequantizeLinear")


@dataclass
class OnnxEditor:
    """Tensors go by their names. The nodes that it adds suit the model's own opset."""

    proto: onnx.ModelProto
    file: Path
    label: str
    translated: Translated | None = None
    _numbers: "count[int]" = field(default_factory=count)
    _tried: tuple[Sequence[Tensors], Sequence[Tensors]] = ((), ())

    @classmethod
    def read(cls, file: Path, translated: Translated | None = None) -> "OnnxEditor":
        return cls(read_with_weights(file), file, translated.label if translated else file.name, translated)

    @classmethod
    def blank(cls) -> "OnnxEditor":
        graph = helper.make_graph([], "blank", [], [])
        return cls(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), Path(), "")

    @property
    def inputs(self) -> list[Declared]:
        return [*map(reading.read_declared, reading.fed_inputs(self.proto.graph))]

    @property
    def _opset(self) -> int:
        return reading.opsets(self.proto.opset_import).get("", 0)

    def stated(self, key: str) -> Any:
        """An entry of the metadata, as a Python literal if it is one. None if it is absent."""
        text = next((entry.value for entry in self.proto.metadata_props if entry.key == key), None)
        try:
            return None if text is None else ast.literal_eval(text)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return text

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.translated.metadata.class_names if self.translated else read_names(self.stated("names"))

    def has_operator(self, op: str) -> bool:
        return any(node.op_type == op for node in reading.all_nodes(self.proto))

    def last_operator(self, name: str) -> str:
        """The one that computes this tensor's values."""
        if self.translated:
            return self.translated.last_operators[name]
        makers = {output: node for node in self.proto.graph.node for output in node.output}
        while (node := makers.get(name)) and node.op_type in _PASSES_ON:
            name = node.input[0]
        return node.op_type if node else ""

    def try_original(self, feeds: Sequence[Tensors], what: str, hint: str) -> list[Tensors]:
        """Declared shapes are often open or stale, so outputs are known by running the file."""
        try:
            runs = (self.translated.original if self.translated else OnnxFile(self.file)).run(spill(feeds))[1]
        except VendorError as error:
            raise InputError(f"`{self.label}` does not run on {what}: {error}", hint) from error
        self._tried = feeds, runs
        return runs

    def raise_opset(self, scratch: Path) -> None:
        """To one with the operators that are to be added. The result must answer as `try_original` found."""
        if self._opset >= _OLDEST_OPSET:
            return
        (feeds, expected), file = self._tried, scratch / "raised.onnx"
        message = f"`{self.label}` uses opset {self._opset}, and cannot be raised to {_OLDEST_OPSET} unchanged"
        refusal = RefusedError(message, "export it again at opset 13 or later")
        try:
            self.proto = onnx.version_converter.convert_version(self.proto, _OLDEST_OPSET)
            self._write(file)
            runs = OnnxFile(file).run(spill(feeds))[1]
        except (RuntimeError, onnx.version_converter.ConvertError, VendorError) as error:
            raise refusal from error
        for want, got in zip(expected, runs, strict=True):
            if any(judge(want[name][None], got[name][None], Tolerance()).fault for name in want):
                raise refusal

    def constant(self, value: Any) -> str:
        """Python's floats become float32."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        return self.op("Constant", value=numpy_helper.from_array(array))

    def op(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(op, inputs, 1, **attributes)[0]

    def ops(self, op: str, inputs: Sequence[Any], results: int, name: str = "", **attributes: Any) -> list[str]:
        """Inputs that are not names become constants."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = name or f"edgekit/{op}_{next(self._numbers)}"
        outputs = [f"{name}:{index}" if index else name for index in range(results)]
        self.proto.graph.node.append(helper.make_node(op, names, outputs, name, **attributes))
        return outputs

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=_element_type(dtype))

    def floats(self, x: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", self.cast(x, np.float32), shape)

    def slice(self, x: str, axis: int, start: int, end: int | str) -> str:
        return self.op("Slice", x, [start], end if isinstance(end, str) else [end], [axis])

    def sizes(self, x: str, axes: Sequence[int]) -> str:
        return self.op("Gather", self.op("Shape", x), axes)

    def reduce(self, op: str, x: str, axis: int) -> str:
        """The axis stays, with a size of 1."""
        return self.op(op, x, [axis]) if self._opset >= _AXES_AS_INPUT[op] else self.op(op, x, axes=[axis])

    def add_input(self, name: str, dims: Sequence[int | str], dtype: Any) -> None:
        self.proto.graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), dims))

    def feed_from(self, name: str, tensor: str) -> None:
        """The model no longer takes this input, but computes it."""
        inputs = self.proto.graph.input
        inputs.remove(next(value for value in inputs if value.name == name))
        self.rename(name, tensor)

    def rename(self, old: str, new: str) -> None:
        for graph in reading.all_graphs(self.proto.graph):
            for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
                value.name = new if value.name == old else value.name
            for names in (names for node in graph.node for names in (node.input, node.output) if old in names):
                names[:] = [new if name == old else name for name in names]

    def end_with(self, outputs: Mapping[str, str]) -> None:
        """By their new names. The model's own outputs go."""
        graph = self.proto.graph
        graph.ClearField("output")
        for name, tensor in outputs.items():
            self.rename(name, name + RENAMED)
            graph.node.append(helper.make_node("Identity", [tensor], [name], f"edgekit/{name}"))
            graph.output.add(name=name)
        nodes = reading.needed_nodes(graph)
        graph.ClearField("node")
        graph.node.extend(nodes)
        graph.ClearField("value_info")

    def evaluate(self, outputs: Mapping[str, str]) -> dict[str, Array]:
        """For a small model without inputs."""
        from onnx.reference import ReferenceEvaluator

        self.end_with(outputs)
        return dict(zip(outputs, map(np.asarray, ReferenceEvaluator(self.proto).run(None, {})), strict=True))

    def save(self, outputs: Mapping[str, str], file: Path) -> Path:
        self.end_with(outputs)
        self._write(file)
        return file

    def _write(self, file: Path) -> None:
        self.proto.ir_version = max(self.proto.ir_version, 4)  # before that, each weight had to be an input too
        with writing(file):
            file.write_bytes(self.proto.SerializeToString())


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def describe_outputs(run: Tensors) -> str:
    return ", ".join(f"`{name}` {list(array.shape)}" for name, array in run.items())


def read_names(stated: Any) -> tuple[str, ...]:
    """Of classes, from a list or from a mapping by their numbers. Empty for anything else."""
    if isinstance(stated, dict) and all(str(key).isdecimal() for key in stated):
        numbered = {int(key): name for key, name in stated.items()}
        stated = [numbered[index] for index in range(len(numbered))] if {*numbered} == {*range(len(numbered))} else []
    return tuple(" ".join(str(name).split()) for name in stated) if isinstance(stated, list | tuple) else ()
