"""How much an error in each element of an output counts towards the accuracy that the check will find."""

import numpy as np

from edgekit.graph.ir import FLOAT, Graph
from edgekit.quantization.probing import Importance
from edgekit.reference.accuracy import parts
from edgekit.verification.pieces import pieces_of
from edgekit.verification.truth import Truth, stacked

_MASK = 9e3


def importance(graph: Graph, truth: Truth) -> Importance:
    found = {}
    for name, value in graph.outputs.items():
        if value.is_float and value.size:
            runs = stacked(truth.outputs, name).reshape(-1, value.size)
            runs = np.where(np.isfinite(runs) & (runs > -_MASK), runs, 0).astype(np.float64)
            scales = np.zeros(value.size, FLOAT)
            for part in parts(runs, pieces_of(value)):
                norm = np.linalg.norm(runs[:, part]) / np.sqrt(len(runs))
                scales[part] = 1 / norm if norm > 1e-20 else 0
            found[name] = scales.reshape(value.shape)
    return found
