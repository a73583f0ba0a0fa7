"""A model repository for Triton. Unlike an SDK it is added to, a version at a time, and never replaced."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgekit import __version__
from edgekit.bundle.folder import checksums
from edgekit.sdk.contents import Model
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds.triton.config import CONFIG, LABELS
from edgekit.sdk.kinds.triton.planning import Plan, plan_of
from edgekit.sdk.kinds.triton.record import Repository, ServedVersion
from edgekit.sdk.kinds.triton.repository import add, check_repository, staging
from edgekit.sdk.kinds.triton.versions import write_version
from edgekit.sdk.kinds.triton.wishes import Wishes

_TEMPLATES = "kinds/triton/templates"
_log = logging.getLogger(__name__)


def write_repository(models: Sequence[Model], root: Path, wishes: Wishes) -> Repository:
    titles = wishes.titles(models)
    check_repository(root)
    plans = [plan_of(model, root / title, wishes) for model, title in zip(models, titles, strict=True)]
    with staging(root) as work:
        added = tuple(version for plan in plans for version in _written(plan, Folder(work / plan.title), wishes))
        add(work, root, (name for plan in plans for name in plan.arrivals))
    return Repository(models=added, notes=tuple(dict.fromkeys(note for plan in plans for note in plan.notes)))


def _written(plan: Plan, folder: Folder, wishes: Wishes) -> Iterator[ServedVersion]:
    _log.info("Packaging %s", plan.title)
    model, config = plan.model, plan.config
    if plan.is_new:
        labelled = [tensor for tensor in config.outputs if model.labels and tensor.dims[-1:] == (len(model.labels),)]
        values = {"title": plan.title, "config": config, "labelled": labelled}
        for name in (CONFIG, "README.md"):
            folder.render(name, f"{_TEMPLATES}/{name}", **values, labels=LABELS, model=model)
        if labelled:
            folder.write(LABELS, "".join(f"{label}\n" for label in model.labels))
    for number, tier in zip(plan.numbers, model.tiers, strict=True):
        own, manifest = Folder(folder.path / str(number)), tier.bundle.manifest
        write_version(own, model, tier, config.backend, wishes.golden)
        record = ServedVersion(
            name=plan.title,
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
