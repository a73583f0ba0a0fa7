"""A manifest that fills every part of the report, with markup in each name that a user can choose."""

import edgekit
from edgekit.bundle.measurement import Measurement
from edgekit.bundle.placement import Repair
from edgekit.bundle.signature import State
from harness.net import Net

MARKUP = '"><u onclick=\'alert(1)\'>&amp;</u><img src="missing.png">{{ 7 * 7 }}'


def marked(name):
    return f"{name}{MARKUP}"


def split_bundle():
    """Its Sin needs floats, which this NPU lacks."""
    net = Net()
    x = net.input(1, 16, 8, 8, name=marked("in"))
    x = net.Sin(net.conv(x, 16, 16, name=marked("first")), name=marked("sine"))
    x = net.conv(net.Relu(net.conv(x, 16, 16, name="a_name_with_no_break" * 9)), 16, 16, outputs=[marked("out")])
    options = {"target": "tflite", "precision": "int8", "min_sqnr": 15, "samples": net.save_samples(12)}
    return edgekit.convert(net.save(x), device="snapdragon-778g", **options)


def phone_result(manifest):
    """What a phone with a meter would add."""
    windows = [
        {
            "second": 10 * step,
            "p50_ms": 4 + (step > 35),
            "temperature_c": 31 + step / 4,
            "clock_mhz": 3300 - 700 * (step > 35),
        }
        for step in range(60)
    ]
    operators = [{"name": marked("slow"), "type": "CONV_2D", "ms": 3}, {"name": "fast", "type": "ADD", "ms": 1}]
    return Measurement(
        model=manifest.source.name,
        model_sha256="0" * 64,
        target=manifest.target,
        precision=manifest.precision,
        shapes=manifest.shapes,
        device={"name": marked("adb:"), "os": "android", "machine": "aarch64", "libc": "bionic"},
        harness="native",
        runtime="LiteRT",
        accelerator=manifest.route.accelerator,
        arithmetic="fp32",
        threads=1,
        golden={"sqnr_db": 31},
        latency_ms={
            "p50": 4.5,
            "p90": 5.2,
            "p99": 6,
            "mean": 4.6,
            "runs": 900,
            "histogram": [(4, 0.6), (5, 0.3), (5.5, 0.1)],
        },
        energy_mj=7.25,
        power={
            "meter": "battery",
            "covers": "the phone",
            "watts": 2,
            "idle_watts": 0.5,
            "uncertainty_mj": 0.2,
            "seconds": 30,
        },
        sustained={"windows": windows, "slowdown": 1.25, "throttled_at_s": 360, "throttling_sign": "the clock fell"},
        profile={"operators": operators, "shares": {"compute": 1}, "bound_by": "compute"},
        notes=(marked("note"),),
    )


def full_manifest():
    manifest = split_bundle().manifest
    (size,), profile = manifest.each_size, manifest.profile
    repairs = (Repair(rewrite="made a pool a convolution", nodes=(marked("repaired"),)),)
    return manifest.model_copy(
        update={
            "sizes": (size, size.model_copy(update={"entry": marked("entry")})),
            "states": (State(output=marked("out"), input=marked("in")),),
            "placement": manifest.placement.model_copy(update={"repairs": repairs}),
            "measured": phone_result(manifest),
            "profile": profile | {"name": marked("profile"), "budget": {"latency_ms": 9, "energy_mj": 29}},
        }
    )
