"""A build's package size and memory, against the profile's budgets."""

from pathlib import Path

from edgekit.bundle.manifest import Budget, Term
from edgekit.converters.base import Built, Options, scheme_of
from edgekit.device_profiles import Profile
from edgekit.device_profiles.runtime_sizes import library_sizes
from edgekit.graph.analysis import peak_activation_bytes, weight_bytes
from edgekit.graph.ir import Value
from edgekit.planning.candidates import arithmetic
from edgekit.quantization.levels import narrow_values


def budgets(built: Built, folder: Path, options: Options, profile: Profile) -> tuple[Budget, ...]:
    files = (file for name in built.model.files for file in (folder / name, *(folder / name).rglob("*")))
    package = [Term(name="model", bytes=sum(file.stat().st_size for file in files if file.is_file()), basis="measured")]
    libraries = library_sizes(profile, options.target, options.accelerator)
    package += [Term(name=name, bytes=size, basis=basis) for name, (size, basis) in libraries.items()]

    narrow = narrow_values(built.graph, scheme) if (scheme := scheme_of(options)) else {}
    float_bytes = 2 if arithmetic(options) == "fp16" else 4

    def width(value: Value) -> float:
        return narrow.get(value, float_bytes)

    memory = [
        Term(name="weights", bytes=weight_bytes(built.graph, width), basis="predicted"),
        Term(name="activations", bytes=peak_activation_bytes(built.graph, width), basis="predicted"),
        Term(name="runtime", basis="unknown"),
    ]
    return _budget("package", profile.budget.package_mb, package), _budget("memory", profile.budget.memory_mb, memory)


def _budget(name: str, limit_mb: float | None, terms: list[Term]) -> Budget:
    return Budget(
        name=name,
        limit_bytes=None if limit_mb is None else round(limit_mb * 1e6),
        used_bytes=sum(term.bytes or 0 for term in terms),
        lower_bound=any(term.bytes is None for term in terms),
        terms=tuple(terms),
    )
