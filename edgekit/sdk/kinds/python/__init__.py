"""A wheel that needs only the runtime and NumPy. It runs the models with the code that checked them."""

import json
from pathlib import Path
from typing import cast

from edgekit.sdk import naming
from edgekit.sdk.assets import AssetStore
from edgekit.sdk.budgets import DeviceGroup
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds import SdkRequest, WrittenSdk
from edgekit.sdk.kinds.python.cards import card_of, python_ways, requirements
from edgekit.sdk.kinds.python.vendoring import vendored
from edgekit.sdk.kinds.python.wheel import wheel_of
from edgekit.sdk.libraries import needs_of
from edgekit.sdk.models import name_calls
from edgekit.sdk.naming import Scope, pascal, snake
from edgekit.sdk.rendering import render_template
from edgekit.targets import Target, describe_target

_HOME, _TEMPLATES = Path(__file__).parent, "kinds/python/templates"
_OWN_NAMES = ("self", "model", "mro", "np", "result")


def write(order: SdkRequest, folder: Folder) -> WrittenSdk:
    classes = Scope(pascal, (*naming.find_type_names(_HOME.glob("templates/*.py.jinja")), *naming.PYTHON))
    calls = name_calls(order.models, classes, snake, (*naming.PYTHON, *_OWN_NAMES))
    ways = {call.name: python_ways(call.model) for call in calls}
    every_way, assets = [way for each in ways.values() for way in each], AssetStore()
    values = {"order": order, "calls": calls, "wheel": f"{order.name}-{order.version}-py3-none-any.whl"}
    usage = render_template(f"{_TEMPLATES}/usage.md", **values)

    inside = Folder(folder.path.with_name("wheel"))
    for name in ("__init__.py", "__main__.py"):
        inside.render(f"{order.name}/{name}", f"{_TEMPLATES}/{name}", **values)
    inside.write(f"{order.name}/py.typed", "")
    for name, source in vendored(f"{order.name}._edgekit", {way.target for way in every_way}).items():
        inside.write(name, source)
    cards = [card_of(call.model, ways[call.name], assets, order.golden) for call in calls]
    inside.write(f"{order.name}/models/cards.json", json.dumps(cards, indent=1))
    inside.copy(f"{order.name}/models", assets.files)
    wheel_of(inside, order, requirements(every_way), usage, folder.path / str(values["wheel"]))

    systems = {profile.platform.abi: profile.platform.os for profile in order.profiles}
    needs = [need for need in needs_of(every_way) if need[1] == "cpu"]
    fallbacks = (cast(Target, other) for target, _ in needs if (other := describe_target(target).cpu_fallback))
    needs += [(target, "cpu") for target in fallbacks if (target, "cpu") not in needs]
    platforms = [DeviceGroup(system, abi, needs) for abi, system in systems.items()]
    return WrittenSdk(dict(ways), assets.files, platforms, usage, takes_ranges=True)
