"""Recognises what PyTorch, Keras and TensorFlow save, and says how to turn it into a model that edgekit reads.

Loading such a file can run code, so only names and bytes in it are looked at.
"""

import mmap
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from edgekit.errors import InputError

_HEAD_BYTES = 2**16
_OLD_TORCH = re.compile(rb"\x80[\x02-\x05](?:\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", re.DOTALL)
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"  # of a field, in protobuf
_SAVED_MODEL = re.compile(rb"\x08\x01\x12%b\x0a" % _LENGTH)  # its version, then the start of a MetaGraph
_GRAPH_DEF = re.compile(rb"\x0a%b\x0a%b[\w./>-]+\x12[\x01-\x40][A-Z_]\w" % (_LENGTH, _LENGTH))  # a node's name and op


class _Recipe(NamedTuple):
    """In `lines`, `{source}` and `{result}` stand for paths."""

    kind: str
    advice: str
    lines: tuple[str, ...]
    result: str = ""  # the suffix of the file that the lines write
    suffixes: tuple[str, ...] = ()  # if the framework loads it only under these


_TRUST = "if you trust it, since loading it can run code, "
_EXAMPLE = "the arguments of one call as EXAMPLE, such as `(torch.rand(1, 3, 224, 224),)`"
_TO_ONNX = "torch.onnx.export(model.eval(), EXAMPLE, {result})"
_TO_TFLITE = "open({result}, 'wb').write(converter.convert())"
_FROM_KERAS = "converter = tf.lite.TFLiteConverter.from_keras_model"

_PROGRAM = _Recipe(
    "a program from `torch.export`",
    f"{_TRUST}convert it in Python, for your own device",
    ("import edgekit, torch", "edgekit.convert(torch.export.load({source}), device='host')"),
    suffixes=(".pt2",),
)
_TORCHSCRIPT = _Recipe(
    "a TorchScript model",
    f"{_TRUST}export it in Python, with {_EXAMPLE}",
    ("import torch", "torch.onnx.export(torch.jit.load({source}, 'cpu').eval(), EXAMPLE, {result}, dynamo=False)"),
    ".onnx",
)
_MODULE = _Recipe(
    "a PyTorch checkpoint with a pickled module",
    f"{_TRUST}export it in Python where its class can be imported, with {_EXAMPLE}",
    (
        "import torch",
        "model = torch.load({source}, 'cpu', weights_only=False)  # if that is a dict, take the module from it",
        _TO_ONNX,
    ),
    ".onnx",
)
_WEIGHTS = _Recipe(
    "a PyTorch checkpoint, which holds weights but no graph",
    f"export it in Python, with your module as `model` and {_EXAMPLE}",
    (
        "import torch",
        "model.load_state_dict(torch.load({source}, 'cpu', weights_only=True))  # or the entry with the weights",
        _TO_ONNX,
    ),
    ".onnx",
)
_KERAS = _Recipe(
    "a Keras model",
    f"{_TRUST}write it as TFLite in Python",
    ("import tensorflow as tf", _FROM_KERAS + "(tf.keras.models.load_model({source}, compile=False))", _TO_TFLITE),
    ".tflite",
    (".keras",),
)
_KERAS_HDF5 = _KERAS._replace(kind="a Keras model in HDF5", suffixes=(".h5", ".hdf5"))
_KERAS_WEIGHTS = _Recipe(
    "an HDF5 file with no graph, such as Keras's weights",
    "write it as TFLite in Python, with your Keras model as `model`",
    ("import tensorflow as tf; model.load_weights({source})", _FROM_KERAS + "(model)", _TO_TFLITE),
    ".tflite",
    (".h5", ".hdf5"),
)
_SAVED = _Recipe(
    "a TensorFlow SavedModel",
    f"{_TRUST}write it as TFLite in Python",
    ("import tensorflow as tf", "converter = tf.lite.TFLiteConverter.from_saved_model({source})", _TO_TFLITE),
    ".tflite",
)
_FROZEN = _Recipe(
    "a frozen TensorFlow graph",
    "write it as TFLite in Python, with the names of its first and last nodes",
    (
        "import tensorflow as tf",
        "converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph({source}, ['INPUT'], ['OUTPUT'])",
        _TO_TFLITE,
    ),
    ".tflite",
)


def refuse_framework_file(path: Path) -> None:
    """Raises InputError if it is one. A path that cannot be read is left for its reader to explain."""
    recipe = None
    with suppress(OSError):
        recipe = _recognise(path)
    if not recipe:
        return
    source = path.parent if recipe is _SAVED and not path.is_dir() else path
    advice = recipe.advice
    if recipe.suffixes and source.suffix not in recipe.suffixes:
        source = _unused(source.with_name(source.name + recipe.suffixes[0]))
        advice = f"copy it to `{source}`; then {advice}"
    result = _unused(Path(source.resolve().stem + recipe.result)) if recipe.result else None
    literals = {"source": repr(os.fspath(source)), "result": repr(os.fspath(result or ""))}
    advice += f", and then give edgekit `{result}`" if result else ""
    hint = "\n".join((f"{advice}:", "", *(line.format(**literals) for line in recipe.lines)))
    raise InputError(f"`{path}` is {recipe.kind}, and edgekit does not load those", hint)


def _unused(path: Path) -> Path:
    """Following a hint must not overwrite a file."""
    names: Iterator[Path] = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _recognise(path: Path) -> _Recipe | None:
    if path.is_dir():
        return _SAVED if any((path / f"saved_model.{suffix}").is_file() for suffix in ("pb", "pbtxt")) else None
    if not path.is_file():  # reading from a pipe would use it up
        return None
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
        if head.startswith(b"\x89HDF"):
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return _KERAS_HDF5 if content.find(b"model_config") >= 0 else _KERAS_WEIGHTS
    if head.startswith(b"PK\x03\x04"):
        return _recognise_zip(path)
    if _OLD_TORCH.match(head):
        return _recognise_pickle(head)
    return _SAVED if _SAVED_MODEL.match(head) else _FROZEN if _GRAPH_DEF.match(head) else None


def _recognise_zip(path: Path) -> _Recipe | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.split("/", 1)[-1]: name for name in archive.namelist()}  # PyTorch puts all in one folder
            if any(re.fullmatch(r"models/.*\.json|serialized_exported_program\.json", name) for name in names):
                return _PROGRAM
            if {"data.pkl", "constants.pkl"} <= names.keys():
                return _TORCHSCRIPT
            if "data.pkl" in names and archive.getinfo(names["data.pkl"]).compress_type <= zipfile.ZIP_DEFLATED:
                with archive.open(names["data.pkl"]) as stream:
                    return _recognise_pickle(stream.read(_HEAD_BYTES))
            has_weights = any(name.startswith("model.weights.") for name in names.values())
            return _KERAS if has_weights and "config.json" in names.values() else None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        message = f"`{path}` starts like a zip archive, such as a PyTorch or Keras file, but is cut short or damaged"
        raise InputError(message, "save or copy it again") from error


def _recognise_pickle(head: bytes) -> _Recipe:
    """Every module has these attributes, and its pickle names them."""
    return _MODULE if b"_parameters" in head and b"_buffers" in head and b"_forward_hooks" in head else _WEIGHTS
