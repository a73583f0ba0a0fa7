"""Language models, which llama.cpp's server runs. They have no graph, so this is not among `TARGETS`."""

from .description import Delegate, TargetDescription

DESCRIPTION = TargetDescription(
    title="llama.cpp",
    package="gguf",
    delegates={"cpu": Delegate()},
    sdks=(),
    suffixes=(".gguf",),
    runtime_in_package=False,
)
