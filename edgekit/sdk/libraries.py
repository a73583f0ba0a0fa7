"""Lists the vendor libraries that an SDK loads, and finds copies of them to ship."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from edgekit.errors import EdgekitError
from edgekit.runners.libraries import find_libraries, release_of
from edgekit.runners.native import Abi
from edgekit.sdk.execution import ExecutionConfig
from edgekit.sdk.folder import Folder
from edgekit.targets import Accelerator, Target

Need = tuple[Target, Accelerator]  # a runtime with "cpu", or else the libraries that it needs for an accelerator


def needs_of(configs: Iterable[ExecutionConfig]) -> list[Need]:
    """Each runtime, and then its accelerators."""
    needs: set[Need] = {(each.target, on) for each in configs for on in ("cpu", each.engine.accelerator)}
    return sorted(needs, key=lambda need: (need[0], need[1] != "cpu", need[1]))


def find_copies(
    needs: Iterable[Need], abi: Abi, named: Sequence[Path], fetch: bool, required: bool
) -> dict[Need, dict[str, Path]]:
    """Files by the name to ship them under. An accelerator's are those that it adds to the runtime's.

    If they are `required`, it is an error that `--libraries` or `--fetch` gives none.
    """
    found: dict[Need, dict[str, Path]] = {}
    failures = []
    for target, accelerator in needs:
        release = release_of(target)
        try:
            libraries = find_libraries(target, accelerator, abi, named, fetch)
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
    if required and failures and not found and (named or fetch):
        raise failures[0]
    return found


def write_copies(folder: Folder, into: str, copies: Mapping[Need, Mapping[str, Path]]) -> None:
    for name, file in (pair for files in copies.values() for pair in files.items()):
        folder.write(f"{into}/{name}", file)


def describe_missing(need: Need, abi: str) -> str:
    target, accelerator = need
    release = release_of(target)
    if accelerator in release.own:
        return (
            f"the SDK lacks {release.own[accelerator]}, which are licensed separately, so it cannot use "
            f"{accelerator}: package again with `--fetch`, and name them with `--libraries`"
        )
    what = "" if accelerator == "cpu" else f"the {accelerator} libraries of "
    hint = "package again with `--fetch` or `--libraries`"
    return f"the SDK lacks {what}{release.title} {release.version} for {abi}: {hint}"
