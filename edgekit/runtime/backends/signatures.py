"""From Python, LiteRT prepares every signature of a file, each with its own packed weights. So it is shown only one."""

import mmap
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ai_edge_litert.schema_py_generated import Model

_SUBGRAPHS, _SIGNATURES, _OPERATORS = 8, 18, 10  # places in the vtables of a model, and of a subgraph
_WORD = 4  # bytes


@contextmanager
def signature_as_file(file: Path, entry: str | None) -> Iterator[Path]:
    """A file in which this signature is the first subgraph, and the others have no operators."""
    if not (changes := _find_changes(file, entry) if entry else {}):
        yield file
        return
    with TemporaryDirectory(prefix="edgekit-") as folder:
        with shutil.copyfile(file, Path(folder, file.name)).open("r+b") as copy:
            for position, word in changes.items():
                copy.seek(position)
                copy.write(word.to_bytes(_WORD, "little"))
        yield Path(folder, file.name)


def _find_changes(file: Path, entry: str) -> dict[int, int]:
    """The word to write at each position."""
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model = Model.GetRootAs(content)
        signatures = map(model.SignatureDefs, range(model.SignatureDefsLength()))
        indices = {signature.SignatureKey().decode(): signature.SubgraphIndex() for signature in signatures}
        if (own := indices.pop(entry, None)) is None:
            raise RuntimeError(f"the model lacks the signature `{entry}`")
        if not indices and not own:
            return {}
        others = (other for other in map(model.Subgraphs, {*indices.values()} - {own}) if other.OperatorsLength())
        changes = {_find_vector(other, _OPERATORS) - _WORD: 0 for other in others}
        changes[_find_vector(model, _SIGNATURES) - _WORD] = 0
        for index, moved in ((0, own), (own, 0)):  # it delegates nothing if the first has no operators
            slot = _find_vector(model, _SUBGRAPHS) + _WORD * index
            changes[slot] = model.Subgraphs(moved)._tab.Pos - slot
        return changes


def _find_vector(table: Any, field: int) -> int:
    """Where its items start. Their count is the word before."""
    return table._tab.Vector(table._tab.Offset(field))
