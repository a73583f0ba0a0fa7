"""The options that name a device, and say how to reach its runtime."""

import click

from edgekit.cli.model_options import together

ON = "local|adb[:SERIAL]|ssh:HOST|qemu:aarch64"

libraries_option = click.option(
    "--libraries",
    multiple=True,
    type=click.Path(readable=False),
    metavar="DIR|AAR|ZIP",
    envvar="EDGEKIT_LIBRARIES",
    help="The runtime's libraries for the device.  [default: the vendor's release]",
)
harness_options = together(
    click.option("--harness", metavar="native|python[:PATH]", help="What runs the model.  [default: native if it can]"),
    libraries_option,
)
size_option = click.option("--shape", multiple=True, metavar="[NAME=]SHAPE", help="One of the bundle's sizes.")
accelerator_option = click.option("--accelerator", metavar="NAME", help="Override the bundle's, e.g. with `cpu`.")
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads.  [default: 1]")
meter_option = click.option("--meter", metavar="NAME|none|command:CMD", help="Power meter.  [default: the best found]")
