"""Chooses the front end for the model that a command was given."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.bundle.common import ExportCheck
from edgekit.errors import InputError
from edgekit.frontends.base import Source
from edgekit.frontends.onnx.model import OnnxSource
from edgekit.source.flags import NamesOption
from edgekit.source.locate import Located

if TYPE_CHECKING:
    import torch

_log = logging.getLogger(__name__)


def read_model(model: str | os.PathLike[str], inputs: NamesOption = (), outputs: NamesOption = ()) -> Source:
    """A model's file, cut at the tensors named in `inputs` and `outputs`."""
    return OnnxSource.read(model, inputs, outputs)


@contextmanager
def open_model_source(
    model: "str | os.PathLike[str] | torch.nn.Module", example_inputs: Any, inputs: NamesOption, outputs: NamesOption
) -> Iterator[tuple[Source, ExportCheck | None]]:
    """A file, or a PyTorch module by way of a checked export that lasts as long as the context.

    The caller alone holds the source, and so can free its weights.
    """
    if isinstance(model, str | os.PathLike):
        if example_inputs is not None:
            raise InputError("`example_inputs` is for a PyTorch module", "for an ONNX file, give `shape` or `samples`")
        yield read_model(model, inputs, outputs), None
        return
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        hint = "give the path of an `.onnx` file, or a `torch.nn.Module` with `example_inputs`"
        raise InputError(f"the model cannot be a {type(model).__name__}", hint)
    from edgekit.frontends import pytorch

    name = type(model).__name__
    with tempfile.TemporaryDirectory(prefix="edgekit-export-") as folder:
        _log.info("Exporting %s", name)
        file = Path(folder, f"{name}.onnx")
        export = pytorch.export(model, example_inputs, file)
        yield replace(read_model(file, inputs, outputs), located=Located(file, name, name)), export
