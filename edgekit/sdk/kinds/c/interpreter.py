"""What TensorFlow Lite Micro needs for one file: the operators to register, and an arena."""

from dataclasses import dataclass

from edgekit.bundle.common import BudgetTerm
from edgekit.errors import RefusedError

# The methods of `MicroMutableOpResolver`. Without `Add`, each spells its operator's name.
_KERNELS = """
    Abs Add AddN ArgMax ArgMin AveragePool2D BatchMatMul BatchToSpaceNd BroadcastArgs BroadcastTo Cast Ceil
    Concatenation Conv2D Cos CumSum DepthToSpace DepthwiseConv2D Dequantize Div DynamicUpdateSlice Elu EmbeddingLookup
    Equal EthosU Exp ExpandDims Fill Floor FloorDiv FloorMod FullyConnected Gather GatherNd Greater GreaterEqual
    HardSwish L2Normalization L2Pool2D LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr
    Logistic MaxPool2D Maximum Mean Minimum MirrorPad Mul Neg NotEqual Pack Pad PadV2 Prelu Quantize ReduceAll
    ReduceMax ReduceMin Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor ReverseV2 Round Rsqrt SelectV2 Shape
    Sin Slice Softmax SpaceToBatchNd SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StridedSlice Sub
    Sum Tanh Transpose TransposeConv Unpack ZerosLike
"""
_METHODS = {kernel.upper(): f"Add{kernel}" for kernel in _KERNELS.split()}

# The interpreter's own records, which no compiler counts.
_FIXED_BYTES, _TENSOR_BYTES, _OPERATOR_BYTES, _CHANNEL_BYTES = 2048, 64, 256, 8
_PLANNING_SLACK = 2  # over a predicted peak: the planner leaves gaps, and kernels ask for scratch


@dataclass(frozen=True)
class Needs:
    methods: tuple[str, ...]
    arena_bytes: int


def needs_of_file(content: bytes, activations: BudgetTerm, label: str) -> Needs:
    from ai_edge_litert import schema_py_generated as schema

    model = schema.Model.GetRootAs(content)
    builtin = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
    graph = model.Subgraphs(0)
    operators = [graph.Operators(index) for index in range(graph.OperatorsLength())]
    codes = (model.OperatorCodes(operator.OpcodeIndex()) for operator in operators)
    names = {(code.CustomCode() or b"").decode() or builtin[code.BuiltinCode()] for code in codes}
    methods = {name: _METHODS.get(name.upper().replace("_", "").replace("-", ""), "") for name in sorted(names)}
    if lacking := [name for name, method in methods.items() if not method]:
        message = f"`{label}` needs {', '.join(lacking)} on the CPU, for which TensorFlow Lite Micro has no kernel"
        raise RefusedError(message, "`edgekit inspect` names the nodes that are left to the CPU; replace or cut them")
    operands = (graph.Tensors(index) for operator in operators for index in operator.InputsAsNumpy()[1:2] if index >= 0)
    channels = sum(grid.ScaleLength() for tensor in operands if (grid := tensor.Quantization()))
    records = _FIXED_BYTES + _TENSOR_BYTES * graph.TensorsLength() + _OPERATOR_BYTES * len(operators)
    slack = 1 if activations.basis == "compiled" else _PLANNING_SLACK
    arena = slack * (activations.bytes or 0) + records + _CHANNEL_BYTES * channels
    return Needs(tuple(methods.values()), -(-arena // 1024) * 1024)
