"""Chooses the front end for the model that a command was given."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from edgekit.bundle.common import ExportCheck
from edgekit.errors import InputError
from edgekit.frontends.base import Source
from edgekit.frontends.onnx.model import OnnxSource, companions_of
from edgekit.runtime.backends import installed_version
from edgekit.source.flags import NamesOption, ShapeOption
from edgekit.source.locate import Located, locate

_log = logging.getLogger(__name__)


def read_model(
    model: str | os.PathLike[str], inputs: NamesOption = (), outputs: NamesOption = (), signature: str | None = None
) -> Source:
    """A model's file, cut at the tensors named in `inputs` and `outputs`. Its content tells its format."""
    located = locate(model, lambda path: () if _is_tflite(path) else companions_of(path))
    if _is_tflite(located.path):
        installed_version("tflite")  # raises the error, on a platform without LiteRT
        from edgekit.frontends.tflite.model import TfliteSource

        return TfliteSource.open(located, inputs, outputs, signature)
    if signature is not None:
        raise InputError("`--signature` is for a TFLite file", "drop it")
    return OnnxSource.open(located, inputs, outputs)


def _is_tflite(path: Path) -> bool:
    if not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as stream:  # the ONNX reader says what is wrong
        return stream.read(8)[4:] == b"TFL3"
    return False


class Export(NamedTuple):
    file: Path
    name: str
    check: ExportCheck
    shape: ShapeOption  # the user's, with a program's own ranges added


@contextmanager
def export_model(model: object, example_inputs: Any, shape: ShapeOption) -> Iterator[Export]:
    """A PyTorch module or program as a checked ONNX file, which lasts as long as the context."""
    torch = sys.modules.get("torch")
    if not torch or not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        hint = "give a file's path, a `torch.export.ExportedProgram`, or a `torch.nn.Module` with `example_inputs`"
        raise InputError(f"the model cannot be a {type(model).__name__}", hint)
    from edgekit.frontends import exported_program, pytorch

    is_module = isinstance(model, torch.nn.Module)
    name = type(model).__name__ if is_module else exported_program.name_of(model)
    with tempfile.TemporaryDirectory(prefix="edgekit-export-") as folder:
        _log.info("Exporting %s", name)
        file = Path(folder, f"{name}.onnx")
        if is_module:
            yield Export(file, name, pytorch.export(model, example_inputs, file), shape)
        else:
            yield Export(file, name, *exported_program.export(model, example_inputs, shape, file))


def export_program(model: object, shape: ShapeOption) -> AbstractContextManager[Export]:
    """For the calls that take no example."""
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        raise InputError("only `convert` takes a module", "give `torch.export.export(module.eval(), example_inputs)`")
    return export_model(model, None, shape)


@contextmanager
def open_model_source(
    model: object,
    example_inputs: Any,
    shape: ShapeOption,
    inputs: NamesOption,
    outputs: NamesOption,
    signature: str | None,
) -> Iterator[tuple[Source, Export | None]]:
    """A file, or else the model's export. The caller alone holds the source, and so can free its weights."""
    if isinstance(model, Source):
        yield model, None
        return
    if isinstance(model, str | os.PathLike):
        if example_inputs is not None:
            raise InputError("`example_inputs` is for a PyTorch module", "for a file, give `shape` or `samples`")
        yield read_model(model, inputs, outputs, signature), None
        return
    with export_model(model, example_inputs, () if inputs else shape) as export:
        if inputs and export.shape:
            raise InputError("`inputs` cannot cut a program with dynamic sizes", "export it with fixed ones")
        located = Located(export.file, export.name, export.name)
        yield replace(read_model(export.file, inputs, outputs, signature), located=located), export
