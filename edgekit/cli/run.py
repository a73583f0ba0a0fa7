from typing import Any

import click

import edgekit
from edgekit.cli.device_options import ON, accelerator_option, harness_options, size_option
from edgekit.cli.model_options import given
from edgekit.cli.terminal import json_option, print_json, print_rows, working


@click.command("run")
@click.argument("bundle")
@click.argument("inputs", metavar="INPUT.npz")
@click.option("-o", "--output", metavar="OUTPUT.npz", required=True, help="Where to save the outputs.")
@click.option("--on", metavar=ON, help="A device to run it on.")
@size_option
@accelerator_option
@harness_options
@json_option
def command(bundle: str, inputs: str, output: str, as_json: bool, **flags: Any) -> None:
    """Run a bundle in its runtime, on this machine or a device.

    Inputs and outputs have the original model's names, types and layouts. A bundle that was converted with
    images or audio as its samples also takes such a file, and prepares it in the same way.
    """
    with working(as_json):
        from edgekit.tensors import Spec

        results = edgekit.run(bundle, inputs, output=output, **given(flags))
    if as_json:
        outputs = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in results.items()]
        print_json({"path": output, "outputs": outputs})
    else:
        click.echo(output)
        print_rows((name, str(Spec(array.dtype, array.shape))) for name, array in results.items())
