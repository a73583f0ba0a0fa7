"""ONNX Runtime's own format, and plain ONNX for Qualcomm's NPU."""

from .description import Delegate, MemoryDemands, Simulator, TargetDescription, VendorCompiler

DESCRIPTION = TargetDescription(
    title="ONNX Runtime",
    package="onnxruntime",
    delegates={
        "cpu": Delegate(runs_in_onnx_runtime=True),
        "qualcomm-htp": Delegate(
            runtime_module="htp",
            compiler=VendorCompiler(
                "htp", "Qualcomm's compiler", "onnxruntime-qnn", "qnn", "soc_model", "context.onnx", libraries="QAIRT"
            ),
            simulator=Simulator("Qualcomm's simulator", "onnxruntime-qnn", "soc_model", affordable_work=8e9),
            one_size_only=True,
            compiles_onnx=True,
        ),
    },
    sdks=("android", "linux", "python"),
    suffixes=(".ort", ".onnx"),
    reads_originals=True,
    operator_list="required_operators.config",
    selectable_arithmetic=False,
    cpu_integers="int64",
    shrinks_remainders=False,
    cpu_has_fp64=True,
    bytes_per_demand=MemoryDemands(29e6, file=1, widened=1, layers=1.15, activations=3.4),
    code_bytes=29_000_000,
)
