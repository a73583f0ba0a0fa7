"""Looks inside a TFLite bundle."""

from collections import Counter

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def read(bundle):
    return schema.ModelT.InitFromPackedBuf((bundle.path / "model.tflite").read_bytes(), 0)


def operators(bundle):
    model = read(bundle)
    return Counter(OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode] for op in model.subgraphs[0].operators)


def mobile_block(net):
    x = net.Relu(net.conv(net.input(1, 3, 16, 16), 3, 8))
    y = net.Clip(net.conv(x, 8, 8, group=8), 0.0, 6.0)
    gate = net.HardSigmoid(net.conv(net.GlobalAveragePool(y), 8, 8, kernel=1))
    left, right = net.Split(net.Relu(net.Add(x, net.Mul(y, gate))), axis=1, num_outputs=2, outputs=2)
    return net.conv(net.Concat(right, left, axis=1), 8, 16)


def outside_xnnpack(file):
    """The operators that no partition covers, and the number of partitions."""
    interpreter = Interpreter(file)
    interpreter.allocate_tensors()
    details = interpreter._get_ops_details()
    partitions = [op for op in details if op["op_name"] == "DELEGATE"]
    left = {op["outputs"][0]: op for op in details if op["op_name"] != "DELEGATE"}
    for partition in partitions:
        pending = list(partition["outputs"])
        while pending:
            if (tensor := pending.pop()) in left and tensor not in partition["inputs"]:
                pending += list(left.pop(tensor)["inputs"])
    return [op["op_name"] for op in left.values()], len(partitions)
