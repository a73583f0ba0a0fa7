"""What is measured: a model's files, what is to compute them, and the answer that they must give."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle.folder import checksum
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.manifest import Cost
from edgekit.bundle.measurement import GoldenResult
from edgekit.bundle.signature import ModelFiles
from edgekit.errors import RefusedError
from edgekit.reference.golden import GoldenCheck, worst_of
from edgekit.runners.runtimes.session import Engine
from edgekit.runners.signature import results_of
from edgekit.tensors import Array
from edgekit.vocabulary import Precision


class WrongAnswerError(RefusedError):
    """The model gives other outputs on the device. Another try would not help."""


@dataclass(frozen=True)
class Subject:
    label: str
    precision: Precision
    folder: Path
    model: ModelFiles
    engine: Engine
    golden: GoldenSample
    precompiled: str | None = None
    cost: Cost | None = None
    whole: bool = False  # the accelerator was expected to take all of it
    notes: tuple[str, ...] = ()

    def digest(self) -> str:
        paths = (self.folder / name for name in ([self.precompiled] if self.precompiled else self.model.files))
        files = (file for path in paths for file in (path, *sorted(path.rglob("*"))) if file.is_file())
        return hashlib.sha256("".join(map(checksum, files)).encode()).hexdigest()

    def judged(self, runs: Iterable[list[Array]], device: str) -> GoldenResult:
        """Raises WrongAnswerError."""
        check, outcomes = GoldenCheck(*self.golden.expected), []
        for arrays in runs:
            try:
                results = results_of(self.model, arrays)
            except ValueError:
                raise self._wrong(device, "an output has the wrong size") from None
            found = check.judge(results, self.model.detections, self.precision == "fp32" and not self.engine.half)
            if found.fault:
                raise self._wrong(device, f"the output `{found.output}` {found.fault}" if found.output else found.fault)
            outcomes.append(found)
        worst = worst_of(outcomes)
        return GoldenResult(sqnr_db=worst.sqnr_db, agreement=worst.agreement)

    def _wrong(self, device: str, fault: str) -> WrongAnswerError:
        message = f"`{self.label}` is wrong on {self.engine.accelerator} on `{device}`: for the golden sample, {fault}"
        if self.engine.accelerator != "cpu":
            return WrongAnswerError(
                message, "try `--accelerator cpu`; `edgekit convert --on` finds a build that is right there"
            )
        fix = "use `--arithmetic fp32`" if self.engine.half else "check the release of the runtime's library"
        return WrongAnswerError(message, f"{fix}; `edgekit convert --on` finds a build that is right there")
