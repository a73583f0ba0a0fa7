"""What Core ML can quantize, and the Quantize node.

As in coremltools' own activation quantization, an int8 layer is a float one with a `dequantize` of its own before it
and compressed weights. Core ML's compiler finds that pattern.
"""

import numpy as np

from edgekit.converters.base import Options
from edgekit.converters.coreml import images, reductions  # noqa: F401 - a calibrating child needs their limits too
from edgekit.converters.coreml.deployment import deployment_target
from edgekit.converters.coreml.emitter import SUPPORT, Emitter, lowers
from edgekit.converters.coreml.program import Var
from edgekit.converters.coreml.remedies import REMEDIES
from edgekit.graph.ir import Graph, Node
from edgekit.graph.ops import OPS
from edgekit.graph.support import legalise, only_if
from edgekit.quantization.scheme import LAYERS, Scheme


def scheme(options: Options) -> Scheme:
    deployment_target(options)  # a system that is too old is refused before any calibration
    if options.precision == "int8":
        return Scheme(computed=LAYERS, prepare=_with_layers_lowered)
    return Scheme(weight_bits=4 if options.precision == "w4" else 8, prepare=_with_layers_lowered)


def _with_layers_lowered(graph: Graph) -> Graph:
    """Lowered later, a layer could be parted from its `dequantize`, or lose its levels."""
    return legalise(graph, {op: SUPPORT[op] if op in LAYERS else () for op in OPS}, remedies=REMEDIES)


@lowers("Quantize", only_if(lambda node: node["grid"].dtype == np.int8, "it has more than 8 bits"))
def quantize(e: Emitter, node: Node) -> Var:
    x, grid = e.read(node.inputs[0]), node["grid"]
    if (grid.low, grid.high) != (-128, 127):
        x = e.emit("clip", x=x, alpha=grid.bounds[0], beta=grid.bounds[1])
    return e.emit("quantize", input=x, scale=grid.step, zero_point=np.int8(grid.zero), output_dtype="int8")
