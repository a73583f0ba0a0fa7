"""Builds and runs what an SDK holds."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from filelock import FileLock

from edgekit.runtime.cache import cache_folder

PROGRAMS = Path(__file__).parents[1] / "programs"
STRICT = "-Wall -Wextra -Werror"


def run_program(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cmake(source, build, *flags):
    run_program("cmake", "-S", source, "-B", build, f"-DCMAKE_C_FLAGS={STRICT}", "-DCMAKE_BUILD_TYPE=Debug", *flags)
    run_program("cmake", "--build", build)


def build_once(name, build):
    """A folder that all of pytest's workers share."""
    folder = cache_folder() / "sdk tests" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            build(folder)
            (folder / "done").touch()
    return folder


def code_block(sdk, language):
    return re.search(rf"```{language}\n(.*?)```", (sdk / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]


def facts(printed):
    """The programs print lines of `name=value`."""
    return dict(line.split("=", 1) for line in printed.splitlines() if re.match(r"[\w -]+=", line))


def numbers(text):
    return np.array(text.split(), float)


def import_wheel(sdk, monkeypatch):
    """A Python SDK's package, in this process. Its name must be one that no other test uses."""
    (wheel,) = sdk.path.glob("*.whl")
    shutil.unpack_archive(wheel, site := Path("site").absolute(), "zip")
    monkeypatch.setattr(sys, "path", [str(site), *sys.path])
    return import_module(sdk.manifest.name)
