"""Small TFLite files with metadata. Each takes a picture of 8 by 12 pixels, and starts from its mean colour."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import Builder, flexbuffers

from edgekit.bundle.metadata import ModelMetadata, TensorMetadata
from edgekit.bundle.tflite_metadata import write_with_metadata
from edgekit.converters.tflite.flatbuffer import Flatbuffer, TensorScales, options, pack
from edgekit.tensors import Spec

COLOURS = ("red", "green", "blue")
PICTURE = TensorMetadata("image", content="rgb", mean=(127.5,), std=(127.5,))
SCORES = TensorMetadata("probability", labels=COLOURS)


def _scales(scale, zero):
    return TensorScales(np.float32([scale]), zero)


def _tensor(file, name, shape, dtype=np.float32, scale=None, zero=0):
    return file.tensor(name, Spec(np.dtype(dtype), shape), scales=scale and _scales(scale, zero))


def _constant(file, data):
    return file.tensor(f"constant{len(file.tensors)}", Spec(data.dtype, data.shape), data)


def _mean_colour(file, dtype):
    scale = None if dtype == np.float32 else 1 / 128
    zero = 128 * (dtype == np.uint8)
    image, colour = (_tensor(file, *x, dtype, scale, zero) for x in (("image", (1, 8, 12, 3)), ("colour", (1, 3))))
    file.inputs = {"image": image}
    if scale:  # a layer that changes nothing, so that there are weights to keep in integers
        stored = (np.eye(3) * 64 + zero).astype(dtype).reshape(3, 1, 1, 3)
        weights = file.tensor("weights", Spec(stored.dtype, stored.shape), stored, _scales(1 / 64, zero))
        bias = file.tensor("bias", Spec(np.dtype(np.int32), (3,)), np.zeros(3, np.int32), _scales(scale / 64, 0))
        same = _tensor(file, "same", (1, 8, 12, 3), dtype, scale, zero)
        file.operator("CONV_2D", 1, [image, weights, bias], [same], options("Conv2D", strideW=1, strideH=1))
        image = same
    file.operator("MEAN", 1, [image, _constant(file, np.int32([1, 2]))], [colour], options("Reducer"))
    return colour


def _save(content, inputs, outputs):
    write_with_metadata(bytes(content), ModelMetadata("", inputs, outputs), path := Path("model.tflite"))
    return path


def classifier(dtype=np.float32, picture=PICTURE, scores=SCORES):
    """The softmax of that colour. Its output has the name that a task gives its own."""
    file = Flatbuffer()
    colour = _mean_colour(file, dtype)
    scale = () if dtype == np.float32 else (1 / 256, np.iinfo(dtype).min)
    file.outputs = {"scores": _tensor(file, "scores", (1, 3), dtype, *scale)}
    file.operator("SOFTMAX", 1, [colour], [file.outputs["scores"]], options("Softmax", beta=1.0))
    return _save(pack({"serving_default": file}), (picture,), (scores,))


def detector(anchors):
    """It finds each of the three anchors as one colour, with that channel's mean as the score."""
    file = Flatbuffer()
    colour, scores = _mean_colour(file, np.float32), _tensor(file, "by class", (1, 3, 3))
    file.operator("MUL", 1, [colour, _constant(file, np.eye(3, dtype=np.float32)[None])], [scores], options("Mul"))
    shapes = {"boxes": (1, 3, 4), "classes": (1, 3), "scores": (1, 3), "count": (1,)}
    file.outputs = {name: _tensor(file, name, shape) for name, shape in shapes.items()}
    steps = _tensor(file, "steps", (1, 3, 4))
    nothing = _constant(file, np.zeros((1, 3, 4), np.float32))
    file.operator("BATCH_MATMUL", 1, [scores, nothing], [steps], options("BatchMatMul"))
    file.operator("CUSTOM", 1, [steps, scores, _constant(file, np.float32(anchors))], [*file.outputs.values()], None)
    settings = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.01}
    settings |= {"nms_iou_threshold": 0.5} | {f"{axis}_scale": 10.0 for axis in "yxhw"}
    file.operators[-1].customOptions = list(flexbuffers.Dumps(settings))
    model, builder = schema.ModelT.InitFromPackedBuf(bytes(pack({"serving_default": file}))), Builder()
    model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    builder.Finish(model.Pack(builder), b"TFL3")
    classes = TensorMetadata("category", labels=COLOURS, labels_values=True)
    outputs = TensorMetadata("location"), classes, TensorMetadata("score", min_score=0.3), TensorMetadata("number")
    return _save(builder.Output(), (PICTURE,), outputs)
