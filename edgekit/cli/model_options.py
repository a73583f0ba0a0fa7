"""The argument and options that name a model and settle its inputs."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from edgekit.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])

_DECORATORS = (
    click.argument("model", required=False),
    click.option("--shape", multiple=True, metavar="[NAME=]1x3x224x224", help="An input's shape. Repeat for each."),
    click.option("--const", multiple=True, metavar="NAME=VALUE", help="Freeze an input to a value."),
    click.option(
        "--samples", "--calibration", metavar="PATH", help="Images, audio or NumPy files: a folder, a file or a list."
    ),
    click.option("--inputs", multiple=True, metavar="TENSOR,...", help="Start the model at these tensors."),
    click.option("--outputs", multiple=True, metavar="TENSOR,...", help="End the model at these tensors."),
)


def model_options(command: F) -> F:
    for decorator in reversed(_DECORATORS):
        command = decorator(command)
    return command


def completed(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as arguments for the API, with the project's settings for those not given."""
    from edgekit.settings import with_settings

    arguments, file = with_settings(flags, Path.cwd())
    if file:
        logging.getLogger(__name__).info("Using settings from %s", file)
    if "model" not in arguments:
        hint = "name an `.onnx` file, set `model` in `edgekit.toml`, or try `example:digits`"
        raise InputError("no model was named", hint)
    return arguments
