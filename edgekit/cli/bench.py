from typing import Any

import click

import edgekit
from edgekit.cli.device_options import (
    ON,
    accelerator_option,
    harness_options,
    meter_option,
    size_option,
    threads_option,
)
from edgekit.cli.model_options import choice, given
from edgekit.cli.terminal import json_option, print_json, print_notes, print_rows, working


@click.command("bench")
@click.argument("bundle")
@click.option("--on", metavar=ON, help="The device.  [default: local]")
@size_option
@click.option("--prompt-tokens", type=int, metavar="N", help="For a language model.  [default: 128]")
@click.option("--output-tokens", type=int, metavar="N", help="For a language model.  [default: 64]")
@threads_option
@click.option("--cpus", metavar="4-7", help="Keep to these CPUs.")
@accelerator_option
@click.option("--arithmetic", type=choice("fp32", "fp16"), help="Of floats.  [default: the route's]")
@click.option("--duration", metavar="TIME", help="How long to time it.  [default: 2 to 10 s, or 30 s with a meter]")
@click.option("--runs", type=int, metavar="N", help="Time at least so many runs.")
@click.option("--sustained", metavar="10m", help="Run so long, and follow latency, temperature and clock.")
@click.option("--profile", is_flag=True, help="Also time each operator.")
@meter_option
@click.option("--cool-down", metavar="TIME", help="The longest wait for a warm device.  [default: 2m]")
@click.option("--timeout", metavar="TIME", help="After which one step counts as a hang.  [default: 2m]")
@harness_options
@click.option("--save", is_flag=True, help="Keep the result in the bundle, and show it in its report.html.")
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Measure a bundle's latency, memory and energy on a device.

    The golden sample is checked there before and after the timing, and a wrong answer fails.
    """
    with working(as_json):
        found = edgekit.bench(**given(flags))
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        click.echo(f"{found.model}: {found.verdict}")
        print_rows(found.findings())
        if found.sustained:
            click.echo()
            print_rows(found.sustained.course())
    print_notes(found.notes)
