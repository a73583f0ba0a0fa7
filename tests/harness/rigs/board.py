"""A real sshd, and an `ssh` on PATH whose own set-up knows it as `board`."""

import os
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress

from harness.rigs.network import Network, eventually

_PORT = 2222


class Board:
    on = "ssh:board"

    def __init__(self, packages, folder, storage="400m"):
        self.folder, self.network, self.tools = folder, Network(), folder / "bin"
        for made in (self.tools, folder / "home"):
            made.mkdir(parents=True)
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        self._write_settings()
        script = f"""
            mount -t tmpfs none /run && mkdir /run/sshd && mount --bind passwd /etc/passwd &&
            mount -t tmpfs -o size={storage} none home && echo 'echo Welcome aboard' > home/.bashrc &&
            exec {shlex.quote(str(packages / "usr/sbin/sshd"))} -D -e -f "$PWD/sshd_config\""""
        (libraries,) = (packages / "usr/lib").glob("*-linux-gnu")
        environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": str(libraries)}
        self.sshd = self.network.start("unshare", "-m", "sh", "-c", script, cwd=folder, env=environment)
        eventually(lambda: self.network.listens(_PORT), "sshd")

    def _write_settings(self):
        folder = self.folder
        client = self.network.command(shutil.which("ssh"), "-F", folder / "ssh_config")
        files = {
            "passwd": f"root:x:0:0::{folder}/home:/bin/bash\nsshd:x:105:65534::/run/sshd:/usr/sbin/nologin",
            "sshd_config": f"ListenAddress 127.0.0.1:{_PORT}\nHostKey {folder}/host\n"
            f"AuthorizedKeysFile {folder}/user.pub\n"
            "StrictModes no\nUsePAM no\nPasswordAuthentication no\nPidFile none\n"
            f"SetEnv TMPDIR={folder}/home\nKexAlgorithms curve25519-sha256",
            "ssh_config": f"Host board\nHostName 127.0.0.1\nPort {_PORT}\nUser root\nIdentityFile {folder}/user\n"
            f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known_hosts",
            "known_hosts": f"[127.0.0.1]:{_PORT} {(folder / 'host.pub').read_text()}",
            "bin/ssh": f'#!/bin/sh\nexec {shlex.join(client)} "$@"',
        }
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")
        (self.tools / "ssh").chmod(0o755)

    def unplug(self):
        """Each connection has an sshd of its own."""
        for pid in self.network.processes("sshd"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self):
        self.unplug()
        self.network.close()
