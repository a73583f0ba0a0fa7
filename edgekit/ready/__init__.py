"""Ready files: models in a runtime's own format, from any converter. Wrapped as a bundle, one goes where bundles go.

Nothing heavy is imported here, since a command on a bundle asks too.
"""

import os
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import TYPE_CHECKING

from edgekit.bundle import AnyBundle, Bundle, open_bundle
from edgekit.bundle.folder import MANIFEST
from edgekit.bundle.language import GGUF
from edgekit.errors import InputError
from edgekit.paths import UserPath, user_path
from edgekit.source.frameworks import refuse_framework_file
from edgekit.targets import describe_target, targets_for

if TYPE_CHECKING:
    from edgekit.samples import SamplesOption
    from edgekit.source.flags import ShapeOption


@dataclass(frozen=True, kw_only=True)
class ReadyOptions:
    """What a file may leave open. Each is a flag."""

    shape: "ShapeOption" = ()
    signature: str | None = None
    samples: "SamplesOption | None" = None  # one of them becomes the golden input
    device: UserPath | None = None  # a profile, whose route the file is to take
    accelerator: str | None = None

    @property
    def given(self) -> list[str]:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        return [name for name, value in values if value is not None and (name != "shape" or value)]

    def refuse(self, what: str, *allowed: str) -> None:
        if flag := next((name for name in self.given if name not in allowed), None):
            raise InputError(f"`--{flag}` does not apply to {what}", "drop it")


def is_language_file(path: UserPath) -> bool:
    return PurePath(path).suffix.lower() in describe_target(GGUF).suffixes


def is_ready_file(given: object) -> bool:
    """A bundle's folder may be named like a file too."""
    if not isinstance(given, str | os.PathLike) or not (targets_for(given) or is_language_file(given)):
        return False
    path = user_path(given)
    return not path.is_dir() or MANIFEST not in os.listdir(path)  # noqa: PTH208 - Core ML has a `Manifest.json`


def open_model(given: AnyBundle | UserPath, options: ReadyOptions, *for_bundles: str) -> AnyBundle:
    """A bundle, or a ready file as one. `for_bundles` are the options that the caller also applies to a bundle."""
    if isinstance(given, Bundle) or not is_ready_file(given):
        if not isinstance(given, Bundle):
            refuse_framework_file(user_path(given))
        bundle = given if isinstance(given, Bundle) else open_bundle(given)
        options.refuse("a bundle", *for_bundles)
        return bundle
    if is_language_file(given):
        from edgekit.ready.language import wrap_language_file

        return wrap_language_file(given, options)
    from edgekit.ready.wrapping import wrap_file

    return wrap_file(given, options)
