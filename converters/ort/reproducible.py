"""Makes a `.ort` file reproducible. Runs in a child process.

ONNX Runtime writes its table of kernel types in the order of a hash map that is seeded anew in each process. That
table is written last, so the model before it can be kept as it is and the table written again in sorted order.
"""

import struct
from collections.abc import Callable, Iterable
from typing import Any

import flatbuffers
from onnxruntime.tools.ort_format_model.ort_flatbuffers_py.fbs import InferenceSession

_LARGEST_ALIGNMENT = 64


def _items(item: Callable[[int], Any], count: int, key: str) -> list[Any]:
    return sorted(map(item, range(count)), key=lambda table: getattr(table, key)())


def _table(builder: Any, *fields: int) -> int:
    builder.StartObject(len(fields))
    for slot, field in enumerate(fields):
        builder.PrependUOffsetTRelativeSlot(slot, field, 0)
    return builder.EndObject()


def _vector(builder: Any, tables: Iterable[int]) -> int:
    offsets = list(tables)
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _argument(builder: Any, argument: Any) -> int:
    builder.StartObject(2)
    builder.PrependInt8Slot(0, argument.ArgType(), 0)
    builder.PrependUint32Slot(1, argument.Index(), 0)
    return builder.EndObject()


def _type_entry(builder: Any, entry: Any) -> int:
    arguments = _vector(builder, (_argument(builder, entry.Args(index)) for index in range(entry.ArgsLength())))
    return _table(builder, builder.CreateString(entry.KernelTypeStr()), arguments)


def _operator_entry(builder: Any, entry: Any) -> int:
    types = _items(entry.KernelTypeStrArgs, entry.KernelTypeStrArgsLength(), "KernelTypeStr")
    name = builder.CreateString(entry.OpId())
    return _table(builder, name, _vector(builder, (_type_entry(builder, each) for each in types)))


def in_sorted_order(content: bytes) -> memoryview:
    session = InferenceSession.InferenceSession.GetRootAs(content)
    model, resolver = session.Model()._tab.Pos, session.KernelTypeStrResolver()
    (to_vtable,) = struct.unpack_from("<i", content, model)
    kept = memoryview(content)[min(model, model - to_vtable) :]

    builder = flatbuffers.Builder(len(content) + 4096)  # it fills from the end, and counts offsets from there
    builder.head -= len(kept)
    builder.Bytes[builder.head :] = kept
    builder.minalign = _LARGEST_ALIGNMENT
    operators = _items(resolver.OpKernelTypeStrArgs, resolver.OpKernelTypeStrArgsLength(), "OpId")
    table = _table(builder, _vector(builder, (_operator_entry(builder, entry) for entry in operators)))
    root = _table(builder, builder.CreateString(session.OrtVersion()), len(content) - model, 0, table)
    builder.Finish(root, file_identifier=b"ORTM")
    return memoryview(builder.Bytes)[builder.Head() :]
