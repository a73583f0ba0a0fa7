"""A model repository for Triton. Packaging adds models and versions to it, and never replaces any."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgekit import __version__
from edgekit.bundle.folder import checksums
from edgekit.errors import InputError
from edgekit.publishing import Swap, publish, recover, workspace
from edgekit.sdk.folder import Folder, check_is_folder
from edgekit.sdk.kinds.triton.config import CONFIG, LABELS
from edgekit.sdk.kinds.triton.planning import ModelUpdate, TritonOptions, plan_update
from edgekit.sdk.kinds.triton.versions import Repository, ServedVersion, versions_in, write_version
from edgekit.sdk.models import SdkModel

_TEMPLATES = "kinds/triton/templates"
_log = logging.getLogger(__name__)


def write_repository(models: Sequence[SdkModel], root: Path, options: TritonOptions) -> Repository:
    model_names = options.model_names(models)
    _check_repository(root)
    updates = [plan_update(model, root / title, options) for model, title in zip(models, model_names, strict=True)]
    # The work is done beside the repository, since Triton takes even a hidden folder in it for a model.
    with workspace(root, beside=True) as work:
        added = tuple(version for update in updates for version in _write_model(update, work, options.golden))
        # Each model or version arrives in one rename, since a server may be watching.
        publish(Swap(work, root, (), [name for update in updates for name in update.new_folders]))
    return Repository(models=added, notes=tuple(dict.fromkeys(note for update in updates for note in update.notes)))


def _check_repository(root: Path) -> None:
    """Triton takes every folder in it for a model, and stops at one that is not."""
    check_is_folder(root)
    recover(root)
    recover(root.resolve().parent)  # where the work is done
    if (root / CONFIG).exists():
        raise InputError(f"`{root}` is one model's folder", "name the repository above it with `-o`")
    for entry in sorted(root.glob("[!.]*")):
        is_model = (entry / CONFIG).exists() or versions_in(entry) or entry.name == "lost+found"
        if entry.is_dir() and not is_model and any(entry.iterdir()):
            hint = "name a new folder or a model repository with `-o`"
            raise InputError(f"`{root}` holds `{entry.name}`, which is not a Triton model", hint)


def _write_model(update: ModelUpdate, work: Path, golden: bool) -> Iterator[ServedVersion]:
    _log.info("Packaging %s", update.title)
    model, config, folder = update.model, update.config, Folder(work / update.title)
    if update.is_new:
        labelled = [tensor for tensor in config.outputs if model.labels and tensor.dims[-1:] == (len(model.labels),)]
        values = {"title": update.title, "config": config, "labelled": labelled}
        for name in (CONFIG, "README.md"):
            folder.render(name, f"{_TEMPLATES}/{name}", **values, labels=LABELS, model=model)
        if labelled:
            folder.write(LABELS, "".join(f"{label}\n" for label in model.labels))
    for number, tier in zip(update.numbers, model.tiers, strict=True):
        own, manifest = Folder(folder.path / str(number)), tier.bundle.manifest
        write_version(own, model, tier, config.backend, golden)
        record = ServedVersion(
            name=update.title,
            version=number,
            target=manifest.target,
            precision=manifest.precision,
            backend=config.backend.name,
            max_batch_size=config.max_batch_size,
            source_sha256=manifest.source.sha256,
            edgekit=__version__,
            checksums=checksums(own.path),
        )
        own.write("edgekit.json", record.model_dump_json(indent=2) + "\n")
        yield record
