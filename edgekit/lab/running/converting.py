"""Converts a plan's models, once for each profile."""

import logging
import re
import shutil
from pathlib import Path

import edgekit
from edgekit.bundle import Bundle, LanguageBundle, open_bundle
from edgekit.errors import InputError, RefusedError
from edgekit.lab.hosts.attempt import failure
from edgekit.lab.hosts.shelf import bundle_digest
from edgekit.lab.records import Job, Outcome
from edgekit.lab.running.expansion import described
from edgekit.lab.running.plan import Model, Plan
from edgekit.publishing import workspace

_FOLDER = Path("out", "lab")
_log = logging.getLogger(__name__)


def with_bundles(jobs: list[Job], plan: Plan) -> list[tuple[Job, Outcome | None]]:
    """A refusal is the outcome of that model's jobs, and the others go on."""
    made: dict[tuple[str, str | None], tuple[dict[str, object], Outcome | None]] = {}
    for name, profile in dict.fromkeys((job.name, job.profile) for job in jobs):
        made[name, profile] = {}, None
        if profile:
            label = Path(profile).name.removesuffix(".toml")
            _log.info("Converting %s for %s", name, label)
            try:
                bundle = _converted(plan.models[name], profile, f"{name}-{label}")
                made[name, profile] = {"profile": label, **described(bundle)}, None
            except RefusedError as error:
                made[name, profile] = {"profile": label}, failure(error)
            except InputError as error:
                raise InputError(f"converting `{name}`: {error.message}", error.hint) from error
    return [
        (job.model_copy(update=fields), refusal) for job in jobs for fields, refusal in [made[job.name, job.profile]]
    ]


def _converted(model: Model, profile: str, stem: str) -> Bundle | LanguageBundle:
    """In a folder named after its content, so that a later run does not replace it under an unfinished one."""
    with workspace(_FOLDER) as work:
        bundle = edgekit.convert(**model.arguments, device=profile, output=work / "bundle")
        home = _FOLDER / "-".join((re.sub(r"[^\w-]+", "-", stem), bundle_digest(bundle.path)[:10]))
        try:
            return open_bundle(home)
        except InputError:
            shutil.rmtree(home, ignore_errors=True)
            return open_bundle(bundle.path.rename(home))
