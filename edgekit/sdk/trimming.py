"""Each vendor's own commands for a runtime that holds only the operators of an SDK's models."""

import re
from collections.abc import Sequence

from edgekit.runners.libraries.releases import release_of
from edgekit.sdk.cards import Card
from edgekit.sdk.contents import checked_text
from edgekit.sdk.folder import Folder
from edgekit.targets import describe_delegate, describe_target


def write_trim_scripts(folder: Folder, cards: Sequence[Card], models_at: str, android: bool) -> tuple[str, ...]:
    """`models_at` is the models' folder within the SDK."""
    scripts = []
    for target in sorted({way.target for card in cards for way in card.ways}):
        ways = [way for card in cards for way in card.ways if way.target == target]
        if any(describe_delegate(target, way.bundle.manifest.route.accelerator).compiles_onnx for way in ways):
            continue  # that takes the whole runtime
        if name := describe_target(target).operator_list:
            lists = list(dict.fromkeys(checked_text(way.bundle, name) for way in ways))
            folder.write(f"trim/{name}", _merge_configs(lists) if name.endswith(".config") else _merge_names(lists))
        builds = (build for card in cards for layout in card.layouts for build in layout if build.size.target == target)
        scripts.append(f"trim/{target}.sh")
        folder.render(
            scripts[-1],
            f"templates/trim/{target}.sh",
            release=release_of(target),
            android=android,
            gpu=any(way.processor == "gpu" for way in ways),
            files=list(dict.fromkeys(tuple(f"{models_at}/{file.name}" for file in build.files) for build in builds)),
        )
    return tuple(scripts)


def _merge_names(lists: list[str]) -> str:
    return "".join(f"{name}\n" for name in sorted({name for text in lists for name in text.split()}))


def _merge_configs(lists: list[str]) -> str:
    """ONNX Runtime's. Several models' operators are kept at every type, since a second entry replaces the first."""
    if len(lists) == 1:
        return lists[0]
    merged: dict[str, set[str]] = {}
    for line in (line for text in lists for line in text.splitlines() if line and not line.startswith("#")):
        while "{" in line:
            line = re.sub(r"{[^{}]*}", "", line)
        opset, _, operators = line.rpartition(";")
        merged.setdefault(opset, set()).update(operators.split(","))
    return "".join(f"{opset};{','.join(sorted(operators))}\n" for opset, operators in sorted(merged.items()))
