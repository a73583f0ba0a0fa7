"""Opens the model that `convert` was given: an ONNX file, or a PyTorch module by way of a checked export."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.bundle.manifest import Export
from edgekit.errors import InputError, RefusedError, writing
from edgekit.isolation import VendorError, isolated
from edgekit.reference.accuracy import Tolerance, judge
from edgekit.reference.original import run_original
from edgekit.source.cutting import NamesOption
from edgekit.source.locate import Located
from edgekit.source.model import Source
from edgekit.spill import spill
from edgekit.verification.reference_data import stacked

if TYPE_CHECKING:
    import torch

    from edgekit.source.pytorch import Run

_log = logging.getLogger(__name__)


@contextmanager
def open_model_source(
    model: "str | os.PathLike[str] | torch.nn.Module", example_inputs: Any, inputs: NamesOption, outputs: NamesOption
) -> Iterator[tuple[Source, Export | None]]:
    """An export's file lasts as long as the context. The caller alone holds the source, and so can free its weights."""
    if isinstance(model, str | os.PathLike):
        if example_inputs is not None:
            raise InputError("`example_inputs` is for a PyTorch module", "for an ONNX file, give `shape` or `samples`")
        yield Source.read(model, inputs, outputs), None
        return
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        hint = "give the path of an `.onnx` file, or a `torch.nn.Module` with `example_inputs`"
        raise InputError(f"the model cannot be a {type(model).__name__}", hint)
    from edgekit.source import pytorch

    name = type(model).__name__
    with tempfile.TemporaryDirectory(prefix="edgekit-export-") as folder:
        _log.info("Exporting %s", name)
        file = Path(folder, f"{name}.onnx")
        with writing(file):
            runs = pytorch.export(model, example_inputs, file)
        checked = _checked(file, runs, pytorch.EXPORTER)
        yield replace(Source.read(file, inputs, outputs), located=Located(file, name, name)), checked


def _checked(file: Path, runs: list["Run"], exporter: str) -> Export:
    """All later checks are against the export, so a fault in it would pass them."""
    feeds, expected = zip(*runs, strict=True)
    hint = "look for randomness, state kept between calls, or Python numbers taken from tensors in `forward`"
    try:
        _, got = isolated(run_original, file, None, spill(feeds))
    except VendorError as error:
        raise RefusedError(f"the module's export does not run: {error}", "export it in float32") from error
    figures = []
    for name in expected[0]:
        if name not in got[0] or any(run[name].shape != expected[0][name].shape for run in (*expected, *got)):
            raise RefusedError(f"the size of the module's `{name}` depends on its input's values", "pad it to one size")
        want = stacked(expected, name)
        verdict = judge(want, stacked(got, name), Tolerance(half_precision=want.dtype.name == "float16"))
        if verdict.fault:
            raise RefusedError(f"the export by {exporter} differs from the module: `{name}` {verdict.fault}", hint)
        figures += [] if verdict.sqnr_db is None else [verdict.sqnr_db]
    return Export(exporter=exporter, count=len(runs), sqnr_db=min(figures, default=None))
