"""The real command, in a process of its own."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "edgekit"]


def edgekit_command(*arguments, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    return done
