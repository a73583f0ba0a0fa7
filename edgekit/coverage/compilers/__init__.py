"""Vendors' compilers that run on this machine: one module each, whose `compile_model` runs in a child process."""

from dataclasses import dataclass, field
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING

from edgekit.isolation import isolated
from edgekit.targets import describe_delegate
from edgekit.targets.description import VendorCompiler

if TYPE_CHECKING:  # a child does not need it
    from edgekit.converters.base import Candidate


@dataclass(frozen=True)
class Compiled:
    partitions: int
    refused: dict[str, str]  # the reason, if it gives one, by a name in `Operator.names`
    precompiled: bytes | None = field(default=None, repr=False)
    arena_bytes: int | None = None


def compiler_for(candidate: "Candidate") -> VendorCompiler | None:
    return describe_delegate(candidate.target, candidate.accelerator).compiler


def why_unavailable(compiler: VendorCompiler, candidate: "Candidate") -> str | None:
    if compiler.platform_key and getattr(candidate.platform, compiler.platform_key) is None:
        return f"the profile has no `{compiler.platform_key}` under `[platform]`"
    return None if is_installed(compiler.package) else f"edgekit's extra `{compiler.extra}` is not installed"


def run_compiler(compiler: VendorCompiler, file: Path, candidate: "Candidate", precompile: bool = False) -> Compiled:
    """Raises VendorError if the compiler fails."""
    chip = str(getattr(candidate.platform, compiler.platform_key)) if compiler.platform_key else ""
    return isolated(_compile, compiler.module, file, chip, precompile)


def is_installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def _compile(module: str, file: Path, chip: str, precompile: bool) -> Compiled:
    return import_module(f"{__name__}.{module}").compile_model(file, chip, precompile)
