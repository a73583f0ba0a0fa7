"""A build's package size and memory, against the profile's budgets."""

import math
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgekit.bundle.common import BudgetTerm, BudgetUse
from edgekit.converters.base import Candidate, arithmetic, scheme_of
from edgekit.device_profiles import Profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.graph.analyses.cost import peak_activation_bytes, weight_bytes
from edgekit.graph.ir import Graph, Value
from edgekit.graph.quant_params import weight_position
from edgekit.planning.memory import peak_bytes
from edgekit.quantization.fp16.weights import worth_storing_in_fp16
from edgekit.quantization.integer_tensors import bytes_per_element
from edgekit.targets import describe_target

# A footprint moves by some 100 kB between processes. It is rounded up so that the manifest seldom moves with it.
_LEAST_STEP, _STEPS_AN_OCTAVE = 1_000_000, 16
_ROOM_FOR_NOISE = 2  # of those steps


def size_of_files(folder: Path, names: Iterable[str]) -> BudgetTerm:
    files = (file for name in names for file in (folder / name, *(folder / name).rglob("*")))
    return BudgetTerm(
        name="model", bytes=sum(file.stat().st_size for file in files if file.is_file()), basis="measured"
    )


def estimate_size(graph: Graph, candidate: Candidate) -> BudgetTerm:
    """Of the weights alone, for a model that is not written."""
    bits = {node.inputs[weight_position(node)]: node["weights"].bits for node in graph.nodes if "weights" in node.attrs}

    def width(value: Value) -> float:
        half = candidate.precision != "fp32" and value.data is not None and worth_storing_in_fp16(value.data)
        return bits[value] / 8 if value in bits else 2 if half else 4

    return BudgetTerm(name="model", bytes=weight_bytes(graph, width), basis="predicted")


def estimate_budgets(
    graph: Graph, model: BudgetTerm, candidate: Candidate, profile: Profile, arena_bytes: int | None = None
) -> tuple[BudgetUse, ...]:
    """`graph` is lowered. `arena_bytes` is a compiler's figure for the activations."""
    libraries = library_sizes(profile, candidate.target, candidate.accelerator)
    package = [model, *(BudgetTerm(name=name, bytes=size, basis=basis) for name, (size, basis) in libraries.items())]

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
    peak = peak_bytes(graph, candidate.target, model.bytes or 0, width) if on_cpu else None
    share = None if peak is None else max(peak - sum(term.bytes or 0 for term in memory), 0)
    memory.append(BudgetTerm(name="runtime", bytes=share, basis="unknown" if share is None else "predicted"))
    return BudgetUse.of("package", profile.budget.package_mb, package), BudgetUse.of(
        "memory", profile.budget.memory_mb, memory
    )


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
    step = _step(max(footprints))
    return _with_measured_rest(budgets, candidate, math.ceil(max(footprints) / step) * step)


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
    rest = BudgetTerm(
        name=f"rest of the peak on {platform.system()} {platform.machine()}",
        bytes=None if footprint is None else max(footprint - sum(term.bytes or 0 for term in tensors), 0),
        basis="unknown" if footprint is None else "measured",
    )
    code = BudgetTerm(name="runtime", bytes=describe_target(candidate.target).code_bytes, basis="predicted")
    return package, memory.with_terms((*tensors, code, rest))
