"""A real adb server, and real adbd with Android's shell and tools. They have no bionic, SELinux or USB."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from harness.rigs.network import Network, eventually

PROPERTIES = {
    "ro.build.version.release": "15",
    "ro.build.fingerprint": "test/rig/15:user",
    "ro.product.model": "Rig Phone",
    "ro.soc.model": "SM8650",
}


class Phone:
    """`sensors` is its `/sys/class`, and `tools` its PATH, where `script` adds what only Android has."""

    def __init__(self, hub, folder, port, storage):
        self.serial, self.folder, self.sensors, self.tools = (
            f"127.0.0.1:{port}",
            folder,
            folder / "class",
            folder / "bin",
        )
        self.on, self._hub, self._port, self._storage = f"adb:{self.serial}", hub, port, storage
        self.network = hub.network
        for made in (self.sensors, self.tools, folder / "home"):
            made.mkdir(parents=True)
        toybox = hub.packages / "bin/toybox"
        for name in subprocess.run([toybox], capture_output=True, text=True, check=True).stdout.split():
            (self.tools / name).symlink_to(toybox)
        self.set_properties(PROPERTIES)
        self.plug()

    def script(self, name, body):
        (self.tools / name).unlink(missing_ok=True)
        (self.tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.tools / name).chmod(0o755)

    def set_properties(self, properties):
        cases = "".join(f"{key}) echo {shlex.quote(value)};; " for key, value in properties.items())
        self.script("getprop", f"case $1 in {cases}esac")

    def write_sensors(self, files):
        for name, text in files.items():
            (self.sensors / name).parent.mkdir(parents=True, exist_ok=True)
            (self.sensors / f"{name}.new").write_text(f"{text}\n")
            (self.sensors / f"{name}.new").replace(self.sensors / name)

    def plug(self):
        hub, quote = self._hub, lambda path: shlex.quote(str(path))
        home = quote(self.folder / "home")
        launch = shlex.join(
            [sys.executable, "-I", "-S", str(Path(__file__).with_name("without_vsock.py")), str(hub.tools / "adbd")]
        )
        script = f"""
            mount --bind {quote(self.sensors)} /sys/class &&
            mount -t tmpfs -o size={self._storage} none {home} &&
            mount --bind {quote(hub.packages / "bin/mksh")} "$(readlink -f /bin/sh)" &&
            PATH={quote(self.tools)} XDG_CACHE_HOME={home} TMPDIR={home} exec {launch}"""
        environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": hub.libraries, "ADBD_PORT": str(self._port)}
        self.adbd = hub.network.start("unshare", "-m", "sh", "-c", script, env=environment)
        eventually(lambda: self.adbd.poll() is not None or hub.network.listens(self._port), "adbd")
        assert self.adbd.poll() is None, "adbd did not start"
        self._confirm_it_has_no_vsock()
        hub.adb("connect", self.serial)
        eventually(lambda: f"{self.serial}\tdevice" in hub.adb("devices"), "the adb server to take the phone")

    def _confirm_it_has_no_vsock(self):
        process, kinds = Path(f"/proc/{self.adbd.pid}"), set()
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                kinds.add(os.getxattr(descriptor, "system.sockprotoname").rstrip(b"\0"))
        if "Seccomp:\t2" not in (process / "status").read_text() or not all(
            k.startswith((b"TCP", b"UNIX")) for k in kinds
        ):
            self.unplug()
            raise AssertionError(f"adbd is not confined: {kinds}")

    def unplug(self):
        with suppress(ProcessLookupError):
            os.killpg(self.adbd.pid, signal.SIGKILL)
        self.adbd.wait()
        self._hub.adb("disconnect", self.serial)


class Hub:
    """An adb server on its usual port, in `network`."""

    def __init__(self, packages, folder):
        self.packages, self.folder, self.network, self.phones = packages, folder, Network(), []
        self.tools = packages / "usr/lib/android-sdk/platform-tools"
        (libraries,) = (packages / "usr/lib").glob("*-linux-gnu")
        self.libraries = f"{libraries}:{libraries / 'android'}"
        quiet = {"ADB_MDNS": "0", "ADB_USB": "0", "ADB_EMU": "0", "HOME": str(folder), "TMPDIR": str(folder)}
        self._environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": self.libraries, **quiet}
        folder.mkdir(parents=True, exist_ok=True)
        self.network.start(self.tools / "adb", "-L", "tcp:5037", "server", "nodaemon", env=self._environment)
        eventually(lambda: self.network.listens(5037), "the adb server")

    def adb(self, *arguments):
        command = self.network.command(self.tools / "adb", *arguments)
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=60).stdout

    def add_phone(self, storage="400m", port=None):
        port = port or 6001 + len(self.phones)
        self.phones.append(Phone(self, self.folder / f"phone-{port}", port, storage))
        return self.phones[-1]

    def close(self):
        self.network.close()
