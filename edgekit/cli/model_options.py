"""The argument and options that name a model, settle its inputs, and narrow a device's routes."""

import logging
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from edgekit.errors import InputError
from edgekit.targets import Target
from edgekit.vocabulary import Channels, Io, Pixels, Precision

F = TypeVar("F", bound=Callable[..., Any])


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda command: reduce(lambda so_far, decorator: decorator(so_far), reversed(decorators), command)


detections_option = click.option(
    "--max-detections", type=int, metavar="N", help="Rows for a detector's results.  [default: 100, or more]"
)
input_range_option = click.option(
    "--input-range", multiple=True, metavar="[NAME=]LOW..HIGH", help="The values that an input takes."
)
route_options = together(
    click.option("--target", type=choice("auto", *get_args(Target), "gguf"), help="Only this format."),
    click.option(
        "--precision",
        type=str.lower,
        metavar=f"[auto|{'|'.join(get_args(Precision))}]",
        help="Only this precision; for gguf, also llama.cpp's names, such as Q4_K_M.",
    ),
    click.option("--context", type=int, metavar="TOKENS", help="A language model's context.  [default: 2048]"),
    click.option("--io", type=choice(*get_args(Io)), help="`native` takes and gives the runtime's own layout."),
    click.option("--rules-only", is_flag=True, default=None, help="Predict placement, and ask no vendor's tool."),
)
model_options = together(
    click.argument("model", required=False),
    click.option(
        "--shape",
        multiple=True,
        metavar="[NAME=]1x3x224x224",
        help="An input's shape. Repeat it, or give a range, for several.",
    ),
    click.option("--const", multiple=True, metavar="NAME=VALUE", help="Freeze an input to a value."),
    click.option(
        "--samples",
        "--calibration",
        metavar="PATH",
        help="Images, audio, NumPy or text files: a folder, a file or a list.",
    ),
    click.option("--inputs", multiple=True, metavar="TENSOR,...", help="Start the model at these tensors."),
    click.option("--outputs", multiple=True, metavar="TENSOR,...", help="End the model at these tensors."),
)
pixel_options = together(
    click.option("--image-input", metavar="NAME", help="Take uint8 RGB, channels last, with mean and std built in."),
    click.option("--channels", type=choice(*get_args(Channels)), help="The model's order of colours.  [default: rgb]"),
    click.option("--pixels", type=choice(*get_args(Pixels)), help="Their range before mean and std.  [default: 0-1]"),
    click.option("--mean", metavar="A[,B,C]", help="Subtracted from images or audio."),
    click.option("--std", metavar="A[,B,C]", help="What they are then divided by."),
)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The others keep the API's defaults."""
    return {name: value for name, value in flags.items() if value not in (None, ())}


def completed(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as arguments for the API, with the project's settings for those not given."""
    from edgekit.settings import with_settings

    arguments, file = with_settings(given(flags), flags, Path.cwd())
    if file:
        logging.getLogger(__name__).info("Using settings from %s", file)
    if "model" not in arguments:
        hint = "name an `.onnx` file, set `model` in `edgekit.toml`, or try `example:digits`"
        raise InputError("no model was named", hint)
    if "device" in flags and "device" not in arguments:
        raise InputError("no device was named", "add `--device NAME`; `edgekit devices` lists the names")
    return arguments
