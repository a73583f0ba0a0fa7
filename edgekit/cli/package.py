from typing import Any

import click

import edgekit
from edgekit.cli import options
from edgekit.cli.options import choice, drop_unset, libraries_flag
from edgekit.cli.terminal import json_option, print_json, print_notes, print_section, working
from edgekit.sdk import SdkKind


@click.command("package")
@click.argument("bundles", metavar="[NAME=]BUNDLE|FILE...", nargs=-1, required=True)
@click.option("--as", "kind", type=choice(SdkKind), required=True, help="The kind of SDK.")
@click.option("-o", "--output", metavar="DIR", help="Where to write it.  [default: out/NAME-KIND]")
@click.option("--name", metavar="NAME", help="The SDK's name, or the model's in Triton.  [default: MODEL_sdk]")
@click.option("--version", metavar="1.0.0", help="The SDK's version. For Triton an integer, by default the next.")
@click.option("--namespace", metavar="com.example.ml", help="The Kotlin package.  [default: edgekit.NAME]")
@click.option("--device", metavar="NAME|FILE.toml", help="For a ready file: the profile to package it for.")
@click.option(
    "--accelerator", metavar="NAME", help="For a ready file.  [default: the first that the profile offers it]"
)
@click.option(
    "--shape", multiple=True, metavar="[NAME=]SHAPE", help="For a ready file that leaves an input's shape open."
)
@options.signature
@options.golden_input
@click.option("--golden/--no-golden", default=True, help="Ship the sample that checks accelerators and the self-test.")
@click.option("--golden-sample", is_flag=True, help="Ship an older bundle's golden input, even if it is your sample.")
@click.option("--one-at-a-time", is_flag=True, help="Only one model is open at a time, so memory is not summed.")
@click.option("--external-models", is_flag=True, help="Write the model files apart, for a download or an asset pack.")
@libraries_flag(help="The runtime's libraries, to copy into an Android or C SDK.")
@click.option("--fetch", is_flag=True, help="Download those libraries from the vendor's pinned release.")
@click.option("--backend", type=choice("auto", "python"), help="Triton's backend.  [default: native if possible]")
@click.option("--instances", type=int, metavar="N", help="Model instances in Triton.  [default: 1]")
@json_option
def command(as_json: bool, **flags: Any) -> None:
    """Make a library with typed calls for an app, or a model repository for Triton.

    Bundles of one model become tiers, chosen on the device by its SoC and memory; in Triton, versions.
    A ready file, such as a `.tflite` from any converter, may stand in place of a bundle.
    """
    with working(as_json):
        sdk = edgekit.package(**drop_unset(flags))
    manifest = sdk.manifest
    if as_json:
        print_json({"path": str(sdk.path), **manifest.model_dump(mode="json")})
    else:
        print_section(f"{sdk.path}: {manifest.verdict}", manifest.findings())
    print_notes(manifest.notes)
