"""Get a trained model onto a phone or edge board. Each command of `edgekit` is the function of the same name here."""

TYPE_CHECKING = False  # nothing is imported here, not even `typing`: until `__main__` runs, Ctrl-C gives a traceback

if TYPE_CHECKING:
    from edgekit.benching.command import bench
    from edgekit.benching.probing import probe
    from edgekit.bundle import Bundle, LanguageBundle, open_bundle
    from edgekit.device_profiles import devices
    from edgekit.errors import EdgekitError, InputError, MachineError, RefusedError
    from edgekit.inspection import inspect
    from edgekit.planning.checking import check
    from edgekit.planning.conversion import convert
    from edgekit.running import run
    from edgekit.sdk.command import package

__version__ = "0.2.0"
__all__ = [
    "Bundle",
    "EdgekitError",
    "InputError",
    "LanguageBundle",
    "MachineError",
    "RefusedError",
    "bench",
    "check",
    "convert",
    "devices",
    "inspect",
    "open_bundle",
    "package",
    "probe",
    "run",
]

# Loaded on first use, so that `edgekit --help` and child processes pay for neither NumPy nor ONNX.
_HOMES = {
    **dict.fromkeys(("Bundle", "LanguageBundle", "open_bundle"), "edgekit.bundle"),
    **dict.fromkeys(("EdgekitError", "InputError", "MachineError", "RefusedError"), "edgekit.errors"),
    "bench": "edgekit.benching.command",
    "check": "edgekit.planning.checking",
    "convert": "edgekit.planning.conversion",
    "devices": "edgekit.device_profiles",
    "inspect": "edgekit.inspection",
    "package": "edgekit.sdk.command",
    "probe": "edgekit.benching.probing",
    "run": "edgekit.running",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'edgekit' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
