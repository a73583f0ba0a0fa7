"""`report.html`: one self-contained page that says what the manifest says."""

import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from edgekit.bundle import language
from edgekit.bundle.language import LanguageManifest
from edgekit.bundle.manifest import Manifest, summarise
from edgekit.bundle.measurement import Measurement, ms_text
from edgekit.report import charts
from edgekit.report.summary import cards, language_cards, limits
from edgekit.tensors import shape_text, size_text

REPORT = "report.html"


def render_report(manifest: Manifest | LanguageManifest, saved: Sequence[tuple[str, Measurement]] = ()) -> str:
    """`saved` are the results of `bench --save`, the newest first, each with its date."""
    loader = PackageLoader("edgekit.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"prose": _prose, "size": size_text, "ms": ms_text, "shape": shape_text, "pct": _percent}
    page = environment.get_template("page.html")
    if isinstance(manifest, LanguageManifest):
        return page.render(
            m=manifest,
            build=f"{manifest.target} {manifest.quantization} on cpu",
            claim="It answers in llama.cpp",
            sections=("budgets", "candidates", "language", "measurements"),
            cards=language_cards(manifest, [result for _, result in saved]),
            limits=(),
            losses=language.summarise(manifest.lost),
            results=saved,
            charts=charts,
        )
    results = [*saved, *([("while converting", manifest.measured)] if manifest.measured else [])]
    return page.render(
        m=manifest,
        build=f"{manifest.target} {manifest.precision} on {manifest.route.accelerator}",
        claim="It matches the original",
        sections=("budgets", "candidates", "placement", "accuracy", "measurements", "signature"),
        cards=cards(manifest, [result for _, result in results]),
        limits=list(limits(manifest)),
        losses=summarise(manifest.lost),
        results=results,
        charts=charts,
    )


def _prose(sentence: object) -> Markup:
    """A message of edgekit's, with its `quoted` words as code. It is escaped first, so names stay text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def _percent(share: float) -> str:
    """Only all of it may read as 100%."""
    return f"{int(share * 1000 + 1e-6) / 10:g}%"
