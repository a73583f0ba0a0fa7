"""Many bundles on many devices, with their history. Each command of `edgekit lab` is the function of its name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgekit.lab.cluster.commands import certificates, scheduler, worker
    from edgekit.lab.history.comparison import compare
    from edgekit.lab.history.exports import export
    from edgekit.lab.history.store import results, runs
    from edgekit.lab.running.command import jobs, run

__all__ = ["certificates", "compare", "export", "jobs", "results", "run", "runs", "scheduler", "worker"]

# Loaded on first use, so that a worker imports no converter.
_HOMES = {
    **dict.fromkeys(("certificates", "scheduler", "worker"), "cluster.commands"),
    **dict.fromkeys(("jobs", "run"), "running.command"),
    **dict.fromkeys(("results", "runs"), "history.store"),
    "compare": "history.comparison",
    "export": "history.exports",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgekit.lab' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
