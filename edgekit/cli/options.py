"""The options that several commands share, and how flags become arguments of the Python API."""

import logging
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from edgekit.errors import InputError
from edgekit.targets import Accelerator, Target
from edgekit.vocabulary import Channels, Io, Pixels, Precision

ON = "local|adb[:SERIAL]|ssh:HOST|qemu:aarch64"

F = TypeVar("F", bound=Callable[..., Any])


def choice(*values: Any) -> click.Choice[str]:
    """Of words, and of the members of `Literal` types."""
    return click.Choice([word for value in values for word in get_args(value) or [value]], case_sensitive=False)


def combine(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    return lambda command: reduce(lambda so_far, decorator: decorator(so_far), reversed(decorators), command)


max_detections = click.option(
    "--max-detections", type=int, metavar="N", help="Rows for a detector's results.  [default: 100, or more]"
)
signature = click.option("--signature", metavar="KEY", help="The one to take, of a TFLite file that has several.")
capacity = click.option(
    "--capacity",
    multiple=True,
    metavar="TENSOR=N",
    help="Room for a size that the data decides.  [default: from samples]",
)
routes = combine(
    click.option("--target", type=choice("auto", Target, "gguf"), help="Only this format."),
    click.option(
        "--accelerator", type=choice("auto", Accelerator), metavar="NAME", help="Only this processor, such as `cpu`."
    ),
    click.option(
        "--precision",
        type=str.lower,
        metavar=f"[auto|{'|'.join(get_args(Precision))}]",
        help="Only this precision; for gguf, also llama.cpp's names, such as Q4_K_M.",
    ),
    click.option("--context", type=int, metavar="TOKENS", help="A language model's context.  [default: 2048]"),
    click.option("--io", type=choice(Io), help="`native` takes and gives the runtime's own layout."),
    click.option("--rules-only", is_flag=True, default=None, help="Predict placement, and ask no vendor's tool."),
    click.option(
        "--precompile/--no-precompile",
        default=None,
        help="Compile for the NPU here, not on the device.  [default: only if the package budget needs it]",
    ),
)
model = combine(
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
pixels = combine(
    click.option("--image-input", metavar="NAME", help="Take uint8 RGB, channels last, with mean and std built in."),
    click.option("--channels", type=choice(Channels), help="The model's order of colours.  [default: rgb]"),
    click.option("--pixels", type=choice(Pixels), help="Their range before mean and std.  [default: 0-1]"),
    click.option("--mean", metavar="A[,B,C]", help="Subtracted from images or audio."),
    click.option("--std", metavar="A[,B,C]", help="What they are then divided by."),
)
libraries_flag = partial(
    click.option, "--libraries", multiple=True, type=click.Path(readable=False), metavar="DIR|AAR|ZIP"
)
libraries = libraries_flag(
    envvar="EDGEKIT_LIBRARIES", help="The runtime's libraries for the device.  [default: the vendor's release]"
)
harness = combine(
    click.option("--harness", metavar="native|python[:PATH]", help="What runs the model.  [default: native if it can]"),
    libraries,
)
size = click.option(
    "--shape", multiple=True, metavar="[NAME=]SHAPE", help="A size that the bundle takes, or a ready file's input."
)
golden_input = click.option(
    "--samples", metavar="PATH", help="For a ready file: arrays, one of which is the golden input."
)
accelerator = click.option("--accelerator", metavar="NAME", help="Override the bundle's, e.g. with `cpu`.")
threads = click.option("--threads", type=int, metavar="N", help="CPU threads.  [default: 1]")
meter = click.option("--meter", metavar="NAME|none|command:CMD", help="Power meter.  [default: the best found]")


def drop_unset(flags: dict[str, Any]) -> dict[str, Any]:
    """Only the flags that were given, so that the others keep the API's defaults."""
    return {name: value for name, value in flags.items() if value not in (None, ())}


def apply_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as arguments for the API, with the project's settings for those not given."""
    from edgekit.settings import with_settings

    arguments, file = with_settings(drop_unset(flags), flags, Path.cwd())
    if file:
        logging.getLogger(__name__).info("Using settings from %s", file)
    if "model" not in arguments:
        hint = "name an `.onnx` or `.tflite` file, set `model` in `edgekit.toml`, or try `example:digits`"
        raise InputError("no model was named", hint)
    if "device" in flags and "device" not in arguments:
        raise InputError("no device was named", "add `--device NAME`; `edgekit devices` lists the names")
    return arguments
