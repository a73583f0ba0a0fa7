"""Runs a converted model on this machine."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.bundle.manifest import ModelFiles
from edgekit.bundle.writing import save_tensors
from edgekit.errors import InputError, MachineError, writing
from edgekit.isolation import VendorError, isolated
from edgekit.paths import user_path
from edgekit.runners.runtimes import installed_version, run_all, runtime_name
from edgekit.runners.signature import from_runtime, to_runtime
from edgekit.samples.arrays import conform
from edgekit.samples.finding import File
from edgekit.samples.fitting import read_sample
from edgekit.stash import stashed
from edgekit.tensors import Array, Tensors


def run(
    bundle: Bundle | str | os.PathLike[str],
    inputs: Mapping[str, Array] | str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
) -> Tensors:
    """Run a bundle in its runtime on this machine, with the original model's names, types and layouts.

    `inputs` is arrays by name, an `.npz` file of them, or an image or a recording if the bundle's samples were such.
    `output` names an `.npz` file to save the results in.
    """
    bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    specs = {port.name: port.spec for port in bundle.manifest.inputs}
    keep = [bundle.path]
    if isinstance(inputs, Mapping):
        sample = conform(inputs, specs, "the inputs given")
    else:
        keep.append(user_path(inputs))
        sample = read_sample(File(keep[-1]), specs, bundle.manifest.preprocessing)
    destination = None if output is None else _checked_output(user_path(output), keep)
    installed_version(bundle.manifest.target)
    try:
        (results,) = run_model(bundle.manifest, bundle.path, [sample])
    except VendorError as error:
        hint = (
            f"check the input's values, such as indices; the bundle was checked in {bundle.manifest.accuracy.runtime}"
        )
        # The runtime that checked the bundle can be failing only on this input.
        kind = InputError if runtime_name(bundle.manifest.target) == bundle.manifest.accuracy.runtime else MachineError
        raise kind(f"{bundle.manifest.target} could not run `{bundle.path}`: {error}", hint) from error
    if destination:
        _save_whole(destination, results)
    return results


def run_model(
    model: ModelFiles, folder: Path, samples: Sequence[Tensors], simulator: Sequence[str] = ()
) -> list[Tensors]:
    """Run each sample in a child process. Raises VendorError if the runtime fails.

    `simulator` names a module of `runtimes` to use in place of the target's own, and the part that it is to be.
    """
    module, *part = simulator or [model.target]
    inputs, outputs = ([port.runtime.name for port in side] for side in (model.inputs, model.outputs))
    feeds = stashed(
        {port.runtime.name: to_runtime(port, sample[port.name]) for port in model.inputs} for sample in samples
    )
    runs = isolated(run_all, module, folder / model.files[0], inputs, outputs, feeds, *part)
    try:
        return [
            {port.name: from_runtime(port, array) for port, array in zip(model.outputs, results, strict=True)}
            for results in runs
        ]
    except ValueError as error:
        raise VendorError(f"it gave a result of the wrong size ({error})") from error


def _checked_output(file: Path, keep: list[Path]) -> Path:
    if file.is_dir() or any(parent.is_file() for parent in file.parents) or file.suffix.lower() != ".npz":
        raise InputError(f"`{file}` is not the name of an `.npz` file", "write `-o output.npz`")
    if clash := next((path for path in keep if file.resolve().is_relative_to(path.resolve())), None):
        raise InputError(f"writing `{file}` would change the input `{clash}`", "name another file with `-o`")
    return file


def _save_whole(file: Path, results: Tensors) -> None:
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".edgekit-", dir=file.parent) as work:
            save_tensors(Path(work, file.name), results)
            Path(work, file.name).replace(file)
