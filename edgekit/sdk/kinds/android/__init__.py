"""A Gradle library module: a Kotlin class for each model, over the runner's C library through JNI."""

import re
from pathlib import Path

from edgekit.errors import InputError
from edgekit.sdk import reserved
from edgekit.sdk.calls import calls_of
from edgekit.sdk.cards import card_of
from edgekit.sdk.files import Shelf
from edgekit.sdk.folder import Folder, rendered
from edgekit.sdk.kinds import Order, Written
from edgekit.sdk.kinds.android.runtimes import plan_runtimes
from edgekit.sdk.libraries import needs_of
from edgekit.sdk.names import Scope, camel, pascal
from edgekit.sdk.native import session_sources
from edgekit.sdk.trimming import write_trim_scripts
from edgekit.sdk.ways import ways_of

_HOME, _TEMPLATES = Path(__file__).parent, "kinds/android/templates"
# A library cannot ask the app to leave an asset uncompressed, but Gradle does so for this ending unasked.
_UNCOMPRESSED = ".tflite"
_ARRAYS = {
    **dict.fromkeys(("float16", "float32"), "FloatArray"),
    **{
        f"{sign}int{bits}": f"{name}Array"
        for sign in ("", "u")
        for bits, name in ((8, "Byte"), (16, "Short"), (32, "Int"), (64, "Long"))
    },
    "float64": "DoubleArray",
    "bool": "BooleanArray",
}
_OWN_TYPES = ("BuildConfig", "Companion", "Object", "R", "Types", "Unit")  # beside those that the templates name
_OWN_NAMES = ("bitmap", "context", "model", "number", "picture", "result", "sizeInUse", "it")


def write(order: Order, folder: Folder) -> Written:
    order.require("android", "android", "convert for an Android profile, such as with `--device android-cpu`")
    namespace = _namespace(order)
    classes = Scope(pascal, (*reserved.type_names(_HOME.glob("templates/*.kt.jinja")), *_ARRAYS.values(), *_OWN_TYPES))
    calls = calls_of(order.models, classes, camel, (*reserved.KOTLIN, *_OWN_NAMES))
    shelf = Shelf(ending=_UNCOMPRESSED)
    cards = [card_of(model, ways_of(model, "android"), shelf, order.golden) for model in order.models]
    runtimes = plan_runtimes(needs_of(way for card in cards for way in card.ways), order)
    sources = [*session_sources({way.target for card in cards for way in card.ways}), _HOME / "edgekit_jni.c"]
    values = {"order": order, "namespace": namespace, "calls": calls, "cards": cards, "arrays": _ARRAYS}
    values |= {"runtimes": runtimes, "sources": sources}

    assets, code = f"src/main/assets/{order.name}", namespace.replace(".", "/")
    folder.copy(assets, shelf.files)
    folder.copy("src/main/cpp", sources)
    folder.render("src/main/cpp/catalogue.c", "templates/catalogue.c", **values)
    for abi, name, file in runtimes.copies():
        folder.write(f"src/main/jniLibs/{abi}/{name}", file)
    places = ["build.gradle.kts", "consumer-rules.pro", "src/main/AndroidManifest.xml", "src/main/cpp/CMakeLists.txt"]
    places += [f"src/main/java/{code}/{name}.kt" for name in ("Model", "Types")]
    for place in places + [f"src/androidTest/java/{code}/GoldenTest.kt"] * order.golden:
        folder.render(place, f"{_TEMPLATES}/{Path(place).name}", **values)
    for number, call in enumerate(calls):
        folder.render(
            f"src/main/java/{code}/{call.name}.kt", f"{_TEMPLATES}/call.kt", call=call, number=number, **values
        )
        if call.model.labels:
            folder.write(f"{assets}/{call.model.name}_labels.txt", "\n".join(call.model.labels))
    return Written(
        {call.name: card.ways for call, card in zip(calls, cards, strict=True)},
        shelf.files,
        runtimes.platforms,
        rendered(f"{_TEMPLATES}/usage.md", **values),
        write_trim_scripts(folder, cards, assets, android=True),
        runtimes.notes(),
    )


def _namespace(order: Order) -> str:
    namespace = f"edgekit.{order.name}" if order.namespace is None else order.namespace
    parts = namespace.split(".")
    wrong = any(not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", part) or part in reserved.KOTLIN for part in parts)
    if wrong or len(parts) < 2 or parts[0] in ("java", "kotlin"):
        hint = "write two or more words with dots between, none of them a keyword, as in `com.example.vision`"
        raise InputError(f"`{namespace}` cannot be an Android library's package", hint)
    return namespace
