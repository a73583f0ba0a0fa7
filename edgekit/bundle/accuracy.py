"""How closely a bundle follows the original."""

import math
from typing import Literal

from edgekit.documents import JsonRecord
from edgekit.tensors import count_text
from edgekit.vocabulary import Basis, Precision


class OutputAccuracy(JsonRecord):
    name: str
    sqnr_db: float | None = None  # for floats: of the worst part, where the output joins different scales
    unseen_sqnr_db: float | None = None  # below fp32: a lower bound, predicted, for other samples like these
    worst_sample_db: float | None = None  # below fp32: of the worst one sample, calibration samples included
    agreement: float | None = None  # for integers and booleans: the share that are equal
    top1_agreement: float | None = None  # for class scores: the share of rows whose best class is the original's
    detections: float | None = None  # for a detector's rows, as sets: the share that both have

    def __str__(self) -> str:
        return figures_text((self,))


def figures_text(outputs: tuple[OutputAccuracy, ...]) -> str:
    """The worst of each figure."""
    forms = {
        "{:.1f} dB SQNR": [output.sqnr_db for output in outputs],
        "{:.2%} of integers equal": [output.agreement for output in outputs],
        "{:.1%} top-1 agreement": [output.top1_agreement for output in outputs],
        "{:.1%} of detections alike": [output.detections for output in outputs],
    }
    worst = {form: min((each for each in figures if each is not None), default=None) for form, figures in forms.items()}
    return ", ".join(form.format(figure) for form, figure in worst.items() if figure is not None)


class MetricResult(JsonRecord):
    """The user's metric, where higher is better, on the samples that did not calibrate."""

    name: str
    original: float
    converted: float
    max_drop: float

    def __str__(self) -> str:
        return f"{self.name} {self.converted:.4g}, from the original's {self.original:.4g} (may drop {self.max_drop:g})"


class ProbeResult(JsonRecord):
    """The accuracy on one generated input that is unlike the samples."""

    name: str
    sqnr_db: float | None = None  # of the worst output; absent where rounding moves the original itself


class Simulated(JsonRecord):
    simulator: str
    count: int  # of the samples that `accuracy` was measured on
    sqnr_db: float | None = None  # of the worst output

    def __str__(self) -> str:
        figure = "equal integers" if self.sqnr_db is None else f"{self.sqnr_db:.1f} dB SQNR"
        return f"{figure} on {self.count} of those, measured in {self.simulator}"


class Accuracy(JsonRecord):
    basis: Basis = "measured"
    machine: str
    runtime: str  # what ran the bundle
    arithmetic: Precision = "fp32"  # what it computed in there
    reference: str  # what ran the original
    inputs: str  # "samples" or "generated"
    count: int
    calibration_count: int | None = None  # of the calibration samples that it was run on as well
    sequences: int | None = None  # for a streaming model: `count` is of frames, run closed-loop in so many
    held_to: Literal["rounding", "floor", "metric"]  # a metric, if there is one, applies beside the first two
    min_sqnr_db: float | None = None  # the floor
    outputs: tuple[OutputAccuracy, ...]
    probes: tuple[ProbeResult, ...] | None = None
    metric: MetricResult | None = None
    sqnr_db_in_fp16: float | None = None  # predicted for the worst output, by emulating fp16 arithmetic
    simulated: Simulated | None = None

    @property
    def worst_sqnr_db(self) -> float:
        return min((output.sqnr_db for output in self.outputs if output.sqnr_db is not None), default=math.inf)

    @property
    def inputs_text(self) -> str:
        return count_text(self.count, "sample" if self.inputs == "samples" else "generated input")

    @property
    def beyond(self) -> str:
        """What is known of inputs other than those measured on. Empty if nothing is."""
        counts = {"calibration sample": self.calibration_count, "probe": len(self.probes or ())}
        also = " and ".join(count_text(count, what) for what, count in counts.items() if count)
        unseen = [output.unseen_sqnr_db for output in self.outputs if output.unseen_sqnr_db is not None]
        clauses = [f"also holds on {also}"] * bool(also)
        if unseen and self.inputs == "samples":
            clauses.append(f"at least {min(unseen):.1f} dB predicted on unseen samples")
        return "; ".join(clauses)

    def __str__(self) -> str:
        tolerance = f"{self.held_to} only" if self.min_sqnr_db is None else f"floor {self.min_sqnr_db:g} dB"
        loop = f", closed-loop in {count_text(self.sequences, 'sequence')}" if self.sequences else ""
        fp16 = "" if self.sqnr_db_in_fp16 is None else f"; {self.sqnr_db_in_fp16:.1f} dB predicted in fp16 arithmetic"
        where = f"measured in {self.runtime} on {self.machine}"
        return f"{figures_text(self.outputs)} ({tolerance}) on {self.inputs_text}{loop}, {where}{fp16}"


Rounding = Literal["quantization", "fp16 weights", "fp16 arithmetic"]


class LayerError(JsonRecord):
    name: str  # of the node in the original
    op: str
    sqnr_db: float  # of its result, with all the error that has built up before it


class LayerErrors(JsonRecord):
    """From the build's rounding, emulated beside the floats in ONNX Runtime."""

    basis: Basis = "predicted"
    cause: Rounding  # what was emulated
    count: int  # of the inputs that `accuracy` was measured on
    layers: tuple[LayerError, ...]  # convolutions, matrix products and recurrences, in running order
