"""Apple's Core ML."""

from .description import Delegate, TargetDescription

DESCRIPTION = TargetDescription(
    title="Core ML",
    package="coremltools",
    delegates={"cpu": Delegate(), "gpu": Delegate(), "apple-ane": Delegate()},
    sdks=("swift", "python"),
    suffixes=(".mlpackage",),
    gpu_takes_npu_file=True,
    half_arithmetic=True,
    selectable_arithmetic=False,
    systems=("macos",),
    systems_hint="use a Mac, as `local` or `ssh:HOST`; for an iPhone, run the test in `edgekit package --as swift`",
    part_of_system=True,
    stand_in="edgekit's MIL interpreter",
    in_c_library=False,
    takes_threads=False,
    wheel_times_operators=False,
)
