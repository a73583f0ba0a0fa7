"""For `--show-samples`: a few of the user's samples, with the original's answer beside a bundle's."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgekit.bundle import Bundle
from edgekit.bundle.task import Example
from edgekit.frontends.base import Source
from edgekit.isolation import isolated
from edgekit.runners.tasks import Question, answer_all, answer_one, picture_sizes, read_question
from edgekit.runtime.tasks.answers import Answer, Detection, Pipeline
from edgekit.samples import SamplesOption, spool
from edgekit.samples.sentences import read_sentences
from edgekit.tensors import Array, Spec, Tensors
from edgekit.vocabulary import TASK_INPUTS, TaskName

_THUMBNAIL, _MOST_LETTERS, _MOST_ROWS = (160, 160), 300, 3


def compare_answers(
    bundle: Bundle, originals: Sequence[Path] | Source, samples: SamplesOption, count: int
) -> tuple[Example, ...]:
    """`originals` are the ONNX files of the bundle's models, or its one model if that runs in another runtime."""
    assert bundle.manifest.task
    names, questions = zip(*_read_questions(bundle, bundle.manifest.task.name, samples, count), strict=True)
    if isinstance(originals, Source):
        expected = _answer(bundle, [_InOwnRuntime(originals)], questions)
    else:
        expected = isolated(answer_with_originals, bundle, originals, questions)
    answers = expected, isolated(answer_all, bundle, questions)
    return tuple(
        Example(
            given=name,
            picture=_thumbnail(question.picture),
            original=_describe(theirs),
            converted=_describe(ours, theirs),
        )
        for name, question, theirs, ours in zip(names, questions, *answers, strict=True)
    )


def _read_questions(
    bundle: Bundle, task: TaskName, samples: SamplesOption, count: int
) -> Iterator[tuple[str, Question]]:
    if TASK_INPUTS[task] == "text":
        yield from ((text[:_MOST_LETTERS], Question(text=text)) for text in read_sentences(samples).texts[:count])
        return
    with spool(samples) as given:
        for file in given.files[:count] if given else ():
            yield file.alias or file.path.name, read_question(bundle, file.path, None)


class _Original:
    """An ONNX file, called as the bundle's model is."""

    def __init__(self, file: Path, bundle: Bundle) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        self._bundle, self._kept = bundle, Tensors()
        self.takes_bytes = self._session.get_inputs()[0].type == "tensor(uint8)"

    def reset(self) -> None:
        padding = self._bundle.manifest.padding
        for port in (
            port for port in self._bundle.manifest.inputs if port.name in self._bundle.signature.caches.values()
        ):
            axes = {
                axis
                for length in (padding.inputs if padding else ())
                for name, axis in length.axes
                if name == port.name
            }
            self._kept[port.name] = np.zeros(
                [size * (axis not in axes) for axis, size in enumerate(port.shape)], port.dtype
            )

    def __call__(self, given: Tensors) -> Tensors:
        self._kept |= given
        names = [output.name for output in self._session.get_outputs()]
        found = dict(zip(names, self._session.run(None, self._kept), strict=True))
        self._kept |= {name: found[output] for output, name in self._bundle.signature.caches.items()}
        return found


class _InOwnRuntime:
    """A model without states, which starts its own child for each call."""

    def __init__(self, source: Source) -> None:
        self._file, self.takes_bytes = source.original, source.declared_inputs()[0].dtype == np.uint8

    def reset(self) -> None:
        pass

    def __call__(self, given: Tensors) -> Tensors:
        return self._file.run([given])[1][0]


def answer_with_originals(bundle: Bundle, files: Sequence[Path], questions: Sequence[Question]) -> list[Answer]:
    return _answer(bundle, [*map(_Original, files, bundle.models)], questions)


def _answer(bundle: Bundle, models: Sequence[_Original | _InOwnRuntime], questions: Sequence[Question]) -> list[Answer]:
    assert bundle.manifest.task
    *before, model = models
    pipeline = Pipeline(bundle.manifest.task.model_dump(), model, before, bundle.class_names, bundle.path)
    sizes = []
    for steps, spec in picture_sizes(bundle):
        own = {**steps, **steps["built_in"]}  # the original takes its pixels scaled
        batch, *sides, depth = spec.shape
        shape = (batch, depth, *sides) if own["layout"] == "nchw" else spec.shape
        sizes.append((own, Spec(np.dtype(np.uint8 if model.takes_bytes else np.float32), shape)))
    return [answer_one(pipeline, sizes, question) for question in questions]


def _describe(answer: Answer, original: Answer | None = None) -> str:
    result = answer.result
    if isinstance(result, str):
        return result
    if not isinstance(result, list):
        theirs = np.asarray((original or answer).result)
        cosine = result @ theirs / (np.linalg.norm(result) * np.linalg.norm(theirs) or 1)
        return " ".join(f"{x:.3f}" for x in result[:_MOST_ROWS]) + " ..." + f"; cosine {cosine:.4f}" * bool(original)
    rows = [
        f"{row.label} {row.score:.2f}"
        + (" at {:.0f}, {:.0f} to {:.0f}, {:.0f}".format(*row.box) if isinstance(row, Detection) else "")
        for row in result
    ]
    more = len(rows) - _MOST_ROWS if result and isinstance(result[0], Detection) else 0
    return "; ".join(rows[:_MOST_ROWS]) + f"; and {more} more" * (more > 0) or "nothing"


def _thumbnail(pixels: Array | None) -> str | None:
    from PIL import Image

    if pixels is None:
        return None
    (image := Image.fromarray(pixels)).thumbnail(_THUMBNAIL)
    image.save(saved := io.BytesIO(), "JPEG")
    return base64.b64encode(saved.getvalue()).decode()
