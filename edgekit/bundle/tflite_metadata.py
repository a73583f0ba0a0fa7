"""TFLite's standard metadata: a FlatBuffer in one of the model's buffers, and a zip of label files after the model.

Field numbers are those of `metadata_schema.fbs` in MediaPipe, and of TFLite's `schema.fbs`.
"""

import io
import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.flat_tables import Buffer, Fields, FlatTable, OldOffset, pack_root, root
from edgekit.tensors import size_text

MOST_BYTES = 16_000_000  # of the metadata, and of all its labels together

_KEY, _IDENTIFIER, _LABELS = "TFLITE_METADATA", b"M001", "labels.txt"
_MOST_LISTED = slice(64)  # of a tensor's files and process units, and of a model's kinds of metadata
_MOST_TENSORS = 256  # on each side

_MODEL_VERSION, _MODEL_SUBGRAPHS, _MODEL_BUFFERS, _MODEL_METADATA = 0, 2, 4, 6
_GRAPH_INPUTS, _GRAPH_OUTPUTS = 1, 2
_BUFFER_DATA, _BUFFER_OFFSET, _BUFFER_SIZE = range(3)
_NAME, _DESCRIPTION, _SUBGRAPHS, _PARSER_VERSION = 0, 1, 3, 7
_INPUTS, _OUTPUTS = 2, 3
_CONTENT, _UNITS, _STATS, _FILES = range(3, 7)
_KIND, _MEMBER, _RANGE = range(3)  # of a union, and of the content around it
_FILE_TYPE, _AXIS_LABELS, _VALUE_LABELS = 2, 2, 3
_FEATURE, _IMAGE, _BOXES, _AUDIO = range(1, 5)
_NORMALISATION, _CALIBRATION, _THRESHOLD = range(1, 4)
_RGB, _GREY, _BOUNDARIES = 1, 2, 1


class _UnreadableError(Exception):
    """Its text says why."""


def edge_tensors(content: Buffer) -> tuple[list[int], list[int]]:
    """The numbers of the main subgraph's inputs and outputs, in the order that metadata lists them in."""
    graph = _item(root(content), _MODEL_SUBGRAPHS, 0)
    return graph.vector(_GRAPH_INPUTS, "<i4").tolist(), graph.vector(_GRAPH_OUTPUTS, "<i4").tolist()


def write_with_metadata(content: bytes, metadata: ModelMetadata, file: Path) -> None:
    """`content` is a model that has none yet. Its bytes stay as they are, behind a new root table."""
    model = root(content)
    buffers = [OldOffset(buffer.start) for buffer in model.tables(_MODEL_BUFFERS)]
    fields = model.fields({_MODEL_VERSION: "<u4"}) | {
        _MODEL_BUFFERS: [*buffers, {_BUFFER_DATA: np.frombuffer(_pack(metadata), np.uint8)}],
        _MODEL_METADATA: [{0: _KEY, 1: np.uint32(len(buffers))}],
    }
    with file.open("wb") as stream:
        stream.writelines((pack_root(fields, content[4:8]), content))
        if labels := next((tensor.labels for tensor in metadata.outputs if tensor.labels), None):
            entry = zipfile.ZipInfo(_LABELS)  # with a fixed date, and stored, since MediaPipe reads it in place
            entry.create_system, entry.external_attr = 3, 0o644 << 16  # the same on every system
            with zipfile.ZipFile(stream, "w") as archive:
                archive.writestr(entry, "".join(f"{label}\n" for label in labels))


def _pack(metadata: ModelMetadata) -> bytes:
    """A reader refuses a version that is newer than itself, so it names the oldest that will do."""
    version = "1.3.0" if any(tensor.content == "audio" for tensor in metadata.inputs) else "1.0.0"
    subgraph = {_INPUTS: [*map(_tensor_fields, metadata.inputs)], _OUTPUTS: [*map(_tensor_fields, metadata.outputs)]}
    return pack_root({_NAME: metadata.name, _SUBGRAPHS: [subgraph], _PARSER_VERSION: version}, _IDENTIFIER)


def _union(kind: int, member: Fields) -> Fields:
    return {_KIND: np.uint8(kind), _MEMBER: member}


def _tensor_fields(tensor: TensorMetadata) -> Fields:
    fields: Fields = {_NAME: tensor.name, _DESCRIPTION: tensor.description, _CONTENT: _content_fields(tensor)}
    if tensor.row_axes is not None:
        fields[_CONTENT][_RANGE] = dict.fromkeys((0, 1), np.int32(tensor.row_axes))
    if tensor.mean:
        mean, std = (np.array(x, np.float32) for x in np.broadcast_arrays(tensor.mean, tensor.std))
        fields[_UNITS] = [_union(_NORMALISATION, {0: mean, 1: std})]
        fields[_STATS] = {0: (255 - mean) / std, 1: (0 - mean) / std}
    if tensor.min_score is not None:
        fields.setdefault(_UNITS, []).append(_union(_THRESHOLD, {0: np.float32(tensor.min_score)}))
    if tensor.labels:
        kind = _VALUE_LABELS if tensor.labels_values else _AXIS_LABELS
        fields[_FILES] = [{_NAME: _LABELS, _FILE_TYPE: np.int8(kind)}]
    return fields


def _content_fields(tensor: TensorMetadata) -> Fields:
    match tensor.content:
        case "rgb" | "grey":
            return _union(_IMAGE, {0: np.int8(_RGB if tensor.content == "rgb" else _GREY)})
        case "audio":
            return _union(_AUDIO, {0: np.uint32(tensor.sample_rate or 0), 1: np.uint32(tensor.channels)})
        case "boxes":
            corners = np.array(tensor.corners, np.uint32)
            return _union(_BOXES, {0: corners, 1: np.int8(_BOUNDARIES), 2: np.int8(tensor.in_pixels)})
    return _union(_FEATURE, {})


def read_metadata(content: bytes) -> ModelMetadata:
    """Empty if the model has none. A model runs without it, so what is damaged is left out, and named in `faults`."""
    try:
        model = root(content)
        if not (own := _find_buffer(model)) or not own.tables(_SUBGRAPHS, slice(1)):
            return ModelMetadata()
        (graph,), (described,) = model.tables(_MODEL_SUBGRAPHS, slice(1)), own.tables(_SUBGRAPHS, slice(1))
        labels, sides = _LabelFiles(content), []
        for listed, side in ((_INPUTS, _GRAPH_INPUTS), (_OUTPUTS, _GRAPH_OUTPUTS)):
            tensors = described.tables(listed, slice(_MOST_TENSORS + 1))
            if len(tensors) > _MOST_TENSORS:
                raise _UnreadableError(f"describes more than {_MOST_TENSORS} tensors")
            if len(tensors) not in (0, len(graph.vector(side, "<i4"))):
                raise _UnreadableError("describes other tensors than the model has")
            sides.append(tuple(_read_tensor(tensor, labels) for tensor in tensors))
        return ModelMetadata(own.text(_NAME), sides[0], sides[1], tuple(labels.faults))
    except (ValueError, KeyError, OverflowError, _UnreadableError) as error:
        reason = error if isinstance(error, _UnreadableError) else "is damaged"
        return ModelMetadata(faults=(f"the file's metadata was not used, since it {reason}",))


def _item(table: FlatTable, field: int, index: int) -> FlatTable:
    (item,) = table.tables(field, slice(index, index + 1))
    return item


def _find_buffer(model: FlatTable) -> FlatTable | None:
    if not (entry := next((x for x in model.tables(_MODEL_METADATA, _MOST_LISTED) if x.text(0) == _KEY), None)):
        return None
    buffer = _item(model, _MODEL_BUFFERS, entry.number(1, "<u4"))
    data = buffer.vector(_BUFFER_DATA, "u1")
    if (offset := buffer.number(_BUFFER_OFFSET, "<u8")) > 1:  # it lies after the FlatBuffer
        data = np.frombuffer(model.file, np.uint8, buffer.number(_BUFFER_SIZE, "<u8"), offset)
    if len(data) > MOST_BYTES:
        raise _UnreadableError(f"takes more than {size_text(MOST_BYTES)}")
    if data[4:8].tobytes() != _IDENTIFIER:
        raise _UnreadableError("is of an unknown version")
    return root(data.tobytes())


def _members(unions: Sequence[FlatTable]) -> dict[int, FlatTable]:
    return {each.number(_KIND, "u1"): each.table(_MEMBER) for each in reversed(unions) if each.has(_MEMBER)}


def _read_tensor(table: FlatTable, labels: "_LabelFiles") -> TensorMetadata:
    content = _members([table.table(_CONTENT)] if table.has(_CONTENT) else [])
    units = _members(table.tables(_UNITS, _MOST_LISTED))
    tensor = TensorMetadata(table.text(_NAME), table.text(_DESCRIPTION), is_calibrated=_CALIBRATION in units)
    if image := content.get(_IMAGE):
        tensor = replace(tensor, content="grey" if image.number(0, "i1") == _GREY else "rgb")
    if table.has(_CONTENT) and table.table(_CONTENT).has(_RANGE):
        first, last = (table.table(_CONTENT).table(_RANGE).number(field, "<i4") for field in (0, 1))
        tensor = replace(tensor, row_axes=first if first == last else None)
    if audio := content.get(_AUDIO):
        rate, channels = audio.number(0, "<u4"), audio.number(1, "<u4")
        tensor = replace(tensor, content="audio", sample_rate=rate or None, channels=channels or 1)
    if boxes := content.get(_BOXES):
        corners = tuple(boxes.vector(0, "<u4")[:5].tolist()) or (0, 1, 2, 3)
        corners = corners if boxes.number(1, "i1") == _BOUNDARIES and sorted(corners) == [0, 1, 2, 3] else ()
        tensor = replace(tensor, content="boxes", corners=corners, in_pixels=bool(boxes.number(2, "i1")))
    if scaling := units.get(_NORMALISATION):
        mean, std = (_decimals(scaling.vector(field, "<f4")[_MOST_LISTED]) for field in (0, 1))
        tensor = replace(tensor, mean=mean or (0.0,), std=std or (1.0,))
        if 0 in tensor.std or len({len(tensor.mean), len(tensor.std)} - {1}) > 1:
            raise _UnreadableError("gives a mean and a std that cannot be applied")
    if threshold := units.get(_THRESHOLD):
        tensor = replace(tensor, min_score=_decimals([np.float32(threshold.number(0, "<f4"))])[0])
    for file in table.tables(_FILES, _MOST_LISTED):  # any after the first are translations
        if (kind := file.number(_FILE_TYPE, "i1")) in (_AXIS_LABELS, _VALUE_LABELS):
            return replace(tensor, labels=labels.read(file.text(_NAME)), labels_values=kind == _VALUE_LABELS)
    return tensor


def _decimals(numbers: Any) -> tuple[float, ...]:
    """As their author wrote them: 58.395, and not 58.39500045776367."""
    if not all(map(math.isfinite, numbers)):
        raise ValueError("not a number")
    return tuple(float(str(number)) for number in numbers)


class _LabelFiles:
    """They are read into memory, so their names are never paths."""

    def __init__(self, content: bytes) -> None:
        self._content, self._room = content, MOST_BYTES
        self._archive: zipfile.ZipFile | None = None
        self.faults: list[str] = []

    def read(self, name: str) -> tuple[str, ...]:
        try:
            text = self._unzip(name).decode("utf-8-sig")
        except _UnreadableError as error:
            return self._leave_out(str(error))
        except UnicodeDecodeError:
            return self._leave_out("are not in UTF-8")
        except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OverflowError):
            return self._leave_out("are missing from its end, or damaged")
        lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
        return tuple(line.replace("\r", " ") for line in lines) if text.strip() else ()

    def _unzip(self, name: str) -> bytes:
        self._archive = self._archive or zipfile.ZipFile(io.BytesIO(self._content))
        entry = self._archive.getinfo(name)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
            raise _UnreadableError("are compressed in an unusual way")
        if entry.file_size > self._room:
            raise _UnreadableError(f"take more than {size_text(MOST_BYTES)}")
        self._room -= entry.file_size
        with self._archive.open(entry) as stream:
            return stream.read(entry.file_size + 1)

    def _leave_out(self, reason: str) -> tuple[()]:
        self.faults.append(f"the file's labels were not used, since they {reason}")
        return ()
