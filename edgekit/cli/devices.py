from typing import TYPE_CHECKING

import click

import edgekit
from edgekit.cli.options import ON
from edgekit.cli.terminal import json_option, print_json, print_notes, print_rows, print_section, working

if TYPE_CHECKING:
    from edgekit.device_profiles import Profile


@click.group("devices", invoke_without_command=True)
@json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List the device profiles, show one, or write one from a connected device."""
    if as_json:  # `devices --json show` is `devices show --json`
        context.default_map = {name: {"as_json": True} for name in command.commands}
    if context.invoked_subcommand is None:
        context.invoke(list_profiles, as_json=as_json)


@command.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """List the built-in profiles."""
    with working(as_json):
        profiles = edgekit.devices()
    if as_json:
        print_json([profile.model_dump(mode="json") for profile in profiles])
    else:
        print_rows(((profile.name, profile.description) for profile in profiles), indent="")


@command.command("show")
@click.argument("name", metavar="NAME|FILE.toml")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a profile, with everything that it extends merged in."""
    with working(as_json):
        (profile,) = edgekit.devices(name)
    if as_json:
        print_json(profile.model_dump(mode="json"))
    else:
        _print_profile(profile)


@command.command("probe")
@click.option("--on", metavar=ON, default="local", help="The device.  [default: local]")
@click.option("-o", "--output", metavar="FILE.toml", help="Where to write it.  [default: named after the device]")
@json_option
def probe(on: str, output: str | None, as_json: bool) -> None:
    """Write a profile from a connected device."""
    with working(as_json):
        file = edgekit.probe(on, output=output)
        (profile,) = edgekit.devices(file)
    if as_json:
        print_json({"path": str(file), **profile.model_dump(mode="json")})
    else:
        _print_profile(profile)
        print_notes([f"wrote {file}; use it as `--device {file}`"])


def _print_profile(profile: "Profile") -> None:
    shown = {"platform", "budget", "accuracy", "placement", "runtime_mb"}
    tables = profile.model_dump(include=shown, exclude_none=True)
    values = {f"{table}.{key}": value for table, keys in tables.items() for key, value in keys.items()}
    rows = [(key, _text(value)) for key, value in values.items() if value != ()]
    rows += [("route", f"{route.target} on {route.accelerator}: {_text(route.precisions)}") for route in profile.routes]
    rows += [("route", "gguf on cpu: language models")] * profile.gguf
    print_section(f"{profile.name}: {profile.description}", rows)


def _text(value: object) -> str:
    return ", ".join(value) if isinstance(value, tuple) else f"{value:g}" if isinstance(value, float) else str(value)
