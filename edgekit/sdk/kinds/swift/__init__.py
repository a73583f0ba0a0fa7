"""A Swift package for Core ML bundles. Swift calls Core ML; the rest is the C that the other kinds share."""

import re
from collections.abc import Sequence
from pathlib import Path

from edgekit.sdk import reserved
from edgekit.sdk.calls import calls_of
from edgekit.sdk.cards import Card, card_of
from edgekit.sdk.files import Shelf
from edgekit.sdk.folder import Folder, rendered
from edgekit.sdk.kinds import Order, Written
from edgekit.sdk.kinds.swift.measurements import blank_measurements
from edgekit.sdk.libraries import needs_of
from edgekit.sdk.names import Scope, camel, pascal
from edgekit.sdk.native import copy_apart, session_sources
from edgekit.sdk.ways import ways_of
from edgekit.sdk.weighing import Platform

_HOME, _TEMPLATES = Path(__file__).parent, "kinds/swift/templates"
_SYSTEMS = {"iOS": 0, "macOS": 3, "watchOS": 7}  # how far each one's number lies below that of iOS
_ELEMENTS = {
    **{f"{sign.lower()}int{bits}": f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{"float16": "Float", "float32": "Float", "float64": "Double", "bool": "Bool"},
}
_OWN_TYPES = ("Array", "CoreMLCalls", "Protocol", "Self", "Swift", "Type", "Types", "Void")  # beside the templates'
_OWN_NAMES = ("model", "picture", "result", "sizeInUse")


def write(order: Order, folder: Folder) -> Written:
    order.require("swift", "swift", "convert with `--device iphone --target coreml`")
    module = pascal(order.name.split("_"))
    own_types = (*reserved.type_names(_HOME.glob("templates/*.swift.jinja")), *_ELEMENTS.values(), *_OWN_TYPES)
    classes = Scope(pascal, (*own_types, module, f"{module}Core"))
    calls = calls_of(order.models, classes, camel, (*reserved.SWIFT, *_OWN_NAMES))
    shelf = Shelf(beginning="ml_")  # Xcode makes a class and a file of each model's name, which must not be ours
    cards = [card_of(model, ways_of(model, "swift"), shelf, order.golden) for model in order.models]
    values = {"order": order, "module": module, "calls": calls, "cards": cards, "elements": _ELEMENTS}

    sources = [*session_sources(()), *_HOME.glob("*.[ch]")]
    copy_apart(sources, folder, f"Sources/{module}Core/include", f"Sources/{module}Core")
    folder.render(f"Sources/{module}Core/catalogue.c", "templates/catalogue.c", **values)
    folder.copy(f"Sources/{module}/Resources", shelf.files)
    folder.render("Package.swift", f"{_TEMPLATES}/Package.swift", systems=_oldest_systems(cards), **values)
    for name in ("CoreMLCalls", "Model", "Types"):
        folder.render(f"Sources/{module}/{name}.swift", f"{_TEMPLATES}/{name}.swift", **values)
    for number, call in enumerate(calls):
        folder.render(
            f"Sources/{module}/{call.name}.swift", f"{_TEMPLATES}/call.swift", call=call, number=number, **values
        )
        if call.model.labels:
            folder.write(f"Sources/{module}/Resources/{call.model.name}_labels.txt", "\n".join(call.model.labels))
    if order.golden:
        folder.render(f"Tests/{module}Tests/GoldenTests.swift", f"{_TEMPLATES}/GoldenTests.swift", **values)
        folder.write(f"Tests/{module}Tests/measurements.json", blank_measurements(calls, cards))
    needs = [need for need in needs_of(way for card in cards for way in card.ways) if need[1] == "cpu"]
    abis = dict.fromkeys(profile.platform.abi for profile in order.profiles)
    return Written(
        {call.name: card.ways for call, card in zip(calls, cards, strict=True)},
        shelf.files,
        [Platform("ios", abi, needs) for abi in abis],
        rendered(f"{_TEMPLATES}/usage.md", **values),
    )


def _oldest_systems(cards: Sequence[Card]) -> dict[str, int]:
    texts = " ".join(way.bundle.manifest.oldest_runtime for card in cards for way in card.ways)
    ios = max(int(number) + _SYSTEMS[system] for system, number in re.findall(rf"({'|'.join(_SYSTEMS)}) (\d+)", texts))
    return {system: ios - gap for system, gap in _SYSTEMS.items()}
