"""Builds the harness for a device on first use."""

import hashlib
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from edgekit.runners.cache import cached
from edgekit.runners.native.toolchains import Abi, Toolchain, toolchain_for

SOURCES = Path(__file__).parent
PROGRAM = "edgekit-harness"
_FLAGS = ("-std=gnu11", "-O2", "-fPIC", f"-I{SOURCES / 'library'}")
_PAGES = "max-page-size=16384"  # newer Android devices load nothing else
_log = logging.getLogger(__name__)


def built_harness(abi: Abi, remote: bool) -> Path:
    toolchain = toolchain_for(abi, remote)
    files = sorted(SOURCES.glob("*/*.[ch]"))
    digest = hashlib.sha256(repr(toolchain).encode() + b"".join(map(Path.read_bytes, files))).hexdigest()

    def build(folder: Path) -> None:
        _log.info("Building the harness for %s", abi)
        sources = [file for file in files if file.suffix == ".c" and file.parent.name != "android"]
        if toolchain.linker:
            _build_without_ndk(toolchain, sources, folder)
        else:
            threads = ["-pthread"] * (abi.libc == "glibc")
            toolchain.run(*_FLAGS, *sources, "-pie", "-s", f"-Wl,-z,{_PAGES}", *threads, "-ldl", "-o", folder / PROGRAM)

    return cached(f"harness/{abi}-{digest[:16]}", build) / PROGRAM


def _build_without_ndk(toolchain: Toolchain, sources: list[Path], folder: Path) -> None:
    """zig has no C library for Android, so this links against empty stand-ins with the same names."""
    android = SOURCES / "android"
    functions = re.findall(r"^[a-zA-Z][\w ]* \*?(\w+)\(", (android / "bionic.h").read_text(), re.MULTILINE)
    for name in ("libc.so", "libdl.so"):
        own = (function for function in functions if function.startswith("dl") == (name == "libdl.so"))
        (folder / "stub.c").write_text("".join(f"void {function}(void) {{}}\n" for function in own))
        toolchain.run("-w", "-O2", "-fPIC", "-c", "stub.c", "-o", "stub.o", folder=folder)
        toolchain.run("-shared", "-soname", name, "stub.o", "-o", name, link=True, folder=folder)
    objects = {f"{source.stem}.o": source for source in (*sources, android / "start.c")}
    for name, source in objects.items():
        toolchain.run(
            *_FLAGS, "-DEK_WITHOUT_NDK", f"-I{android}", "-fno-stack-protector", "-c", source, "-o", name, folder=folder
        )
    layout = ("-pie", "-s", "--dynamic-linker", "/system/bin/linker64", "-z", _PAGES, "-z", "now", "--hash-style=both")
    toolchain.run(*layout, *objects, "libc.so", "libdl.so", "-o", PROGRAM, link=True, folder=folder)
    for file in folder.iterdir():
        if file.name != PROGRAM:
            file.unlink()


def built_stand_in(symbols: Iterable[str], abi: Abi, remote: bool) -> Path:
    """A library that only defines these names, for a Python extension whose Python half is never called."""
    source = "".join(f"char {symbol}[1024];\n" for symbol in sorted(symbols))

    def build(folder: Path) -> None:
        (folder / "stand_in.c").write_text(source)
        toolchain_for(abi, remote).run("-shared", "-fPIC", "-s", "stand_in.c", "-o", "libnopython.so", folder=folder)

    return (
        cached(f"harness/{abi}-stand-in-{hashlib.sha256(source.encode()).hexdigest()[:16]}", build) / "libnopython.so"
    )
