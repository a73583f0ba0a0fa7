"""Tencent's ncnn."""

from .description import Delegate, MemoryDemands, TargetDescription

DESCRIPTION = TargetDescription(
    title="ncnn",
    package="ncnn",
    delegates={"cpu": Delegate(), "gpu": Delegate()},
    sdks=("android", "linux", "python"),
    suffixes=(".param",),
    batch_apart=True,
    separate_weights=True,
    operator_list="layers.txt",
    integers="floats",
    bytes_per_demand=MemoryDemands(
        5e6, file=1.3, widened=1.1, layers=0.5, winograd=2.7, activations=5.5, patches=0.2, pooled=1
    ),
    code_bytes=7_000_000,
)
