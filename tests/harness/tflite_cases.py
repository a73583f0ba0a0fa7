"""Small TFLite models with the operators and options that edgekit's own converter never writes."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from harness.tflite_net import options

CASES = {}
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
SAME, VALID = 0, 1


def case(function):
    CASES[function.__name__] = function
    return function


@case
def arithmetic(n):
    x, y, positive = n.input(3, 4), n.input(3, 4), n.input(3, 4, between=(0.2, 2))
    unary = [n.op(code, x) for code in ("SQUARE", "RELU_0_TO_1", "ZEROS_LIKE", "LOG_SOFTMAX")]
    binary = [n.op(code, x, y) for code in ("SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "ATAN2")]
    compared = [n.op(code, x, y, out=n.tensor((3, 4), "bool")) for code in ("LESS", "LESS_EQUAL", "NOT_EQUAL")]
    others = [
        n.op("ADD_N", x, y, positive),
        n.op("RSQRT", positive),
        n.op("L2_NORMALIZATION", x, table=options("L2Norm")),
        n.op("SOFTMAX", x, table=options("Softmax", beta=0.3)),
        n.op("FAKE_QUANT", x, table=options("FakeQuant", min=-1.03, max=1.5, numBits=5)),
        n.op("SUB", x, y, table=options("Sub", fusedActivationFunction=RELU_N1_TO_1)),
        n.op("SELECT", n.input(3, dtype="bool"), x, y, out=(3, 4)),
        n.op("CUMSUM", x, 1, table=options("Cumsum", exclusive=True, reverse=True)),
    ]
    return [*unary, *binary, *compared, *others]


@case
def integers_and_logic(n):
    x, mask = n.input(3, 4, dtype="int32", between=(-20, 20)), n.input(3, 4, dtype="bool")
    divided = [n.op(code, x, [3, -3, 7, -2]) for code in ("FLOOR_DIV", "FLOOR_MOD")]
    reduced = [
        n.op(code, mask, [0, -2], out=n.tensor((4,), "bool"), table=options("Reducer"))
        for code in ("REDUCE_ANY", "REDUCE_ALL")
    ]
    hot = [
        n.op("ONE_HOT", x, 5, 2.0, -1.0, out=shape, table=options("OneHot", axis=axis))
        for axis, shape in ((-1, (3, 4, 5)), (1, (3, 5, 4)))
    ]
    return [*divided, *reduced, *hot]


@case
def strided_slices(n):
    x = n.input(4, 5, 6)

    def sliced(begin, end, steps, shape, **masks):
        return n.op("STRIDED_SLICE", x, begin, end, steps, out=shape, table=options("StridedSlice", **masks))

    return [
        sliced([-1, 0, 1], [0, 0, 5], [1, -2, 2], (3, 2), shrinkAxisMask=1, beginMask=2, endMask=2),
        sliced([0, 0, 2], [0, 0, -1], [1, 1, 1], (4, 5, 1, 3), ellipsisMask=1, newAxisMask=2),
        sliced([1, 1, 2], [2, 3, 2], [1, 1, 1], (2, 3, 2), offset=True),
        n.op("SLICE", x, [1, 0, 2], [2, -1, 3], out=(2, 5, 3)),
        n.op("SLICE", x, n.input(3, dtype="int32", between=(0, 3)), [2, 3, 1], out=(2, 3, 1)),
        n.op("DYNAMIC_UPDATE_SLICE", x, n.input(2, 5, 1), n.input(3, dtype="int32", between=(0, 6))),
    ]


@case
def movement(n):
    x = n.input(2, 4, 6)
    halves = n.op("UNPACK", x, out=[n.tensor((4, 6)), n.tensor((4, 6))], table=options("Unpack", num=2))
    wide = n.op("EXPAND_DIMS", x, -2, out=(2, 4, 1, 6))
    pads = [[0, 1], [2, 0], [1, 3]]
    return [
        n.op("PACK", *halves[::-1], out=(4, 6, 2), table=options("Pack", valuesCount=2, axis=-1)),
        *n.op("SPLIT", -1, x, out=[n.tensor((2, 4, 2)) for _ in range(3)], table=options("Split", numSplits=3)),
        *n.op(
            "SPLIT_V",
            x,
            [-1, 1],
            1,
            out=[n.tensor((2, 3, 6)), n.tensor((2, 1, 6))],
            table=options("SplitV", numSplits=2),
        ),
        n.op("SQUEEZE", wide, out=(2, 4, 6), table=options("Squeeze", squeezeDims=[-2])),
        n.op("RESHAPE", x, out=(6, 8), table=options("Reshape", newShape=[6, -1])),
        n.op("TILE", x, [2, 1, 2], out=(4, 4, 12)),
        n.op("BROADCAST_TO", wide, [2, 4, 3, 6], out=(2, 4, 3, 6), version=2),
        n.op("REVERSE_V2", x, [1]),
        n.op("PADV2", x, pads, 1.5, out=(3, 6, 10)),
        n.op("MIRROR_PAD", x, pads, out=(3, 6, 10), table=options("MirrorPad", mode=1)),
    ]


@case
def shapes(n):
    x = n.input(-2, 3)
    shape = n.op("SHAPE", x, out=n.tensor((2,), "int32"), table=options("Shape", outType=schema.TensorType.INT32))
    both = n.op("BROADCAST_ARGS", shape, [4, 1, 1], out=n.tensor((3,), "int32"))
    steps = n.op("RANGE", 0, n.op("RANK", x, out=n.tensor((), "int32")), 1, out=n.tensor((2,), "int32"))
    return [
        n.op("ADD", x, n.op("FILL", both, 0.5, out=(4, -2, 3)), out=(4, -2, 3)),
        n.op("GATHER", x, steps, table=options("Gather")),
    ]


@case
def indexing(n):
    x, rows = n.input(2, 3, 5, 4), n.input(6, 4)
    ids, pairs = n.input(6, dtype="int32", between=(-1, 3)), n.input(4, 2, dtype="int32", between=(0, 2))
    picks, lengths = n.input(2, 6, dtype="int32", between=(0, 5)), n.input(3, dtype="int32", between=(0, 6))
    return [
        n.op("GATHER", x, picks, out=(2, 3, 6, 4), table=options("Gather", axis=2, batchDims=1)),
        n.op("GATHER_ND", x, pairs, out=(4, 5, 4)),
        n.op("EMBEDDING_LOOKUP", n.input(3, dtype="int32", between=(0, 7)), n.weight(7, 4), out=(3, 4)),
        n.op("SPARSE_TO_DENSE", pairs, [2, 3], 1.5, -1.0, out=(2, 3), table=options("SparseToDense")),
        n.op("REVERSE_SEQUENCE", x, lengths, table=options("ReverseSequence", seqDim=2, batchDim=1)),
        n.op("SCATTER_ND", pairs, n.input(4, 3), [2, 2, 3], out=(2, 2, 3)),
        *(n.op(f"UNSORTED_SEGMENT_{kind}", rows, ids, 3, out=(3, 4)) for kind in ("SUM", "PROD", "MAX", "MIN")),
    ]


@case
def moves_to_another_scale(n):
    x, plain = n.input(4, 9, dtype="uint8", scale=0.1, zero=3), n.input(4, 9, dtype="uint8")
    pairs = ((x, 0.102), (x, None), (plain, 0.5))
    return [n.op("RESHAPE", source, [9, 4], out=n.tensor((9, 4), "uint8", scale)) for source, scale in pairs]


@case
def places_of_true(n):
    return n.op("WHERE", n.input(3, 4, dtype="bool"), out=n.tensor((-1, 2), "int64"))


@case
def windows(n):
    x = n.input(1, 7, 6, 4)
    window = {"strideH": 2, "strideW": 1}
    pool = options("Pool2D", padding=SAME, filterHeight=2, filterWidth=3, **window)
    dilated = options("Conv2D", padding=SAME, dilationWFactor=2, fusedActivationFunction=RELU6, **window)
    doubling = options("DepthwiseConv2D", padding=VALID, depthMultiplier=2, **window)
    norm = options("LocalResponseNormalization", radius=1, bias=1.5, alpha=0.3, beta=0.7)
    return [
        n.op("CONV_2D", x, n.weight(6, 2, 3, 2), n.weight(6), out=(1, 4, 6, 6), table=dilated),
        n.op("DEPTHWISE_CONV_2D", x, n.weight(1, 3, 2, 8), n.weight(8), out=(1, 3, 5, 8), table=doubling),
        *(n.op(f"{kind}_POOL_2D", x, out=(1, 4, 6, 4), table=pool) for kind in ("AVERAGE", "MAX", "L2")),
        n.op("LOCAL_RESPONSE_NORMALIZATION", x, table=norm),
    ]


@case
def transposed_convolutions(n):
    x, weight, bias = n.input(1, 4, 3, 2), n.weight(5, 3, 4, 2), n.weight(5)

    def to(shape, padding, declared=None):
        table = options("TransposeConv", padding=padding, strideH=2, strideW=2)
        return n.op("TRANSPOSE_CONV", shape, weight, x, bias, out=declared or tuple(shape), table=table)

    own = n.op("SHAPE", x, out=n.tensor((4,), "int32"), table=options("Shape", outType=schema.TensorType.INT32))
    computed = n.op("ADD", own, [0, 3, 3, 3])
    return [to([1, 7, 6, 5], SAME), to([1, 10, 8, 5], VALID), to(computed, SAME, (1, -7, -6, 5))]


@case
def mediapipe_transposed_convolution(n):
    given = n.input(1, 4, 3, 2), n.weight(5, 4, 2, 2), n.weight(5)
    return n.op("Convolution2DTransposeBias", *given, out=(1, 8, 6, 5), custom=struct.pack("<3i", 1, 2, 2))


@case
def volumes(n):
    x, table = n.input(1, 4, 5, 3, 2), options("Conv3D", padding=SAME, strideD=2, strideH=1, strideW=2)
    return [
        n.op("CONV_3D", x, n.weight(2, 3, 2, 2, 4), n.weight(4), out=(1, 2, 5, 2, 4), table=table),
        n.op(
            "CONV_3D_TRANSPOSE",
            [1, 8, 5, 6, 4],
            n.weight(3, 3, 2, 4, 2),
            x,
            n.weight(4),
            out=(1, 8, 5, 6, 4),
            table=table,
        ),
    ]


@case
def resizes(n):
    x = n.input(1, 4, 5, 2)
    return [
        n.op(code, x, [*size], out=(1, *size, 2), table=options(kind, **mode))
        for code, kind in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
        for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        for size in ((7, 9), (2, 3))
    ]


@case
def blocks(n):
    x = n.input(2, 4, 6, 3)
    batched = n.op("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 1], [0, 3]], out=(12, 3, 3, 3))
    return [
        batched,
        n.op("BATCH_TO_SPACE_ND", batched, [3, 2], [[2, 0], [1, 1]], out=(2, 7, 4, 3)),
        n.op("SPACE_TO_DEPTH", x, out=(2, 2, 3, 12), table=options("SpaceToDepth", blockSize=2)),
    ]


@case
def spectrum(n):
    frames = n.op("RFFT2D", n.input(3, 1, 12), [1, 16], out=n.tensor((3, 1, 9), "complex64"))
    rows = n.op("RESHAPE", frames, [3, 9], out=n.tensor((3, 9), "complex64"))
    plane = n.op("RFFT2D", n.input(4, 8), [4, 8], out=n.tensor((4, 5), "complex64"))
    return [n.op("COMPLEX_ABS", rows, out=(3, 9)), n.op("REAL", plane, out=(4, 5)), n.op("IMAG", plane, out=(4, 5))]


@case
def suppression(n):
    corners = n.input(12, 2, between=(0, 1))
    boxes = n.op(
        "CONCATENATION", corners, n.op("ADD", corners, 0.7), out=(12, 4), table=options("Concatenation", axis=1)
    )
    results = [n.tensor((8,), "int32"), n.tensor((8,)), n.tensor((), "int32")]
    return n.op("NON_MAX_SUPPRESSION_V5", boxes, n.input(12), 8, 0.3, -0.5, 0.0, out=results)


@case
def sparse_weights(n):
    """Rows in blocks of two columns, of which some are left out."""

    def vector(*values):
        return schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT([*values])

    csr = schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, *vector(0, 2, 2, 3), *vector(0, 2, 1))
    levels = [schema.DimensionMetadataT(denseSize=3), csr, schema.DimensionMetadataT(denseSize=2)]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    stored = n.const(n.rng.standard_normal(6).astype(np.float16), (3, 6), sparsity=sparsity)
    weight = n.op("DEQUANTIZE", n.op("DENSIFY", stored), out=(3, 6))
    return n.op("FULLY_CONNECTED", n.input(2, 2, 6), weight, None, out=(4, 3), table=options("FullyConnected"))


@case
def packed_weights(n):
    weight = n.const(n.rng.integers(0, 256, 12).astype(np.uint8), (4, 6), "int4", scale=[0.1, 0.2, 0.3, 0.4])
    return n.op("MUL", n.input(4, 6), n.op("DEQUANTIZE", weight, out=(4, 6)))


def lstm_weights(n, features, cells, plain=True):
    """If not plain: with no input gate, with peepholes, and projected to three outputs."""
    outputs, first = (cells, [n.weight]) if plain else (3, [lambda *_: None])

    def gates(*shape):
        return [make(*shape) for make in (*first, n.weight, n.weight, n.weight)]

    peepholes = [None] * 3 if plain else [None, n.weight(cells), n.weight(cells)]
    projection = [None] * 2 if plain else [n.weight(outputs, cells), n.weight(outputs)]
    return [*gates(cells, features), *gates(cells, outputs), *peepholes, *gates(cells), *projection]


def variables(n, *shapes):
    return [n.tensor(shape, isVariable=True) for shape in shapes]


@case
def lstm(n):
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=0.5)
    given = n.input(2, 3, 5), *lstm_weights(n, 5, 4), *variables(n, (2, 4), (2, 4)), *[None] * 4
    return n.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *given, out=(2, 3, 4), table=table)


@case
def lstm_with_every_option(n):
    table = options("LSTM", fusedActivationFunction=RELU, projClip=0.4)
    norms = None, n.weight(4), n.weight(4), n.weight(4)
    given = n.input(2, 5), *lstm_weights(n, 5, 4, plain=False), *variables(n, (2, 3), (2, 4)), *norms
    return n.op("LSTM", *given, out=(2, 3), table=table)


@case
def bidirectional_lstm(n):
    table = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True)
    given = n.input(3, 1, 5), *lstm_weights(n, 5, 4), *lstm_weights(n, 5, 4), *variables(n, *[(1, 4)] * 4), *[None] * 9
    return n.op("BIDIRECTIONAL_SEQUENCE_LSTM", *given, out=(3, 1, 8), table=table)


@case
def simple_recurrences(n):
    def cell():
        return n.weight(4, 5), n.weight(4, 4), n.weight(4), *variables(n, (2, 4))

    x, series = n.input(2, 5), options("SequenceRNN", fusedActivationFunction=TANH, timeMajor=True)
    filters = n.weight(6, 5), n.weight(6, 3), n.weight(3), *variables(n, (2, 18))
    return [
        n.op("RNN", x, *cell(), out=(2, 4), table=options("RNN", fusedActivationFunction=RELU)),
        n.op("UNIDIRECTIONAL_SEQUENCE_RNN", n.input(3, 2, 5), *cell(), out=(3, 2, 4), table=series),
        n.op("SVDF", x, *filters, out=(2, 3), table=options("SVDF", rank=2, fusedActivationFunction=RELU)),
    ]


def resources(n, **starts):
    """A handle for each variable. Each of `starts` writes an initial value in the subgraph that it is given."""

    def handle(net, name):
        return net.op("VAR_HANDLE", out=net.tensor((), "resource"), table=options("VarHandle", sharedName=name))

    def initialise(net):
        for name, start in starts.items():
            net.op("ASSIGN_VARIABLE", handle(net, name), start(net), out=[])
        return []

    n.op("CALL_ONCE", out=[], table=options("CallOnce", initSubgraphIndex=n.subgraph(initialise)))
    return [handle(n, name) for name in starts]


@case
def resource_variables(n):
    """One changes, and starts far from what it holds later. The other is only read, and is stored as fp16."""
    least, gain = resources(
        n,
        least=lambda net: net.const([1e9, np.inf, 1e9, -1.0]),
        gain=lambda net: net.op("DEQUANTIZE", np.array([2, -1, 0.5, 3], np.float16), out=(4,)),
    )
    result = n.op("MINIMUM", n.op("READ_VARIABLE", least, out=(4,)), n.input(4))
    n.op("ASSIGN_VARIABLE", least, result, out=[])
    return n.op("MUL", result, n.op("READ_VARIABLE", gain, out=(4,)))


@case
def quantized_variable(n):
    """It gives each input one call later."""

    def stored(net):
        return net.tensor((4,), "int8", 0.05, 7)

    (held,) = resources(n, held=lambda net: net.op("QUANTIZE", net.weight(4), out=stored(net)))
    earlier = n.op("DEQUANTIZE", n.op("READ_VARIABLE", held, out=stored(n)), out=(4,))
    n.op("ASSIGN_VARIABLE", held, n.op("QUANTIZE", n.input(4), out=stored(n)), out=[])
    return earlier


@case
def loop_and_branch(n):
    def condition(net):
        count, _ = net.input(dtype="int32"), net.input(2, 3)
        return [net.op("LESS", count, 4, out=net.tensor((), "bool"))]

    def body(net):
        count, x = net.input(dtype="int32"), net.input(2, 3)
        return [net.op("ADD", count, 1), net.op("SIN", net.op("ADD", x, net.weight(3)))]

    table = options("While", condSubgraphIndex=n.subgraph(condition), bodySubgraphIndex=n.subgraph(body))
    _, looped = n.op("WHILE", 0, n.input(2, 3), out=[n.tensor((), "int32"), n.tensor((2, 3))], table=table)
    first, second = (n.subgraph(lambda net, code=code: [net.op(code, net.input(2, 3))]) for code in ("NEG", "EXP"))
    table = options("If", thenSubgraphIndex=first, elseSubgraphIndex=second)
    return n.op("IF", n.input(1, dtype="bool"), looped, out=(2, 3), table=table)
