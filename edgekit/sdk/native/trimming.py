"""Writes a script for each runtime that builds it with only the operators of the SDK's models."""

import re
from collections.abc import Sequence

from edgekit.runners.libraries.releases import release_of
from edgekit.sdk.folder import Folder
from edgekit.sdk.models import read_checked_text
from edgekit.sdk.native.descriptors import ModelDescriptor
from edgekit.targets import describe_delegate, describe_target


def write_trim_scripts(
    folder: Folder, descriptors: Sequence[ModelDescriptor], models_at: str, android: bool
) -> tuple[str, ...]:
    """`models_at` is the models' folder within the SDK."""
    scripts, descriptors = [], [stage for each in descriptors for part in each.parts for stage in part.stages]
    for target in sorted({config.target for each in descriptors for config in each.configs}):
        configs = [config for each in descriptors for config in each.configs if config.target == target]
        if any(describe_delegate(target, config.bundle.manifest.route.accelerator).compiles_onnx for config in configs):
            continue  # that takes the whole runtime
        if name := describe_target(target).operator_list:
            if any(config.bundle.manifest.ready for config in configs):
                continue  # a ready file comes with no such list
            lists = list(dict.fromkeys(read_checked_text(config.bundle, name) for config in configs))
            folder.write(f"trim/{name}", _merge_configs(lists) if name.endswith(".config") else _merge_names(lists))
        sizes = (size for each in descriptors for build in each.builds for size in build if size.size.target == target)
        scripts.append(f"trim/{target}.sh")
        folder.render(
            scripts[-1],
            f"templates/trim/{target}.sh",
            release=release_of(target),
            android=android,
            gpu=any(config.processor == "gpu" for config in configs),
            files=list(dict.fromkeys(tuple(f"{models_at}/{file.name}" for file in size.files) for size in sizes)),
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
