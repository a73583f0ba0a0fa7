"""Finds the sample files that a folder, a list or a single path stands for."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

from edgekit.documents import read_text
from edgekit.errors import InputError, some_of
from edgekit.paths import printable, user_path

SampleKind = Literal["arrays", "images", "audio"]
_SUFFIXES: dict[SampleKind, str] = {
    "arrays": "npz npy",
    "images": "png apng jpg jpeg jpe jfif mpo webp avif avifs bmp dib gif tif tiff jp2 j2k j2c jpc jpf jpx pbm pgm ppm "
    "pnm pfm tga icb vda vst pcx dcx qoi psd sgi rgb rgba bw ras dds ico cur icns xbm xpm im msp blp fli flc pcd pxr",
    "audio": "wav wave flac mp3 mp2 ogg oga opus aif aiff aifc au snd caf w64 rf64 sph nist voc",
}
KINDS = {f".{suffix}": kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_LISTS = (".txt", ".lst", ".list", "")
_READABLE = (
    "samples are .npz or .npy files, images such as .png, .jpg and .tif, or audio such as .wav, .flac and .mp3, "
    "in a folder or listed in a .txt file"
)


class SampleFile(NamedTuple):
    path: Path
    alias: str = ""  # what messages call a temporary file

    @property
    def kind(self) -> SampleKind | None:
        return KINDS.get(self.path.suffix.lower())

    def __str__(self) -> str:
        return self.alias or f"`{printable(self.path)}`"


@dataclass(frozen=True)
class SampleFiles:
    files: tuple[SampleFile, ...]
    ordered: bool  # the user chose their order, so labels may go by position
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        first = self.files[0]
        if other := next((file for file in self.files if file.kind != first.kind), None):
            message = f"the samples mix {first.kind}, such as {first}, with {other.kind}, such as {other}"
            raise InputError(message, "keep one kind in the folder, or list the files to use in a .txt file")

    @property
    def kind(self) -> SampleKind | None:
        return self.files[0].kind

    @classmethod
    def find(cls, path: Path) -> "SampleFiles":
        if path.is_dir():
            return _find_in_folder(path)
        if not path.exists():
            raise InputError(f"the samples `{path}` do not exist", f"check the path; {_READABLE}")
        return _read_listing(path) if path.suffix.lower() in _LISTS else cls((sample_file(path),), ordered=True)


def sample_file(path: Path) -> SampleFile:
    if not SampleFile(path).kind:
        raise InputError(f"`{path}` is not a kind of sample that edgekit reads", _READABLE)
    return SampleFile(path)


def some_names(names: Sequence[str]) -> str:
    """The first few of some file names, for a note."""
    return some_of(f"`{printable(name)}`" for name in names)


def _find_in_folder(folder: Path) -> SampleFiles:
    files, strays = [], []
    for path in sorted(_walk(folder)):
        if SampleFile(path).kind and not _is_hidden(path.name):
            files.append(SampleFile(path))
        else:
            strays.append(path.relative_to(folder).as_posix())
    strays.sort(key=_is_hidden)  # a photo in an unread format matters more than a hidden file
    if not files:
        raise InputError(f"`{folder}` holds no samples" + (f", only {some_names(strays)}" if strays else ""), _READABLE)
    notes = (f"skipped among the samples, as hidden or of another kind: {some_names(strays)}",) if strays else ()
    return SampleFiles(tuple(files), len(files) == 1, notes)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk(folder: Path) -> Iterator[Path]:
    """Every file, and each hidden folder in place of its files."""

    def unreadable(error: OSError) -> NoReturn:
        raise InputError(f"cannot read `{error.filename}`: {error.strerror}", "check its permissions") from error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := Path(parent).resolve()) in seen:  # a link back
            folders.clear()
            continue
        seen.add(real)
        yield from (Path(parent, name) for name in (*files, *filter(_is_hidden, folders)))
        folders[:] = sorted(name for name in folders if not _is_hidden(name))


def parse_path(text: str) -> Path:
    """A path from a text file, which may have been written on Windows or pasted with its quotes."""
    return user_path(text.strip().strip('"').replace("\\", "/"))


def _read_listing(listing: Path) -> SampleFiles:
    files = []
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        if not line.strip():
            continue
        path = listing.parent / parse_path(line)
        if os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on a line too long to be a name
            files.append(sample_file(path))
        elif not line.lstrip().startswith("#"):
            hint = "write one path a line, relative to the list's own folder; labels go in `--labels`"
            raise InputError(f"{listing}:{number}: there is no file `{path}`", hint)
    if not files:
        raise InputError(f"`{listing}` lists no files", "write one path a line")
    repeated = [file.path.name for file, times in Counter(files).items() if times > 1]
    note = f"listed more than once, so the check may see what calibration saw: {some_names(repeated)}"
    return SampleFiles(tuple(files), True, (note,) if repeated else ())
