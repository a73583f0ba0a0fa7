"""The objects in a picture. The model takes 8-bit pixels, and gives `boxes` in those pixels, `scores` and `classes`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from edgekit.bundle.task import Task
from edgekit.errors import InputError, RefusedError
from edgekit.frontends.base import MOST_ROWS, Translated
from edgekit.metrics.detections import FLOOR_DB, mean_average_precision
from edgekit.samples import PreprocessingOptions
from edgekit.source.flags import Declared
from edgekit.tasks import box_decoding
from edgekit.tasks.base import Gate, Part, TaskModel, TaskOptions
from edgekit.tasks.box_decoding import Outputs, Queries
from edgekit.tasks.checkpoint import THROUGH_ONNX, Checkpoint, class_names_of
from edgekit.tasks.detector_layouts import LAYOUTS, Evidence, check_layout_name, find_layout
from edgekit.tasks.onnx_files import OnnxEditor, read_names
from edgekit.tasks.pictures import IMAGE, PictureInput, listed_shapes, picture_options, read_sizes, stated_preprocessing

_PIPELINE_SCORE = 0.5  # the threshold in the pipeline of `transformers`
_EXAMPLE_SHAPES = ((1, 3, 352, 416), (1, 3, 400, 336))  # small, for an export whose sizes are open
_FINISHED_ROWS = 300  # as Ultralytics keeps


def from_checkpoint(checkpoint: Checkpoint, options: TaskOptions) -> TaskModel:
    if options.layout:
        raise InputError("`--layout` is for an ONNX file", "drop it; a checkpoint's processor gives the layout")
    processor = checkpoint.load_processor("AutoImageProcessor")
    sizes, preprocessing = read_sizes(checkpoint, processor, options.samples)
    declared = Declared(IMAGE, np.dtype(np.float32), (1, 3, None, None))
    shapes = listed_shapes(declared, options) or [(1, 3, *size) for size in sizes]
    model = checkpoint.load_model("AutoModelForObjectDetection")
    import torch

    from edgekit.tasks.heads import export_function

    def run(image: Any) -> dict[str, Any]:
        found = model(pixel_values=image)
        return {"logits": found.logits, "pred_boxes": found.pred_boxes}

    random, is_open = torch.Generator().manual_seed(0), len(shapes) > 1 or ".." in str(options.shape)
    examples = [{IMAGE: torch.randn(shape, generator=random)} for shape in (_EXAMPLE_SHAPES if is_open else shapes)]
    with torch.no_grad():
        queries = _read_rule(checkpoint, processor, model(pixel_values=examples[0][IMAGE]))
    raw, min_score = options.work / "detector.onnx", options.min_score or _PIPELINE_SCORE
    export = export_function(model, run, examples, raw, {IMAGE: (2, 3)} if is_open else None)
    names = _check_names(class_names_of(model.config), queries.width - queries.is_softmax, options)
    editor, queries = OnnxEditor.read(raw), queries._replace(rows=_most_rows(queries.rows, options))
    outputs = box_decoding.decode_queries(editor, queries, editor.sizes(IMAGE, [3, 2, 3, 2]), min_score)
    keywords = picture_options(preprocessing, options) | {"shape": options.shape or {IMAGE: shapes}}
    part = _make_part(editor, outputs, keywords, min_score, options)
    return TaskModel(Task(name="object-detection", min_score=min_score), [replace(part, export=export)], names)


def _read_rule(checkpoint: Checkpoint, processor: Any, found: Any) -> Queries:
    """The one by which edgekit's nodes decode made-up outputs as the checkpoint's own processor does."""
    import torch

    message = f"`{checkpoint.label}` decodes its boxes in a way that edgekit lacks ({type(processor).__name__})"
    refusal, random = RefusedError(message, THROUGH_ONNX), np.random.default_rng(0)
    try:
        (_, count, width), sides = found.logits.shape, (300, 200)
        logits, boxes = random.normal(0, 2, (1, count, width)), random.uniform(0.3, 0.5, found.pred_boxes.shape)
        made = SimpleNamespace(logits=torch.tensor(logits).float(), pred_boxes=torch.tensor(boxes).float())
        (theirs,) = processor.post_process_object_detection(made, threshold=0.0, target_sizes=[sides[::-1]])
        expected = np.column_stack([theirs[key].numpy() for key in ("boxes", "scores", "labels")])
    except (AttributeError, TypeError, ValueError, KeyError) as error:  # it gives or needs other outputs
        raise refusal from error
    for is_softmax in (True, False) if len(expected) <= count and width > 1 else (False,):
        editor = OnnxEditor.blank()
        queries = Queries(editor.constant(logits), editor.constant(boxes), width, len(expected), is_softmax)
        ours = editor.evaluate(box_decoding.decode_queries(editor, queries, sides * 2, _PIPELINE_SCORE))
        rows = np.column_stack([ours[key] for key in ("boxes", "scores", "classes")])
        if rows.shape == expected.shape and np.isclose(rows[:, None], expected, 1e-4, 1e-6).all(2).any(0).all():
            return queries._replace(logits="logits", boxes="pred_boxes")
    raise refusal


def from_onnx(file: Path, options: TaskOptions) -> TaskModel:
    check_layout_name(options.layout)
    editor = OnnxEditor.read(file, options.translated)
    picture = PictureInput.of(editor, options)
    if options.translated and options.translated.detections:
        return _from_finished_rows(editor, picture, options.translated, options)
    config, (run,) = options.beside.document("config.json"), picture.try_on(editor, 1)
    names = editor.class_names or read_names(config.get("id2label"))
    found = Evidence(editor.label, run, picture.height, picture.width, names, editor.stated("task"))
    name, classes = find_layout(found, options.layout)
    names, min_score = _check_names(names, classes, options), options.min_score or LAYOUTS[name].min_score
    preprocessing = picture.fitted(_default_preprocessing(name, options, picture.own_scaling(options)))
    editor.raise_opset(options.work)
    picture.fill_mask(editor)
    outputs = _decode(editor, name, found, picture, min_score, options)
    keywords = picture_options(preprocessing, options, picture.name) | {"shape": picture.shape_option}
    part = _make_part(editor, outputs, keywords, min_score, options)
    return TaskModel(Task(name="object-detection", min_score=min_score), [part], names)


def _from_finished_rows(
    editor: OnnxEditor, picture: PictureInput, translated: Translated, options: TaskOptions
) -> TaskModel:
    """The model decodes and suppresses its boxes itself, in an operator whose outputs are known."""
    if options.layout:
        raise InputError(f"`{editor.label}` decodes its own boxes, so `--layout` does not apply", "drop it")
    rows = translated.detections
    assert rows
    names = _check_names(editor.class_names, rows.class_count, options)
    stated = next((tensor.min_score for tensor in translated.metadata.outputs if tensor.name == rows.scores), None)
    min_score = options.min_score or (stated if stated and 0 < stated < 1 else _PIPELINE_SCORE)
    sides: Any = np.array([picture.width, picture.height] * 2, np.float32)
    sides = editor.cast(editor.sizes(picture.name, picture.axes * 2), np.float32) if picture.varies else sides
    outputs = {
        "boxes": editor.op("Mul", editor.op("Gather", editor.floats(rows.boxes, [-1, 4]), [1, 0, 3, 2], axis=1), sides),
        "scores": editor.floats(rows.scores, [-1]),
        "classes": editor.cast(editor.op("Add", editor.floats(rows.classes, [-1]), 0.5), np.int32),
    }
    preprocessing = picture.fitted(picture.own_scaling(options) or PreprocessingOptions())
    keywords = picture_options(preprocessing, options, picture.name) | {"shape": picture.shape_option}
    part = _make_part(editor, outputs, keywords, min_score, options)
    return TaskModel(Task(name="object-detection", min_score=min_score), [part], names)


def _default_preprocessing(
    layout: str, options: TaskOptions, stated: PreprocessingOptions | None
) -> PreprocessingOptions:
    own = LAYOUTS[layout].preprocessing
    if stated or (layout.startswith("detr") and (stated := stated_preprocessing(options.beside))):
        return replace(stated, resize=own.resize)
    if layout == "detr-sigmoid" and options.preprocessing.mean is None:
        message = "detectors of the layout `detr-sigmoid` differ in how they scale their pixels"
        hint = "put `preprocessor_config.json` beside the file, or give `--mean` and `--std`: 0 and 1 for RT-DETR"
        raise InputError(message, hint)
    return own


def _decode(
    editor: OnnxEditor, layout: str, found: Evidence, picture: PictureInput, min_score: float, options: TaskOptions
) -> Outputs:
    if layout.startswith("detr"):
        assert found.queries
        _, count, width = found.outputs[found.queries[0]].shape
        queries = Queries(*found.queries, width, _most_rows(count, options), layout == "detr")
        return box_decoding.decode_queries(editor, queries, editor.sizes(picture.name, picture.axes * 2), min_score)
    assert found.table
    (output, table), iou = found.table, LAYOUTS[layout].iou
    if iou is None:
        varies = editor.has_operator("NonMaxSuppression")
        rows = _most_rows(max(len(table), _FINISHED_ROWS * varies), options)
        return box_decoding.decode_finished_rows(editor, output, rows, min_score, varies)
    if layout == "yolo8":
        return box_decoding.suppress(editor, box_decoding.decode_columns(editor, output, len(table)), iou, min_score)
    if layout == "yolox-raw" and picture.varies:
        raise InputError("the layout `yolox-raw` takes one size", "give `--shape` once, with no range")
    cells = found.cells(len(table)) if layout == "yolox-raw" else None
    return box_decoding.suppress(
        editor, box_decoding.decode_rows(editor, output, table.shape[1], cells), iou, min_score
    )


def _most_rows(own: int, options: TaskOptions) -> int:
    if options.max_detections is not None and not 1 <= options.max_detections <= MOST_ROWS:
        message = f"`--max-detections` cannot be {options.max_detections}"
        raise InputError(message, f"give a number from 1 to {MOST_ROWS:,}")
    return min(own, options.max_detections or own)


def _check_names(own: Sequence[str], classes: int | None, options: TaskOptions) -> tuple[str, ...]:
    if (given := len(options.class_names)) and (classes := classes or len(own)) and given != classes:
        message = f"`--class-names` has {given:,} names, but the detector has {classes:,} classes"
        raise InputError(message, "give one name a line, in the order of the classes")
    return tuple(own)


def _make_part(
    editor: OnnxEditor, outputs: Outputs, keywords: dict[str, Any], min_score: float, options: TaskOptions
) -> Part:
    measure = partial(mean_average_precision, min_score=min_score)
    gate = Gate("mAP against the original's detections", measure, max_drop=0.05, floor_db=FLOOR_DB)
    is_limited = "num_detections" in outputs  # its own nodes have heeded the flag
    keywords = keywords | {"min_score": min_score, "max_detections": None if is_limited else options.max_detections}
    return Part("detector", editor.save(outputs, options.work / "decoded.onnx"), keywords, gate)
