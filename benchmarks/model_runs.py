"""Loads converted models, ours or a peer's, and runs them on one thread. For a child process."""

import re
import statistics
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from edgekit.runtime.backends import load
from edgekit.runtime.backends.base import Setup
from edgekit.tensors import Array, Tensors

ROUNDS, SECONDS_A_ROUND = 7, 0.05


class Entrant(NamedTuple):
    setup: Setup
    feed: Tensors

    def loaded(self):
        return partial(load(self.setup), self.feed)


def _status_mb(key: str) -> float:
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def first_run(entrant: Entrant) -> tuple[list[Array], float]:
    """The results, and the peak in MB above what the process held with only the runtime imported."""
    import_module(f"edgekit.runtime.backends.{entrant.setup.target}")
    before = _status_mb("VmRSS")
    return entrant.loaded()(), _status_mb("VmHWM") - before


def _round_ms(run) -> float:
    times, end = [], time.perf_counter() + SECONDS_A_ROUND
    while (start := time.perf_counter()) < end:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def latencies_ms(entrants: list[Entrant]) -> list[float]:
    """They take turns, and each keeps its best round: other work on the machine only ever adds time."""
    runs = [entrant.loaded() for entrant in entrants]
    rounds = [[_round_ms(run) for run in runs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def tflite_signature(file: Path) -> list[list[tuple[str, tuple[int, ...], type]]]:
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(model_path=str(file))
    sides = model.get_input_details(), model.get_output_details()
    return [[(tensor["name"], tuple(tensor["shape"]), tensor["dtype"]) for tensor in side] for side in sides]
