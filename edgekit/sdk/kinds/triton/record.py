"""What was added to a model repository. Each version's folder keeps its own part, as `edgekit.json`."""

from typing import Literal

from pydantic import Field

from edgekit.documents import JsonRecord
from edgekit.targets import Target
from edgekit.vocabulary import Precision

FORMAT_VERSION = 1


class ServedVersion(JsonRecord):
    format_version: int = FORMAT_VERSION
    name: str
    version: int
    target: Target
    precision: Precision
    backend: str
    max_batch_size: int  # 0 without batching
    source_sha256: str
    edgekit: str  # the version that wrote it
    checksums: dict[str, str] = Field(default={})  # SHA-256 of every other file in the folder

    def __str__(self) -> str:
        batching = f"dynamic batches of up to {self.max_batch_size}" if self.max_batch_size else "no batching"
        return f"version {self.version}: {self.target} {self.precision} in the {self.backend} back end, {batching}"


class Repository(JsonRecord):
    kind: Literal["triton"] = "triton"
    models: tuple[ServedVersion, ...]
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        return "a model repository for `tritonserver --model-repository`; each model's README.md has the first call"

    def findings(self) -> list[tuple[str, str]]:
        return [(model.name, str(model)) for model in self.models]
