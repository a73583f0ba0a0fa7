"""A Swift package for Core ML bundles. Swift calls Core ML; the rest is the C that the other kinds share."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from edgekit.benching.measuring import digest_model, with_reference
from edgekit.bundle.measurement import Device, GoldenResult, Measurement
from edgekit.sdk import naming
from edgekit.sdk.assets import AssetStore
from edgekit.sdk.budgets import DeviceGroup
from edgekit.sdk.execution import ExecutionConfig
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds import SdkRequest, WrittenSdk, own_type_names, write_classes
from edgekit.sdk.models import name_calls
from edgekit.sdk.naming import Scope, camel, pascal
from edgekit.sdk.native import NativeLibrary
from edgekit.sdk.rendering import render_template

_HOME, _TEMPLATES = Path(__file__).parent, "kinds/swift/templates"
_SYSTEMS = {"iOS": 0, "macOS": 3, "watchOS": 7}  # how far each one's number lies below that of iOS
_ELEMENTS = {
    **{f"{sign.lower()}int{bits}": f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{"float16": "Float", "float32": "Float", "float64": "Double", "bool": "Bool"},
}
_OWN_TYPES = ("Array", "CoreMLCalls", "Protocol", "Self", "Swift", "Type", "Types", "Void")  # beside the templates'
_OWN_NAMES = ("model", "picture", "result", "sizeInUse")
_NOTES = (
    "timed by an XCTest, from Core ML's prediction to the copy of its outputs",
    "`accelerator` is the one that Core ML was allowed, which may leave operators to the CPU",
)


def write(request: SdkRequest, folder: Folder) -> WrittenSdk:
    request.check_targets("swift", "swift", "convert with `--device iphone --target coreml`")
    module = pascal(request.name.split("_"))
    own_types = (*own_type_names(_HOME, ".swift", request), *_ELEMENTS.values(), *_OWN_TYPES)
    classes = Scope(pascal, (*own_types, module, f"{module}Core"))
    calls = name_calls(request.models, classes, camel, (*naming.SWIFT, *_OWN_NAMES))
    assets = AssetStore(prefix="ml_")  # Xcode makes a class and a file of each model's name, which must not be ours
    native = NativeLibrary(calls, "swift", assets, request.golden)
    configs = [(name, config) for name, each in native.configs.items() for config in each]
    values = {"request": request, "module": module, "calls": calls, "elements": _ELEMENTS}

    code, tests = f"Sources/{module}", f"Tests/{module}Tests"
    native.write(folder, request.name, f"{code}Core/include", f"{code}Core", _HOME.glob("*.[ch]"))
    folder.copy(f"{code}/Resources", assets.files)
    folder.render(f"{code}/Resources/PrivacyInfo.xcprivacy", f"{_TEMPLATES}/PrivacyInfo.xcprivacy")
    models = (asset.name for asset in assets.files if asset.role == "model")
    digests = {name: digest_model(folder.path / code / "Resources", [name]) for name in models}
    systems = _oldest_systems(config for _, config in configs)
    folder.render("Package.swift", f"{_TEMPLATES}/Package.swift", systems=systems, **values)
    for name in ("CoreMLCalls", "Model", "Types"):
        folder.render(f"{code}/{name}.swift", f"{_TEMPLATES}/{name}.swift", digests=digests, **values)
    if request.has_tasks:
        folder.render(f"{code}/Tasks.swift", f"{_TEMPLATES}/tasks/Tasks.swift", **values)
    write_classes(folder, calls, f"{_TEMPLATES}/call.swift", code, f"{code}/Resources", **values)
    if request.golden:
        folder.render(f"{tests}/GoldenTests.swift", f"{_TEMPLATES}/GoldenTests.swift", **values)
        untimed = [call.name for call in calls if call.model.before]  # one model's time is not the task's
        blanks = {
            f"{name} {config.tier.name} {config.engine.accelerator}": _prefill(name, config).model_dump(mode="json")
            for name, config in configs
            if name not in untimed
        }
        folder.write(f"{tests}/measurements.json", json.dumps(blanks, indent=2) + "\n")
    needs = [need for need in native.needs if need[1] == "cpu"]
    platforms = [DeviceGroup("ios", abi, needs) for abi in request.systems]
    return WrittenSdk(native.configs, assets.files, platforms, render_template(f"{_TEMPLATES}/usage.md", **values))


def _oldest_systems(configs: Iterable[ExecutionConfig]) -> dict[str, int]:
    texts = " ".join(config.bundle.manifest.oldest_runtime for config in configs)
    ios = max(int(number) + _SYSTEMS[system] for system, number in re.findall(rf"({'|'.join(_SYSTEMS)}) (\d+)", texts))
    return {system: ios - gap for system, gap in _SYSTEMS.items()}


def _prefill(name: str, config: ExecutionConfig) -> Measurement:
    """The XCTest prints `bench`'s JSON. These are the fields that are known before it runs."""
    manifest = config.bundle.manifest
    found = Measurement(
        model=name,
        model_sha256=digest_model(config.bundle.path, manifest.files),
        target=manifest.target,
        precision=manifest.precision,
        shapes=manifest.shapes,
        device=Device(name="xctest", os="", machine="aarch64", libc="other"),
        harness="native",
        runtime="Core ML",
        accelerator=config.engine.accelerator,
        arithmetic=manifest.route.arithmetic,
        threads=1,
        golden=GoldenResult(),
        energy_not_measured="an XCTest has no meter",
        notes=_NOTES,
    )
    return with_reference(found, manifest)
