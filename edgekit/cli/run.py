import click

import edgekit
from edgekit.cli.terminal import json_option, print_json, print_rows, working


@click.command("run")
@click.argument("bundle")
@click.argument("inputs", metavar="INPUT.npz")
@click.option("-o", "--output", metavar="OUTPUT.npz", required=True, help="Where to save the outputs.")
@json_option
def command(bundle: str, inputs: str, output: str, as_json: bool) -> None:
    """Run a bundle in its runtime on this machine.

    Inputs and outputs have the original model's names, types and layouts. A bundle that was converted with
    images or audio as its samples also takes such a file, and prepares it in the same way.
    """
    with working(as_json):
        from edgekit.tensors import Spec

        results = edgekit.run(bundle, inputs, output=output)
    if as_json:
        outputs = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in results.items()]
        print_json({"path": output, "outputs": outputs})
    else:
        click.echo(output)
        print_rows((name, str(Spec(array.dtype, array.shape))) for name, array in results.items())
