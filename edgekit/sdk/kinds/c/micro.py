"""C for a microcontroller, under TensorFlow Lite Micro: the model as an array, with its arena and its operators."""

from dataclasses import dataclass

from edgekit.errors import InputError, RefusedError
from edgekit.sdk.calls import Call
from edgekit.sdk.cards import Build, card_of
from edgekit.sdk.files import Shelf
from edgekit.sdk.folder import Folder, rendered
from edgekit.sdk.kinds import Order, Written
from edgekit.sdk.kinds.c.interpreter import Needs, needs_of_file
from edgekit.sdk.kinds.c.naming import c_calls
from edgekit.sdk.libraries import needs_of
from edgekit.sdk.native import copy_apart, portable_sources
from edgekit.sdk.ways import Way, ways_of
from edgekit.sdk.weighing import Platform
from edgekit.targets import describe_delegate
from edgekit.tensors import size_text

_TEMPLATES = "kinds/c/templates"


@dataclass(frozen=True)
class _Firmware:
    call: Call
    way: Way
    build: Build
    content: bytes
    needs: Needs


def write(order: Order, folder: Folder) -> Written:
    order.require("c", "micro", "a microcontroller runs TFLite; convert with `--target tflite`")
    shelf, calls, sources = Shelf(), c_calls(order.models), portable_sources()
    models = [_firmware(call, shelf, order.golden) for call in calls]
    _check_memory(models, order)
    copy_apart(sources, folder, "include", "src")
    values = {"order": order, "calls": calls, "models": models, "micro": True}
    folder.render(f"include/{order.name}/models.h", f"{_TEMPLATES}/models.h", **values)
    folder.render("src/micro.h", f"{_TEMPLATES}/micro/micro.h", **values)
    folder.render("src/interpreters.cc", f"{_TEMPLATES}/micro/interpreters.cc", **values)
    for name in ("models.c", "arrays.c", "self_tests.c"):
        folder.render(f"src/{name}", f"{_TEMPLATES}/micro/{name}", **values)
    folder.render("CMakeLists.txt", f"{_TEMPLATES}/micro/CMakeLists.txt", **values)
    needs = needs_of(model.way for model in models)
    return Written(
        {model.call.name: [model.way] for model in models},
        [file for file in shelf.files if file.role == "model"],  # a golden sample is linked only with its self-test
        [Platform("bare-metal", abi, needs) for abi in dict.fromkeys(each.platform.abi for each in order.profiles)],
        rendered(f"{_TEMPLATES}/micro/usage.md", **values),
        notes=tuple(note for model in models for note in _notes(model)),
    )


def _firmware(call: Call, shelf: Shelf, with_golden: bool) -> _Firmware:
    model = call.model
    if len(model.tiers) > 1 or len(model.sizes) > 1:
        message = f"`{model.name}` has several {'tiers' if model.tiers[1:] else 'sizes'}, and firmware holds one build"
        raise InputError(message, "give one bundle of one size, or make them two models with `one=FOLDER other=FOLDER`")
    ways = ways_of(model, "micro")
    way = next(way for way in ways if way.precompiled or way.processor == "cpu")  # the NPU runs only Vela's output
    ((build,),) = card_of(model, [way], shelf, with_golden).layouts
    memory = way.bundle.manifest.budget("memory")
    activations = next(term for term in memory.terms if term.name == "activations")
    content = (way.bundle.path / (way.precompiled or build.size.files[0])).read_bytes()
    return _Firmware(call, way, build, content, needs_of_file(content, activations, model.name))


def _check_memory(models: list[_Firmware], order: Order) -> None:
    arenas = sum(model.needs.arena_bytes for model in models)
    for profile in order.profiles:
        if (limit := profile.budget.memory_mb) and arenas > limit * 1e6:
            allowed = f"the {size_text(limit * 1e6)} that `{profile.name}` allows"
            message = f"the arenas take a predicted {size_text(arenas)}, over {allowed}"
            raise RefusedError(message, "package fewer models, or convert for a profile with a larger `memory_mb`")


def _notes(model: _Firmware) -> list[str]:
    name, route = model.call.name, model.way.bundle.manifest.route
    arena = f"the arena's size is predicted; `{name}_arena_used()` gives the board's own figure"
    compiler = describe_delegate(model.way.target, route.accelerator).compiler
    if not compiler or not compiler.output_required or model.way.precompiled:
        return [arena]
    hint = f"convert with the extra `{compiler.extra}`"
    return [arena, f"`{name}` runs on the CPU, since its bundle lacks {compiler.title}'s output: {hint}"]
