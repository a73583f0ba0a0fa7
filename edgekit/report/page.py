"""Renders `report.html`, one self-contained page that shows what the manifest holds."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from edgekit.bundle.common import BaseManifest, Findings, group_rejections
from edgekit.bundle.language import LanguageManifest
from edgekit.bundle.manifest import TensorManifest
from edgekit.bundle.measurement import Measurement, ms_text
from edgekit.report import charts
from edgekit.runners.routes import is_platform
from edgekit.tensors import shape_text, size_text
from edgekit.vocabulary import Basis

REPORT = "report.html"
Results = Sequence[tuple[str, Measurement]]  # the newest first, each with its date


class Headline(NamedTuple):
    """One of the four figures at the top of the page."""

    title: str
    figure: str
    detail: str
    basis: Basis
    anchor: str


def render_report(manifest: BaseManifest, saved: Results = (), whole: Findings | None = None) -> str:
    """`saved` are the results of `bench --save`, and `whole` is the caller's view of a padded bundle."""
    loader = PackageLoader("edgekit.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"prose": _prose, "size": size_text, "ms": ms_text, "shape": shape_text, "pct": _percent}
    page, rejections = environment.get_template("page.html"), group_rejections(manifest.lost)
    return page.render(
        m=manifest, rejections=rejections, charts=charts, whole=whole or [], **page_content(manifest, saved)
    )


def page_content(manifest: BaseManifest, saved: Results) -> dict[str, Any]:
    """The templates' variables that depend on the kind of model."""
    if isinstance(manifest, LanguageManifest):
        return _language_content(manifest, saved)
    assert isinstance(manifest, TensorManifest)
    results = [*saved, *([("while converting", manifest.measured)] if manifest.measured else [])]
    latency = _latency(manifest, manifest.route.accelerator, results)
    return {
        "claim": "It matches the original",
        "sections": (
            *["answers"] * bool(manifest.task),
            "budgets",
            "candidates",
            "placement",
            "accuracy",
            "measurements",
            "signature",
        ),
        "headlines": [_accuracy(manifest), _size(manifest), _placement(manifest), latency],
        "measured_budgets": list(_measured_budgets(manifest)),
        "results": results,
    }


def _language_content(manifest: LanguageManifest, saved: Results) -> dict[str, Any]:
    quality, context = manifest.accuracy, f"with {manifest.settings.context} tokens"
    assert quality  # a ready file has no report
    figure, detail = f"{quality.perplexity:.4g}", "perplexity, with nothing lost"
    if quality.reference:
        figure, detail = f"{quality.kl_divergence:.2g}", f"KL divergence from {quality.reference}"
    accuracy = Headline("Accuracy", figure, detail, quality.basis, "language")
    memory = Headline("Memory", manifest.budget("memory").used_text, context, "predicted", "budgets")
    return {
        "claim": "It answers in llama.cpp",
        "sections": ("budgets", "candidates", "language", "measurements"),
        "headlines": [accuracy, _size(manifest), memory, _latency(manifest, "cpu", saved)],
        "measured_budgets": (),
        "results": saved,
    }


def _prose(sentence: object) -> Markup:
    """A message of edgekit's, with its `quoted` words as code. It is escaped first, so names stay text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def _percent(share: float) -> str:
    """Rounded down, so that only the whole reads as 100%."""
    return f"{int(share * 1000 + 1e-6) / 10:g}%"


def _accuracy(manifest: TensorManifest) -> Headline:
    worst = min(
        (size.accuracy for size in manifest.each_size if size.accuracy), key=lambda accuracy: accuracy.worst_sqnr_db
    )
    where = f"on {worst.inputs_text}"
    if metric := worst.metric:
        figure, detail = f"{metric.converted:.4g}", f"{metric.name}, from {metric.original:.4g}, {where}"
    elif any(output.sqnr_db is not None for output in worst.outputs):
        figure, detail = f"{worst.worst_sqnr_db:.1f} dB", f"signal to noise {where}"
    else:
        equal = min((output.agreement for output in worst.outputs if output.agreement is not None), default=1)
        figure, detail = f"{equal:.2%}", f"of integers equal {where}"
    return Headline("Accuracy", figure, detail, worst.basis, "accuracy")


def _size(manifest: BaseManifest) -> Headline:
    package = manifest.budget("package")
    detail = f"{package.used_text} with its runtime"
    return Headline("Model", size_text(package.model_bytes), detail, package.terms[0].basis, "budgets")


def _placement(manifest: TensorManifest) -> Headline:
    if placement := manifest.placement:
        whole = placement.whole
        figure = "Whole" if whole else f"{int(placement.node_share * 100)}%"
        detail = f"{'' if whole else 'of operators '}on {placement.accelerator}"
        return Headline("Placement", figure, detail, placement.basis, "placement")
    if manifest.route.accelerator == "cpu":
        return Headline("Placement", "CPU", "with no delegate", "predicted", "placement")
    return Headline("Placement", "Unknown", f"no rules describe {manifest.route.accelerator}", "unknown", "placement")


def _latency(manifest: BaseManifest, accelerator: str, results: Results) -> Headline:
    """Another machine's time must not pass for that of the device in the heading."""
    platform = manifest.profile.get("platform", {})
    for _, result in results:
        alike = is_platform(result.device, platform.get("os"), platform.get("abi"))
        if result.latency_ms and alike and result.accelerator == accelerator:
            of = " for a whole answer" if result.generation else " of the main stage" * bool(result.first_stage)
            of = " of the last model" if result.before else of
            where = f"median{of} on {result.device.model or result.device.name}"
            where += f", in {result.mode_text}" * bool(result.performance_mode)
            return Headline("Latency", ms_text(result.latency_ms.p50), where, result.basis, "measurements")
    elsewhere = "; other results are below" * bool(results)
    return Headline("Latency", "Not timed", f"on this route and device{elsewhere}", "unknown", "measurements")


def _measured_budgets(manifest: TensorManifest) -> Iterator[tuple[str, str, float, float | None]]:
    """As name, unit, limit and use. Only `convert --on` checks its device's kind, so saved results don't count."""
    budget, found = manifest.profile.get("budget", {}), manifest.measured
    if limit := budget.get("latency_ms"):
        yield ("latency", "ms", limit, found.latency_ms.p50 if found and found.latency_ms else None)
    if limit := budget.get("energy_mj"):
        yield ("energy", "mJ", limit, found.energy_mj if found else None)
