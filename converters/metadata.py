"""What is true of a written model's own inputs and outputs, in the terms of standard metadata."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.bundle.preprocessing import AudioPreprocessing, ImagePreprocessing, Preprocessing
from edgekit.bundle.signature import ModelFiles, Port
from edgekit.bundle.task import Task
from edgekit.graph.axes import permute


@dataclass(frozen=True)
class Meaning:
    """What is known of a model besides its tensors and their preprocessing."""

    name: str = ""
    class_names: tuple[str, ...] = ()
    task: Task | None = None
    stated: ModelMetadata = field(default_factory=ModelMetadata)  # by the original's file


def describe_edges(model: ModelFiles, preprocessing: Preprocessing | None, meaning: Meaning) -> ModelMetadata | None:
    """In the order of its ports. None if a reader would learn nothing from it."""
    names, stated = meaning.class_names, meaning.stated
    inputs = tuple(_describe_input(port, preprocessing) or _carry(port, stated.inputs) for port in model.inputs)
    outputs = tuple(_carry(port, stated.outputs, names) for port in model.outputs)
    if meaning.task and meaning.task.name == "object-detection":
        outputs = tuple(_describe_detections(port, names, meaning.task) for port in model.outputs)
    elif not any(tensor.labels for tensor in outputs) and (scores := _find_scores(model, len(names))):
        outputs = tuple(replace(x, labels=names) if x.name == scores.name else x for x in outputs)
    # Told nothing, MediaPipe would feed RGB to a model that takes bytes in BGR.
    takes_pictures = any(_is_channels_last(port, preprocessing) for port in model.inputs)
    is_telling = any(tensor.content != "feature" or tensor.labels for tensor in (*inputs, *outputs))
    return ModelMetadata(meaning.name, inputs, outputs) if is_telling or takes_pictures else None


def _carry(port: Port, stated: Sequence[TensorMetadata], class_names: tuple[str, ...] = ()) -> TensorMetadata:
    """What the original said of a tensor, as far as that holds of this file's."""
    tensor = next((each for each in stated if each.name == port.name), None)
    if not tensor or port.runtime.perm or port.runtime.shape != port.shape:
        return TensorMetadata(port.name)
    labels = class_names if tensor.labels and (tensor.labels_values or len(class_names) == len(tensor.labels)) else ()
    min_score = None if tensor.is_calibrated else tensor.min_score  # the curves are not carried
    is_unknown = tensor.content == "boxes" and not tensor.corners
    return replace(tensor, labels=labels, min_score=min_score, content="feature" if is_unknown else tensor.content)


def _describe_input(port: Port, preprocessing: Preprocessing | None) -> TensorMetadata | None:
    """What the standard cannot express stays a feature, which an image or audio task refuses to feed."""
    if not preprocessing or preprocessing.input != port.name:
        return None
    if isinstance(preprocessing, AudioPreprocessing):
        tensor = TensorMetadata(port.name, str(preprocessing))
        is_interleaved = preprocessing.channels == 1 or port.runtime.shape[-1] == preprocessing.channels
        # MediaPipe applies no normalisation to audio.
        if not is_interleaved or port.dtype == "int16" or (preprocessing.mean, preprocessing.std) != (0, 1):
            return tensor
        return replace(tensor, content="audio", sample_rate=preprocessing.sample_rate, channels=preprocessing.channels)
    tensor = TensorMetadata(port.name, str(preprocessing.model_copy(update={"built_in": None})))
    if not _is_channels_last(port, preprocessing) or preprocessing.channels == "bgr":
        return tensor
    unit = 255 if preprocessing.pixels == "0-1" else 1
    count = 1 if len({*zip(preprocessing.mean, preprocessing.std, strict=True)}) == 1 else None
    mean, std = (tuple(unit * x for x in numbers[:count]) for numbers in (preprocessing.mean, preprocessing.std))
    return replace(tensor, content=preprocessing.channels, mean=mean, std=std)


def _is_channels_last(port: Port, pictures: Preprocessing | None) -> bool:
    """Whether the file itself takes this input as a batch of pictures in that layout."""
    if not isinstance(pictures, ImagePreprocessing) or pictures.input != port.name or len(port.runtime.shape) != 4:
        return False
    axes = ["nhwc".index(axis) for axis in pictures.layout]
    return permute(axes, port.runtime.perm or (0, 1, 2, 3)) == (0, 1, 2, 3)


def _find_scores(model: ModelFiles, classes: int) -> Port | None:
    """The one output with a score for each class along its last axis. Beside others, it must be a single row."""
    hidden = (*(model.padding.hidden_outputs if model.padding else ()), *(x.output for x in model.states or ()))
    outputs = [port for port in model.outputs if port.name not in hidden]
    found = [
        port
        for port in outputs
        if port.spec.dtype.kind == "f"
        and classes in port.shape
        and [1, *(size for size in port.runtime.shape if size > 1)][-1] == classes
        and (math.prod(port.shape) == classes or (len(outputs) == 1 and port.shape.count(classes) == 1))
    ]
    return found[0] if len(found) == 1 and not model.detections else None


def _describe_detections(port: Port, class_names: tuple[str, ...], task: Task) -> TensorMetadata:
    tensor, rank = TensorMetadata(port.name), len(port.runtime.shape)
    if port.name == "boxes" and not port.runtime.perm:
        return replace(tensor, content="boxes", corners=(0, 1, 2, 3), in_pixels=True, row_axes=rank - 1)
    if port.name == "scores":
        return replace(tensor, min_score=task.min_score, row_axes=rank)
    return replace(tensor, labels=class_names, labels_values=True, row_axes=rank) if port.name == "classes" else tensor
