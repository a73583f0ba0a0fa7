import sys
from typing import Any

import click

import edgekit
from edgekit.cli.model_options import choice, completed, detections_option, model_options, pixel_options, route_options
from edgekit.cli.terminal import json_option, print_json, print_notes, print_rows, working


@click.command("check")
@click.option("--device", metavar="NAME|FILE.toml", help="A profile from `edgekit devices`, or a file of your own.")
@route_options
@model_options
@detections_option
@pixel_options
@click.option("--require", type=choice("full"), help="Exit 1 unless the device's first accelerator takes all of it.")
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Show what would reach a device's accelerators, what would not, and why.

    It needs no samples, writes nothing, and does not judge accuracy.
    """
    with working(as_json):
        found = edgekit.check(**completed(flags))
    if as_json:
        print_json(found.model_dump(mode="json", exclude_none=True))
    else:
        click.echo(f"{found.model} on {found.device}")
        for route in found.routes:
            click.echo(f"\n{route.title}")
            print_rows(route.findings())
    print_notes(found.notes)
    if found.failure:
        click.echo(f"error: {found.failure}", err=True)
        sys.exit(edgekit.RefusedError.exit_status)
