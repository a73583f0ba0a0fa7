"""Runs a program's operations in order, and holds each result to the type and shape that the program declares."""

import inspect
from typing import Any

import numpy as np

from ...tensors import Array, Spec, Tensors
from . import elementwise, images, movement, quantized, reductions  # noqa: F401 - they register
from .kernels import KERNELS
from .package import Operation, Program, ProgramError
from .rounding import round_to_fp16

_MOST_AXES = 5
_ARRAYS = list[Array]
# These only move or pick their operands' values, so their results need no rounding.
_EXACT = {"relu", "relu6", "clip", "minimum", "maximum", "select", "max_pool", "upsample_nearest_neighbor"}
_EXACT |= {op for op, kernel in KERNELS.items() if kernel.__module__ == movement.__name__}
_PARAMETERS = {op: inspect.signature(kernel).parameters for op, kernel in KERNELS.items()}


class Interpreter:
    """An fp16 operation computes in float32 and rounds its result, so what overflows inside one is not seen."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._specs = program.inputs | {name: Spec(x.dtype, x.shape) for name, x in program.constants.items()}
        self._constants = {name: _widen(array) for name, array in program.constants.items()}
        self._last_reader: dict[str, Operation] = {}
        self._operations: list[Operation] = []
        for operation in program.operations:
            self._check(operation)
            self._specs |= operation.results
            if not operation.type.startswith("constexpr_"):
                self._operations.append(operation)
                self._last_reader |= dict.fromkeys(_operands(operation), operation)
            elif all(name in self._constants for name in _operands(operation)):
                self._constants |= self._evaluate(operation, self._constants)
            else:
                raise ProgramError(f"`{operation.type}` reads a value that is not constant")
        if wrong := [name for name, spec in program.outputs.items() if self._specs.get(name) != spec]:
            raise ProgramError(f"the output `{wrong[0]}` is not as the model describes it")
        if deep := [name for name, spec in self._specs.items() if len(spec.shape) > _MOST_AXES]:
            raise ProgramError(f"`{deep[0]}` has more than {_MOST_AXES} axes")

    def run(self, feed: Tensors) -> Tensors:
        values = dict(self._constants)
        for name, spec in self._program.inputs.items():
            _expect(name, Spec(feed[name].dtype, feed[name].shape), spec)
            values[name] = _widen(feed[name])
        with np.errstate(all="ignore"):
            for operation in self._operations:
                values |= self._evaluate(operation, values)
                for name in _operands(operation):
                    if self._last_reader[name] is operation and name not in self._program.outputs:
                        values.pop(name, None)
        return {name: values[name].astype(spec.dtype) for name, spec in self._program.outputs.items()}

    def _check(self, operation: Operation) -> None:
        if operation.type not in KERNELS:
            raise ProgramError(f"the interpreter lacks the operation `{operation.type}`")
        if unknown := sorted(operation.arguments.keys() - _PARAMETERS[operation.type].keys()):
            raise ProgramError(f"the interpreter's `{operation.type}` lacks the parameter `{unknown[0]}`")
        if undefined := [name for name in _operands(operation) if name not in self._specs]:
            raise ProgramError(f"`{operation.type}` reads `{undefined[0]}` before it is defined")

    def _evaluate(self, operation: Operation, values: Tensors) -> Tensors:
        parameters = _PARAMETERS[operation.type]
        arguments = {
            key: _argument(parameters[key], [values[name] for name in names])
            for key, names in operation.arguments.items()
        }
        made = KERNELS[operation.type](**arguments)
        arrays = map(np.asarray, made if isinstance(made, tuple) else [made])
        results = {}
        for (name, spec), array in zip(operation.results.items(), arrays, strict=True):
            is_float = array.dtype == np.float32 and operation.type != "cast"
            dtype = self._float_type(operation) if is_float else array.dtype
            _expect(name, Spec(dtype, array.shape), spec)
            needs_rounding = dtype != array.dtype and operation.type not in _EXACT
            results[name] = round_to_fp16(array) if needs_rounding else _widen(array)
        return results

    def _float_type(self, operation: Operation) -> np.dtype[Any]:
        found = {self._specs[name].dtype for name in _operands(operation) if self._specs[name].dtype.kind == "f"}
        if len(found) != 1:
            raise ProgramError(f"the interpreter's `{operation.type}` needs operands of one float type")
        return found.pop()


def _operands(operation: Operation) -> list[str]:
    return [name for names in operation.arguments.values() for name in names]


def _argument(parameter: inspect.Parameter, arrays: list[Array]) -> Any:
    if parameter.annotation == _ARRAYS:
        return arrays
    (array,) = arrays
    return array.tolist() if parameter.kind == parameter.KEYWORD_ONLY else array


def _widen(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _expect(name: str, found: Spec, declared: Spec) -> None:
    if found != declared:
        raise ProgramError(f"`{name}` is {found}, where the program declares {declared}")
