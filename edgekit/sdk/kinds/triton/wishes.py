"""The flags of `package --as triton`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edgekit.benching.method import check_count
from edgekit.errors import InputError
from edgekit.sdk.contents import Model

_MOST_INSTANCES = 256


@dataclass(frozen=True)
class Wishes:
    name: str | None
    version: int | None
    backend: str | None
    instances: int | None
    golden: bool

    @classmethod
    def parsed(
        cls, name: str | None, version: str | int | None, backend: str | None, instances: int | None, golden: bool
    ) -> "Wishes":
        if version is not None and not re.fullmatch(r"0*[1-9][0-9]{0,17}", str(version).strip()):
            raise InputError(f"`{version}` is not a version that Triton takes", "write a whole number, or drop it")
        if backend not in (None, "auto", "python"):
            raise InputError(f"`--backend` cannot be {backend}", "write `auto` or `python`")
        check_count("instances", instances, 1, _MOST_INSTANCES)
        return cls(name, None if version is None else int(version), backend, instances, golden)

    def titles(self, models: Sequence[Model]) -> list[str]:
        """Each model's name in Triton. Clients ask for it, so it stays as it was typed."""
        if self.name and (models[1:] or models[0].given_name):
            raise InputError("`--name` names a single model that has no name yet", "write `NAME=BUNDLE` for each")
        titles = [self.name or model.given_name or model.name for model in models]
        for title in titles:
            if not re.fullmatch(r"\w[\w.-]{0,99}", title, re.ASCII):
                raise InputError(f"`{title}` cannot name a model in Triton", "use letters, digits, `_`, `-` and `.`")
            if [other.casefold() for other in titles].count(title.casefold()) > 1:
                raise InputError(f"two models would be named `{title}`", "write `NAME=BUNDLE` for each")
        return titles
