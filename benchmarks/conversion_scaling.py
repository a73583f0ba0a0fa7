"""How a conversion's memory grows with the weights, and its time with the nodes. Linux only.

python benchmarks/conversion_scaling.py [TARGET...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from meter import conversion
from onnx import helper, numpy_helper
from peer_converters import PEERS


def residual_network(file: Path, blocks: int, width: int) -> Path:
    """Five nodes a block, with a scale to fold into each block's weights."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for block in range(blocks):
        x, w, c, s, *steps = (f"{name}{block}" for name in ("x", "w", "c", "s", "product", "sum", "scaled", "bent"))
        arrays = random.random((width, width), np.float32) - 0.5, random.random(width, np.float32), width**-0.5 / 4
        weights += [
            numpy_helper.from_array(np.float32(array), name) for array, name in zip(arrays, (w, c, s), strict=True)
        ]
        inputs = [x, w], [steps[0], c], [steps[1], s], [steps[2]], [steps[3], x]
        for op, given, result in zip(
            ("MatMul", "Add", "Mul", "Tanh", "Sub"), inputs, (*steps, f"x{block + 1}"), strict=True
        ):
            nodes.append(helper.make_node(op, given, [result], name=result))
    edges = ([helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, (4, width))] for at in (0, blocks))
    graph = helper.make_graph(nodes, "residual", *edges, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8), file)
    return file


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"heavy": (30, 2041), "short": (400, 8), "long": (4000, 8)}
        files = [residual_network(Path(folder, f"{name}.onnx"), *size) for name, size in sizes.items()]
        print(f"| Target | Peak for {files[0].stat().st_size / 1e6:.0f} MB | 2,000 nodes | 20,000 nodes | Ratio |")
        print("|---" * 5 + "|")
        for target in sys.argv[1:] or PEERS:
            flags = ["--device", "host", "--target", target, "--precision", "fp32", "-o", Path(folder, "bundle")]
            heavy, short, long = (conversion(file, *flags) for file in files)
            times = f"{short.cpu_s:.1f} s | {long.cpu_s:.1f} s | {long.cpu_s / short.cpu_s:.1f}"
            print(f"| {target} | {heavy.peak_mb:,.0f} MB | {times} |", flush=True)


if __name__ == "__main__":
    main()
