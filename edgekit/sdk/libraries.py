"""The vendors' libraries that an SDK loads, and copies of them where they are at hand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.runners.libraries import find_libraries
from edgekit.runners.libraries.releases import release_of
from edgekit.runners.native.toolchains import Abi
from edgekit.sdk.ways import Way
from edgekit.targets import Accelerator, Target

Need = tuple[Target, Accelerator]


@dataclass(frozen=True)
class Supply:
    """Where libraries may come from, beside the wheels that are installed here."""

    named: Sequence[Path] = ()
    fetch: bool = False


def needs_of(ways: Iterable[Way]) -> list[Need]:
    """Each runtime, and then its accelerators."""
    needs: set[Need] = {need for way in ways for need in ((way.target, "cpu"), (way.target, way.engine.accelerator))}
    return sorted(needs, key=lambda need: (need[0], need[1] != "cpu", need[1]))


def libraries_at_hand(needs: Iterable[Need], abi: Abi, supply: Supply, expected: bool) -> dict[Need, dict[str, Path]]:
    """Files by the name to ship them under. An accelerator's are those that it adds to the runtime's.

    Where they are `expected`, a supply that gives nothing is an error.
    """
    found: dict[Need, dict[str, Path]] = {}
    failures = []
    for target, accelerator in needs:
        release = release_of(target)
        try:
            libraries = find_libraries(target, accelerator, abi, supply.named, supply.fetch)
        except EdgekitError as error:
            failures.append(error)
            continue
        if libraries.python_symbols:  # it loads only inside Python
            continue
        files = dict(libraries.files)
        files[release.main[0].rstrip("*")] = files.pop(libraries.load[0])
        added = {name: file for name, file in files.items() if name not in found.get((target, "cpu"), {})}
        if added or accelerator not in release.beside:
            found[target, accelerator] = added
    if expected and failures and not found and (supply.named or supply.fetch):
        raise failures[0]
    return found


def missing_note(need: Need, abi: str) -> str:
    target, accelerator = need
    release = release_of(target)
    if accelerator in release.own:
        return (
            f"it falls back from {accelerator} until it has {release.own[accelerator]}, which have a licence of "
            "their own: package again with `--fetch`, and name them with `--libraries`"
        )
    what = "" if accelerator == "cpu" else f"the {accelerator} libraries of "
    return f"it lacks {what}{release.title} {release.version} for {abi}: package again with `--fetch` or `--libraries`"
