"""The layers that a trimmed build of ncnn must keep to run a model."""

from edgekit.converters.ncnn.network import Network

# The loader and the layers create these for themselves, so no `.param` file names them.
_ALWAYS = ("Input", "Split", "Cast", "Packing", "Padding", "Crop", "Flatten")
_FOR_INT8 = ("Quantize", "Dequantize", "Requantize")
_CREATED_BY = {
    "ConvolutionDepthWise": ("Convolution",),
    "DeconvolutionDepthWise": ("Deconvolution", "Gemm"),
    "Deconvolution": ("Gemm",),
    "MatMul": ("Gemm",),
    "MultiHeadAttention": ("Gemm", "Softmax"),
}


def layer_list(*networks: Network) -> str:
    """One type a line. Any other can be left out with `-DWITH_LAYER_<type in lower case>=OFF`."""
    layers = [layer for network in networks for layer in network.layers]
    used = {layer.kind for layer in layers}
    kinds = used.union(_ALWAYS, *(_CREATED_BY.get(kind, ()) for kind in used))
    if any(weight.data.dtype == "int8" and weight.step is None for layer in layers for weight in layer.weights):
        kinds.update(_FOR_INT8)
    return "".join(f"{kind}\n" for kind in sorted(kinds))
