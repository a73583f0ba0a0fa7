"""The interface between a front end and the rest of edgekit, which never sees a model in its own format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from edgekit.bundle.metadata import ModelMetadata
from edgekit.errors import InputError
from edgekit.graph.imported import Imported, Stages
from edgekit.graph.passes.normalise import normalise_model
from edgekit.samples import SampleFiles
from edgekit.samples.arrays import stored_shapes
from edgekit.source import flags
from edgekit.source.flags import CapacityOption, ConstOption, Declared, Dim, InputRangeOption, ShapeOption, StateOption
from edgekit.source.locate import Located
from edgekit.source.signature import Inputs, OpenAxisError, Signatures, settle_inputs, with_ranges
from edgekit.tensors import Shape, Tensors
from edgekit.vocabulary import Pixels, Precision

USUAL_ROWS, MOST_ROWS = 100, 10_000  # of a detector's outputs
OWN_COUNT = "edgekit/count"  # the tensor by which a task's detector counts its rows, where no suppression does
RENAMED = " (original)"  # follows the name of a tensor that a task has given to one of its own
TensorInfo = tuple[str, str, tuple[Dim, ...] | None]  # its name, its type's name and its dimensions


class KeptModel(NamedTuple):
    """What is known of a model that is kept as it is."""

    precision: Precision
    half_precision: bool  # it rounds to 16 bits on the way
    output_dims: dict[str, tuple[int | None, ...]]  # -1 follows the inputs' shapes, and None is unknown


class ModelFile(Protocol):
    """The user's model on disk. It holds no weights, so it can be kept for a whole conversion."""

    @property
    def is_cut(self) -> bool:
        """Whether `--inputs` or `--outputs` chose a part of it."""

    def run(
        self,
        feeds: Sequence[Tensors],
        probes: Sequence[str] = (),
        states: Mapping[str, str] | None = None,
        required: int | None = None,
    ) -> tuple[str, list[Tensors]]:
        """The runtime's name, and for each feed the model's outputs, or else the tensors named in `probes`.

        Raises VendorError if one of the first `required` feeds (by default all) fails. A later one gives no outputs.
        """

    def with_noise(self, ports: Mapping[str, str]) -> "ModelFile":
        """The model with these inputs in place of its random tensors."""

    def other_roundings(self) -> Sequence["ModelFile"]:
        """Of a model that computes in integers: the other ways in which its own runtime can compute it."""

    def flag_that_cuts_off(self, refused: Collection[str], computed: Collection[str]) -> str | None:
        """The flag that leaves these nodes to the app, if an app could do that. `computed` names the non-constants."""

    def keep(
        self, file: Path | None = None, shapes: Mapping[str, Shape] | None = None, constants: Tensors | None = None
    ) -> KeptModel:
        """Saves it as one ONNX file, with these inputs; -1 leaves an axis open.

        Raises VendorError if no bundle could hold that.
        """


@dataclass(frozen=True)
class Detector:
    """The original's names for what its NonMaxSuppression reads and gives, and the name of the new count output."""

    boxes: str
    scores: str
    selected: str
    centred: bool
    count: str


class ModelInfo(NamedTuple):
    """What the file says of itself."""

    opset: int | None
    producer: str
    parameters: int
    operators: dict[str, int]  # commonest first
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class DetectionRows(NamedTuple):
    """The outputs of a detector that ends in one operator, by name. Boxes are shares: top, left, bottom and right."""

    boxes: str
    classes: str
    scores: str
    class_count: int


class Translated(NamedTuple):
    """A model of another format as an ONNX file, after whose outputs a task may add nodes.

    Its quantized inputs and outputs are the floats that they stand for, apart from inputs of bytes.
    """

    file: Path
    label: str
    original: ModelFile
    metadata: ModelMetadata
    value_ranges: Mapping[str, tuple[float, float]]  # of the inputs that the model rounds to integers
    last_operators: Mapping[str, str]  # that give each output its values, by ONNX's names
    detections: DetectionRows | None
    reopen: Callable[[Path], "Source"]  # an edited copy, whose original still runs in the model's own runtime


@dataclass(frozen=True)
class Source(ABC):
    """A model that has been read and checked. It holds the weights, so drop it once its graphs are imported."""

    located: Located
    files: tuple[Path, ...]  # the model, then its external data
    original: ModelFile
    detector: Detector | None

    @abstractmethod
    def declared_inputs(self) -> list[Declared]:
        """Raises RefusedError for an input of a type that no device runtime takes."""

    @abstractmethod
    def output_names(self) -> list[str]: ...

    @abstractmethod
    def describe(self) -> ModelInfo: ...

    @abstractmethod
    def implied_pixels(self) -> dict[str, Pixels]:
        """The pixel range of each input that the model scales itself."""

    @abstractmethod
    def import_graph(self, inputs: Inputs) -> Imported:
        """The model in core operators, at one size. Raises UnreadableError if some nodes have no such form."""

    @abstractmethod
    def cut_into(self, stages: Stages) -> tuple["Source", "Source"]:
        """The two parts of a model whose import has suggested them."""

    def metadata(self) -> ModelMetadata:
        """What the file says of those inputs and outputs that it describes, under their names here."""
        return ModelMetadata()

    def translate(self, file: Path) -> Translated | None:
        """Writes that file, unless the model is in ONNX already."""
        return None

    def samples(self, given: SampleFiles | None) -> SampleFiles | None:
        """The user's samples, or those that an example comes with."""
        own = self.located.samples
        return given or (SampleFiles.find(own) if own else None)

    def inputs(self, shape: ShapeOption, const: ConstOption, samples: SampleFiles | None, **more: Any) -> Inputs:
        """Of several sizes, the largest."""
        return self.signatures(shape, const, samples, **more).largest

    def signatures(
        self,
        shape: ShapeOption,
        const: ConstOption,
        samples: SampleFiles | None,
        state: StateOption = (),
        max_detections: int | None = None,
        input_range: InputRangeOption = (),
        capacity: CapacityOption = (),
    ) -> Signatures:
        inputs = self.declared_inputs()
        by_name = {tensor.name: tensor for tensor in inputs}
        states = flags.parse_states(state, by_name, self.output_names())
        frozen = [name for name, _ in flags.named_values(const, "const", by_name)]
        fed = [name for name in by_name if name not in (*frozen, *states.values())]
        only = fed[0] if len(fed) == 1 else None  # its name may be left out of a flag
        if max_detections is not None and not self.detector:
            raise InputError("the model has no single NonMaxSuppression for `--max-detections` to limit", "drop it")
        if max_detections is not None and not 1 <= max_detections <= MOST_ROWS:
            raise InputError(f"`--max-detections` cannot be {max_detections}", f"give a number from 1 to {MOST_ROWS:,}")
        given = flags.values_by_input(input_range, "input-range", by_name, only)
        ranges = {name: flags.parse_value_range(by_name[name], value) for name, value in given.items()}
        sizes, axis_ranges = flags.parse_sizes(shape, by_name, only)
        sampled = {}
        if samples and samples.kind == "arrays":  # the size of a photo or a recording says nothing of the model's
            sampled = stored_shapes(samples.files[0], [name for name in by_name if name not in states.values()])
        stacks = bool(states) or (samples is not None and len(samples.files) == 1)

        def settle(shapes: ShapeOption) -> Inputs:
            if len(sizes) > 1 or axis_ranges:  # inputs that are not listed follow the listed ones, not the samples
                with suppress(OpenAxisError):
                    return settle_inputs(inputs, shapes, const, {}, states=states.values(), ranges=axis_ranges)
            return settle_inputs(inputs, shapes, const, sampled, stacks, states.values(), axis_ranges)

        shared: dict[str, Any] = {"states": states, "most_detections": max_detections or 0, "value_ranges": ranges}
        shared["capacities"] = flags.parse_capacities(capacity)
        distinct = {tuple(each.specs.values()): replace(each, **shared) for each in map(settle, sizes)}
        return Signatures([with_ranges(each, by_name, axis_ranges) for each in distinct.values()])


def load_normalised(source: Source, inputs: Inputs) -> Imported:
    return normalise_model(source.import_graph(inputs))
