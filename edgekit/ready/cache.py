"""Keeps wrapped files in the user's cache. Equal files and options give the same bundle, which a lab relies on."""

import hashlib
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from edgekit import __version__
from edgekit.bundle import AnyBundle, open_bundle
from edgekit.bundle.common import BaseManifest
from edgekit.bundle.folder import MANIFEST, checksums
from edgekit.errors import InputError
from edgekit.runtime.backends import this_machine
from edgekit.runtime.cache import cache_folder, fill_cache_once

FORMAT_WITHOUT_ACCURACY = 2
_KEPT_S = 14 * 24 * 3600


def write_manifest(folder: Path, manifest: BaseManifest) -> None:
    """There is no report, since nothing was converted or compared."""
    content = manifest.model_copy(update={"checksums": checksums(folder)}).to_json()
    (folder / MANIFEST).write_text(content, encoding="utf-8")


def cached_bundle(facts: object, fill: Callable[[Path], object]) -> AnyBundle:
    """`facts` are all that decides what `fill` writes. Bundles that have long been unused are deleted."""
    name = "ready/" + hashlib.sha256(repr((facts, __version__, this_machine())).encode()).hexdigest()[:32]
    folder = cache_folder() / name
    if folder.is_dir():
        with suppress(InputError, OSError):
            folder.touch()
            return open_bundle(folder)
        shutil.rmtree(folder, ignore_errors=True)
    bundle = open_bundle(fill_cache_once(name, fill))
    for other in folder.parent.iterdir():
        with suppress(OSError):  # another process may be at it too
            if other.stat().st_mtime < time.time() - _KEPT_S:
                shutil.rmtree(other)
    return bundle
