"""What the XCTest prints is `bench`'s JSON. These are its parts that are known before it runs."""

import json
from collections.abc import Sequence

from edgekit.benching.subject import Subject
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.measurement import Device, GoldenResult, Measurement
from edgekit.sdk.calls import Call
from edgekit.sdk.cards import Card
from edgekit.sdk.ways import Way

_NOTES = (
    "timed by an XCTest, from Core ML's prediction to the copy of its outputs",
    "`accelerator` is the one that Core ML was allowed, which may leave operators to the CPU",
)


def blank_measurements(calls: Sequence[Call], cards: Sequence[Card]) -> str:
    """By the model's class, its tier and the accelerator."""
    blanks = {
        f"{call.name} {way.tier.name} {way.engine.accelerator}": _blank(call.name, way).model_dump(mode="json")
        for call, card in zip(calls, cards, strict=True)
        for way in card.ways
    }
    return json.dumps(blanks, indent=2) + "\n"


def _blank(name: str, way: Way) -> Measurement:
    manifest = way.bundle.manifest
    subject = Subject(name, manifest.precision, way.bundle.path, manifest, way.engine, GoldenSample({}, {}, {}, {}))
    return Measurement(
        model=name,
        model_sha256=subject.digest(),
        target=manifest.target,
        precision=manifest.precision,
        shapes=manifest.shapes,
        device=Device(name="xctest", os="", machine="aarch64", libc="other"),
        harness="native",
        runtime="Core ML",
        accelerator=way.engine.accelerator,
        arithmetic=manifest.route.arithmetic,
        threads=1,
        golden=GoldenResult(),
        energy_not_measured="an XCTest has no meter",
        notes=_NOTES,
    )
