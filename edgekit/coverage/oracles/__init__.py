"""Vendors' compilers that run on this machine: one module each, whose `compile_model` runs in a child process."""

from dataclasses import dataclass, field
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from edgekit.isolation import isolated

if TYPE_CHECKING:  # a child needs none of these
    from edgekit.converters.base import Candidate


@dataclass(frozen=True)
class Compiled:
    partitions: int
    refused: dict[str, str]  # the reason, if it gives one, by a name in `Operator.names`
    precompiled: bytes | None = field(default=None, repr=False)
    arena_bytes: int | None = None


class Oracle(NamedTuple):
    module: str
    title: str
    package: str
    extra: str | None = None  # of edgekit, which installs it
    needs: str | None = None  # the key of `[platform]` that names the part to compile for
    precompiled: str | None = None  # the name of that file
    always_precompiles: bool = False  # the accelerator runs nothing else

    @property
    def name(self) -> str:
        return f"{self.title} in {self.package} {metadata.version(self.package)}"

    def why_unavailable(self, candidate: "Candidate") -> str | None:
        if self.needs and getattr(candidate.platform, self.needs) is None:
            return f"the profile has no `{self.needs}` under `[platform]`"
        return None if is_installed(self.package) else f"edgekit's extra `{self.extra}` is not installed"

    def part(self, candidate: "Candidate") -> str:
        return str(getattr(candidate.platform, self.needs)) if self.needs else ""

    def compile(self, file: Path, candidate: "Candidate", precompile: bool = False) -> Compiled:
        """Raises VendorError if the compiler fails."""
        return isolated(_compile, self.module, file, self.part(candidate), precompile)


ORACLES = {
    ("tflite", "cpu"): Oracle("xnnpack", "XNNPACK", "ai-edge-litert"),
    ("ort", "qualcomm-htp"): Oracle(
        "htp", "Qualcomm's compiler", "onnxruntime-qnn", "qnn", "soc_model", "context.onnx"
    ),
    ("tflite", "ethos-u"): Oracle("vela", "Vela", "ethos-u-vela", "ethos-u", "ethos_u", "vela.tflite", True),
}


def is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def _compile(module: str, file: Path, part: str, precompile: bool) -> Compiled:
    return import_module(f"{__name__}.{module}").compile_model(file, part, precompile)
