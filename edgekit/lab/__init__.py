"""Many bundles on many devices, with their history. Each command of `edgekit lab` is the function of its name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgekit.lab.cluster.commands import certificates, scheduler, worker
    from edgekit.lab.history.comparison import compare
    from edgekit.lab.history.documents import export
    from edgekit.lab.history.reading import results, runs
    from edgekit.lab.running.command import jobs, run

__all__ = ["certificates", "compare", "export", "jobs", "results", "run", "runs", "scheduler", "worker"]

# Loaded on first use, so that a worker imports no converter.
_HOMES = {
    "certificates": "cluster.commands",
    "compare": "history.comparison",
    "export": "history.documents",
    "jobs": "running.command",
    "results": "history.reading",
    "run": "running.command",
    "runs": "history.reading",
    "scheduler": "cluster.commands",
    "worker": "cluster.commands",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'edgekit.lab' has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
