"""ONNX that is written for NVIDIA's TensorRT, which comes with the device's system."""

from .description import Delegate, TargetDescription

DESCRIPTION = TargetDescription(
    title="TensorRT",
    package="onnxruntime",
    delegates={"gpu": Delegate(runs_in_onnx_runtime=True)},
    sdks=("python",),
    suffixes=(".onnx",),
    selectable_arithmetic=False,
    integers="int64",
    shrinks_remainders=False,
    systems=("linux", "windows"),
    systems_hint="use a Jetson, or a PC with an NVIDIA GPU",
    runtime_in_package=False,
    stand_in="ONNX Runtime",
    cpu_fallback="ort",
    builds_engine=True,
    in_c_library=False,
    takes_threads=False,
)
