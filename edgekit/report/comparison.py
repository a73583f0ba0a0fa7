"""`inspect A B`: what changed from one bundle to the next, and whether for the worse."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Literal, get_args

from edgekit.bundle import AnyBundle, Bundle
from edgekit.bundle.accuracy import Accuracy
from edgekit.bundle.common import BaseManifest
from edgekit.bundle.language import LanguageManifest
from edgekit.bundle.manifest import Size, TensorManifest
from edgekit.bundle.measurement import ms_text
from edgekit.bundle.signature import Port
from edgekit.documents import JsonRecord
from edgekit.errors import InputError, choices_hint
from edgekit.tensors import shape_text, size_text

Aspect = Literal["size", "accuracy", "signature"]

_SLACK_DB = 0.5  # another processor's kernels move a figure this far
_ROUNDING_KL = 1e-3  # what 16-bit arithmetic alone may give
_ALLOWANCES = {"size": r"(\d+\.?\d*|\.\d+) ?%", "accuracy": r"(\d+\.?\d*|\.\d+) ?db"}


class Difference(JsonRecord):
    name: str
    before: str | None = None  # absent where that bundle has no such thing
    after: str | None = None
    worse: Aspect | None = None  # what it makes worse, beyond any allowance

    def __str__(self) -> str:
        if self.before == self.after:
            return str(self.after)
        return f"{self.before or 'none'} -> {self.after or 'none'}" + "  WORSE" * bool(self.worse)


class BundleComparison(JsonRecord):
    before: str
    after: str
    changes: tuple[Difference, ...]  # every figure, and whatever differs in the signature
    failure: str | None = None  # what got worse, of the aspects in `fail_on`
    notes: tuple[str, ...] = ()


def parse_fail_on(given: str | Iterable[str]) -> dict[str, float | None]:
    """Each aspect, with its allowance if it has one."""
    asked: dict[str, float | None] = {}
    for word in ",".join([given] if isinstance(given, str) else given).lower().split(","):
        aspect, colon, amount = (part.strip() for part in word.partition(":"))
        if aspect not in (known := ("", "any", *get_args(Aspect))):
            raise InputError(f"`{aspect}` is not a value of `--fail-on`", choices_hint(aspect, known[1:]))
        if not colon:
            asked = dict.fromkeys(get_args(Aspect) if aspect == "any" else filter(None, [aspect])) | asked
        elif aspect in _ALLOWANCES and (number := re.fullmatch(_ALLOWANCES[aspect], amount)):
            asked[aspect] = float(number[1])
        else:
            raise InputError(f"`{word.strip()}` is not an allowance", "write `size:5%` or `accuracy:1dB`")
    return asked


def no_comparison(name: object) -> InputError:
    hint = "`edgekit check FILE --against ORIGINAL.onnx` gives its accuracy, and a lab's plan times both"
    return InputError(f"`{name}` is a ready file, and only bundles are compared", hint)


def compare_bundles(before: AnyBundle, after: AnyBundle, fail_on: dict[str, float | None]) -> BundleComparison:
    if ready := next((each for each in (before, after) if each.manifest.ready), None):
        raise no_comparison(ready.label)
    if before.is_language != after.is_language:
        raise InputError("only one of the two bundles holds a language model", "compare two of one kind")
    slack_db = _SLACK_DB if (given := fail_on.get("accuracy")) is None else given
    changes = [Difference(name="build", before=before.manifest.verdict, after=after.manifest.verdict)]
    changes += _size_changes(before.manifest, after.manifest, fail_on.get("size") or 0)
    if before.is_language:
        manifests = before.as_language().manifest, after.as_language().manifest
        changes += _language_changes(*manifests, slack_db)
        notes = tuple(_language_notes(*manifests))
    else:
        bundles = before.as_tensors(), after.as_tensors()
        changes += _tensor_changes(*bundles, slack_db)
        notes = tuple(_tensor_notes(*(bundle.manifest for bundle in bundles)))
    worse = {aspect: [change.name for change in changes if change.worse == aspect] for aspect in fail_on}
    failure = "; ".join(f"{aspect} got worse ({', '.join(names)})" for aspect, names in worse.items() if names) or None
    first, second = str(before.path), str(after.path)
    return BundleComparison(before=first, after=second, changes=tuple(changes), failure=failure, notes=notes)


def _language_changes(old: LanguageManifest, new: LanguageManifest, slack_db: float) -> Iterator[Difference]:
    """KL divergence grows as the power of the logits' noise does, so an allowance in decibels applies to its ratio."""
    assert old.accuracy and new.accuracy
    was, now = old.accuracy.kl_divergence or 0, new.accuracy.kl_divergence or 0
    grew = 10 * math.log10(max(now, _ROUNDING_KL) / max(was, _ROUNDING_KL)) > slack_db
    yield Difference(name="KL divergence", before=f"{was:.2g}", after=f"{now:.2g}", worse="accuracy" if grew else None)
    yield Difference(name="perplexity", before=f"{old.accuracy.perplexity:.4g}", after=f"{new.accuracy.perplexity:.4g}")
    first, second = old.architecture, new.architecture
    before, after = (f"{each.vocabulary:,} tokens, as {each.tokenizer}" for each in (first, second))
    for name, one, other, breaks in (
        ("context", old.settings.context, new.settings.context, new.settings.context < old.settings.context),
        ("vocabulary", before, after, before != after),
        ("chat template", first.chat_template, second.chat_template, first.chat_template > second.chat_template),
    ):
        yield Difference(name=name, before=str(one), after=str(other), worse="signature" if breaks else None)


def _language_notes(old: LanguageManifest, new: LanguageManifest) -> Iterator[str]:
    if old.source.sha256 != new.source.sha256:
        yield "the source models differ, and KL divergence says only how closely each bundle follows its own"
    assert old.accuracy and new.accuracy
    if (old.accuracy.text, old.accuracy.tokens) != (new.accuracy.text, new.accuracy.tokens):
        yield "the two were checked on different text, which moves the accuracy figures too"


def _size_changes(old: BaseManifest, new: BaseManifest, percent: float) -> Iterator[Difference]:
    def size_change(name: str, was: int, now: int, before: str, after: str) -> Difference:
        after += f" ({'+' if now > was else '-'}{size_text(abs(now - was))})" if now != was else ""
        grew = now > was * (1 + percent / 100)
        return Difference(name=name, before=before, after=after, worse="size" if grew else None)

    first, second = old.budget("package"), new.budget("package")
    was, now = first.model_bytes, second.model_bytes
    yield size_change("model", was, now, size_text(was), size_text(now))
    yield size_change("package", first.used_bytes, second.used_bytes, first.used_text, second.used_text)
    yield Difference(name="memory", before=old.budget("memory").used_text, after=new.budget("memory").used_text)


def _tensor_changes(before: Bundle, after: Bundle, slack_db: float) -> Iterator[Difference]:
    old, new = before.manifest, after.manifest
    was, now = _informational_figures(old), _informational_figures(new)
    yield from (Difference(name=name, before=was.get(name), after=now.get(name)) for name in was | now)
    # Sizes pair up by their input shapes. If none do, the first of each is compared.
    pairs = [(first, second) for first in old.each_size for second in new.each_size if first.shapes == second.shapes]
    pairs = pairs or [(old.each_size[0], new.each_size[0])]
    for first, second in pairs:
        at = f" at {_shapes_text(first)}" if len(pairs) > 1 else ""
        assert first.accuracy and second.accuracy
        yield from _accuracy_changes(first.accuracy, second.accuracy, slack_db, at)
    yield from _signature_changes(before, after, pairs)


def _informational_figures(manifest: TensorManifest) -> dict[str, str]:
    shown = {"placement": manifest.placement.extent} if manifest.placement else {}
    if (found := manifest.measured) and found.latency_ms:
        mode = f", in {found.mode_text}" * bool(found.performance_mode)
        shown["latency"] = f"{ms_text(found.latency_ms.p50)} on {found.device.name}{mode}"
    return shown


def _shapes_text(size: Size) -> str:
    return ", ".join(map(shape_text, size.shapes.values()))


def _accuracy_changes(old: Accuracy, new: Accuracy, slack_db: float, at: str) -> Iterator[Difference]:
    def change(name: str, form: str, was: float | None, now: float | None, slack: float) -> Iterator[Difference]:
        if was is not None or now is not None:
            before, after = (None if figure is None else form.format(figure) for figure in (was, now))
            fell = was is not None and now is not None and now < was - slack - 1e-9
            yield Difference(name=name + at, before=before, after=after, worse="accuracy" if fell else None)

    # Between two builds that lose nothing beyond rounding, the decibels only tell kernels apart.
    slack_db = math.inf if new.held_to == "rounding" else slack_db
    earlier = {output.name: output for output in old.outputs}
    same_names = earlier.keys() & {output.name for output in new.outputs}
    pairs = [(earlier[output.name], output) for output in new.outputs if output.name in same_names]
    for first, second in pairs or zip(old.outputs, new.outputs, strict=False):
        yield from change(f"`{second.name}` SQNR", "{:.1f} dB", first.sqnr_db, second.sqnr_db, slack_db)
        yield from change(f"`{second.name}` integers equal", "{:.2%}", first.agreement, second.agreement, 0)
        yield from change(f"`{second.name}` top-1 agreement", "{:.1%}", first.top1_agreement, second.top1_agreement, 0)
    metrics = [{each.metric.name: each.metric.converted} if each.metric else {} for each in (old, new)]
    for name in metrics[0] | metrics[1]:
        yield from change(name, "{:.4g}", metrics[0].get(name), metrics[1].get(name), 0)


def _whole_changes(before: Bundle, after: Bundle) -> Iterator[tuple[str, str | None, str | None, bool]]:
    """Of the caller's tensors. Hidden ports and the smaller capacities are no part of an app."""
    old, new = before.signature, after.signature
    for side, tensors, others in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for tensor, other in zip_longest(tensors, others):
            yield side, str(tensor) if tensor else None, str(other) if other else None, bool(tensor) or side == "input"
    was, now = (", ".join(f"{output} to {name}" for output, name in each.caches.items()) for each in (old, new))
    yield "caches", was or None, now or None, bool(was)


def _signature_changes(before: Bundle, after: Bundle, pairs: list[tuple[Size, Size]]) -> Iterator[Difference]:
    """A change is worse if it would break an app that was written for the first bundle."""
    old, new = before.manifest, after.manifest
    same_runtime = old.target == new.target
    found: list[tuple[str, str | None, str | None, bool]] = []
    if padded := old.is_padded or new.is_padded:
        found += _whole_changes(before, after)
    for first, second in [] if padded else pairs:
        for side, ports, others in (("input", first.inputs, second.inputs), ("output", first.outputs, second.outputs)):
            for port, other in zip_longest(ports, others):
                was, now = (_port_text(each, same_runtime) if each else None for each in (port, other))
                found.append((side, was, now, bool(port) or side == "input"))
    if (old.sizes or new.sizes) and not padded:
        had, has = ([_shapes_text(size) for size in manifest.each_size] for manifest in (old, new))
        found.append(("sizes", "; ".join(sorted(had)), "; ".join(sorted(has)), not set(had) <= set(has)))
    was, now = (", ".join(f"{state.output} to {state.input}" for state in each.states or ()) for each in (old, new))
    found.append(("states", was or None, now or None, True))
    was, now = (_preprocessing_text(each) for each in (old, new))
    found.append(("preprocessing", was, now, bool(was and now)))
    was, now = (_classes_text(each) for each in (before, after))
    found.append(("classes", was, now, bool(was)))
    changes = [
        Difference(name=name, before=was, after=now, worse="signature" if breaks else None)
        for name, was, now, breaks in dict.fromkeys(found)
        if was != now
    ]
    yield from changes or [Difference(name="signature", before="unchanged", after="unchanged")]


def _port_text(port: Port, with_runtime: bool) -> str:
    if not with_runtime:
        return f"{port.name}: {port.spec}"
    seen = port.runtime
    return f"{port}" + (f", scale {seen.scale:.6g} and zero point {seen.zero_point or 0}" if seen.scale else "")


def _preprocessing_text(manifest: TensorManifest) -> str | None:
    """What is built in is not the app's concern."""
    preprocessing = manifest.preprocessing
    return str(preprocessing.model_copy(update={"built_in": None})) if preprocessing else None


def _classes_text(bundle: Bundle) -> str | None:
    if not (name := bundle.manifest.labels):
        return None
    count = (bundle.path / name).read_bytes().count(b"\n")
    return f"{count} names, SHA-256 {bundle.manifest.checksums[name][:8]}"


def _tensor_notes(old: TensorManifest, new: TensorManifest) -> Iterator[str]:
    if old.source.sha256 != new.source.sha256:
        yield "the source models differ, and SQNR says only how closely each bundle follows its own"
    # An older bundle has no fingerprint, and one of those inputs as its golden sample.
    first, second = (each.checked_on or each.checksums.get(each.golden.input) for each in (old, new))
    comparable = bool(old.checked_on) == bool(new.checked_on)
    assert old.accuracy and new.accuracy
    same_kind = (old.accuracy.inputs, old.accuracy.count) == (new.accuracy.inputs, new.accuracy.count)
    if (comparable and first != second) or not same_kind:
        yield "the two were checked on different inputs, which moves the accuracy figures too"
    if old.target != new.target:
        yield "the runtimes differ, so only the models' own signatures were compared"
