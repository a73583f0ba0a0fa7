"""MNN has no quantized table, so one is held as bytes, and only the rows that are read become floats."""

import numpy as np

from edgekit.graph.builder import Builder
from edgekit.graph.ir import FLOAT, Node, Value
from edgekit.graph.quant_params import quantize_weights


def rows_from_levels(b: Builder, gather: Node, indices: Value) -> Value:
    grid, last, columns = gather["weights"], indices.rank, gather.output.shape[-1]
    offset = 2 ** (grid.bits - 1)  # MNN casts only unsigned bytes alike on every CPU
    table = quantize_weights(gather).view(np.uint8) + np.uint8(offset)
    if grid.bits == 4:  # a row's first half goes in the high bits
        high, low = np.split(np.pad(table, ((0, 0), (0, columns % 2))), 2, axis=1)
        table = high << 4 | low
    settings = {"axis": 0, "wraps": gather["wraps"]}
    rows = b.cast(b.op("Gather", b.constant(table), indices, **settings), FLOAT)
    if grid.bits == 4:
        first = b.op("Floor", b.mul(rows, 1 / 16))
        rows = b.concat([first, b.sub(rows, b.mul(first, 16))], last)
        rows = b.slice(rows, last, range(columns)) if columns % 2 else rows
    steps = b.op("Gather", b.constant(grid.scales[:, None]), indices, **settings, fp32=True)
    return b.mul(b.sub(rows, offset), steps)
