"""Reads any ncnn `.param` file. It holds no types and seldom a shape, so its first layers tell what they can."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgekit.converters.ready import FileInfo, FileTensor, Reader, lowest_precision, weights_beside

_MAGIC = "7767517"
_FP16_TAG = 0x01306B47  # before a layer's weights; as a float it is 3e-38
_SIZES = ("2", "11", "1", "0")  # an Input's channels, depth, height and width
_ELEMENTWISE = ("ReLU", "Clip", "Sigmoid", "TanH", "UnaryOp", "BinaryOp", "Eltwise", "Scale", "BatchNorm", "Dropout")
_KEEP_RANK = (*_ELEMENTWISE, "Split", "Noop", "Padding", "Crop", "Slice", "Concat")
_KEEP_BITS = ("Split", "Reshape", "Squeeze", "ExpandDims", "Flatten", "Noop")
_WINDOWED = re.compile(r"(?:(?:Convolution|Deconvolution)(?:DepthWise)?|Pooling)(?:([13])D)?")
_RANKS = {"LSTM": 2, "GRU": 2, "RNN": 2, "MultiHeadAttention": 2, "PixelShuffle": 3, "Reorg": 3, "InstanceNorm": 3}
_INTEGER_KERNELS = ("Convolution", "ConvolutionDepthWise", "InnerProduct")


class _Layer(NamedTuple):
    kind: str
    reads: list[str]
    writes: list[str]
    params: dict[str, str]


def _parse(file: Path) -> list[_Layer]:
    magic, counts, *lines = [line.split() for line in file.read_text("utf-8").splitlines() if line.strip()]
    if magic != [_MAGIC]:
        raise ValueError("it does not begin as one")
    layers = []
    for kind, _, reads, writes, *rest in lines:
        middle, end = int(reads), int(reads) + int(writes)
        layers.append(_Layer(kind, rest[:middle], rest[middle:end], dict(x.partition("=")[::2] for x in rest[end:])))
    if len(layers) < int(counts[0]):
        raise ValueError(f"it has {len(layers)} of its {counts[0]} layers")
    return layers


def _readers_through(layers: Sequence[_Layer], blob: str, passing: Sequence[str]) -> Iterator[_Layer]:
    """The layers whose first operand is the blob, or what such layers make of it. A file lists them in order."""
    reached = {blob}
    for layer in layers:
        if layer.kind in passing and reached.intersection(layer.reads):
            reached.update(layer.writes)
        elif reached.intersection(layer.reads[:1]):
            yield layer


def _rank_taken(layer: _Layer) -> int | None:
    return int(found[1] or 2) + 1 if (found := _WINDOWED.fullmatch(layer.kind)) else _RANKS.get(layer.kind)


def _describe_input(layers: Sequence[_Layer], layer: _Layer) -> FileTensor:
    name, shape = layer.writes[0], tuple(size for key in _SIZES if (size := int(layer.params.get(key, 0))) > 0)
    holds_ids = any(reader.kind == "Embed" for reader in _readers_through(layers, name, _KEEP_BITS))
    rank = len(shape) or next(filter(None, map(_rank_taken, _readers_through(layers, name, _KEEP_RANK))), None)
    return FileTensor(name, np.dtype("int32" if holds_ids else "float32"), None, usual_shape=shape or None, rank=rank)


def _by_number(name: str) -> int:
    """pnnx numbers its blobs `in0` and `out0` onwards, in the original's order."""
    return int(found[1]) if (found := re.fullmatch(r"(?:in|out)(\d+)", name)) else 2**31


def _describe(files: Sequence[Path], signature: str | None) -> FileInfo:
    layers = _parse(files[0])
    inputs = [_describe_input(layers, layer) for layer in layers if layer.kind == "Input"]
    read = {blob for layer in layers for blob in layer.reads}
    written = (blob for layer in layers if layer.kind != "Input" for blob in layer.writes)
    outputs = sorted((blob for blob in written if blob not in read or re.fullmatch(r"out\d+", blob)), key=_by_number)
    words = np.fromfile(files[1], "<u4")
    precision = lowest_precision(
        {
            "int8": any(each.kind in _INTEGER_KERNELS and each.params.get("8", "0") != "0" for each in layers),
            "w8": any(each.kind in ("Embed", "Gemm") and each.params.get("18", "0") != "0" for each in layers),
            "fp16": (words == _FP16_TAG).any(),
        }
    )
    return FileInfo(
        tuple(sorted(inputs, key=lambda tensor: _by_number(tensor.name))),
        tuple(FileTensor(name, np.dtype("float32"), None) for name in outputs),
        precision,
        Counter(layer.kind for layer in layers if layer.kind not in ("Input", "Split")),
    )


READER = Reader(_describe, weights_beside)
