"""Fetches a vendor's release once, and unpacks the libraries in archives."""

import http.client
import logging
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from edgekit.bundle.folder import checksum
from edgekit.errors import InputError, MachineError
from edgekit.runtime.cache import cache_folder, fill_cache_once

_TIMEOUT_S = 30
_GLIBC_MINORS = (35, 34, 31, 28, 27, 17)
_BY_HAND = "download it yourself and name it with `--libraries`"
_log = logging.getLogger(__name__)


def unpack_archive(archive: Path) -> Path:
    def unpack(folder: Path) -> None:
        try:
            with zipfile.ZipFile(archive) as opened:
                opened.extractall(folder, [name for name in opened.namelist() if ".so" in Path(name).suffixes])
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            hint = "name a folder, or a whole `.zip`, `.aar` or `.whl`"
            raise InputError(f"`{archive}` is not a zip archive, or is damaged", hint) from error

    return fill_cache_once(f"libraries/{checksum(archive)[:24]}", unpack)


def fetch_archive(url: str) -> Path:
    name = url.rpartition("/")[2]
    if mirror := os.environ.get("EDGEKIT_MIRROR"):
        url = f"{mirror.rstrip('/')}/{name}"

    def download(folder: Path) -> None:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response, (folder / name).open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise MachineError(f"could not fetch {url}: {error}", _BY_HAND) from error

    return _fetch_once(name, download)


def fetch_wheel(package: str, version: str, machine: str) -> Path:
    """Through pip, which knows the user's index and proxy."""

    def download(folder: Path) -> None:
        platforms = [f"manylinux_2_{minor}_{machine}" for minor in _GLIBC_MINORS] + [f"manylinux2014_{machine}"]
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        command += [f"--timeout={_TIMEOUT_S}", "--no-input"]
        command += [*(f"--platform={name}" for name in platforms), "--python-version=3.11", f"--dest={folder}"]
        done = subprocess.run([*command, f"{package}=={version}"], capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise MachineError(f"could not fetch the {machine} wheel of {package} {version}: {cause}", _BY_HAND)

    return _fetch_once(f"{package}-{version}-{machine}.whl", download)


def _fetch_once(name: str, download: Callable[[Path], None]) -> Path:
    def fill(folder: Path) -> None:
        _log.info("Fetching %s", name)
        download(folder)
        (file,) = folder.iterdir()
        if not zipfile.is_zipfile(file):
            raise MachineError(f"what was fetched as `{name}` is not a whole archive", f"try again, or {_BY_HAND}")
        _check_hash_is_unchanged(name, checksum(file))

    (file,) = fill_cache_once(f"downloads/{name}", fill).iterdir()
    return unpack_archive(file)


def _check_hash_is_unchanged(name: str, digest: str) -> None:
    record = cache_folder() / "hashes" / f"{name}.sha256"
    if not record.exists():
        record.parent.mkdir(exist_ok=True)
        record.write_text(f"{digest}\n")
    if record.read_text().strip() != digest:
        hint = f"if you trust the new one, delete `{record}`"
        raise MachineError(f"`{name}` is not the file that was first fetched under that name", hint)
