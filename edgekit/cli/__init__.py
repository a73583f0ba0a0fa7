"""The command line: one file a command, parsing and printing only. Heavy imports wait until a command runs."""

import click

from edgekit import __version__
from edgekit.cli import bench, check, convert, devices, inspect, lab, package, run
from edgekit.cli.terminal import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="edgekit")
def main() -> None:
    """Get a trained model onto a phone or edge board, checked against the original.

    Try: edgekit convert example:digits --device android-npu
    """


for _module in (convert, check, inspect, devices, run, bench, package, lab):
    main.add_command(_module.command)
