"""What every format provides, and the steps from a graph to its files: tune, lower and write."""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import get_args

from edgekit.bundle.metadata import ModelMetadata
from edgekit.bundle.signature import ModelFiles, Port, RuntimeTensor
from edgekit.converters.listing import Listing, core_listing
from edgekit.device_profiles.schema import Platform
from edgekit.errors import RefusedError
from edgekit.graph.analyses.outputs import find_last_steps
from edgekit.graph.axes import Perm
from edgekit.graph.builder import Rule
from edgekit.graph.ir import Graph, Names, Value
from edgekit.graph.passes.edges import EdgePerms, drop_edge_transposes
from edgekit.graph.passes.tuning import reduce_strength, tune
from edgekit.graph.quant_params import QuantParams
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.rules.simplify import SIMPLIFY
from edgekit.graph.rules.tiling import attention_by_heads
from edgekit.graph.support import Refusal, Support, describe, legalise, refusals
from edgekit.quantization.scheme import Scheme
from edgekit.targets import Accelerator, Target, describe_accelerator, describe_target
from edgekit.tensors import Spec
from edgekit.vocabulary import Io, Precision

_FLOATS = ("fp32", "fp16")
_FOR_SIZE = ("w8", "w4")  # so no zeros are added to their kernels

Entry = tuple[tuple[str, ...], str | None]  # one size's files, and its signature, function or first byte in them
EdgeSpecs = tuple[Mapping[str, Spec], Mapping[str, Spec]]  # the inputs and outputs that the caller is to see


class InexpressibleError(RefusedError):
    def __init__(self, target: Target, refused: list[Refusal]) -> None:
        super().__init__(f"{target} cannot express {describe(refused)}")
        self.refused = refused


class UnlikeSizesError(RefusedError):
    """The sizes cannot share one file."""


@dataclass(frozen=True)
class Candidate:
    """One build to try: a target at a precision, for an accelerator."""

    target: Target
    precision: Precision = "fp32"
    accelerator: Accelerator = "cpu"
    io: Io = "original"
    platform: Platform = field(default_factory=Platform)
    resizable: bool = False  # it is one of several sizes, so its weights may not be tuned to this one
    dynamic: bool = False  # at w8, dense layers keep their integers in memory, and quantize each row as they run

    def __str__(self) -> str:
        return f"{self.target} {self.precision} on {self.accelerator}"


@dataclass(frozen=True)
class LoweredGraph:
    graph: Graph  # in the operators of one format
    perms: EdgePerms  # the transposes that the caller is to apply


@dataclass(frozen=True)
class WrittenModel(LoweredGraph):
    model: ModelFiles


def original_names(graph: Graph) -> tuple[Mapping[str, str], Mapping[str, str]]:
    return {name: name for name in graph.inputs}, Names(graph).outputs


@dataclass(frozen=True)
class Format:
    """How a target's files are made. What else is known of the target is in its description, under `targets/`."""

    support: Support
    precisions: Callable[[Accelerator], tuple[Precision, ...]]
    lower: Callable[[Graph, Candidate], Graph]  # into the operators of `support`, as far as the rules reach
    # One model at one or more sizes, with one copy of the weights. Returns an entry for each; may raise VendorError.
    write: Callable[[Sequence[Graph], Candidate, Path], Sequence[Entry]]
    finish: Callable[[Graph, Candidate], Graph] = lambda graph, _: graph  # once the edges' layout is settled
    # Where it gives None, the oldest is the release that checks the model.
    oldest_runtime: Callable[[WrittenModel, Candidate], str | None] = lambda *_: None
    edge_names: Callable[[Graph], tuple[Mapping[str, str], Mapping[str, str]]] = original_names  # in, then out
    scheme: Callable[[Candidate], Scheme] | None = None  # for each of its precisions other than fp32 and fp16
    edge_qparams: Callable[[Graph, Candidate], Mapping[Value, QuantParams]] = lambda *_: {}  # of quantized edges
    mixes_in_fp32: Callable[[Candidate], bool] = lambda _: False  # at fp16, it can compute single nodes in fp32
    listing: Callable[[Graph, Candidate], Listing] | None = None  # if its operators are not the core ones, one for one
    restore_layout: Callable[[Graph], Graph] = lambda graph: graph  # for the new nodes of a repair
    # For `reads_originals`: converts an ONNX file into a folder, less optimised each time, and names the files.
    optimise_original: Callable[[Path, Path], Iterable[tuple[str, ...]]] = lambda *_: ()
    # Rewrites one of its files to hold this too. The tensors are in the order of the ports.
    add_metadata: Callable[[Path, ModelFiles, ModelMetadata], None] | None = None
    ties_weights: bool = True  # a table and the dense layer that is tied to it are stored once
    for_cpu: tuple[Rule, ...] | None = None  # what suits its CPU kernels; None leaves a graph untuned
    for_float_cpu: tuple[Rule, ...] = ()  # more, whose results it has fast kernels for only in floats

    def relegalise(self, graph: Graph) -> Graph:
        """A lowered graph that was rewritten, back in the operators of `support`."""
        return legalise(self.restore_layout(legalise(graph, self.support)), self.support, [transpose_as_reshape])


def numbered(name: str, index: int) -> str:
    """The name of a file or an entry for the size at this index. The first keeps the usual one."""
    stem, dot, suffix = name.partition(".")
    return f"{stem}_{index}{dot}{suffix}" if index else name


def entries_at(name: str, starts: Sequence[int]) -> list[Entry]:
    """For sizes that start at these bytes of one file."""
    return [((name,), str(start) if start else None) for start in starts]


def format_of(target: Target) -> Format:
    return import_module(f"{__package__}.{target}.format").FORMAT


def scheme_of(candidate: Candidate) -> Scheme | None:
    """None at a float precision."""
    scheme = format_of(candidate.target).scheme
    return scheme(candidate) if scheme and candidate.precision not in _FLOATS else None


def why_unwritable(candidate: Candidate) -> str | None:
    """What rules a candidate out before any work is done."""
    precisions_on = format_of(candidate.target).precisions
    if not (precisions := precisions_on(candidate.accelerator)):
        reached = " or ".join(f'"{name}"' for name in get_args(Accelerator) if precisions_on(name))
        return f"{candidate.target} does not run on {candidate.accelerator}; its route needs `accelerator = {reached}`"
    if candidate.precision not in precisions:
        return f"edgekit writes {candidate.target} for this route only in {', '.join(precisions)}"
    try:
        scheme_of(candidate)
    except RefusedError as error:  # the profile's system is too old for the precision
        return error.message
    return None


def arithmetic(candidate: Candidate) -> Precision:
    """What the device computes floats in. Most CPU runtimes widen fp16 weights on loading, and NPUs have no fp32."""
    accelerator, is_fp32 = describe_accelerator(candidate.accelerator), candidate.precision == "fp32"
    if not is_fp32 and describe_target(candidate.target).half_arithmetic:
        return "fp16"
    floats_on_cpu = accelerator.processor == "npu" and not candidate.platform.npu_floats
    return "fp32" if accelerator.processor == "cpu" or floats_on_cpu or (is_fp32 and accelerator.has_fp32) else "fp16"


def is_tuned(candidate: Candidate) -> bool:
    """A quantized model with several sizes is not: one calibration serves them only while their layers match."""
    if candidate.accelerator != "cpu" or format_of(candidate.target).for_cpu is None:
        return False
    return candidate.precision in _FLOATS or not candidate.resizable


def tune_for(graph: Graph, candidate: Candidate) -> Graph:
    """For a graph in floats. Where it is to be quantized, this comes before calibration."""
    if not is_tuned(candidate):
        return graph
    writer = format_of(candidate.target)
    if candidate.resizable:
        return reduce_strength(graph)
    if candidate.precision in _FOR_SIZE:
        by_heads = [rule for rule in writer.for_cpu or () if rule is attention_by_heads]
        return rewrite(reduce_strength(graph), (*SIMPLIFY, *by_heads), "tune")
    return tune(graph, (*(writer.for_cpu or ()), *(writer.for_float_cpu if candidate.precision in _FLOATS else ())))


def lower_as_far_as_possible(graph: Graph, candidate: Candidate) -> LoweredGraph:
    """The graph as the format would write it, with any nodes that it refuses still in place."""
    writer = format_of(candidate.target)
    graph = writer.lower(tune_for(graph, candidate) if candidate.precision in _FLOATS else graph, candidate)
    graph, perms = drop_edge_transposes(graph) if candidate.io == "native" else (graph, EdgePerms())
    return LoweredGraph(writer.finish(graph, candidate), perms)


def lower(graph: Graph, candidate: Candidate) -> LoweredGraph:
    lowered = lower_as_far_as_possible(graph, candidate)
    if refused := refusals(lowered.graph, format_of(candidate.target).support):
        raise InexpressibleError(candidate.target, refused)
    return lowered


def listing_of(graph: Graph, candidate: Candidate) -> Listing:
    """The operators that the runtime will be given for a lowered graph."""
    own, last = format_of(candidate.target).listing, find_last_steps(graph)
    listing = own(graph, candidate) if own else core_listing(graph, scheme_of(candidate))
    return [replace(each, attrs={**each.attrs, "ends_the_model": each.node in last}) for each in listing]


def write(
    lowered: LoweredGraph, candidate: Candidate, folder: Path, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]
) -> WrittenModel:
    """`inputs` and `outputs` are the signature that the caller is to see."""
    ((files, _),) = format_of(candidate.target).write([lowered.graph], candidate, folder)
    return _describe_files(lowered, candidate, (files, None), (inputs, outputs))


def write_together(
    sizes: Sequence[LoweredGraph], signatures: Sequence[EdgeSpecs], candidate: Candidate, folder: Path
) -> list[WrittenModel]:
    """One model at several input sizes. Raises UnlikeSizesError if they cannot share their weights."""
    entries = format_of(candidate.target).write([size.graph for size in sizes], candidate, folder)
    return [
        _describe_files(size, candidate, entry, signature)
        for size, signature, entry in zip(sizes, signatures, entries, strict=True)
    ]


def write_apart(
    sizes: Sequence[LoweredGraph], signatures: Sequence[EdgeSpecs], candidate: Candidate, folder: Path
) -> list[WrittenModel]:
    """One model at several input sizes, each with its own files and weights."""
    written = []
    for index, (size, signature) in enumerate(zip(sizes, signatures, strict=True)):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            built = write(size, candidate, Path(name), *signature)
            names = {file.name: numbered(file.name, index) for file in Path(name).iterdir()}
            for old, new in names.items():
                Path(name, old).rename(folder / new)
        files = tuple(names[file] for file in built.model.files)
        written.append(replace(built, model=built.model.model_copy(update={"files": files})))
    return written


def _describe_files(lowered: LoweredGraph, candidate: Candidate, entry: Entry, signature: EdgeSpecs) -> WrittenModel:
    writer, graph, perms = format_of(candidate.target), lowered.graph, lowered.perms
    qparams = writer.edge_qparams(graph, candidate)

    def port(name: str, spec: Spec, runtime_name: str, value: Value, perm: Perm | None) -> Port:
        seen = RuntimeTensor(name=runtime_name, dtype=value.dtype.name, shape=value.shape, perm=perm)
        if own := qparams.get(value):
            seen = seen.model_copy(update={"dtype": own.dtype.name, "scale": own.scale, "zero_point": own.zero_point})
        return Port(name=name, dtype=spec.dtype.name, shape=spec.shape, runtime=seen)

    edges, edge_perms = (graph.inputs, graph.outputs), (perms.inputs, perms.outputs)
    inputs, outputs = (
        tuple(port(name, spec, names[name], values[name], perm.get(name)) for name, spec in specs.items())
        for specs, names, values, perm in zip(signature, writer.edge_names(graph), edges, edge_perms, strict=True)
    )
    model = ModelFiles(target=candidate.target, files=entry[0], entry=entry[1], inputs=inputs, outputs=outputs)
    return WrittenModel(graph, perms, model)


def build(
    graph: Graph, candidate: Candidate, folder: Path, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]
) -> WrittenModel:
    return write(lower(graph, candidate), candidate, folder, inputs, outputs)
