"""What a model's own file says of its inputs and outputs, for apps and tools that have no manifest."""

from dataclasses import dataclass
from typing import Literal

Content = Literal["feature", "rgb", "grey", "audio", "boxes"]  # a picture has its channels last


@dataclass(frozen=True)
class TensorMetadata:
    name: str
    description: str = ""
    content: Content = "feature"
    mean: tuple[float, ...] = ()  # of pixels from 0 to 255; one for all channels, or one for each
    std: tuple[float, ...] = ()
    sample_rate: int | None = None
    channels: int = 1  # of audio, interleaved
    corners: tuple[int, ...] = ()  # where a box has its left, top, right and bottom; empty if it has other numbers
    in_pixels: bool = False  # or else a box is in shares of the picture
    row_axes: int | None = None  # of a detector's output: how many axes come before one box, score or class
    labels: tuple[str, ...] = ()
    labels_values: bool = False  # its values are the labels' numbers, and not a score for each
    min_score: float | None = None
    is_calibrated: bool = False  # its scores are meant to pass through a curve for each class


@dataclass(frozen=True)
class ModelMetadata:
    """Its tensors are in the order of the file's own inputs and outputs."""

    name: str = ""
    inputs: tuple[TensorMetadata, ...] = ()
    outputs: tuple[TensorMetadata, ...] = ()
    faults: tuple[str, ...] = ()  # what could not be read

    @property
    def class_names(self) -> tuple[str, ...]:
        """A bundle has one list of them, so there are none if its outputs have several."""
        lists = {tensor.labels for tensor in self.outputs if tensor.labels}
        return lists.pop() if len(lists) == 1 else ()
