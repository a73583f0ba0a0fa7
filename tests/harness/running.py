import json
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from harness.bundles import small_bundle
from harness.command import COMMAND
from harness.rigs.network import eventually


def child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def is_gone(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def _heed_signals():
    """A job in the background inherits that Ctrl-C is ignored, and one under nohup that a hang-up is."""
    for sign in (signal.SIGINT, signal.SIGHUP):
        signal.signal(sign, signal.SIG_DFL)


class Running:
    """`edgekit bench` in the middle of a long timing."""

    def __init__(self, device, *flags, bundle=None, program="edgekit-harness"):
        on, folder = device.on if device else "local", (bundle or small_bundle()).path
        arguments = ["bench", folder, "--on", on, "--duration", "10m", "--meter", "none", "--json", *flags]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [*COMMAND, *arguments], stdout=pipe, stderr=pipe, text=True, preexec_fn=_heed_signals
        )
        assert any(line.startswith("Timing") for line in self.process.stderr)
        (self.harness,) = device.network.processes(program) if device else [child_of(self.process.pid)]

    def harness_is_gone(self):
        return is_gone(self.harness)

    def failure(self, status):
        printed, log = self.process.communicate(timeout=90)
        assert "Traceback" not in log and self.process.returncode == status
        eventually(self.harness_is_gone, "the harness to end")
        assert set(json.loads(printed)) == {"error", "hint", "exit_status"}
        return json.loads(printed)["error"]
