"""The layers that a `.param` file is to hold."""

from edgekit.converters.listing import Listing, Operator, Tensor
from edgekit.converters.ncnn.network import MASK, NO_VULKAN, Blob, Layer, Network

_INT8_SCALES = 8  # the id of the setting that makes a layer with weights an integer one
_WEIGHTED = ("Convolution", "ConvolutionDepthWise", "InnerProduct")


def listing(network: Network) -> Listing:
    constants = {blob for layer in network.layers if layer.kind == "MemoryData" for blob in layer.outputs}
    same = {copy: layer.inputs[0] for layer in network.layers if layer.kind == "Split" for copy in layer.outputs}

    def tensor(blob: Blob) -> Tensor:
        blob = same.get(blob, blob)
        return Tensor(str(id(blob)), "float32", blob.shape, blob in constants)

    def operator(layer: Layer) -> Operator:
        attrs = {
            "kept_in_fp32": layer.wide or layer.params.get(MASK) == NO_VULKAN,
            "integer": layer.kind in _WEIGHTED and bool(layer.params.get(_INT8_SCALES)),
        }
        inputs, outputs = (tuple(map(tensor, side)) for side in (layer.inputs, layer.outputs))
        return Operator(layer.kind, inputs, outputs, attrs, layer.node)

    return [operator(layer) for layer in network.layers if layer.kind not in ("Input", "MemoryData", "Split")]
