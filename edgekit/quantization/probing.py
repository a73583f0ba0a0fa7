"""Runs a graph and its gradients on samples, one at a time. For a child process.

The gradients are those of the outputs summed with random signs, each scaled by its importance. So for a small error
e in a value with gradient g, the mean of (g . e)^2 is the noise that e adds to the outputs, relative to their signal.
"""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.export import to_onnx
from edgekit.graph.ir import FLOAT, Graph, Value
from edgekit.graph.pieces import pieces_of
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.quantization.gradients import gradients
from edgekit.reference.accuracy import parts
from edgekit.tensors import Array, Tensors

Importance = Mapping[str, Array]  # for each element of a float output: one over the norm of the part that it lies in
K = TypeVar("K")

_HUGE = 1e30
_MASK = -9e3  # what lies below says nothing of an output's scale


class Probe:
    def __init__(self, graph: Graph, importance: Importance) -> None:
        self.b = b = Builder(SIMPLIFY)
        self.graph = graph
        self._signs: list[Value] = []
        seeds: dict[Value, Value] = {}
        for name, scale in importance.items():
            value = graph.outputs[name]
            seeds[value] = b.mul(self._random_signs(value), scale)
        self._gradients = gradients(b, graph.nodes, seeds, self._as_an_output)

    def _random_signs(self, like: Value) -> Value:
        self._signs.append(Value(FLOAT, like.shape))
        return self._signs[-1]

    def _as_an_output(self, x: Value) -> Value:
        return self.b.div(self._random_signs(x), self.b.op("Sqrt", self.b.add(self.dot(x, x), 1 / _HUGE)))

    def gradient(self, value: Value) -> Value:
        return self._gradients.get(value) or self.b.mul(value, 0)

    def dot(self, x: Value, y: Value) -> Value:
        return self.b.reshape(self.b.matmul(self.b.reshape(x, (1, -1)), self.b.reshape(y, (-1, 1))), ())

    def run(self, wanted: Mapping[K, Value], samples: Iterable[Tensors]) -> Iterator[dict[K, Array]]:
        import onnxruntime

        inputs = {f"in{index}": value for index, value in enumerate((*self.graph.inputs.values(), *self._signs))}
        outputs = {f"out{index}": value for index, value in enumerate(wanted.values())}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.set_denormal_as_zero", "1")  # saturated outputs give tiny gradients
        model = to_onnx(Graph(inputs, outputs)).SerializeToString()
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        del model
        random = np.random.default_rng(0)
        for sample in samples:
            given = [sample[name].astype(value.dtype, copy=False) for name, value in self.graph.inputs.items()]
            signs = [np.array(random.integers(0, 2, x.shape, np.int8) * 2 - 1, FLOAT) for x in self._signs]
            feed = dict(zip(inputs, (*given, *signs), strict=True))
            yield dict(zip(wanted, session.run(list(outputs), feed), strict=True))


def importance_of(graph: Graph, samples: Iterable[Tensors]) -> Importance:
    outputs = {name: value for name, value in graph.outputs.items() if value.dtype == FLOAT and value.size}
    energies, count = {name: np.zeros(value.size) for name, value in outputs.items()}, 0
    for run in Probe(graph, {}).run(outputs, samples) if outputs else ():
        count += 1
        for name, array in run.items():
            energies[name] += finite(np.where(array > _MASK, array, 0)).ravel() ** 2
    found = {}
    for name, energy in energies.items():
        scales = np.zeros(energy.size, FLOAT)
        for part in parts(np.sqrt(energy)[None], pieces_of(outputs[name])):
            norm = np.sqrt(energy[part].sum() / count)
            scales[part] = 1 / norm if norm > 1 / _HUGE else 0
        found[name] = scales.reshape(outputs[name].shape)
    return found


def finite(array: Array) -> Array:
    """As float64, with zero where a derivative did not exist."""
    return np.nan_to_num(array.astype(np.float64), copy=False, nan=0, posinf=0, neginf=0)


class Tempering:
    """Weighs samples so that a few cannot outvote the rest, as those near a classifier's boundary would."""

    def __init__(self) -> None:
        self._totals: list[float] = []
        self._weighted = 0.0

    def weight(self, total: float) -> float:
        self._totals.append(total)
        weight = 1 / (total + statistics.median(self._totals)) if total > 0 else 0.0
        self._weighted += weight * total
        return weight

    def to_mean(self) -> float:
        """The factor that turns a weighted sum over the samples into their mean."""
        return statistics.fmean(self._totals) / self._weighted if self._weighted else 0.0
