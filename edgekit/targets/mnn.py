"""Alibaba's MNN."""

from .description import Delegate, MemoryDemands, TargetDescription

DESCRIPTION = TargetDescription(
    title="MNN",
    package="MNN",
    delegates={"cpu": Delegate(), "gpu": Delegate()},
    sdks=("android", "linux", "python"),
    suffixes=(".mnn",),
    bytes_per_demand=MemoryDemands(7.2e6, 2.2e3, file=2.4, widened=1, layers=1.8, winograd=3.5, activations=1.55),
    code_bytes=9_000_000,
    needs_64_bits=True,
    wheel_times_operators=False,
)
