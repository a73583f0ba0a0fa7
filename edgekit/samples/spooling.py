"""Saves samples that come from Python as files, since a generator runs once and a child process cannot reach it."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.writing import save_tensors
from edgekit.errors import InputError, MachineError
from edgekit.paths import user_path
from edgekit.samples.arrays import UNNAMED
from edgekit.samples.files import SampleFile, SampleFiles, sample_file
from edgekit.samples.images import to_opaque_rgb
from edgekit.tensors import Tensors, size_text

SamplesOption = str | os.PathLike[str] | Iterable[Any]

MOST_ITEMS, MOST_BYTES = 50_000, 4_000_000_000  # an endless generator must not fill the disk
_WHAT_TO_YIELD = "give arrays by input name in a dict, an array if there is one input, a Pillow image, or a path"


@contextmanager
def spool(given: SamplesOption | None) -> Iterator[SampleFiles | None]:
    """The files of the samples, which last as long as the context."""
    if given is None:
        yield None
    elif isinstance(given, str | os.PathLike):
        yield SampleFiles.find(user_path(given))
    else:
        with tempfile.TemporaryDirectory(prefix="edgekit-samples-") as folder:
            yield _spool([given] if isinstance(given, Mapping) or hasattr(given, "__array__") else given, Path(folder))


def _spool(items: Iterable[Any], folder: Path) -> SampleFiles:
    try:
        iterator = iter(items)
    except TypeError:
        hint = "give a path, or an iterable such as a list or a generator that has been called"
        raise InputError(f"`samples` cannot be a {type(items).__name__}", hint) from None
    files, size = [], 0
    for index, item in enumerate(iterator):
        if isinstance(item, str | os.PathLike):
            files.append(sample_file(user_path(item)))
        else:
            files.append(_save(item, folder / str(index), f"item {index} of the samples"))
            size += files[-1].path.stat().st_size
        if index >= MOST_ITEMS or size > MOST_BYTES:
            message = f"the samples go on past {MOST_ITEMS:,} items or {size_text(MOST_BYTES)}"
            raise InputError(message, "a few hundred are enough: `itertools.islice(samples, 500)`")
    if not files:
        raise InputError("the samples are empty", "a generator runs only once; make a new one for each call")
    return SampleFiles(tuple(files), ordered=True)


def _save(item: Any, stem: Path, alias: str) -> SampleFile:
    from PIL import Image

    is_image = isinstance(item, Image.Image)
    file = SampleFile(stem.with_suffix(".png" if is_image else ".npz"), alias)
    content = to_opaque_rgb(item, file) if is_image else _arrays(item, file)
    try:
        if isinstance(content, dict):
            save_tensors(file.path, content)
        else:
            content.save(file.path, compress_level=1)
    except OSError as error:
        hint = "free some space there, or set TMPDIR to another folder"
        raise MachineError(f"could not write `{file.path}`: {error.strerror or error}", hint) from error
    return file


def _arrays(item: Any, file: SampleFile) -> Tensors:
    if isinstance(item, tuple):  # inputs by position, or an input and its label?
        raise InputError(f"{file} is a tuple, which does not say what its members are", _WHAT_TO_YIELD)
    arrays = {}
    for name, value in (item if isinstance(item, Mapping) else {UNNAMED: item}).items():
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError) as error:  # ragged, or a framework's tensor on a GPU
            raise InputError(f"{file} cannot be made an array: {error}", _WHAT_TO_YIELD) from error
        if not array.dtype.hasobject:  # other things may travel along in a dict
            arrays[str(name)] = array
    if not arrays:
        raise InputError(f"{file} is a {type(item).__name__} that holds no array", _WHAT_TO_YIELD)
    return arrays
