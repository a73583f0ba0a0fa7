"""`edgekit.run`: one call of a bundle, here or on a device."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.bundle.writing import save_tensors
from edgekit.errors import InputError, MachineError, writing
from edgekit.isolation import VendorError
from edgekit.paths import Paths, user_path
from edgekit.runners.harnesses import Wish
from edgekit.runners.job import Job
from edgekit.runners.local import run_model
from edgekit.runners.routes import choose_route
from edgekit.runners.runtimes import installed_version, runtime_name
from edgekit.runners.signature import feed_of, results_of, setup_of
from edgekit.runners.station import station_at
from edgekit.samples.arrays import conform
from edgekit.samples.finding import File
from edgekit.samples.fitting import read_sample
from edgekit.tensors import Array, Tensors

_PATIENCE_S = 900
_log = logging.getLogger(__name__)


def run(
    bundle: Bundle | str | os.PathLike[str],
    inputs: Mapping[str, Array] | str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    on: str | None = None,
    accelerator: str | None = None,
    harness: str = "auto",
    libraries: Paths = (),
) -> Tensors:
    """Run a bundle in its runtime, with the original model's names, types and layouts.

    `inputs` is arrays by name, an `.npz` file of them, or an image or a recording if the bundle's samples were such.
    `output` names an `.npz` file to save the results in. Without `on`, it runs on this machine's CPU.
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
    wish = Wish.parsed(harness, libraries)
    if on is None and (accelerator or wish != Wish()):
        raise InputError(
            "`--accelerator`, `--harness` and `--libraries` are for a device", "add `--on`, or `--on local`"
        )
    results = _here(bundle, sample) if on is None else _on_device(bundle, sample, on, accelerator, wish)
    if destination:
        _save_whole(destination, results)
    return results


def _here(bundle: Bundle, sample: Tensors) -> Tensors:
    manifest = bundle.manifest
    installed_version(manifest.target)
    try:
        return run_model(manifest, bundle.path, [sample])[0]
    except VendorError as error:
        hint = f"check the input's values, such as indices; the bundle was checked in {manifest.accuracy.runtime}"
        # The runtime that checked the bundle can be failing only on this input.
        kind = InputError if runtime_name(manifest.target) == manifest.accuracy.runtime else MachineError
        raise kind(f"{manifest.target} could not run `{bundle.path}`: {error}", hint) from error


def _on_device(bundle: Bundle, sample: Tensors, on: str, accelerator: str | None, wish: Wish) -> Tensors:
    with station_at(on, wish) as station:
        bundle, engine, note = choose_route(bundle, station.device, accelerator)
        if note and engine.accelerator != bundle.manifest.route.accelerator:
            _log.info(note)
        model = bundle.manifest
        job = Job(setup_of(model, bundle.path, engine), [feed_of(model, sample)], _PATIENCE_S)
        return results_of(model, station.run(job, station.stage(job.setup)).results()[0])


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
