"""A build's package size and memory, against the profile's budgets."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgekit.bundle.common import FIRST_STAGE, BudgetTerm, BudgetUse
from edgekit.converters.base import Candidate, arithmetic, format_of, scheme_of
from edgekit.device_profiles import Profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.graph.analyses.cost import FloatBytes, peak_activation_bytes, weight_bytes
from edgekit.graph.ir import Graph, Node, Value
from edgekit.graph.quant_params import weight_position
from edgekit.graph.tied_weights import find_tied_lookups
from edgekit.quantization.fp16.weights import worth_storing_in_fp16
from edgekit.quantization.integer_tensors import bytes_per_element
from edgekit.runtime.backends import this_machine
from edgekit.targets import Target, describe_target
from edgekit.targets.description import MemoryDemands

_MODEL_FILES = ("model", "fallback", FIRST_STAGE)
# A footprint moves by some 100 kB between processes. It is rounded up so that the manifest seldom moves with it.
_LEAST_STEP, _STEPS_AN_OCTAVE = 1_000_000, 16
_ROOM_FOR_NOISE = 2  # of those steps
_POINTER_BYTES = 8


def size_of_files(folder: Path, names: Iterable[str]) -> BudgetTerm:
    files = (file for name in names for file in (folder / name, *(folder / name).rglob("*")))
    total = sum(file.stat().st_size for file in files if file.is_file())
    return BudgetTerm(name="model", bytes=total, basis="measured")


def estimate_size(graph: Graph, candidate: Candidate) -> BudgetTerm:
    """Of the weights alone, for a model that is not written."""
    bits = {node.inputs[weight_position(node)]: node["weights"].bits for node in graph.nodes if "weights" in node.attrs}
    tied = {layer.inputs[1] for layer in find_tied_lookups(graph) if format_of(candidate.target).ties_weights}

    def width(value: Value) -> float:
        half = candidate.precision != "fp32" and value.data is not None and worth_storing_in_fp16(value.data)
        return 0 if value in tied else bits[value] / 8 if value in bits else 2 if half else 4

    return BudgetTerm(name="model", bytes=weight_bytes(graph, width), basis="predicted")


def estimate_package(model: BudgetTerm, candidate: Candidate, profile: Profile, precompiled: bool) -> BudgetUse:
    libraries = library_sizes(profile, candidate.target, candidate.accelerator, precompiled)
    terms = (BudgetTerm(name=name, bytes=size, basis=basis) for name, (size, basis) in libraries.items())
    return BudgetUse.of("package", profile.budget.package_mb, [model, *terms])


def estimate_budgets(
    graph: Graph,
    model: BudgetTerm,
    candidate: Candidate,
    profile: Profile,
    arena_bytes: int | None = None,
    precompiled: bool = False,
) -> tuple[BudgetUse, ...]:
    """`graph` is lowered. `arena_bytes` is a compiler's figure for the activations."""
    narrow = bytes_per_element(graph, scheme) if (scheme := scheme_of(candidate)) else {}
    float_bytes = 2 if arithmetic(candidate) == "fp16" else 4

    def width(value: Value) -> float:
        return narrow.get(value, float_bytes)

    in_flash = profile.platform.os == "bare-metal"  # and read from there
    memory = [] if in_flash else [BudgetTerm(name="weights", bytes=weight_bytes(graph, width), basis="predicted")]
    if arena_bytes is None:
        memory.append(BudgetTerm(name="activations", bytes=peak_activation_bytes(graph, width), basis="predicted"))
    else:
        memory.append(BudgetTerm(name="activations", bytes=arena_bytes, basis="compiled"))
    on_cpu = candidate.accelerator == "cpu" and not in_flash  # a driver's share cannot be measured, so not predicted
    peak = _predict_peak(graph, candidate.target, model.bytes or 0, width) if on_cpu else None
    share = None if peak is None else max(peak - sum(term.bytes or 0 for term in memory), 0)
    memory.append(BudgetTerm(name="runtime", bytes=share, basis="unknown" if share is None else "predicted"))
    package = estimate_package(model, candidate, profile, precompiled)
    return package, BudgetUse.of("memory", profile.budget.memory_mb, memory)


def with_other_model(budgets: tuple[BudgetUse, ...], name: str, other: tuple[BudgetUse, ...]) -> tuple[BudgetUse, ...]:
    """Both stay loaded, and share the libraries that both need."""
    (package, memory), (its_package, its_memory) = budgets, other
    files = [term for term in its_package.terms if term.name in _MODEL_FILES]
    known = {*_MODEL_FILES, *(term.name for term in package.terms)}
    libraries = [term for term in its_package.terms if term.name not in known]
    peak = [term for term in its_memory.terms if term.name != "runtime"]
    size, held = (
        BudgetTerm(name=name, bytes=sum(term.bytes or 0 for term in terms), basis=terms[-1].basis)
        for terms in (files, peak)
    )
    return package.with_terms([*package.terms, *libraries, size]), memory.with_terms([*memory.terms, held])


def before_running(budgets: tuple[BudgetUse, ...], candidate: Candidate) -> tuple[BudgetUse, ...]:
    """What is certain of a build that is about to be measured. The prediction could rule out one that fits."""
    return _with_measured_rest(budgets, candidate, None)


def with_footprint(
    budgets: tuple[BudgetUse, ...], candidate: Candidate, found: Sequence[int | None]
) -> tuple[BudgetUse, ...]:
    """The memory as the check measured it, at each size, in place of the prediction. The largest counts."""
    footprints = [each for each in found if each is not None]
    if not footprints:
        return budgets
    return _with_measured_rest(budgets, candidate, round_footprint(max(footprints)))


def round_footprint(footprint: int) -> int:
    return math.ceil(footprint / _step(footprint)) * _step(footprint)


def bytes_to_allow(budget: BudgetUse) -> int:
    """A limit that the same build meets again, though its memory is measured anew."""
    is_noisy = budget.name == "memory" and any(term.basis == "measured" for term in budget.terms)
    return budget.used_bytes + is_noisy * _ROOM_FOR_NOISE * _step(budget.used_bytes)


def _step(size: int) -> int:
    return _LEAST_STEP << max((size // _LEAST_STEP // _STEPS_AN_OCTAVE).bit_length() - 1, 0)


def _with_measured_rest(
    budgets: tuple[BudgetUse, ...], candidate: Candidate, footprint: int | None
) -> tuple[BudgetUse, ...]:
    package, memory = budgets
    terms = {term.name: term for term in memory.terms}
    if terms["runtime"].basis == "unknown":  # an accelerator's, or another kind of machine's
        return budgets
    tensors = terms["weights"], terms["activations"]
    other_models = (term for term in memory.terms[3:] if not term.name.startswith("rest of the peak"))
    rest = BudgetTerm(
        name=f"rest of the peak on {this_machine()}",
        bytes=None if footprint is None else max(footprint - sum(term.bytes or 0 for term in tensors), 0),
        basis="unknown" if footprint is None else "measured",
    )
    code = BudgetTerm(name="runtime", bytes=describe_target(candidate.target).code_bytes, basis="predicted")
    return package, memory.with_terms((*tensors, code, rest, *other_models))


def _predict_peak(graph: Graph, target: Target, file_bytes: int, width: FloatBytes) -> int | None:
    """Of a runtime's resident memory on the CPU, for a model that is not run."""
    if not (factors := describe_target(target).bytes_per_demand):
        return None
    demands = _count_demands(graph, file_bytes, width)
    return round(sum(factor * count for factor, count in zip(factors, demands, strict=True)))


def _count_demands(graph: Graph, file_bytes: int, width: FloatBytes) -> MemoryDemands:
    def weights(nodes: Iterable[Node]) -> float:
        held = {value for node in nodes for value in node.inputs[1:] if value.data is not None}
        return sum(value.size * width(value) for value in held)

    def unrolled(node: Node) -> float:
        return _pixels(node) * math.prod(node.inputs[1].shape[1:]) * width(node.inputs[0])

    layers = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose", "Dense", "MatMul", "LSTM", "GRU")]
    windows = [node for node in graph.nodes if node.op in ("Conv", "ConvTranspose") and _taps(node) > 1]
    return MemoryDemands(
        nodes=len(graph.nodes),
        file=file_bytes,
        widened=max(weight_bytes(graph, width) - file_bytes, 0),
        layers=weights(layers),
        reused=sum(weights([node]) for node in layers) - weights(layers),
        winograd=weights(filter(_suits_winograd, windows)),
        activations=peak_activation_bytes(graph, width),
        indirection=sum(_pixels(node) * _taps(node) * _POINTER_BYTES for node in windows),
        patches=max(map(unrolled, windows), default=0),
        pooled=sum({unrolled(node) for node in windows if _is_matrix_product(node)}),
    )


def _taps(node: Node) -> int:
    return math.prod(node.inputs[1].shape[2:])


def _pixels(node: Node) -> int:
    return node.output.size // node.inputs[2].size


def _is_matrix_product(node: Node) -> bool:
    """As ncnn decides it: narrower layers are computed directly."""
    return node.op == "Conv" and node["group"] == 1 and max(node.inputs[1].shape[:2]) > 16 and not _suits_winograd(node)


def _suits_winograd(node: Node) -> bool:
    plain = node["group"] == 1 and {*node["strides"], *node["dilations"]} == {1}
    return node.op == "Conv" and plain and node.inputs[1].shape[2:] == (3, 3)
