"""`edgekit.inspect`: what a model or a bundle holds."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from edgekit.bundle.common import BaseManifest
from edgekit.bundle.folder import MANIFEST, open_bundle
from edgekit.bundle.language import LanguageSummary
from edgekit.documents import JsonRecord
from edgekit.errors import InputError, RefusedError
from edgekit.frontends.base import Source, load_normalised
from edgekit.frontends.opening import export_program, read_model
from edgekit.graph.analyses.cost import peak_activation_bytes, total_macs
from edgekit.language.options import wants_language
from edgekit.paths import UserPath, user_path
from edgekit.publishing import recover
from edgekit.ready import ReadyOptions, is_language_file, is_ready_file, open_model
from edgekit.ready.summary import FileSummary, summarise_file
from edgekit.report.comparison import BundleComparison, compare_bundles, no_comparison, parse_fail_on
from edgekit.samples import PreprocessingOptions, SamplesOption, spool
from edgekit.source.flags import ConstOption, Dim, NamesOption, ShapeOption
from edgekit.source.signature import OpenAxisError
from edgekit.tasks.checkpoint import THROUGH_ONNX, Checkpoint
from edgekit.tensors import Spec
from edgekit.verification.measured_capacities import with_measured_capacities

if TYPE_CHECKING:
    import torch

_ONNX, _TFLITE = ".onnx", ".tflite"  # the ready files that a front end reads too


class TensorSummary(JsonRecord):
    name: str
    dtype: str
    shape: tuple[Dim, ...] | None  # an open axis is its name or None, and an open rank is None


class ModelSummary(JsonRecord):
    name: str
    opset: int | None
    producer: str
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    parameters: int
    macs: int | None = None  # None until every shape is known
    peak_activation_bytes: int | None = None  # predicted, at fp32
    operators: dict[str, int]  # as the file has them, commonest first
    notes: tuple[str, ...]


def inspect(
    model: "UserPath | torch.export.ExportedProgram",
    other: UserPath | None = None,
    *,
    fail_on: str | Iterable[str] = (),
    shape: ShapeOption = (),
    const: ConstOption = (),
    signature: str | None = None,
    samples: SamplesOption | None = None,
    inputs: NamesOption = (),
    outputs: NamesOption = (),
) -> ModelSummary | FileSummary | LanguageSummary | BaseManifest | BundleComparison:
    """Summarise a model's file, give a bundle's manifest once its files have been checked, or compare two bundles.

    A comparison's `failure` says which of the aspects in `fail_on` got worse from `model` to `other`.
    """
    aspects = parse_fail_on(fail_on)
    if other is not None:
        if ready := next(filter(is_ready_file, (model, other)), None):
            raise no_comparison(ready)
        return compare_bundles(open_bundle(model), open_bundle(other), aspects)
    if aspects:
        raise InputError("`--fail-on` needs two bundles", "name the earlier one, then the later")
    if not isinstance(model, str | os.PathLike):
        with export_program(model, shape) as export:
            others: dict[str, Any] = {"const": const, "samples": samples, "inputs": inputs, "outputs": outputs}
            found = inspect(export.file, shape=export.shape, **others)
        return found.model_copy(update={"name": export.name})
    path = user_path(model)
    editing = {"const": const, "inputs": inputs, "outputs": outputs}
    edited, suffix = next((name for name, value in editing.items() if value), None), path.suffix.lower()
    if is_ready_file(model) and not is_language_file(model) and suffix != _ONNX and not (edited and suffix == _TFLITE):
        if edited:
            raise InputError(f"`--{edited}` does not apply to a ready file, which is taken as it is", "drop it")
        summary = summarise_file(model, ReadyOptions(shape=shape, signature=signature, samples=samples))
        if suffix == _TFLITE:
            with suppress(InputError, RefusedError):  # it may run, and yet have no graph here
                costs = _summarise_graph(read_model(model, signature=summary.signature), shape, (), samples)
                return summary.model_copy(update=costs.model_dump(include={"parameters", "macs"}))
        return summary
    recover(path)
    if path.name == MANIFEST or (path / MANIFEST).is_file():
        return open_model(path, ReadyOptions(signature=signature)).manifest
    options = {"shape": shape, "samples": samples is not None, "signature": signature, **editing}
    if (checkpoint := Checkpoint.find(model)) and not checkpoint.writes_text:
        purpose = f"for {checkpoint.task}" if checkpoint.task else f"of a {checkpoint.architecture}"
        hint = "`edgekit check` and `edgekit convert` export it" if checkpoint.task else THROUGH_ONNX
        raise InputError(f"`{checkpoint.label}` is a checkpoint {purpose}, and has no graph until it is exported", hint)
    if wants_language(model, (name for name, value in options.items() if value)):
        from edgekit.language.models import open_language_model, summarise_language_model  # these need the extra `llm`

        return summarise_language_model(open_language_model(model))
    return _summarise_graph(read_model(model, inputs, outputs, signature), shape, const, samples)


def _summarise_graph(
    source: Source, shape: ShapeOption, const: ConstOption, samples: SamplesOption | None
) -> ModelSummary:
    info = source.describe()
    costs = {}
    try:
        with spool(samples) as spooled:
            resolved = source.inputs(shape, const, files := source.samples(spooled))
            normalised = load_normalised(
                source, with_measured_capacities(resolved, source, files, PreprocessingOptions())
            )
    except (OpenAxisError, RefusedError) as error:
        notes: tuple[str, ...] = (f"costs are unknown: {error.message}; {error.hint}",)
        input_summaries, output_summaries = (
            [TensorSummary(name=name, dtype=dtype, shape=dims) for name, dtype, dims in side]
            for side in (info.inputs, info.outputs)
        )
    else:
        notes = resolved.notes
        padding = normalised.padding
        outputs_seen = {name: spec for name, spec in normalised.outputs.items() if name not in padding.hidden_outputs}
        input_summaries = _summarise(resolved.specs, ())
        output_summaries = _summarise(outputs_seen, [pair for length in padding.outputs for pair in length.axes])
        costs = {"macs": total_macs(normalised.graph), "peak_activation_bytes": peak_activation_bytes(normalised.graph)}
    return ModelSummary(
        name=source.located.label,
        opset=info.opset,
        producer=info.producer,
        inputs=tuple(input_summaries),
        outputs=tuple(output_summaries),
        parameters=info.parameters,
        operators=info.operators,
        notes=notes,
        **costs,
    )


def _summarise(specs: Mapping[str, Spec], varying: Collection[tuple[str, int]]) -> list[TensorSummary]:
    def dims(name: str) -> tuple[Dim, ...]:
        return tuple(None if (name, axis) in varying else size for axis, size in enumerate(specs[name].shape))

    return [TensorSummary(name=name, dtype=spec.dtype.name, shape=dims(name)) for name, spec in specs.items()]
