"""Each vendor's own commands for a runtime that holds only the operators of an SDK's models."""

import re
from collections.abc import Iterable, Sequence

from edgekit.runners.libraries.releases import release_of
from edgekit.sdk.cards import Card
from edgekit.sdk.contents import checked_text
from edgekit.sdk.folder import Folder
from edgekit.sdk.ways import Way

_ORT_LIST, _NCNN_LIST = "required_operators.config", "layers.txt"


def write_trim_scripts(folder: Folder, cards: Sequence[Card], models_at: str, android: bool) -> tuple[str, ...]:
    """`models_at` is the models' folder within the SDK."""
    scripts = []
    for target in sorted({way.target for card in cards for way in card.ways}):
        ways = [way for card in cards for way in card.ways if way.target == target]
        if target == "ort" and any(_ORT_LIST not in way.bundle.manifest.checksums for way in ways):
            continue  # Qualcomm's provider compiles ONNX, which takes the whole runtime
        if target == "ort":
            folder.write(f"trim/{_ORT_LIST}", _ort_operators(_lists(ways, _ORT_LIST)))
        if target == "ncnn":
            layers = sorted({layer for text in _lists(ways, _NCNN_LIST) for layer in text.split()})
            folder.write(f"trim/{_NCNN_LIST}", "".join(f"{layer}\n" for layer in layers))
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


def _lists(ways: Iterable[Way], name: str) -> list[str]:
    return list(dict.fromkeys(checked_text(way.bundle, name) for way in ways))


def _ort_operators(lists: list[str]) -> str:
    """Several models' operators are kept at every type, since a second entry for one would replace the first."""
    if len(lists) == 1:
        return lists[0]
    merged: dict[str, set[str]] = {}
    for line in (line for text in lists for line in text.splitlines() if line and not line.startswith("#")):
        while "{" in line:
            line = re.sub(r"{[^{}]*}", "", line)
        opset, _, operators = line.rpartition(";")
        merged.setdefault(opset, set()).update(operators.split(","))
    return "".join(f"{opset};{','.join(sorted(operators))}\n" for opset, operators in sorted(merged.items()))
