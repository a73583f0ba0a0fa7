"""`edgekit.run`: a bundle or a ready file on one input, here or on a device."""

from collections.abc import Mapping
from typing import Any, overload

from edgekit.bundle import AnyBundle, Bundle, LanguageBundle
from edgekit.errors import InputError
from edgekit.paths import Paths
from edgekit.ready import ReadyOptions, is_language_file, is_ready_file, open_model
from edgekit.runners.command import FileName, Inputs, run_bundle
from edgekit.runners.sizes import ShapeChoice
from edgekit.runtime.tasks.answers import Answer
from edgekit.tensors import Array, Tensors


@overload
def run(bundle: LanguageBundle, inputs: Inputs, **flags: Any) -> str: ...
@overload
def run(bundle: Bundle | FileName, inputs: Mapping[str, Array], **flags: Any) -> Tensors: ...
@overload
def run(bundle: Bundle | FileName, *, text: str, **flags: Any) -> Answer: ...
@overload
def run(bundle: AnyBundle | FileName, inputs: Any, **flags: Any) -> Any: ...
def run(  # type: ignore[misc]  # the overloads only say what comes back
    bundle: AnyBundle | FileName,
    inputs: Any = None,
    *,
    text: str | None = None,
    output: FileName | None = None,
    shape: ShapeChoice = (),
    signature: str | None = None,
    seed: int | None = None,
    output_tokens: int | None = None,
    on: str | None = None,
    accelerator: str | None = None,
    harness: str = "auto",
    libraries: Paths = (),
) -> Tensors | str | Answer:
    """Run a bundle in its runtime, with the original model's names, types and layouts; or a ready file, with its own.

    `inputs` is arrays by name, an `.npz` file of them, or an image or a recording if the bundle's samples were such.
    A longer recording, an animation or a stack of arrays takes a call for each part, in order, with a stream's state
    fed back; the results are then stacked on a new first axis.
    Arrays pick one of several sizes by themselves, and `shape` does so for the others.
    `signature` picks one of a ready file's. Its quantized inputs take floats, or else their stored integers.
    `seed` sets the noise that stands for a model's random operators, and is 0 by default.
    `output` names an `.npz` file to save the results in. Without `on`, it runs on this machine's CPU.

    A task's bundle gives an `Answer` for a photo's or a recording's file, a Pillow image, or `text`. Given arrays by
    name, it runs its own model on them.

    A language model takes a prompt, or the `Path` of a file of one, and gives its answer; `output` is then `.txt`.
    """
    flags: dict[str, Any] = {"text": text, "output": output, "seed": seed, "output_tokens": output_tokens}
    flags |= {"on": on, "accelerator": accelerator, "harness": harness, "libraries": libraries}
    if isinstance(bundle, Bundle) or not is_ready_file(bundle) or is_language_file(bundle):
        return run_bundle(open_model(bundle, ReadyOptions(signature=signature)), inputs, shape=shape, **flags)
    if inputs is None:
        raise InputError(f"`{bundle}` was given no input", "name an `.npz` file of arrays by input name")
    from edgekit.ready.wrapping import wrap_for_one_run

    options = ReadyOptions(shape=shape, signature=signature, samples=inputs, accelerator=accelerator)
    with wrap_for_one_run(bundle, options, on_device=on is not None) as wrapped:
        return run_bundle(wrapped, inputs, **flags)
