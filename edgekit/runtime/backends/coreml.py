"""Core ML on a Mac. No other system has it, so there edgekit's MIL interpreter runs the saved package."""

import sys
from typing import Any

import numpy as np

from .base import Session, Setup

_UNITS = {"cpu": "CPU_ONLY", "gpu": "CPU_AND_GPU", "apple-ane": "CPU_AND_NE"}


class CoreMlSession(Session):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if sys.platform == "darwin":
            import coremltools

            units = coremltools.ComputeUnit[_UNITS[setup.engine.accelerator]]
            model = coremltools.models.MLModel(str(setup.files[0]), compute_units=units, function_name=setup.entry)
            self._predict = model.predict
            if setup.engine.accelerator != "cpu":
                self.accelerated_share = _share_off_the_cpu(model.get_compiled_model_path(), units, setup.entry)
        else:
            from ..mil.interpreter import Interpreter
            from ..mil.package import read_package

            self._predict = Interpreter(read_package(setup.files[0], setup.entry or "main")).run

    def run(self) -> None:
        results = self._predict({name: self.feed[name] for name in self.setup.inputs})
        self.results = [np.array(results[name]) for name in self.setup.outputs]


def _share_off_the_cpu(compiled: str, units: Any, function: str | None) -> float | None:
    from coremltools.models.compute_device import MLCPUComputeDevice
    from coremltools.models.compute_plan import MLComputePlan

    try:
        plan = MLComputePlan.load_from_path(compiled, units)
    except (RuntimeError, ValueError):  # before macOS 14.4
        return None
    operations = plan.model_structure.program.functions[function or "main"].block.operations
    usages = filter(None, map(plan.get_compute_device_usage_for_mlprogram_operation, operations))
    elsewhere = [not isinstance(usage.preferred_compute_device, MLCPUComputeDevice) for usage in usages]
    return sum(elsewhere) / len(elsewhere) if elsewhere else None
