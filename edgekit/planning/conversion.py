"""`edgekit.convert`: open the model, make a bundle for each device, and publish them all or none.

For a graph, `graph_models` prepares the model, `ranking` takes its candidates in turn, `strategies` searches each
one's precision, `pipeline` runs the stages on each recipe, and `bundling` writes the result.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from inspect import signature
from pathlib import Path
from typing import Any, Protocol, overload

from edgekit.bundle import AnyBundle, Bundle
from edgekit.bundle.folder import MANIFEST
from edgekit.bundle.writing import check_destination, publish_bundles
from edgekit.device_profiles import Profile
from edgekit.errors import InputError
from edgekit.graph.dump import dumping
from edgekit.paths import user_path
from edgekit.planning.graph_models import start_graph_conversion
from edgekit.planning.request import ConvertRequest, ModelOption
from edgekit.planning.task_models import find_task, start_task_conversion
from edgekit.publishing import recover, workspace

_TASK_FLAGS = ("tokenizer", "max_tokens", "language", "layout", "min_score", "show_samples")


class Conversion(Protocol):
    """The user's model, of either kind, with its samples."""

    stem: str  # names the bundles' folders
    input_files: list[Path]  # which no bundle may overwrite

    def make_bundles(self, workspaces: Iterable[tuple[Profile, Path]]) -> Sequence[AnyBundle]:
        """One for each device, in a folder inside that device's workspace."""


@overload
def convert(
    model: ModelOption, example_inputs: Any = None, *, device: str | os.PathLike[str], **options: Any
) -> Bundle: ...
@overload
def convert(
    model: ModelOption, example_inputs: Any = None, *, device: list[Any] | tuple[Any, ...], **options: Any
) -> list[AnyBundle]: ...
def convert(model: ModelOption, example_inputs: Any = None, **options: Any) -> AnyBundle | list[AnyBundle]:
    """Convert an ONNX or TFLite model, a checkpoint or a language model for a device, check it, and write a bundle.

    `model` may also be a `torch.export.ExportedProgram`, whose dynamic sizes become ranges, or a PyTorch module with
    `example_inputs`: a tensor, a tuple, or a dict by keyword.
    The other arguments are the flags of `edgekit convert`. `shape`, `const` and `input_range` also take mappings by
    input name, `state` one by output name, `samples` any iterable, `labels` a sequence or a mapping by file name, and
    `metric` a function. A list of devices gives a list of bundles, all of them or none.
    Raises RefusedError when no build meets the device, InputError for bad input, and MachineError otherwise.
    """
    request = ConvertRequest(model, example_inputs, **options)
    with _start_conversion(request) as conversion, ExitStack() as stack:
        destinations = _name_destinations(request, conversion.stem)
        for destination in destinations:
            check_destination(destination, conversion.input_files)
        stack.enter_context(dumping(request.dump, apart_from=[*conversion.input_files, *destinations]))
        workspaces = (stack.enter_context(workspace(destination)) for destination in destinations)
        made = conversion.make_bundles(zip(request.profiles, workspaces, strict=True))
        publish_bundles(zip((bundle.path for bundle in made), destinations, strict=True))
    bundles = [Bundle.of(path, bundle.manifest) for bundle, path in zip(made, destinations, strict=True)]
    return bundles[0] if request.has_one_device else bundles


vars(convert)["__signature__"] = signature(ConvertRequest).replace(return_annotation="Bundle | list[Bundle]")


def _start_conversion(request: ConvertRequest) -> AbstractContextManager[Conversion]:
    if found := find_task(request):
        return start_task_conversion(request, *found)
    if flag := next(filter(request.is_given, _TASK_FLAGS), None):
        raise InputError(f"`--{flag.replace('_', '-')}` is for a task", "add `--task`, or drop it")
    if not request.names_language_model():
        return start_graph_conversion(request)
    from edgekit.planning.language_models import start_language_conversion  # it needs the extra `llm`

    return start_language_conversion(request)


def _name_destinations(request: ConvertRequest, stem: str) -> list[Path]:
    output, profiles = request.output, request.profiles
    if len(profiles) == 1:
        return [Path("out", f"{stem}-{profiles[0].name}") if output is None else user_path(output)]
    folder = Path("out", stem) if output is None else user_path(output)
    recover(folder)
    if (folder / MANIFEST).exists():
        raise InputError(f"`{folder}` is a bundle, and each device needs a subfolder", "name another folder with `-o`")
    return [folder / profile.name for profile in profiles]
