"""A build's package size and memory, against the profile's budgets."""

from collections.abc import Iterable
from pathlib import Path

from edgekit.bundle.manifest import Budget, Term
from edgekit.converters.base import Options, scheme_of
from edgekit.converters.half import worth_halving
from edgekit.device_profiles import Profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.graph.analysis import peak_activation_bytes, weight_bytes
from edgekit.graph.grids import weight_position
from edgekit.graph.ir import Graph, Value
from edgekit.planning.candidates import arithmetic
from edgekit.planning.memory import peak_bytes
from edgekit.quantization.levels import narrow_values


def size_of_files(folder: Path, names: Iterable[str]) -> Term:
    files = (file for name in names for file in (folder / name, *(folder / name).rglob("*")))
    return Term(name="model", bytes=sum(file.stat().st_size for file in files if file.is_file()), basis="measured")


def predicted_size(graph: Graph, options: Options) -> Term:
    """Of the weights alone, for a model that is not written."""
    bits = {node.inputs[weight_position(node)]: node["weights"].bits for node in graph.nodes if "weights" in node.attrs}

    def width(value: Value) -> float:
        half = options.precision != "fp32" and value.data is not None and worth_halving(value.data)
        return bits[value] / 8 if value in bits else 2 if half else 4

    return Term(name="model", bytes=weight_bytes(graph, width), basis="predicted")


def budgets(
    graph: Graph, model: Term, options: Options, profile: Profile, arena_bytes: int | None = None
) -> tuple[Budget, ...]:
    """`graph` is lowered. `arena_bytes` is a compiler's figure for the activations."""
    libraries = library_sizes(profile, options.target, options.accelerator)
    package = [model, *(Term(name=name, bytes=size, basis=basis) for name, (size, basis) in libraries.items())]

    narrow = narrow_values(graph, scheme) if (scheme := scheme_of(options)) else {}
    float_bytes = 2 if arithmetic(options) == "fp16" else 4

    def width(value: Value) -> float:
        return narrow.get(value, float_bytes)

    in_flash = profile.platform.os == "bare-metal"  # and read from there
    memory = [] if in_flash else [Term(name="weights", bytes=weight_bytes(graph, width), basis="predicted")]
    if arena_bytes is None:
        memory.append(Term(name="activations", bytes=peak_activation_bytes(graph, width), basis="predicted"))
    else:
        memory.append(Term(name="activations", bytes=arena_bytes, basis="compiled"))
    on_cpu = options.accelerator == "cpu" and not in_flash  # a driver's share cannot be measured, so not predicted
    peak = peak_bytes(graph, options.target, model.bytes or 0, width) if on_cpu else None
    share = None if peak is None else max(peak - sum(term.bytes or 0 for term in memory), 0)
    memory.append(Term(name="runtime", bytes=share, basis="unknown" if share is None else "predicted"))
    return Budget.of("package", profile.budget.package_mb, package), Budget.of(
        "memory", profile.budget.memory_mb, memory
    )


def with_term(budget: Budget, term: Term) -> Budget:
    return budget.with_terms((*budget.terms, term))


def with_only(budget: Budget, term: Term) -> Budget:
    return budget.with_terms((term,))
