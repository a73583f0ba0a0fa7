"""A network namespace with only loopback, and the programs that run in it."""

import ctypes
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def eventually(condition, what, patience_s=60):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Network:
    def __init__(self):
        script = "ip link set lo up && echo up && exec cat"
        self._holder = subprocess.Popen(
            ["unshare", "-n", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"up\n"
        self.pid, self._programs = self._holder.pid, []
        self.path = Path(f"/proc/{self.pid}/ns/net")
        assert self.path.readlink() != Path("/proc/self/ns/net").readlink()

    def command(self, *arguments):
        return ["nsenter", f"--net={self.path}", *map(str, arguments)]

    def start(self, *arguments, **options):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._programs.append(subprocess.Popen(self.command(*arguments), start_new_session=True, **quiet | options))
        return self._programs[-1]

    @contextmanager
    def entered(self):
        """For this thread, and the threads and programs that it starts."""
        with Path("/proc/thread-self/ns/net").open() as outside, self.path.open() as inside:
            _join(inside)
            try:
                yield
            finally:
                _join(outside)

    def listens(self, port):
        with self.entered(), socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def processes(self, name):
        namespace, found = self.path.readlink(), []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "ns/net").readlink() == namespace and (process / "comm").read_text() == f"{name}\n":
                    found.append(int(process.name))
        return found

    def close(self):
        for program in self._programs:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
            program.wait()
        self._holder.communicate()
