"""`edgekit.convert` for a language model: the stages, in order."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from edgekit import __version__
from edgekit.bundle import LanguageBundle
from edgekit.bundle.folder import MANIFEST, checksums
from edgekit.bundle.language import GoldenAnswer, LanguageManifest, LlamaSettings, LostQuantization, Quality, TokenCheck
from edgekit.bundle.manifest import SourceModel
from edgekit.bundle.writing import check_destination, publish_bundles
from edgekit.device_profiles import Profile
from edgekit.errors import RefusedError
from edgekit.language import programs
from edgekit.language.choice import Candidates, GgufCandidate, nothing_fits, settle_context
from edgekit.language.golden import golden_answer, golden_prompt
from edgekit.language.header import Header, read_header
from edgekit.language.memory import settings_for
from edgekit.language.models import Model
from edgekit.language.quality import Judge
from edgekit.language.quantizing import precision_of, quantize
from edgekit.language.text import Text
from edgekit.language.tokens import check_tokens
from edgekit.publishing import workspace
from edgekit.report import REPORT, render_report
from edgekit.runners.llama_cpp import find_program
from edgekit.source.reading import digest

_FILE = "model.gguf"
_NOTICEABLE_KL = 0.1
_log = logging.getLogger(__name__)


def convert_language_model(
    model: Model, devices: Sequence[tuple[Profile, Path]], precision: str, context: int | None, text: Text
) -> list[LanguageBundle]:
    """A bundle in each device's folder, all of them or none."""
    for program in (programs.QUANTIZE, programs.SERVER, programs.PERPLEXITY):
        find_program(program)
    for _, destination in devices:
        check_destination(destination, [*text.files, *model.local_paths])
    with ExitStack() as stack:
        folders = [stack.enter_context(workspace(destination)) / "bundle" for _, destination in devices]
        work = folders[0].parent
        candidates = Candidates(*model.outline(work), precision)
        context = settle_context(context, candidates.header)
        for profile, _ in devices:  # before any weights are fetched
            if all(candidate.excess(profile, context) for candidate in candidates):
                raise nothing_fits(model.label, list(candidates), profile, context, precision)
        original, sources = model.written(work)
        source = SourceModel(name=model.label, sha256=digest(sources))
        builder = _Builder(model, source, original, read_header(original), context, text, work)
        manifests = [builder.bundle(candidates, profile, to) for (profile, _), to in zip(devices, folders, strict=True)]
        publish_bundles(zip(folders, (destination for _, destination in devices), strict=True))
    return [LanguageBundle(path, manifest) for (_, path), manifest in zip(devices, manifests, strict=True)]


class _Checked(NamedTuple):
    settings: LlamaSettings
    golden: GoldenAnswer
    quality: Quality
    tokenizer: TokenCheck | None
    notes: list[str]


@dataclass
class _Builder:
    model: Model
    source: SourceModel
    original: Path  # as GGUF, with no loss
    header: Header  # of that
    context: int
    text: Text
    work: Path
    _judge: Judge | None = None
    _checked: dict[str, _Checked] = field(default_factory=dict)  # devices often share a quantization

    def bundle(self, candidates: Candidates, profile: Profile, folder: Path) -> LanguageManifest:
        folder.mkdir()
        winner, lost = self._choose(candidates, profile, folder / _FILE)
        if winner.quantization not in self._checked:
            self._checked[winner.quantization] = self._check(winner, folder / _FILE)
        found = self._checked[winner.quantization]
        _hold_to_floor(found.quality, winner, profile, bool(lost))
        manifest = LanguageManifest(
            precision=precision_of(winner.quantization),
            files=(_FILE,),
            quantization=winner.quantization,
            tensor_types=winner.header.bytes_by_type,
            architecture=winner.header.architecture,
            settings=found.settings,
            golden=found.golden,
            tokenizer=found.tokenizer,
            accuracy=found.quality,
            budgets=winner.budgets(profile, self.context),
            lost=tuple(lost),
            source=self.source,
            profile=profile.model_dump(mode="json", exclude_none=True),
            tools={"edgekit": __version__, "gguf": metadata.version("gguf"), "llama.cpp": programs.version()},
            notes=(*found.notes, *self._notes(found.quality, profile)),
        )
        (folder / REPORT).write_text(render_report(manifest), encoding="utf-8")
        manifest = manifest.model_copy(update={"checksums": checksums(folder)})
        (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")
        return manifest

    def _choose(
        self, candidates: Candidates, profile: Profile, file: Path
    ) -> tuple[GgufCandidate, list[LostQuantization]]:
        """The first that fits, and still fits as a real file."""
        tried: list[GgufCandidate] = []
        lost: list[LostQuantization] = []
        for candidate in candidates:
            name = candidate.quantization
            if not candidate.excess(profile, self.context):
                _log.info("Writing %s for %s", name, profile.name)
                if name == self.header.quantization:
                    shutil.copyfile(self.original, file)
                else:
                    quantize(self.original, self.header, name, file)
                candidate = GgufCandidate(name, read_header(file), file.stat().st_size)
            if not (reason := candidate.excess(profile, self.context)):
                return candidate, lost
            tried.append(candidate)
            lost.append(LostQuantization(precision=precision_of(name), quantization=name, reason=reason))
        raise nothing_fits(self.model.label, tried, profile, self.context, candidates.precision)

    def _check(self, winner: GgufCandidate, file: Path) -> _Checked:
        about, settings = winner.header.architecture, settings_for(winner.header, self.context)
        threads = programs.threads_for(about.parameters)
        _log.info("Running %s in llama.cpp", winner.quantization)
        with programs.serving(file, settings, self.work / "server.log", threads) as server:
            prompt, vocabulary = golden_prompt(server, about.chat_template, self.context), self.model.vocabulary
            tokenizer, notes = check_tokens(server, vocabulary, about.vocabulary, prompt) if vocabulary else (None, [])
            if not self._judge:
                tokens = len(server.tokens(self.text.content, special=False))
                self._judge = Judge(self.text, tokens, self.context, self.work, threads)
            golden = golden_answer(server, prompt, self.context)
        if winner.quantization in ("F32", self.header.quantization):  # nothing was lost
            quality = self._judge.alone(file, settings)
        else:
            quality = self._judge.against(file, settings, self.original, self.header.quantization)
        return _Checked(settings, golden, quality, tokenizer, notes)

    def _notes(self, quality: Quality, profile: Profile) -> Iterator[str]:
        yield from self.model.notes()
        if self.header.is_quantized:
            again = ", and converting it again adds to that" * bool(quality.reference)
            yield f"the file arrived as {self.header.quantization}, having lost an unknown amount already{again}"
        if (divergence := quality.kl_divergence or 0) > _NOTICEABLE_KL:
            yield f"at a KL divergence of {divergence:.2g} the answers will often differ; try them on your task"
        if profile.budget.latency_ms or profile.budget.energy_mj:
            yield "the budgets for latency and energy are for one inference, and were not applied; see `edgekit bench`"


def _hold_to_floor(quality: Quality, winner: GgufCandidate, profile: Profile, better_lost: bool) -> None:
    if (divergence := quality.kl_divergence or 0) > (most := profile.accuracy.max_kl_divergence):
        way = "raise the budgets or shorten `--context`" if better_lost else "ask for a higher `--precision`"
        raise RefusedError(
            f"in {winner.quantization} the KL divergence is {divergence:.3g}, and `{profile.name}` allows {most:g}",
            f"{way}; or raise `max_kl_divergence` under `[accuracy]` in a profile of your own",
        )
