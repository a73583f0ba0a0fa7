"""The figures at the top of the page, and the budgets that only a device can settle."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgekit.bundle.language import LanguageManifest
from edgekit.bundle.manifest import Manifest
from edgekit.bundle.measurement import Measurement, ms_text
from edgekit.runners.routes import is_platform
from edgekit.tensors import size_text
from edgekit.vocabulary import Basis


class Card(NamedTuple):
    title: str
    figure: str
    detail: str
    basis: Basis
    anchor: str


class Limit(NamedTuple):
    name: str
    unit: str
    limit: float
    used: float | None


def cards(manifest: Manifest, results: Sequence[Measurement]) -> list[Card]:
    return [_accuracy(manifest), _size(manifest), _placement(manifest), _latency(manifest, results)]


def language_cards(manifest: LanguageManifest, results: Sequence[Measurement]) -> list[Card]:
    found, memory = manifest.accuracy, manifest.budget("memory")
    figure, detail = f"{found.perplexity:.4g}", "perplexity, with nothing lost"
    if found.reference:
        figure, detail = f"{found.kl_divergence:.2g}", f"KL divergence from {found.reference}"
    return [
        Card("Accuracy", figure, detail, found.basis, "language"),
        _size(manifest),
        Card("Memory", memory.used_text, f"with {manifest.settings.context} tokens", "predicted", "budgets"),
        _latency(manifest, results),
    ]


def _accuracy(manifest: Manifest) -> Card:
    worst = min((size.accuracy for size in manifest.each_size), key=lambda accuracy: accuracy.worst_sqnr_db)
    inputs = "sample" if worst.inputs == "samples" else "generated input"
    where = f"on {worst.count} {inputs}{'s' * (worst.count != 1)}"
    if metric := worst.metric:
        figure, detail = f"{metric.converted:.4g}", f"{metric.name}, from {metric.original:.4g}, {where}"
    elif any(output.sqnr_db is not None for output in worst.outputs):
        figure, detail = f"{worst.worst_sqnr_db:.1f} dB", f"signal to noise {where}"
    else:
        equal = min((output.agreement for output in worst.outputs if output.agreement is not None), default=1)
        figure, detail = f"{equal:.2%}", f"of integers equal {where}"
    return Card("Accuracy", figure, detail, worst.basis, "accuracy")


def _size(manifest: Manifest | LanguageManifest) -> Card:
    package = manifest.budget("package")
    model = package.terms[0]
    return Card("Model", size_text(model.bytes or 0), f"{package.used_text} with its runtime", model.basis, "budgets")


def _placement(manifest: Manifest) -> Card:
    if placement := manifest.placement:
        whole = placement.whole
        figure = "Whole" if whole else f"{int(placement.node_share * 100)}%"
        detail = f"{'' if whole else 'of operators '}on {placement.accelerator}"
        return Card("Placement", figure, detail, placement.basis, "placement")
    if manifest.route.accelerator == "cpu":
        return Card("Placement", "CPU", "with no delegate", "predicted", "placement")
    return Card("Placement", "Unknown", f"no rules describe {manifest.route.accelerator}", "unknown", "placement")


def _latency(manifest: Manifest | LanguageManifest, results: Sequence[Measurement]) -> Card:
    """Another machine's time must not pass for that of the device in the heading."""
    platform = manifest.profile.get("platform", {})
    accelerator = manifest.route.accelerator if isinstance(manifest, Manifest) else "cpu"
    for result in results:
        alike = is_platform(result.device, platform.get("os"), platform.get("abi"))
        if result.latency_ms and alike and result.accelerator == accelerator:
            of = " for a whole answer" if result.generation else ""
            where = f"median{of} on {result.device.model or result.device.name}"
            return Card("Latency", ms_text(result.latency_ms.p50), where, result.basis, "measurements")
    elsewhere = "; other results are below" * bool(results)
    return Card("Latency", "Not timed", f"on this route and device{elsewhere}", "unknown", "measurements")


def limits(manifest: Manifest) -> Iterator[Limit]:
    """Only `convert --on` makes sure that its device is of the profile's kind, so saved results do not count."""
    budget, found = manifest.profile.get("budget", {}), manifest.measured
    if limit := budget.get("latency_ms"):
        yield Limit("latency", "ms", limit, found.latency_ms.p50 if found and found.latency_ms else None)
    if limit := budget.get("energy_mj"):
        yield Limit("energy", "mJ", limit, found.energy_mj if found else None)
