"""Intel's OpenVINO."""

from .description import Delegate, MemoryDemands, TargetDescription

DESCRIPTION = TargetDescription(
    title="OpenVINO",
    package="openvino",
    delegates={"cpu": Delegate(), "gpu": Delegate(), "intel-npu": Delegate(one_size_only=True)},
    sdks=("linux", "python"),
    suffixes=(".xml",),
    separate_weights=True,
    finds_weights_by_name=True,
    integers="fp32",  # it divides, sums and multiplies matrices of integers in floats
    bytes_per_demand=MemoryDemands(52e6, 130e3, file=3.3, widened=1, layers=0.5, activations=1, indirection=0.06),
    code_bytes=45_000_000,
)
