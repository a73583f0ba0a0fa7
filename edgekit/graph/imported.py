"""What a front end makes of a model, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from edgekit.bundle.signature import DetectionOutputs, Padding
from edgekit.errors import RefusedError
from edgekit.graph.ir import Graph, Origin
from edgekit.graph.support import Refusal, describe
from edgekit.source.signature import Inputs
from edgekit.tensors import Array, Spec


@dataclass(frozen=True)
class Prequantized:
    graph: Graph  # with Quantize nodes and with marks on weights that came in blocks, and not yet normalised
    weight_scales: list[Array]  # those of every other quantized weight, which the graph holds as floats
    is_dynamic: bool = False  # it quantizes activations by their own range, as it runs


@dataclass(frozen=True)
class Stages:
    """Where a model is worth cutting in two: just after it has worked out a length."""

    first_outputs: tuple[str, ...]
    second_outputs: tuple[str, ...]
    second_inputs: Inputs
    later_limits: frozenset[str]  # the tensors with a capacity that the second stage computes


@dataclass(frozen=True)
class Varying:
    """How a graph of fixed shapes stands for an original whose sizes vary, or that draws random numbers."""

    padding: Padding
    noise: Mapping[str, str]  # for each random tensor of the original, the input that stands for it
    limited_axes: Mapping[str, int]  # of the original's tensors that may pass their capacity
    stages: Stages | None = None


@dataclass(frozen=True)
class Imported:
    graph: Graph
    inputs: Inputs
    outputs: dict[str, Spec]  # in the original's types, where the graph may compute in others
    half_precision: bool  # the original rounds to 16 bits on the way
    prequantized: Prequantized | None = None  # its own quantization, which `graph` has as float arithmetic
    detections: DetectionOutputs | None = None
    needs_fp64: Origin | None = None  # the node for which `graph` keeps the original's doubles
    varying: Varying | None = None  # `inputs` and `outputs` then have capacities, and its hidden ports
    # The scale and zero point of each output whose integers stand for floats, and are judged as those.
    output_scales: Mapping[str, tuple[float, int]] = field(default_factory=dict)

    @property
    def padding(self) -> Padding:
        return self.varying.padding if self.varying else Padding()


class UnreadableError(RefusedError):
    """Some nodes have no form in the core set. `readable` is all that does not depend on them."""

    def __init__(self, label: str, refusals: list[Refusal], readable: Graph, is_disputed: bool) -> None:
        message = f"edgekit cannot translate `{label}`: {describe(refusals)}"
        super().__init__(message, "`edgekit check` shows the ways to convert it")
        self.origins = [refusal.origin for refusal in refusals]
        self.readable = readable
        self.is_disputed = is_disputed  # the original's own runtime computes one of them against the standard
