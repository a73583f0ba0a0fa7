"""`edgekit.inspect`: what a model or a bundle holds."""

import os
from collections import Counter
from collections.abc import Iterable

import onnx

from edgekit.bundle.common import BaseManifest
from edgekit.bundle.folder import MANIFEST, open_bundle
from edgekit.bundle.language import LanguageSummary
from edgekit.documents import JsonRecord
from edgekit.errors import InputError, RefusedError
from edgekit.graph.analysis import peak_activation_bytes, total_macs
from edgekit.graph.normalise import load_normalised
from edgekit.language.entry import wants_language
from edgekit.paths import user_path
from edgekit.publishing import recover
from edgekit.report.comparison import BundleComparison, compare_bundles, parse_fail_on
from edgekit.samples import SamplesOption, spool
from edgekit.source.cutting import NamesOption
from edgekit.source.model import Source
from edgekit.source.reading import all_nodes, opsets, parameter_count
from edgekit.source.signature import ConstOption, Dim, OpenAxisError, ShapeOption, declared, declared_dims, fed_inputs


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


def _as_declared(value: onnx.ValueInfoProto) -> TensorSummary:
    try:
        dtype = declared(value).dtype.name
    except RefusedError:  # a sequence, strings, or no type at all
        dtype = "other"
    return TensorSummary(name=value.name, dtype=dtype, shape=declared_dims(value))


def inspect(
    model: str | os.PathLike[str],
    other: str | os.PathLike[str] | None = None,
    *,
    fail_on: str | Iterable[str] = (),
    shape: ShapeOption = (),
    const: ConstOption = (),
    samples: SamplesOption | None = None,
    inputs: NamesOption = (),
    outputs: NamesOption = (),
) -> ModelSummary | LanguageSummary | BaseManifest | BundleComparison:
    """Summarise a model, give a bundle's manifest once its files have been checked, or compare two bundles.

    A comparison's `failure` says which of the aspects in `fail_on` got worse from `model` to `other`.
    """
    aspects = parse_fail_on(fail_on)
    if other is not None:
        return compare_bundles(open_bundle(model), open_bundle(other), aspects)
    if aspects:
        raise InputError("`--fail-on` needs two bundles", "name the earlier one, then the later")
    path = user_path(model)
    recover(path)
    if path.name == MANIFEST or (path / MANIFEST).is_file():
        return open_bundle(path).manifest
    if wants_language(inspect, locals(), ("model", "fail_on")):
        from edgekit.language.models import open_language_model
        from edgekit.language.survey import summarise

        return summarise(open_language_model(model))
    source = Source.read(model, inputs, outputs)
    proto = source.proto
    costs = {}
    try:
        with spool(samples) as given:
            settled = source.inputs(shape, const, source.samples(given))
        normalised = load_normalised(source, settled)
    except (OpenAxisError, RefusedError) as error:
        notes: tuple[str, ...] = (f"costs are unknown: {error.message}; {error.hint}",)
        input_summaries, output_summaries = (
            [*map(_as_declared, side)] for side in (fed_inputs(proto.graph), proto.graph.output)
        )
    else:
        notes = settled.notes
        input_summaries, output_summaries = (
            [TensorSummary(name=name, dtype=spec.dtype.name, shape=spec.shape) for name, spec in side.items()]
            for side in (settled.specs, normalised.outputs)
        )
        costs = {"macs": total_macs(normalised.graph), "peak_activation_bytes": peak_activation_bytes(normalised.graph)}
    return ModelSummary(
        name=source.located.label,
        opset=opsets(proto.opset_import).get(""),
        producer=f"{proto.producer_name} {proto.producer_version}".strip(),
        inputs=tuple(input_summaries),
        outputs=tuple(output_summaries),
        parameters=parameter_count(proto),
        operators=dict(Counter(node.op_type for node in all_nodes(proto)).most_common()),
        notes=notes,
        **costs,
    )
