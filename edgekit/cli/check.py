from typing import Any

import click

import edgekit
from edgekit.cli import options
from edgekit.cli.options import apply_settings, choice
from edgekit.cli.terminal import exit_if_refused, json_option, print_json, print_notes, print_section, working


@click.command("check")
@click.option("--device", metavar="NAME|FILE.toml", help="A profile from `edgekit devices`, or a file of your own.")
@options.routes
@options.model
@options.signature
@options.max_detections
@options.capacity
@options.pixels
@click.option("--require", type=choice("full"), help="Exit 1 unless the device's first accelerator takes all of it.")
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Show what would reach a device's accelerators, what would not, and why.

    It needs no samples, writes nothing, and does not judge accuracy.
    """
    with working(as_json):
        found = edgekit.check(**apply_settings(flags))
    if as_json:
        print_json(found.model_dump(mode="json", exclude_none=True))
    else:
        click.echo(f"{found.model} on {found.device}")
        for route in found.routes:
            print_section(f"\n{route.title}", route.findings())
    print_notes(found.notes)
    exit_if_refused(found.failure)
