"""What is measured: a model's files, what is to compute them, and the answer that they must give."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle.folder import checksum
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.manifest import Cost
from edgekit.bundle.measurement import GoldenResult
from edgekit.bundle.signature import Detections, ModelFiles
from edgekit.errors import RefusedError
from edgekit.reference.accuracy import Bar, judge
from edgekit.reference.detections import golden_matches, golden_share
from edgekit.runners.runtimes.session import Engine
from edgekit.runners.signature import results_of
from edgekit.tensors import Array, Tensors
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
        ratios, agreements = [], []
        for arrays in runs:
            try:
                results = results_of(self.model, arrays)
            except ValueError:
                raise self._wrong(device, "an output has the wrong size") from None
            if layout := self.model.detections:
                self._judge_detections(results, layout, device)
            for name in self.golden.outputs.keys() - (layout.outputs if layout else ()):
                expected = self.golden.outputs[name]
                least = self.golden.bars.get(name)
                verdict = judge(expected[None], results[name][None], Bar(least), self.golden.parts.get(name))
                if verdict.agreement is not None and least is not None and verdict.agreement >= least:
                    agreements.append(verdict.agreement)
                elif verdict.fault or (verdict.agreement is not None and verdict.agreement < (least or 0)):
                    fault = verdict.fault or f"agrees in only {verdict.agreement:.2%} of its values"
                    raise self._wrong(device, f"the output `{name}` {fault}")
                elif verdict.sqnr_db is not None:
                    ratios.append(verdict.sqnr_db)
        return GoldenResult(sqnr_db=min(ratios, default=None), agreement=min(agreements, default=None))

    def _judge_detections(self, results: Tensors, layout: Detections, device: str) -> None:
        exact = self.precision == "fp32" and not self.engine.half
        matches = golden_matches(self.golden.outputs, results, layout, exact)
        if matches.share < golden_share(exact):
            raise self._wrong(device, f"it {matches}")

    def _wrong(self, device: str, fault: str) -> WrongAnswerError:
        message = f"`{self.label}` is wrong on {self.engine.accelerator} on `{device}`: for the golden sample, {fault}"
        if self.engine.accelerator != "cpu":
            return WrongAnswerError(
                message, "try `--accelerator cpu`; `edgekit convert --on` finds a build that is right there"
            )
        fix = "use `--arithmetic fp32`" if self.engine.half else "check the release of the runtime's library"
        return WrongAnswerError(message, f"{fix}; `edgekit convert --on` finds a build that is right there")
