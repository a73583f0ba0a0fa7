from typing import Any

import click

import edgekit
from edgekit.cli import options
from edgekit.cli.options import apply_settings, choice, drop_unset
from edgekit.cli.terminal import exit_if_refused, json_option, print_json, print_notes, print_section, working
from edgekit.errors import InputError

_ABOUT_THE_ORIGINAL = ("shape", "const", "samples", "inputs", "outputs", "channels", "pixels", "mean", "std")


@click.command("check")
@click.option("--device", metavar="NAME|FILE.toml", help="A profile from `edgekit devices`, or a file of your own.")
@options.routes
@options.model
@options.signature
@options.max_detections
@options.capacity
@options.pixels
@click.option("--require", type=choice("full"), help="Exit 1 unless the device's first accelerator takes all of it.")
@click.option("--against", metavar="ORIGINAL.onnx", help="Check the accuracy of MODEL, any converter's file of this.")
@click.option(
    "--match",
    multiple=True,
    metavar="ORIGINAL=FILE[@0,2,3,1]",
    help="With it: pair two tensors, and transpose the first.",
)
@click.option("--min-sqnr", type=float, metavar="DB", help="With it: the floor.  [default: by the file's precision]")
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Show what would reach a device's accelerators, what would not, and why.

    It needs no samples, writes nothing, and does not judge accuracy.

    With `--against` it judges only accuracy: that of a ready file, such as a `.tflite`, against its original.
    """
    with working(as_json):
        from edgekit.planning.auditing import Audit

        found = edgekit.check(**_arguments(flags))
    if as_json:
        print_json(found.model_dump(mode="json", exclude_none=True))
    elif isinstance(found, Audit):
        print_section(f"{found.model}: {found.verdict}", found.findings())
    else:
        click.echo(f"{found.model} on {found.device}")
        for route in found.routes:
            print_section(f"\n{route.title}", route.findings())
    print_notes(found.notes)
    exit_if_refused(found.failure)


def _arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """With `--against`, a project's settings count only as far as they describe the original."""
    if flags["against"] is None:
        return drop_unset(flags) | apply_settings({name: flags[name] for name in flags if name != "min_sqnr"})
    if flags["model"] is None:
        raise InputError("no file was named to check", "write `edgekit check FILE --against ORIGINAL.onnx`")
    own = {name: flags[name] for name in _ABOUT_THE_ORIGINAL} | {"model": flags["against"]}
    return apply_settings(own) | drop_unset(flags)
