"""The version of each operator that first took integers. Runtimes accept one that is too low."""

from edgekit.graph.quant_params import QuantParams

_AT_8_AND_16_BITS = {
    "ADD": (2, 4),
    "BATCH_MATMUL": (2, 3),
    "CONCATENATION": (2, 3),
    "CONV_2D": (3, 4),
    "DEPTHWISE_CONV_2D": (3, 5),
    "DEPTH_TO_SPACE": (2, 2),
    "FULLY_CONNECTED": (4, 7),
    "LEAKY_RELU": (1, 2),
    "LOGISTIC": (2, 3),
    "MAX_POOL_2D": (2, 3),
    "MEAN": (2, 3),
    "MUL": (2, 4),
    "PAD": (2, 3),
    "RELU": (2, 3),
    "RELU6": (2, 3),
    "RESIZE_NEAREST_NEIGHBOR": (2, 4),
    "SLICE": (2, 4),
    "SOFTMAX": (2, 3),
    "STRIDED_SLICE": (2, 2),
    "SUB": (2, 5),
    "TANH": (2, 3),
    "TRANSPOSE": (2, 5),
    "TRANSPOSE_CONV": (2, 3),
}


def integer_version(code: str, grid: QuantParams) -> int:
    return _AT_8_AND_16_BITS.get(code, (1, 1))[grid.dtype.itemsize - 1]
