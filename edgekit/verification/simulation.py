"""Runs a written model in a vendor's simulator, which is slow, and so on one or two samples."""

import math
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from edgekit.bundle.manifest import ModelFiles, Simulated
from edgekit.converters.base import Options
from edgekit.coverage.oracles import is_installed
from edgekit.graph.analysis import work
from edgekit.graph.ir import Graph
from edgekit.reference.accuracy import Bar
from edgekit.runners.local import run_model
from edgekit.verification.check import compare
from edgekit.verification.truth import Truth

_MOST_SAMPLES = 2
_SAMPLING_DB = 3.0


class Simulator(NamedTuple):
    module: str  # in `runners/runtimes`
    title: str
    package: str
    needs: str  # the key of `[platform]` that names the part
    affordable_work: float  # about a minute of it

    def samples_for(self, graph: Graph) -> int:
        return min(int(self.affordable_work / max(sum(map(work, graph.nodes)), 1)), _MOST_SAMPLES)


_SIMULATORS = {
    ("ort", "qualcomm-htp"): Simulator("htp", "Qualcomm's simulator", "onnxruntime-qnn", "soc_model", 8e9),
    ("tflite", "ethos-u"): Simulator("micro", "TensorFlow Lite Micro", "tflite-micro", "ethos_u", 3e10),
}


def simulator_for(options: Options) -> Simulator | None:
    found = _SIMULATORS.get((options.target, options.accelerator))
    return found if found and getattr(options.platform, found.needs) and is_installed(found.package) else None


def simulate(
    simulator: Simulator,
    model: ModelFiles,
    folder: Path,
    options: Options,
    graph: Graph,
    truth: Truth,
    bar: Bar,
    count: int,
) -> tuple[Simulated, str]:
    """The figure, and the fault if there is one. Raises VendorError if the simulator does not run the model."""
    picks = list(dict.fromkeys((truth.most_telling(), *range(len(truth.inputs)))))[:count]
    few = replace(
        truth, inputs=[truth.inputs[i] for i in picks], outputs=[truth.outputs[i] for i in picks], metric=None
    )
    # So few samples can lie below a floor that all of them hold. The simulator is not to blame for that.
    on_cpu = compare(run_model(model, folder, few.inputs), graph, few, bar).worst_sqnr_db
    floor = math.inf if bar.min_sqnr_db in (None, -math.inf) else bar.min_sqnr_db
    assert floor is not None
    if on_cpu is not None and on_cpu < floor:
        floor = on_cpu - _SAMPLING_DB
    part = str(getattr(options.platform, simulator.needs))
    found = compare(run_model(model, folder, few.inputs, (simulator.module, part)), graph, few, Bar(floor))
    name = f"{simulator.title} in {simulator.package} {metadata.version(simulator.package)}"
    return Simulated(simulator=name, count=len(picks), sqnr_db=found.worst_sqnr_db), found.fault
