"""The ONNX that OpenVINO reads as an fp16 or a quantized model."""

import numpy as np
import onnx

from edgekit.converters.half import halved
from edgekit.graph.export import Writer
from edgekit.graph.ir import FLOAT, Graph, Node
from edgekit.graph.qdq import QdqWriter
from edgekit.graph.quant_params import QuantParams


class Half(Writer):
    """Weights in fp16, except those of `wide` nodes."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, lambda array: None if self._is_wide else halved(array))
        self._is_wide = False
        self._wide: list[onnx.NodeProto] = []

    def results(self, node: Node) -> str | list[str]:
        start, self._is_wide = len(self.model.graph.node), node.attrs.get("fp32", False)
        results = super().results(node)
        self._wide += self.model.graph.node[start:] if self._is_wide else []
        return results

    def wide_tensors(self) -> set[str]:
        return {name for node in self._wide for name in node.output}


class Quantized(QdqWriter):
    def rounding(self, x: str, grid: QuantParams) -> str:
        """OpenVINO's own operator, into which it would turn a QDQ pair on every load."""
        bounds = [self.once("bound", np.array(bound, FLOAT)) for bound in grid.bounds]
        levels = grid.high - grid.low + 1
        return self.emit("FakeQuantize", x, *bounds, *bounds, levels=levels, domain="org.openvinotoolkit")

    def rows(self, node: Node) -> str:
        """It fuses the two into a Gather that widens only the rows looked up."""
        return self.emit("Gather", self.weights(node), node.inputs[1])
