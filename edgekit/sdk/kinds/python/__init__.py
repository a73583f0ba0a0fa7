"""A wheel that needs only the runtime and NumPy. It runs the models with the code that checked them."""

import json
from pathlib import Path
from typing import Any

from edgekit.bundle.manifest import Size
from edgekit.bundle.signature import ModelFiles
from edgekit.runners.runtimes import PACKAGES
from edgekit.sdk import reserved
from edgekit.sdk.calls import calls_of
from edgekit.sdk.cards import shelved_files
from edgekit.sdk.contents import Model
from edgekit.sdk.files import Shelf
from edgekit.sdk.folder import Folder, rendered
from edgekit.sdk.kinds import Order, Written
from edgekit.sdk.kinds.python.vendoring import vendored
from edgekit.sdk.kinds.python.wheel import wheel_of
from edgekit.sdk.libraries import needs_of
from edgekit.sdk.names import Scope, pascal, snake
from edgekit.sdk.ways import Way, ways_of
from edgekit.sdk.weighing import Platform

_HOME, _TEMPLATES = Path(__file__).parent, "kinds/python/templates"
_REACHABLE = ("gpu", "qualcomm-htp", "intel-npu", "apple-ane")
_OWN_NAMES = ("self", "model", "mro", "np", "result")


def write(order: Order, folder: Folder) -> Written:
    classes = Scope(pascal, (*reserved.type_names(_HOME.glob("templates/*.py.jinja")), *reserved.PYTHON))
    calls = calls_of(order.models, classes, snake, (*reserved.PYTHON, *_OWN_NAMES))
    ways = {call.name: list(filter(_runs_from_python, ways_of(call.model, _REACHABLE))) for call in calls}
    every_way, shelf = [way for each in ways.values() for way in each], Shelf()
    values = {"order": order, "calls": calls, "wheel": f"{order.name}-{order.version}-py3-none-any.whl"}
    usage = rendered(f"{_TEMPLATES}/usage.md", **values)

    inside = Folder(folder.path.with_name("wheel"))
    for name in ("__init__.py", "__main__.py"):
        inside.render(f"{order.name}/{name}", f"{_TEMPLATES}/{name}", **values)
    inside.write(f"{order.name}/py.typed", "")
    for name, source in vendored(f"{order.name}._edgekit", {way.target for way in every_way}).items():
        inside.write(name, source)
    cards = [_card(call.model, ways[call.name], shelf, order.golden) for call in calls]
    inside.write(f"{order.name}/models/cards.json", json.dumps(cards, indent=1))
    inside.copy(f"{order.name}/models", shelf.files)
    wheel_of(inside, order, _requirements(every_way), usage, folder.path / str(values["wheel"]))

    systems = {profile.platform.abi: profile.platform.os for profile in order.profiles}
    needs = [need for need in needs_of(every_way) if need[1] == "cpu"]
    platforms = [Platform(system, abi, needs) for abi, system in systems.items()]
    return Written(dict(ways), shelf.files, platforms, usage, takes_ranges=True)


def _runs_from_python(way: Way) -> bool:
    """Nothing there names the SoC that a precompiled file needs, and LiteRT's wheel has no NPU and no fp16 CPU."""
    beyond_litert = way.processor == "npu" or (way.processor == "cpu" and way.engine.half)
    return not way.precompiled and not (way.target == "tflite" and beyond_litert)


def _requirements(ways: list[Way]) -> list[str]:
    """The release that checked the bundles, or a later fix of it. Of several, the newest reads them all."""
    checked_in: dict[str, list[str]] = {}
    for way in ways:
        checked_in.setdefault(PACKAGES[way.target], []).append(way.bundle.manifest.tools[PACKAGES[way.target]])
    newest = {package: max(map(_release, versions)) for package, versions in sorted(checked_in.items())}
    return ["numpy>=1.24", *(f"{package}~={'.'.join(map(str, release))}" for package, release in newest.items())]


def _release(version: str) -> tuple[int, ...]:
    return (*(int(part) for part in version.split(".") if part.isdigit()), 0, 0)[:3]


def _card(model: Model, ways: list[Way], shelf: Shelf, with_golden: bool) -> dict[str, Any]:
    return {
        "labels": model.labels,
        "images": [steps.model_dump(mode="json") for steps in model.images],
        "ranges": [span.model_dump() for span in model.ranges],
        "ways": [
            {
                "tier": way.tier.name,
                "precision": way.bundle.manifest.precision,
                "exact": way.exact,
                "processor": way.processor,
                "least_ram_mb": way.least_ram_mb,
                "engine": {
                    "accelerator": way.engine.accelerator,
                    "options": way.engine.options,
                    "half": way.engine.half,
                },
                "sizes": [_size(model, way, size, shelf, with_golden) for size in way.bundle.manifest.each_size],
            }
            for way in ways
        ],
    }


def _size(model: Model, way: Way, size: Size, shelf: Shelf, with_golden: bool) -> dict[str, Any]:
    files = [stored.name for stored in shelved_files(model, way, size, shelf)]
    golden = {
        role: shelf.put(f"{model.name} golden {role}", "golden", {".npz": way.bundle.path / name})[0].name
        for role in ("input", "output", "parts")
        if with_golden and (name := getattr(size.golden, role))
    }
    described = size.model_dump(mode="json", include=set(ModelFiles.model_fields)) | {"files": files}
    return {"model": described, "golden": golden, "bars": size.golden.bars}
