"""What the shipped code is told of a model, and the packages that it needs."""

from typing import Any

from edgekit.bundle.folder import damaged_manifest
from edgekit.bundle.manifest import Size
from edgekit.bundle.signature import ModelFiles
from edgekit.sdk.assets import AssetStore, store_model_files
from edgekit.sdk.execution import ExecutionConfig, execution_configs_of
from edgekit.sdk.models import SdkModel, accepted_range, describe_range_error
from edgekit.targets import describe_target


def python_ways(model: SdkModel) -> list[ExecutionConfig]:
    return list(filter(_runs_from_python, execution_configs_of(model, "python")))


def _runs_from_python(way: ExecutionConfig) -> bool:
    """Nothing there names the SoC that a precompiled file needs."""
    npu_or_fp16 = way.processor == "npu" or (way.processor == "cpu" and way.engine.half)
    return not way.precompiled and not (npu_or_fp16 and describe_target(way.target).wheel_lacks_npu_and_fp16)


def requirements(ways: list[ExecutionConfig]) -> list[str]:
    """The release that checked the bundles, or a later fix of it. Of several, the newest reads them all."""
    checked_in: dict[str, list[str]] = {}
    for way in ways:
        package = describe_target(way.target).package
        if package not in way.bundle.manifest.tools:
            raise damaged_manifest(way.bundle.path, f"`tools` lacks `{package}`")
        checked_in.setdefault(package, []).append(way.bundle.manifest.tools[package])
    newest = {package: max(map(_release, versions)) for package, versions in sorted(checked_in.items())}
    return ["numpy>=1.24", *(f"{package}~={'.'.join(map(str, release))}" for package, release in newest.items())]


def _release(version: str) -> tuple[int, ...]:
    return (*(int(part) for part in version.split(".") if part.isdigit()), 0, 0)[:3]


def card_of(model: SdkModel, ways: list[ExecutionConfig], assets: AssetStore, with_golden: bool) -> dict[str, Any]:
    return {
        "labels": model.labels,
        "images": [steps.model_dump(mode="json") for steps in model.images],
        "ranges": [span.model_dump() for span in model.ranges],
        "ways": [
            {
                "tier": way.tier.name,
                "precision": way.bundle.manifest.precision,
                "exact": way.exact,
                "always_checked": way.always_checked,
                "processor": way.processor,
                "least_ram_mb": way.least_ram_mb,
                "engine": {
                    "accelerator": way.engine.accelerator,
                    "options": way.engine.options,
                    "half": way.engine.half,
                },
                "sizes": [_size(model, way, size, assets, with_golden) for size in way.bundle.manifest.each_size],
            }
            for way in ways
        ],
    }


def _size(model: SdkModel, way: ExecutionConfig, size: Size, assets: AssetStore, with_golden: bool) -> dict[str, Any]:
    files = [stored.name for stored in store_model_files(model, way, size, assets)]
    folder, names = way.locate_golden(size) if with_golden else (way.bundle.path, size.golden)
    golden = {
        role: assets.put(f"{model.name} golden {role}", "golden", {".npz": folder / name})[0].name
        for role, name in names.files.items()
        if with_golden
    }
    described = size.model_dump(mode="json", include=set(ModelFiles.model_fields)) | {"files": files}
    accepted = {
        port.name: (*accepted_range(port), describe_range_error(port)) for port in size.inputs if port.valid_range
    }
    return {"model": described, "accepted": accepted, "golden": golden, "bars": names.bars}
