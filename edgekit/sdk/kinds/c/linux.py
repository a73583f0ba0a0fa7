"""C for embedded Linux, on the runner's library."""

import platform
import sys
from pathlib import Path

from edgekit.runners.facts import machine_name
from edgekit.runners.native.toolchains import Abi
from edgekit.sdk.cards import card_of
from edgekit.sdk.files import Shelf
from edgekit.sdk.folder import Folder, rendered
from edgekit.sdk.kinds import Order, Written
from edgekit.sdk.kinds.c.naming import c_calls
from edgekit.sdk.libraries import Need, Supply, libraries_at_hand, missing_note, needs_of
from edgekit.sdk.native import copy_apart, session_sources
from edgekit.sdk.trimming import write_trim_scripts
from edgekit.sdk.ways import ways_of
from edgekit.sdk.weighing import Platform

_TEMPLATES = "kinds/c/templates"


def write(order: Order, folder: Folder) -> Written:
    order.require("c", "linux", "use `--as python`, or `--as swift` for Core ML; or convert with another `--target`")
    shelf, calls = Shelf(), c_calls(order.models)
    cards = [card_of(model, ways_of(model, "linux"), shelf, order.golden) for model in order.models]
    needs = needs_of(way for card in cards for way in card.ways)
    sources = session_sources({target for target, _ in needs})
    folder.copy("models", shelf.files)
    copy_apart(sources, folder, "include", "src")
    values = {"order": order, "calls": calls, "cards": cards, "sources": sources, "micro": False}
    folder.render("src/catalogue.c", "templates/catalogue.c", **values)
    folder.render(f"include/{order.name}/models.h", f"{_TEMPLATES}/models.h", **values)
    folder.render("src/models.c", f"{_TEMPLATES}/linux/models.c", **values)
    for name in ("CMakeLists.txt", "example.c", *["self_test.c"] * order.golden):
        folder.render(name, f"{_TEMPLATES}/linux/{name}", **values)
    platforms, notes = _ship_libraries(order, needs, folder)
    return Written(
        {call.name: card.ways for call, card in zip(calls, cards, strict=True)},
        shelf.files,
        platforms,
        rendered(f"{_TEMPLATES}/linux/usage.md", **values),
        write_trim_scripts(folder, cards, "models", android=False),
        tuple(notes),
    )


def _ship_libraries(order: Order, needs: list[Need], folder: Folder) -> tuple[list[Platform], list[str]]:
    """For each profile's processor, and for this machine's, so that the SDK can be tried here."""
    here = machine_name(platform.machine())
    systems = {profile.platform.abi: profile.platform.os for profile in order.profiles}
    machines = {abi: machine_name(abi.removesuffix("-v8a")) if abi else here for abi in systems}
    found: dict[str, dict[Need, dict[str, Path]]] = {
        machine: libraries_at_hand(needs, Abi("glibc", machine), order.supply, True) for machine in machines.values()
    }
    if sys.platform == "linux" and here not in found:
        found[here] = libraries_at_hand(needs, Abi("glibc", here), Supply(order.supply.named), False)
    for machine, by_need in found.items():
        for name, file in (pair for files in by_need.values() for pair in files.items()):
            folder.write(f"lib/{machine}/{name}", file)
    platforms = [Platform(systems[abi], abi, needs, found[machine]) for abi, machine in machines.items()]
    lacking = ((need, machine) for machine in machines.values() for need in needs if need not in found[machine])
    return platforms, list(dict.fromkeys(missing_note(need, machine) for need, machine in lacking))
