"""Exports a `torch.export.ExportedProgram` to ONNX, and checks that against the program at the ends of its ranges."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils._pytree import tree_unflatten

from edgekit.bundle.common import ExportCheck
from edgekit.errors import InputError, RefusedError, writing
from edgekit.frontends import pytorch
from edgekit.frontends.program_sizes import Axis, ProgramShapes
from edgekit.frontends.pytorch import Run
from edgekit.source.flags import ShapeOption
from edgekit.tensors import Shape, Spec, shapes_text

_WIDEST_BOUND = 2**31 - 2  # older releases write "no bound" as a large number
_IN_EVAL = "call `eval()` on the module before `torch.export.export`, and pass any state as inputs and outputs"

Feed = dict[str, torch.Tensor]


def name_of(program: torch.export.ExportedProgram) -> str:
    """That of the module's class, which each node remembers."""
    stacks = (node.meta.get("nn_module_stack") for node in program.graph.nodes)
    path, kind = next((next(iter(stack.values())) for stack in stacks if stack), ("", ""))
    name = str(kind).rpartition(".")[2]
    return name if name.isidentifier() and path in ("", "L['self']") else "program"


def export(
    program: torch.export.ExportedProgram, example: Any, shape: ShapeOption, file: Path
) -> tuple[ExportCheck, ShapeOption]:
    """Also gives `shape` completed for every input."""
    pytorch.refuse_bfloat16(program.parameters())
    shapes, caller = _read_shapes(program), _Caller(program)
    feed, random = caller.flatten(example), np.random.default_rng(0)

    def resize(sizes: Mapping[str, Shape]) -> Feed:
        return {name: _resize(name, tensor, sizes[name]) for name, tensor in feed.items()}

    def takes(sizes: Mapping[str, Shape]) -> bool:
        with suppress(InputError):
            return bool(caller.run(resize(sizes)))
        return False

    with writing(file), torch.no_grad():
        first = caller.run_twice(feed)
        sizes = shapes.narrow({name: tuple(x.shape) for name, x in feed.items()}, takes).choose_sizes(shape)
        runs = [first]
        for resized in map(resize, sizes.checked):
            runs.append(caller.run(resized))
            for _ in range(pytorch.VARIATIONS):
                with suppress(InputError):  # it may accept only some values
                    runs.append(caller.run({name: pytorch.vary(x, random) for name, x in resized.items()}))
        try:
            pytorch.write_onnx(program, first, file)
        except RefusedError:
            if not (again := caller.export_again(feed, shapes)):
                raise
            pytorch.write_onnx(again, first, file)
    if not shapes.bounds:
        return pytorch.check_export(file, runs[1:], False), shape
    return pytorch.check_export(file, runs, True), sizes.option


def _user_inputs(program: torch.export.ExportedProgram) -> list[Any]:
    return [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]


def _read_shapes(program: torch.export.ExportedProgram) -> ProgramShapes:
    outputs = [spec.arg for spec in program.graph_signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
    for verb, side in (("takes", _user_inputs(program)), ("gives", outputs)):
        if other := next((arg for arg in side if not isinstance(arg, TensorArgument | ConstantArgument)), None):
            message = f"the program {verb} `{other.name}`, which varies and is not a tensor"
            raise InputError(message, "make it a tensor, and export the module again")
        if not any(isinstance(arg, TensorArgument) for arg in side):
            raise InputError(f"the program {verb} no tensor", "tensors may lie in tuples, lists and dicts")
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    names = [arg.name for arg in _user_inputs(program) if isinstance(arg, TensorArgument)]
    axes = {name: tuple(_read_axis(name, size) for size in values[name].shape) for name in names}
    stated = {str(expression): span for expression, span in program.range_constraints.items()}
    bounds: dict[str, tuple[int, int | None]] = {}
    for symbol in (axis.symbol for own in axes.values() for axis in own if axis.symbol):
        low, high = (stated[symbol].lower, stated[symbol].upper) if symbol in stated else (0, _WIDEST_BOUND)
        bounds[symbol] = int(max(low, 0)), int(high) if high < _WIDEST_BOUND else None
    return ProgramShapes(axes, bounds)


def _read_axis(name: str, size: Any) -> Axis:
    if isinstance(size, int) or (expression := size.node.expr).is_number:
        return Axis(int(size))
    plus, term = expression.as_coeff_Add()
    times, symbol = term.as_coeff_Mul()
    if not (symbol.is_Symbol and plus.is_Integer and times.is_Integer and times > 0):
        message = f"an axis of `{name}` has the size {expression}, which is no multiple of one Dim plus a number"
        raise RefusedError(message, "export the module again with such Dims, or with fixed sizes")
    return Axis(int(plus), str(symbol), int(times))


def _resize(name: str, tensor: torch.Tensor, shape: Shape) -> torch.Tensor:
    """By cropping or repeating, so that ids stay valid."""
    Spec(np.dtype(f"V{tensor.element_size()}"), shape).check_size(f"the input `{name}`")
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size, device=tensor.device) % tensor.shape[axis])
    return tensor


class _Caller:
    """Calls the program with its tensors by name. It has its own copy of the buffers, which a call may change."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._program, self._arguments = program, _user_inputs(program)
        with pytorch.quiet():
            self._module = program.module()
        self._buffers = dict(self._module.named_buffers(remove_duplicate=False))
        for name, buffer in self._buffers.items():
            owner, _, attribute = name.rpartition(".")
            setattr(self._module.get_submodule(owner), attribute, buffer.clone())

    def flatten(self, example: Any) -> Feed:
        """`example` stands in for the one that the program keeps."""
        if example is None and not self._program.example_inputs:
            raise InputError("the program has kept no example, so it needs `example_inputs`", pytorch.WHAT_TO_GIVE)
        if example is None:
            call = self._program.example_inputs
        elif isinstance(example, Mapping):
            call = (), dict(example)
        else:
            call = tuple(example) if isinstance(example, tuple | list) else (example,), {}
        try:
            leaves: Sequence[Any] = self._program.call_spec.in_spec.flatten_up_to(call)
            pairs = zip(self._arguments, leaves, strict=True)
            return {arg.name: torch.as_tensor(leaf) for arg, leaf in pairs if isinstance(arg, TensorArgument)}
        except (ValueError, TypeError, RuntimeError) as error:
            hint = "give them as they were given to `torch.export.export`, or leave them out"
            raise InputError(f"`example_inputs` do not fit the program: {pytorch.first_line(error)}", hint) from error

    def _bind(self, feed: Feed) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = [feed[arg.name] if isinstance(arg, TensorArgument) else arg.value for arg in self._arguments]
        return tree_unflatten(leaves, self._program.call_spec.in_spec)

    def export_again(self, feed: Feed, shapes: ProgramShapes) -> torch.export.ExportedProgram | None:
        """PyTorch 2.13 cannot decompose a program with a derived Dim once that has been saved and loaded."""
        dynamic = torch.export.ShapesCollection()
        for name, axes in shapes.axes.items():
            dynamic[feed[name]] = {index: torch.export.Dim.DYNAMIC for index, axis in enumerate(axes) if axis.symbol}
        with pytorch.quiet(), suppress(Exception):  # the first failure is the one to report
            return torch.export.export(self._module, *self._bind(feed), dynamic_shapes=dynamic)
        return None

    def run(self, feed: Feed) -> Run:
        args, kwargs = self._bind({name: tensor.clone() for name, tensor in feed.items()})
        try:
            return pytorch.record_call(feed, lambda: self._module(*args, **kwargs))
        except Exception as error:
            shapes = shapes_text({name: tuple(tensor.shape) for name, tensor in feed.items()})
            message = f"the program does not run on {shapes}: {pytorch.first_line(error)}"
            raise InputError(message, "give sizes that it takes with `shape`") from error

    def run_twice(self, feed: Feed) -> Run:
        """Unlike a module, a program cannot be put in `eval` mode afterwards."""
        first, second = self.run(feed), self.run(feed)
        for name, before in self._buffers.items():
            if not torch.allclose(self._module.get_buffer(name), before, 0, 0, equal_nan=True):
                raise InputError(f"each call of the program changes its buffer `{name}`", _IN_EVAL)
        for name, array in first[1].items():
            if not np.array_equal(array, second[1][name], equal_nan=True):
                raise InputError(f"the program gives another `{name}` in each call, as with dropout", _IN_EVAL)
        return first
