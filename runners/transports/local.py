"""This machine."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence

from edgekit.errors import InputError
from edgekit.runners.transports.base import SHELL_TIMEOUT_S, Channel, FileSet, ProcessChannel, ShellResult, Transport


class Local(Transport):
    name = "local"

    def open_shell(self, script: str) -> Channel:
        return ProcessChannel(["sh", "-c", script])

    def shell(self, script: str, stdin: Iterable[bytes] = (), timeout_s: float = SHELL_TIMEOUT_S) -> ShellResult:
        if sys.platform == "win32":
            return ShellResult(127, "", "Windows has no such shell")
        return super().shell(script, stdin, timeout_s)

    def stage(self, files: FileSet) -> dict[str, str]:
        return {name: str(file.absolute()) for name, file in files.items()}

    def scratch_folder(self) -> str:
        return tempfile.gettempdir()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> Channel:
        paths = (environment.get("LD_LIBRARY_PATH"), os.environ.get("LD_LIBRARY_PATH"))  # a GPU driver may be there
        return ProcessChannel(command, {**os.environ, **environment, "LD_LIBRARY_PATH": ":".join(filter(None, paths))})


def connect(address: str) -> Transport:
    if address:
        raise InputError(f"`local:{address}` names no device", "write `local`")
    return Local()
