from typing import Any

import click
from click.core import ParameterSource

import edgekit
from edgekit.cli import options
from edgekit.cli.options import ON, choice, drop_unset
from edgekit.cli.terminal import json_option, print_json, print_notes, print_section, working
from edgekit.vocabulary import DEFAULT_PERFORMANCE_MODE, PerformanceMode


@click.command("bench")
@click.argument("bundle", metavar="[BUNDLE|FILE]", required=False)
@click.option("--on", metavar=f"{ON}|URL", help="The device, or a server.  [default: local]")
@click.option("--model", metavar="NAME[:VERSION]", help="The model to use on a server.")
@click.option("--concurrency", type=int, metavar="N", help="Requests to a server at a time.  [default: 1]")
@options.size
@options.signature
@options.golden_input
@click.option("--input", metavar="FILE", help="For a task: also time the whole answer to this photo or recording.")
@click.option("--text", help="The same, for a task on text.")
@click.option("--prompt-tokens", type=int, metavar="N", help="A language model's prompt length.  [default: 128]")
@click.option("--output-tokens", type=int, metavar="N", help="A language model's answer length.  [default: 64]")
@options.threads
@click.option("--cpus", metavar="4-7", help="Pin the run to these CPUs.")
@options.accelerator
@click.option("--arithmetic", type=choice("fp32", "fp16"), help="Float precision.  [default: the route's]")
@click.option(
    "--performance-mode",
    type=choice(PerformanceMode),
    help=f"An NPU's clocks.  [default: {DEFAULT_PERFORMANCE_MODE}, as in the SDKs]",
)
@click.option("--duration", metavar="TIME", help="How long to time it.  [default: 2 to 10 s, or 30 s with a meter]")
@click.option("--runs", type=int, metavar="N", help="Time at least this many runs.")
@click.option("--sustained", metavar="10m", help="Run this long, and track latency, temperature and clock.")
@click.option("--profile", is_flag=True, help="Also time each operator.")
@options.meter
@click.option("--cool-down", metavar="TIME", help="How long to wait for the device to cool.  [default: 2m]")
@click.option("--timeout", metavar="TIME", help="How long one step may take before it counts as hung.  [default: 2m]")
@click.option("--lock-wait", metavar="TIME", help="How long to wait while another job has the device.  [default: 30m]")
@options.harness
@click.option("--save", is_flag=True, help="Keep the result in the bundle, and show it in its report.html.")
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Measure a bundle's latency, memory and energy on a device.

    The golden sample is checked there before and after the timing, and a wrong answer fails.
    A ready file, such as a `.tflite` from any converter, is held to what it gives on this machine's CPU.

    With `--on http://HOST` it times an OpenAI-style or KServe server, and the bundle is optional.
    A server's key is read from EDGEKIT_API_KEY.
    """
    source = click.get_current_context().get_parameter_source("libraries")
    if source is ParameterSource.ENVIRONMENT and "://" in (flags["on"] or ""):
        del flags["libraries"]  # set for devices, once and for all
    with working(as_json):
        found = edgekit.bench(**drop_unset(flags))
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print_section(f"{found.model}: {found.verdict}", found.findings())
        if found.sustained:
            print_section("", found.sustained.timeline())
    print_notes(found.notes)
