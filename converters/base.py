"""What every format provides, and the steps that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import get_args

from edgekit.bundle.signature import ModelFiles, Port, RuntimeTensor
from edgekit.converters.listing import Listing, core_listing
from edgekit.device_profiles.schema import Platform
from edgekit.errors import RefusedError
from edgekit.graph.axes import Perm
from edgekit.graph.builder import Rule
from edgekit.graph.edges import EdgePerms, drop_edge_transposes
from edgekit.graph.ir import Graph, Value
from edgekit.graph.naming import Names
from edgekit.graph.quant_params import QuantParams
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.support import Refusal, Support, describe, legalise, refusals
from edgekit.graph.tuning import reduce_strength, tune
from edgekit.quantization.scheme import Scheme
from edgekit.tensors import Spec
from edgekit.vocabulary import Accelerator, Io, Precision, Target

TARGETS: tuple[Target, ...] = get_args(Target)
_FLOATS = ("fp32", "fp16")
_FOR_SIZE = ("w8", "w4")  # so no zeros are added to their kernels

Entry = tuple[tuple[str, ...], str | None]  # one size's files, and its signature or function in them


class InexpressibleError(RefusedError):
    def __init__(self, target: Target, refused: list[Refusal]) -> None:
        super().__init__(f"{target} cannot express {describe(refused)}")
        self.refused = refused


class UnlikeSizesError(RefusedError):
    """The sizes cannot share one file."""


@dataclass(frozen=True)
class Candidate:
    target: Target
    precision: Precision = "fp32"
    accelerator: Accelerator = "cpu"
    io: Io = "original"
    platform: Platform = field(default_factory=Platform)
    resizable: bool = False  # it is one of several sizes, so nothing may be tuned to this one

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
    support: Support
    precisions: Callable[[Accelerator], tuple[Precision, ...]]
    lower: Callable[[Graph, Candidate], Graph]  # into the operators of `support`, as far as the rules reach
    write: Callable[[Graph, Candidate, Path], tuple[str, ...]]  # returns the model's files; may raise VendorError
    write_sizes: Callable[[Sequence[Graph], Candidate, Path], Sequence[Entry]]  # with one copy of the weights
    finish: Callable[[Graph, Candidate], Graph] = lambda graph, _: graph  # once the edges' layout is settled
    oldest_runtime: Callable[[WrittenModel, Candidate], str | None] = lambda *_: (
        None
    )  # None: the release that checks it
    edge_names: Callable[[Graph], tuple[Mapping[str, str], Mapping[str, str]]] = original_names  # in, then out
    scheme: Callable[[Candidate], Scheme] | None = None  # for each of its precisions other than fp32 and fp16
    edge_qparams: Callable[[Graph, Candidate], Mapping[Value, QuantParams]] = (
        lambda *_: {}
    )  # edges that the caller sees as levels
    mixes_in_fp32: Callable[[Candidate], bool] = lambda _: False  # at fp16, it can compute single nodes in fp32
    half_arithmetic: bool = False  # below fp32, its models compute in fp16 wherever they run, and are checked so
    listing: Callable[[Graph, Candidate], Listing] | None = None  # if its operators are not the core ones, one for one
    relay: Callable[[Graph], Graph] = lambda graph: graph  # gives the new nodes of a repair the format's layout
    has_open_axes: bool = False  # so that one file can take a range of sizes
    for_cpu: tuple[Rule, ...] | None = None  # what suits its CPU kernels; None leaves a graph untuned
    for_float_cpu: tuple[Rule, ...] = ()  # more, whose results it has fast kernels for only in floats

    def settled(self, graph: Graph) -> Graph:
        """A lowered graph that was rewritten, back in the operators of `support`."""
        return legalise(self.relay(legalise(graph, self.support)), self.support, [transpose_as_reshape])


def numbered(name: str, index: int) -> str:
    """The name of a file or an entry for the size at this index. The first keeps the usual one."""
    stem, dot, suffix = name.partition(".")
    return f"{stem}_{index}{dot}{suffix}" if index else name


def format_of(target: Target) -> Format:
    return import_module(f"{__package__}.{target}.format").FORMAT


def scheme_of(candidate: Candidate) -> Scheme | None:
    """None at a float precision."""
    scheme = format_of(candidate.target).scheme
    return scheme(candidate) if scheme and candidate.precision not in _FLOATS else None


def is_tuned(candidate: Candidate) -> bool:
    """A quantized model with several sizes is not: one calibration serves them only while their layers match."""
    if candidate.accelerator != "cpu" or format_of(candidate.target).for_cpu is None:
        return False
    return candidate.precision in _FLOATS or not candidate.resizable


def tune_for(graph: Graph, candidate: Candidate) -> Graph:
    """For a graph in floats. Where it is to be quantized, this comes before calibration."""
    if not is_tuned(candidate):
        return graph
    if candidate.resizable or candidate.precision in _FOR_SIZE:
        return reduce_strength(graph)
    writer = format_of(candidate.target)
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
    listing = format_of(candidate.target).listing
    return listing(graph, candidate) if listing else core_listing(graph, scheme_of(candidate))


def write(
    lowered: LoweredGraph, candidate: Candidate, folder: Path, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]
) -> WrittenModel:
    """`inputs` and `outputs` are the signature that the caller is to see."""
    return described(
        lowered, candidate, format_of(candidate.target).write(lowered.graph, candidate, folder), inputs, outputs
    )


def described(
    lowered: LoweredGraph,
    candidate: Candidate,
    files: tuple[str, ...],
    inputs: Mapping[str, Spec],
    outputs: Mapping[str, Spec],
    entry: str | None = None,
) -> WrittenModel:
    writer, graph, perms = format_of(candidate.target), lowered.graph, lowered.perms
    input_names, output_names = writer.edge_names(graph)
    grids = writer.edge_qparams(graph, candidate)
    model = ModelFiles(
        target=candidate.target,
        files=files,
        entry=entry,
        inputs=tuple(
            _port(name, spec, input_names[name], graph.inputs[name], perms.inputs, grids)
            for name, spec in inputs.items()
        ),
        outputs=tuple(
            _port(name, spec, output_names[name], graph.outputs[name], perms.outputs, grids)
            for name, spec in outputs.items()
        ),
    )
    return WrittenModel(graph, perms, model)


def build(
    graph: Graph, candidate: Candidate, folder: Path, inputs: Mapping[str, Spec], outputs: Mapping[str, Spec]
) -> WrittenModel:
    return write(lower(graph, candidate), candidate, folder, inputs, outputs)


def _port(
    name: str,
    spec: Spec,
    runtime_name: str,
    value: Value,
    perms: Mapping[str, Perm],
    grids: Mapping[Value, QuantParams],
) -> Port:
    seen = RuntimeTensor(name=runtime_name, dtype=value.dtype.name, shape=value.shape, perm=perms.get(name))
    if grid := grids.get(value):
        seen = seen.model_copy(update={"dtype": grid.dtype.name, "scale": grid.scale, "zero_point": grid.zero_point})
    return Port(name=name, dtype=spec.dtype.name, shape=spec.shape, runtime=seen)
