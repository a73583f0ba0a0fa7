"""Finds and reads a ready file, copies it to where a runtime may have it, and runs that copy on this machine's CPU."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np

from edgekit.bundle.signature import ModelFiles, Port, RuntimeTensor
from edgekit.bundle.writing import check_runtime_path
from edgekit.converters.ready import FileInfo, FileTensor, Reader, reader_of
from edgekit.errors import InputError, reading, some_of
from edgekit.isolation import VendorError, isolated
from edgekit.paths import UserPath
from edgekit.runtime.backends import installed_version, load, run_all, runtime_name
from edgekit.runtime.backends.base import Engine, Setup
from edgekit.runtime.compiled_cache import digest_files
from edgekit.runtime.mapping import feed_of, setup_of
from edgekit.source.limits import check_node_count, check_total_size
from edgekit.source.locate import Located, locate
from edgekit.source.model_dir import check_not_lfs_pointer
from edgekit.spill import spill
from edgekit.targets import Target, describe_target, targets_for
from edgekit.tensors import Array, Shape, Spec, Tensors

_AGAIN = "copy or convert it again"
_CAUSE = re.compile(r"(?i)not exists|not supported|unsupported|failed|error")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadyFile:
    located: Located
    target: Target
    files: tuple[Path, ...]  # the model, and then what it needs beside it
    info: FileInfo

    @classmethod
    def read(cls, model: UserPath, signature: str | None = None, accelerator: str | None = None) -> "ReadyFile":
        """Where several runtimes take such a file, the first that reaches the accelerator gets it."""
        if not (targets := targets_for(model)):
            hint = "name a `.tflite`, `.onnx`, `.ort`, `.param`, `.mnn`, `.xml` or `.mlpackage` file"
            raise InputError(f"`{model}` is not a model in a runtime's format", hint)
        target = next((each for each in targets if accelerator in describe_target(each).delegates), targets[0])
        installed_version(target)
        reader = reader_of(target)
        located = locate(model, reader.companions)
        _log.info("Reading %s", located.label)
        files = _find_files(located.path, reader)
        try:
            info = isolated(reader.describe, files, signature)
        except VendorError as error:
            message = f"`{located.path}` is cut short or damaged, or is no model for {describe_target(target).title}"
            raise InputError(f"{message}: {error}", _AGAIN) from None
        _check_info(located.path, info, signature)
        return cls(located, target, files, info)

    @property
    def label(self) -> str:
        return self.located.label

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in _members(self.files))

    @cached_property
    def sha256(self) -> str:
        return digest_files(_members(self.files))

    def copy_to(self, folder: Path) -> "FileCopy":
        """No runtime is shown the user's folder, so none can write a cache there."""
        check_runtime_path(folder)
        weights = self.files[1:] if describe_target(self.target).separate_weights else ()
        names = tuple(f"model{PurePath(file).suffix.lower()}" for file in (self.files[0], *weights))
        reader_of(self.target).copy(self.files, [folder / name for name in names])
        return FileCopy(self, folder, names)


def _members(files: Iterable[Path]) -> list[Path]:
    return [member for file in files for member in (file, *sorted(file.rglob("*"))) if member.is_file()]


def _find_files(path: Path, reader: Reader) -> tuple[Path, ...]:
    with reading(f"`{path}`"):
        if not path.stat().st_size and not path.is_dir():
            raise InputError(f"`{path}` is empty", _AGAIN)
        files = (path, *(path.parent / name for name in reader.companions(path)))
        if missing := next((file for file in files if not file.exists()), None):
            raise InputError(f"`{path}` keeps its weights in `{missing.name}`, which is missing", "put that beside it")
        check_total_size(path, sum(check_not_lfs_pointer(file).stat().st_size for file in _members(files)))
    return files


def _check_info(path: Path, info: FileInfo, signature: str | None) -> None:
    if signature is not None and not info.signatures:
        raise InputError(f"`{path}` has no signatures", "drop `--signature`")
    check_node_count(path, info.operators.total())
    for side, tensors in (("input", info.inputs), ("output", info.outputs)):
        if not tensors:
            raise InputError(f"`{path}` has no {side}", _AGAIN)
        if twice := [name for name, count in Counter(each.runtime_name for each in tensors).items() if count > 1]:
            raise InputError(f"`{path}` has two {side}s named `{twice[0]}`", "convert it again with distinct names")


def port_for(name: str, spec: Spec, tensor: FileTensor, stored: Spec, perm: tuple[int, ...] | None = None) -> Port:
    """The caller's tensor, as the file's. Floats are quantized on the way, and integers are the stored values."""
    seen = RuntimeTensor(name=tensor.runtime_name, dtype=stored.dtype.name, shape=stored.shape, perm=perm)
    if tensor.scale and spec.dtype.kind == "f":
        seen = seen.model_copy(update={"scale": tensor.scale, "zero_point": tensor.zero_point})
    return Port(name=name, dtype=spec.dtype.name, shape=spec.shape, runtime=seen)


def caller_dtype(tensor: FileTensor, stored: "np.dtype[np.generic] | None" = None) -> "np.dtype[np.generic]":
    return np.dtype("float32" if tensor.scale else stored or tensor.dtype)


@dataclass(frozen=True)
class FileCopy:
    file: ReadyFile
    folder: Path
    names: tuple[str, ...]

    def describe(self, inputs: Sequence[Port], outputs: Sequence[Port] = ()) -> ModelFiles:
        target, entry = self.file.target, self.file.info.entry
        return ModelFiles(target=target, files=self.names, entry=entry, inputs=tuple(inputs), outputs=tuple(outputs))

    def set_shapes(self, inputs: Sequence[Port]) -> bool:
        """Whether that changed the copy."""
        write, shapes = reader_of(self.file.target).set_shapes, {x.runtime.name: x.runtime.shape for x in inputs}
        is_fixed = all(None not in (tensor.dims or ()) for tensor in self.file.info.inputs)
        path, entry = self.folder / self.names[0], self.file.info.entry
        return bool(write and not is_fixed and isolated(write, path, entry, shapes))

    def why_not_from_c(self) -> str | None:
        ask = reader_of(self.file.target).why_not_from_c
        with suppress(VendorError):  # the harness will show that fault itself
            return ask and isolated(ask, self.folder / self.names[0], self.file.info)
        return None

    def run(
        self, inputs: Sequence[Port], samples: Iterable[Tensors], batched: Sequence[str] = ()
    ) -> list[Mapping[str, Array]]:
        """Each sample by itself, and all the outputs by name, as the runtime gives them. Raises VendorError."""
        model, info = self.describe(inputs), self.file.info
        setup = setup_of(model, self.folder, Engine(options=info.cpu_options))
        unknown = {tensor.runtime_name: Spec(np.dtype(tensor.dtype), ()) for tensor in info.outputs}
        feeds = spill(feed_of(model, sample) for sample in samples)
        runner = _run_each_afresh if info.keeps_state else run_all
        runs = isolated(runner, replace(setup, outputs=unknown, batched=batched), feeds)
        return [{tensor.name: array for tensor, array in zip(info.outputs, run, strict=True)} for run in runs]

    def explain(self, error: VendorError, inputs: Sequence[Port], hint: str) -> InputError:
        """ncnn and MNN only print their reasons."""
        printed = next(filter(_CAUSE.search, error.printed.splitlines()), "").strip()[:200]
        reason = f"{error} ({printed})" if printed and printed[-40:] not in str(error) else str(error)
        shapes: Iterable[tuple[str, Shape]] = ((port.name, port.runtime.shape) for port in inputs)
        given = some_of(f"`{name}` as {list(shape)}" for name, shape in shapes)
        where = runtime_name(self.file.target)
        return InputError(f"`{self.file.label}` does not run in {where}, given {given}: {reason}", hint)


def _run_each_afresh(setup: Setup, feeds: Iterable[Tensors]) -> list[list[Array]]:
    return [load(setup)(feed) for feed in feeds]
