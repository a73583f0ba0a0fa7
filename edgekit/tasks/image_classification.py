"""A picture's classes. The model takes 8-bit pixels, and gives `scores`."""

from pathlib import Path

from edgekit.bundle.task import Task
from edgekit.metrics.tasks import top1_agreement
from edgekit.samples import PreprocessingOptions
from edgekit.tasks.base import Gate, Part, TaskModel, TaskOptions
from edgekit.tasks.checkpoint import Checkpoint, class_names_of
from edgekit.tasks.onnx_files import OnnxEditor
from edgekit.tasks.onnx_heads import add_scores
from edgekit.tasks.pictures import IMAGE, PictureInput, picture_options, read_preprocessing, stated_preprocessing

TOP1 = Gate("top-1 agreement with the original", top1_agreement, max_drop=0.03, floor_db=24)
_NOTHING = PreprocessingOptions()


def from_checkpoint(checkpoint: Checkpoint, options: TaskOptions) -> TaskModel:
    pictures, model = read_preprocessing(checkpoint), checkpoint.load_model("AutoModelForImageClassification")
    import torch

    from edgekit.tasks.heads import export_function, scoring_of, to_scores

    scoring, file = scoring_of(model.config), options.work / "classifier.onnx"
    example = {IMAGE: torch.randn(1, 3, pictures.height, pictures.width, generator=torch.Generator().manual_seed(0))}
    export = export_function(model, lambda image: {"scores": to_scores(model(image).logits, scoring)}, [example], file)
    part = Part("classifier", file, picture_options(pictures.options, options), TOP1, export)
    return TaskModel(Task(name="image-classification", scores=scoring), [part], class_names_of(model.config))


def from_onnx(file: Path, options: TaskOptions) -> TaskModel:
    editor = OnnxEditor.read(file, options.translated)
    picture = PictureInput.of(editor, options)
    scores, scoring, names = add_scores(editor, picture.try_on(editor, 2), options)
    picture.fill_mask(editor)
    stated = picture.fitted(picture.own_scaling(options) or stated_preprocessing(options.beside) or _NOTHING)
    keywords = picture_options(stated, options, picture.name) | {"shape": picture.shape_option}
    saved = editor.save({"scores": scores}, options.work / "classifier.onnx")
    part = Part("classifier", saved, keywords, TOP1 if scoring == "exclusive" else None)
    return TaskModel(Task(name="image-classification", scores=scoring), [part], names)
