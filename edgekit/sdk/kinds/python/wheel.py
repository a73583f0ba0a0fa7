"""A folder as a wheel, with the same bytes each time."""

import base64
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path

from edgekit import __version__
from edgekit.bundle.folder import checksums
from edgekit.sdk.folder import Folder
from edgekit.sdk.kinds import SdkRequest


def wheel_of(inside: Folder, request: SdkRequest, requirements: Iterable[str], description: str, wheel: Path) -> None:
    info = f"{request.name}-{request.version}.dist-info"
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {request.name}",
        f"Version: {request.version}",
        "Requires-Python: >=3.11",
    ]
    fields += [
        *(f"Requires-Dist: {requirement}" for requirement in requirements),
        "Description-Content-Type: text/markdown",
    ]
    inside.write(f"{info}/METADATA", "\n".join([*fields, "", description]))
    tags = f"Wheel-Version: 1.0\nGenerator: edgekit {__version__}\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    inside.write(f"{info}/WHEEL", tags)
    digests = checksums(inside.path)
    rows = [
        f"{name},sha256={_base64(digest)},{(inside.path / name).stat().st_size}\n" for name, digest in digests.items()
    ]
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
