"""The page as a browser lays it out."""

import html
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness.reports import full_manifest, marked

from edgekit.report import render_report

pytestmark = [pytest.mark.slow, pytest.mark.needs_program("chromium")]

WIDTHS = (320, 1200)
# Each frame holds the page at one width, and this script, outside them, writes down what they show.
PROBE = """<script>onload = () => {
  const seen = [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => {
    const all = selector => [...page.querySelectorAll(selector)];
    all("details").forEach(details => details.open = true);
    const shares = (selector, side) => all(selector).map(
      mark => mark.getBoundingClientRect()[side] / mark.parentNode.getBoundingClientRect()[side]);
    return {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      foreign: all("u, img, script, iframe, [onclick], [src], [href]:not([href^='#'], [href^='data:'])").length,
      brokenLinks: all("a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
      text: Object.fromEntries(all("header, section").map(part => [part.id || "header", part.innerText])),
      tooltips: all("[title]").map(mark => mark.title),
      budgets: shares("#budgets .bar i", "width"),
      strip: shares(".strip i", "width"),
      layers: shares("#accuracy .plot i", "height"),
      histogram: shares(".histogram .plot i", "height"),
      curves: all("polyline").map(line => line.points.length),
    };
  });
  document.body.textContent = JSON.stringify(seen);
}</script>"""


def in_chromium(page):
    frames = "".join(f'<iframe width="{width}" srcdoc="{html.escape(page)}"></iframe>' for width in WIDTHS)
    (file := Path("probe.html").absolute()).write_text(f'<meta charset="utf-8">{PROBE}{frames}', encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom user-data-dir=profile" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), file.as_uri()]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", printed)[1]))


def test_the_page_shows_the_manifest_to_scale_and_keeps_names_as_text():
    manifest = full_manifest()
    package, placement, layers = manifest.budget("package"), manifest.placement, manifest.layer_errors.layers
    for seen in in_chromium(render_report(manifest)):
        assert (seen["overflow"], seen["foreign"], seen["brokenLinks"]) == (0, 0, 0)
        text = seen["text"]
        assert list(text) == ["header", "budgets", "candidates", "placement", "accuracy", "measurements", "signature"]
        for part, names in {
            "header": ["profile"],
            "placement": ["sine", "repaired"],
            "accuracy": ["out", "first"],
            "measurements": ["adb:", "slow", "note"],
            "signature": ["in", "out", "entry"],
        }.items():
            assert all(marked(name) in text[part] for name in names), part
        assert f"{marked('first')}: {layers[0].sqnr_db} dB" in seen["tooltips"]
        assert "tflite int8 on qualcomm-htp" in text["header"]
        assert "7.25 mJ an inference" in text["measurements"]
        assert f"{marked('out')} becomes {marked('in')}" in text["signature"]

        assert seen["budgets"][1] == pytest.approx(package.terms[1].bytes / package.limit_bytes, abs=0.005)
        assert seen["budgets"][-2:] == pytest.approx([4.5 / 9, 7.25 / 29], abs=0.005)
        counts = [stretch.operators for stretch in placement.stretches]
        assert sum(stretch.accelerated for stretch in placement.stretches) == placement.partitions > 1
        assert seen["strip"] == pytest.approx([count / sum(counts) for count in counts], abs=0.02)
        scale = seen["layers"][0] / layers[0].sqnr_db
        assert seen["layers"] == pytest.approx([layer.sqnr_db * scale for layer in layers], abs=0.01)
        assert seen["histogram"] == pytest.approx([1, 1 / 2, 1 / 6], abs=0.01)
        assert seen["curves"] == [60] * 3
