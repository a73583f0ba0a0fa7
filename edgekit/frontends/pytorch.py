"""Exports a PyTorch module to ONNX, and checks the export against the module itself."""

import dataclasses
import inspect
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgekit.bundle.common import ExportCheck
from edgekit.errors import InputError, MachineError, RefusedError, writing
from edgekit.frontends.onnx.model import OnnxFile
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.spill import spill
from edgekit.tensors import Array, Tensors

EXPORTER = f"torch {torch.__version__}"
VARIATIONS = 2
WHAT_TO_GIVE = "give the arguments of one call: a tensor, a tuple of them, or a dict by keyword"

OpenAxes = Mapping[str, int | tuple[int, ...]]  # by input
Run = tuple[Tensors, Tensors]  # the inputs and the outputs of one call


def export(
    module: torch.nn.Module,
    example: Any,
    file: Path,
    open_axes: OpenAxes | None = None,
    others: Sequence[Any] = (),
    prefix: str = "",
) -> ExportCheck:
    """The check runs on the example, on inputs like it, and on the `others`. Inputs are named without `prefix`."""
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        hint = "give the module as it was before `torch.jit`, or export it with `torch.onnx.export(dynamo=False)`"
        raise InputError("the module is or holds TorchScript, which PyTorch's exporter does not take", hint)
    refuse_bfloat16(module.parameters())
    arguments = _bind_example(module, example)
    with writing(file), _for_inference(module):
        try:
            runs = [_run(module, _map_tensors(arguments, torch.clone))]
        except Exception as error:
            message = f"the module does not run on `example_inputs`: {first_line(error)}"
            raise InputError(message, WHAT_TO_GIVE) from error
        if not all(runs[0]):
            side = "gives" if runs[0][0] else "is given"
            raise InputError(f"the module {side} no tensor", "tensors may lie in tuples, lists and dicts")
        random = np.random.default_rng(0)
        for _ in range(VARIATIONS):
            with suppress(Exception):  # it may accept only some values
                runs.append(_run(module, _map_tensors(arguments, lambda tensor: vary(tensor, random))))
        runs += [_run(module, _bind_example(module, other)) for other in others]
        runs = [({name.removeprefix(prefix): x for name, x in inputs.items()}, outputs) for inputs, outputs in runs]
        _write(module, _map_tensors(arguments, torch.clone), runs[0], file, open_axes or {})
    return check_export(file, runs, bool(open_axes))


def refuse_bfloat16(weights: Iterable[torch.Tensor]) -> None:
    if any(weight.dtype == torch.bfloat16 for weight in weights):
        raise InputError("the module is in bfloat16, which no device runtime takes", "give `module.float()`")


def _bind_example(module: torch.nn.Module, example: Any) -> inspect.BoundArguments:
    if example is None:
        raise InputError("a PyTorch module needs `example_inputs`, which fix its shapes", WHAT_TO_GIVE)
    signature = inspect.signature(module.forward)
    try:
        if isinstance(example, Mapping):
            return signature.bind(**example)
        return signature.bind(*(example if isinstance(example, tuple | list) else (example,)))
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise InputError(f"`example_inputs` do not fit `forward({names})`: {error}", WHAT_TO_GIVE) from error


@contextmanager
def _for_inference(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    try:
        with torch.no_grad():
            module.eval()
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def _map_tensors(arguments: inspect.BoundArguments, change: Callable[[torch.Tensor], Any]) -> inspect.BoundArguments:
    from torch.utils._pytree import tree_map_only

    as_tensors = tree_map_only(np.ndarray, torch.tensor, arguments.arguments)
    return inspect.BoundArguments(arguments.signature, tree_map_only(torch.Tensor, change, as_tensors))


def vary(tensor: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
    """An example of zeros would hide most faults. Integers are only shuffled, since they may be indices."""
    if not tensor.is_floating_point():
        return tensor.flatten()[random.permutation(tensor.numel())].reshape(tensor.shape)
    values = _array(tensor).astype(np.float64)
    finite = values[np.isfinite(values)]  # an attention mask holds -inf
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    drawn = low + random.random(values.shape) * (high - low if high > low else 1)
    return torch.tensor(np.where(np.isfinite(values), drawn, values)).to(tensor)


def _run(module: torch.nn.Module, arguments: inspect.BoundArguments) -> Run:
    return record_call(arguments.arguments, lambda: module(*arguments.args, **arguments.kwargs))


def record_call(arguments: Mapping[str, Any], call: Callable[[], Any]) -> Run:
    inputs = dict(_name_tensors(arguments, ""))  # before the call, which may write in them
    result = call()
    has_names = isinstance(result, Mapping) or hasattr(result, "_fields") or dataclasses.is_dataclass(result)
    outputs = _name_tensors(result, "" if has_names else "output")
    return inputs, {f"{name}_out" if name in inputs else name: array for name, array in outputs}


def _name_tensors(value: Any, name: str) -> Iterator[tuple[str, Array]]:
    """Each tensor, in the exporter's order, under the keys and positions that lead to it."""
    if isinstance(value, torch.Tensor):
        yield name, _array(value)
        return
    if not isinstance(value, Mapping) and dataclasses.is_dataclass(value):
        value = vars(value)
    value = value._asdict() if hasattr(value, "_asdict") else value
    items = value if isinstance(value, tuple | list) else ()
    for key, member in value.items() if isinstance(value, Mapping) else enumerate(items):
        yield from _name_tensors(member, f"{name}_{key}" if name else str(key))


def _array(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()


def _write(module: torch.nn.Module, call: inspect.BoundArguments, run: Run, file: Path, open_axes: OpenAxes) -> None:
    settings: dict[str, Any] = {"kwargs": call.kwargs}
    settings["args"] = call.args if call.kwargs else (*call.args, {})  # it takes a last dict for the keywords
    if open_axes:
        dims = (dict.fromkeys(np.ravel(open_axes.get(name, ())).tolist(), torch.export.Dim.DYNAMIC) for name in run[0])
        settings["dynamic_shapes"] = _map_tensors(call, lambda _: next(dims)).args
    write_onnx(module, run, file, **settings)


def write_onnx(model: torch.nn.Module | torch.export.ExportedProgram, run: Run, file: Path, **settings: Any) -> None:
    """Its inputs and outputs are named as in `run`."""
    names = {"input_names": list(run[0]), "output_names": list(run[1])}
    try:
        with quiet():
            program = torch.onnx.export(model, dynamo=True, verbose=False, **names, **settings)
            for value in (value for node in program.model.graph for value in node.outputs):
                if (value.name in run[0] or value.name in run[1]) and not value.is_graph_output():
                    value.name += " (inner)"  # the exporter lets it keep a name that it also gives an output
            program.save(file, external_data=True)
    except ImportError as error:
        raise MachineError(f"PyTorch's exporter is incomplete: {error}", "install edgekit's extra `torch`") from error
    except OSError:
        raise
    except Exception as error:
        hint = "its shapes and branches must not depend on a tensor's values; the chained error has PyTorch's advice"
        message = f"{EXPORTER} cannot export the module: {first_line(error.__cause__ or error)}"
        raise RefusedError(message, hint) from error


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter warns of its own deprecations, and prints whole graphs when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(disabled)


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def check_export(file: Path, runs: list[Run], has_open_axes: bool) -> ExportCheck:
    """All later checks are against the export, so a fault in it would pass them."""
    feeds, expected = zip(*runs, strict=True)
    hint = "look for randomness, state kept between calls, or Python numbers taken from tensors in `forward`"
    try:
        _, got = OnnxFile(file).run(spill(feeds))
    except VendorError as error:
        raise RefusedError(f"the module's export does not run: {error}", "export it in float32") from error
    figures = []
    for name in expected[0]:
        varies = {run[name].shape for run in expected} != {expected[0][name].shape} and not has_open_axes
        if varies or any(
            name not in own or own[name].shape != run[name].shape for own, run in zip(got, expected, strict=True)
        ):
            raise RefusedError(f"the size of the module's `{name}` depends on its input's values", "pad it to one size")
        want, have = (
            np.concatenate([run[name].ravel() for run in side])[None]
            if has_open_axes
            else np.stack([run[name] for run in side])
            for side in (expected, got)
        )
        verdict = judge(want, have, Tolerance(half_precision=want.dtype.name == "float16"))
        if verdict.fault:
            raise RefusedError(f"the export by {EXPORTER} differs from the module: `{name}` {verdict.fault}", hint)
        figures += [] if verdict.sqnr_db is None else [verdict.sqnr_db]
    return ExportCheck(exporter=EXPORTER, count=len(runs), sqnr_db=min(figures, default=None))
