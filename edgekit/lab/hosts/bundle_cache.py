"""A worker's cache of bundles. Each is named after its digest, so that none is sent twice."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from edgekit.bundle import open_bundle
from edgekit.bundle.folder import MANIFEST, checksum, read_manifest
from edgekit.errors import InputError
from edgekit.runtime.cache import cache_folder, fill_cache_once

Chunk = tuple[str, bytes]  # a file's name in the bundle, and its next bytes

_CHUNK_BYTES = 4 * 2**20
_KEPT_S = 14 * 24 * 3600


def bundle_digest(folder: Path) -> str:
    return checksum(folder / MANIFEST)


def read_chunks(folder: Path) -> Iterator[Chunk]:
    """Only what the manifest lists, and only inside the bundle."""
    for name in (MANIFEST, *read_manifest(folder).checksums):
        if (file := folder / name).is_file() and ".." not in Path(name).parts and not Path(name).anchor:
            with file.open("rb") as stream:
                yield name, stream.read(_CHUNK_BYTES)
                while data := stream.read(_CHUNK_BYTES):
                    yield name, data


def cache_path(digest: str) -> Path:
    return cache_folder() / "lab" / digest


def is_cached(digest: str) -> bool:
    """A damaged copy is deleted."""
    try:
        open_bundle(cache_path(digest)).path.touch()
    except InputError:
        shutil.rmtree(cache_path(digest), ignore_errors=True)
        return False
    return True


def receive_chunk(upload: str, chunk: Chunk) -> None:
    name, data = chunk
    file = cache_path(f"partial-{upload}") / name
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as stream:
        stream.write(data)


def commit_upload(upload: str, digest: str) -> None:
    """Move a complete upload into the cache, and delete the bundles that have long been unused."""
    arrived = cache_path(f"partial-{upload}")
    try:
        if bundle_digest(open_bundle(arrived).path) != digest:
            raise InputError("the bundle has changed since the run began", "run the plan again")
        fill_cache_once(
            f"lab/{digest}", lambda folder: [entry.rename(folder / entry.name) for entry in list(arrived.iterdir())]
        )
    finally:
        shutil.rmtree(arrived, ignore_errors=True)
    for folder in arrived.parent.iterdir():
        if folder.stat().st_mtime < time.time() - _KEPT_S:
            shutil.rmtree(folder, ignore_errors=True)
