"""As much of a manifest as running a model takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.tensors import Spec


class Tensor:
    """It has the record's keys as attributes."""

    def __init__(self, record: dict[str, Any]) -> None:
        vars(self).update(record)
        self.shape = tuple(record["shape"])
        self.spec = Spec(np.dtype(record["dtype"]), self.shape)


class Port(Tensor):
    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__(record)
        self.runtime = Tensor(record["runtime"])


@dataclass(frozen=True)
class State:
    output: str
    input: str


class Detections:
    def __init__(self, record: dict[str, Any]) -> None:
        vars(self).update(record)
        self.outputs = (*record["axes"], record["count"], *(record["own_counts"] or ()))


class ModelFiles:
    def __init__(self, **record: Any) -> None:
        vars(self).update(record)
        self.inputs, self.outputs = (tuple(map(Port, record[side])) for side in ("inputs", "outputs"))
        self.states = tuple(State(**state) for state in record["states"] or ())
        self.detections = record["detections"] and Detections(record["detections"])
