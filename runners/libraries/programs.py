"""Finds `llama-server` for a device: among the files that the user names, or on the device's own PATH."""

import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from edgekit.bundle.measurement import Device
from edgekit.errors import MachineError
from edgekit.runners.libraries.finding import Binary, binaries
from edgekit.runners.llama_cpp import INSTALL_HINT
from edgekit.runners.native.toolchains import Abi
from edgekit.runners.transports.base import Transport

SERVER = "llama-server"
_BACK_ENDS = "libggml-*.so"  # a portable build picks among those beside it as it starts


class Program(NamedTuple):
    path: str  # on the device
    settings: dict[str, str]
    note: str | None = None


def find_server(transport: Transport, device: Device, named: Sequence[Path]) -> Program:
    abi = Abi(device.libc, device.machine)
    files = [file for path in named for file in _files_in(path)]
    given = [file for file in files if file.name in (SERVER, f"{SERVER}.exe")]
    builds = list(binaries(given, [SERVER]))
    if build := next((each for each in builds if _suits(each, abi)), None):
        there = transport.stage(_with_its_libraries(build, files))
        folders = dict.fromkeys(str(PurePosixPath(path).parent) for path in there.values())
        return Program(there[SERVER], {"LD_LIBRARY_PATH": ":".join(folders)})
    if given and not transport.remote and device.os != "linux":  # no ELF to ask, and nothing to push
        return Program(str(given[0].absolute()), {})
    other = f" (`{builds[0].file}` is built for {builds[0].abi})" if builds else ""
    lacking = f"`--libraries` holds no `{SERVER}` for {abi}{other}"
    if path := transport.shell(f"command -v {SERVER}").stdout.strip() if transport.remote else shutil.which(SERVER):
        return Program(path, {}, f"{lacking}, so the one on the PATH ran" if named else None)
    push = f"unpack or build llama.cpp for {abi}, and name that folder with `--libraries`"
    install = "install it there, on the PATH of a shell that is not interactive" if transport.remote else INSTALL_HINT
    raise MachineError(
        f"llama.cpp's `{SERVER}` is not on the PATH of `{device.name}`" + f", and {lacking}" * bool(named),
        push if device.os == "android" else f"{install}; or {push}",
    )


def _files_in(path: Path) -> list[Path]:
    """Naming the program itself names what lies beside it."""
    folder = path.parent if path.stem == SERVER and path.is_file() else path
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _suits(binary: Binary, abi: Abi) -> bool:
    is_static = not binary.needed
    return binary.abi == abi or bool(is_static and binary.abi and binary.abi.machine == abi.machine)


def _with_its_libraries(program: Binary, files: Iterable[Path]) -> dict[str, Path]:
    """What it needs and is not among the files is left to the device's system. Of namesakes, the nearest is taken."""
    nearest_first = sorted(files, key=lambda file: -len(os.path.commonpath([file, program.file])))
    parcel = {SERVER: program.file}
    wanted = [*program.needed, *(file.name for file in program.file.parent.glob(_BACK_ENDS))]
    while wanted:
        name = wanted.pop()
        found = (each for each in binaries(nearest_first, [name]) if each.abi == program.abi)
        if name not in parcel and (library := next(found, None)):
            parcel[name] = library.file
            wanted += library.needed
    return parcel
