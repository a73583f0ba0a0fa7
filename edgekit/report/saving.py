"""Writes the report into a bundle: when the bundle is finished, and again when `bench --save` adds a result."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from edgekit.bundle import AnyBundle
from edgekit.bundle.common import BaseManifest
from edgekit.bundle.folder import MANIFEST, checksum, checksums, listed_files, padded_findings, read_manifest
from edgekit.bundle.measurement import FORMAT_VERSION, Measurement
from edgekit.errors import InputError, MachineError
from edgekit.publishing import Swap, publish, workspace
from edgekit.report.page import REPORT, render_report
from edgekit.runtime.cache import cache_folder

M = TypeVar("M", bound=BaseManifest)
_NAME = re.compile(r"bench/(\d{4}-\d\d-\d\d)T(\d\d)(\d\d)\d\d\.\d+Z\.json")


def finish_bundle(folder: Path, manifest: M) -> M:
    """Add the report and the manifest to a folder that holds all else. Returns the manifest with its checksums."""
    (folder / REPORT).write_text(render_report(manifest, whole=padded_findings(folder, manifest)), encoding="utf-8")
    manifest = manifest.model_copy(update={"checksums": checksums(folder)})
    (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
    return manifest


def check_can_save(bundle: AnyBundle) -> None:
    """Call it before the measurement, which may take minutes."""
    if bundle.manifest.ready:
        raise InputError(f"`{bundle.path}` only wraps a ready file, and is not kept", "use `--json`")
    outer = bundle.path.resolve().parent
    if f"{bundle.path.resolve().name}/{MANIFEST}" in listed_files(outer):
        raise InputError(f"`{bundle.path}` is part of the bundle `{outer}`", "name that one, with `--accelerator cpu`")
    if not os.access(bundle.path, os.W_OK):
        raise MachineError(f"`{bundle.path}` is read-only", "copy the bundle, or drop `--save`")
    saved_results(bundle.path, bundle.manifest)


def saved_results(folder: Path, manifest: BaseManifest) -> dict[str, Measurement]:
    """What `bench --save` kept, by file name. A file that the user deleted is skipped."""
    results = {}
    for name in filter(_NAME.fullmatch, manifest.checksums):
        if (file := folder / name).is_file():
            if checksum(file) != manifest.checksums[name]:
                raise InputError(f"`{file}` has changed since it was measured", "delete it")
            if json.loads(content := file.read_bytes())["format_version"] > FORMAT_VERSION:
                raise InputError(f"`{file}` was written by a later edgekit", "upgrade edgekit")
            results[name] = Measurement.model_validate_json(content)
    return results


def save_result(bundle: AnyBundle, result: Measurement) -> Path:
    folder = bundle.path
    with workspace(folder) as work, FileLock(cache_folder() / "saving.lock"):
        manifest = read_manifest(folder)  # another device's result may have come in meanwhile
        if _model_files(manifest) != _model_files(bundle.manifest):
            raise InputError(f"`{folder}` was replaced while it was measured", "measure it again")
        name = f"bench/{datetime.now(UTC):%Y-%m-%dT%H%M%S.%f}Z.json"
        results = saved_results(folder, manifest) | {name: result}
        dated = [(_NAME.sub(r"\1 \2:\3 UTC", key), results[key]) for key in sorted(results, reverse=True)]
        (work / "bench").mkdir()
        (work / name).write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
        (work / REPORT).write_text(render_report(manifest, dated, padded_findings(folder, manifest)), encoding="utf-8")
        document = json.loads((folder / MANIFEST).read_bytes())  # as it is, with any keys of a later edgekit
        document["checksums"] |= {file: checksum(work / file) for file in (name, REPORT)}
        (work / MANIFEST).write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        earlier = [file for file in (MANIFEST, REPORT) if (folder / file).exists()]
        publish(Swap(work, folder, earlier, [name, REPORT, MANIFEST]))
    return folder / name


def _model_files(manifest: BaseManifest) -> dict[str, str]:
    return {name: value for name, value in manifest.checksums.items() if name != REPORT and not _NAME.fullmatch(name)}
