"""Zips a folder as a wheel, with the same bytes each time."""

import base64
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from edgekit import __version__
from edgekit.bundle.folder import checksums
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds import SdkRequest


def write_wheel(wheel: Path, inside: Folder, request: SdkRequest, requirements: Iterable[str], readme: str) -> None:
    info = f"{request.name}-{request.version}.dist-info"
    head = f"Metadata-Version: 2.1\nName: {request.name}\nVersion: {request.version}\nRequires-Python: >=3.11\n"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
    inside.write(f"{info}/METADATA", f"{head}{needs}Description-Content-Type: text/markdown\n\n{readme}")
    tags = f"Wheel-Version: 1.0\nGenerator: edgekit {__version__}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    inside.write(f"{info}/WHEEL", tags)
    digests = checksums(inside.path)
    sizes = {name: (inside.path / name).stat().st_size for name in digests}
    rows = [f"{name},sha256={_base64(digest)},{sizes[name]}\n" for name, digest in digests.items()]
    inside.write(f"{info}/RECORD", "".join([*rows, f"{info}/RECORD,,\n"]))
    wheel.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name in (*digests, f"{info}/RECORD"):
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
            entry.file_size = (inside.path / name).stat().st_size  # tells it whether the entry needs 64 bits
            with (inside.path / name).open("rb") as source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target)


def _base64(digest: str) -> str:
    return base64.urlsafe_b64encode(bytes.fromhex(digest)).decode().rstrip("=")
