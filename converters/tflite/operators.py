"""What TFLite takes. The table is whole only once every family of operators has registered in it."""

from edgekit.converters.tflite import elementwise, images, movement, reductions  # noqa: F401
from edgekit.converters.tflite.emitter import SUPPORT

__all__ = ["SUPPORT"]
