"""ONNX in, core operators out. One module a family of operators; each function reads every opset of its operator."""

from edgekit.graph.importer import (  # noqa: F401 - importing a family registers it
    control_flow,
    detection,
    elementwise,
    indexing,
    matrices,
    microsoft,
    movement,
    normalisation,
    quantized,
    recurrent,
    reductions,
    resize,
    spectra,
    windows,
)
from edgekit.graph.importer.walker import Imported, UnreadableError, import_model

__all__ = ["Imported", "UnreadableError", "import_model"]
