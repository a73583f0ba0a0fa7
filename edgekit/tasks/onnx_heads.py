"""What the classifiers and embedders in ONNX files need around them: ids as the only input, and scores as output."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.documents import read_text
from edgekit.errors import InputError, RefusedError, writing
from edgekit.frontends.base import RENAMED
from edgekit.runtime.tasks.text import TOKENS, open_tokenizer, tokenize
from edgekit.source.flags import Declared
from edgekit.source.model_dir import ModelDir
from edgekit.tasks.base import Scoring, TaskOptions
from edgekit.tasks.onnx_files import OnnxEditor, describe_outputs, read_names
from edgekit.tasks.sentences import EXAMPLES, TOKENIZER, USUAL_TOKENS
from edgekit.tensors import Tensors

_MASK, _SEGMENTS, _POSITIONS = "attention_mask", "token_type_ids", "position_ids"
_SCORE_NAMES = ("scores", "probabilities", "probs", "logits")
_AS_TENSORS = "drop `--task` to convert it as a model of tensors"


def add_scores(editor: OnnxEditor, runs: list[Tensors], options: TaskOptions) -> tuple[str, Scoring, tuple[str, ...]]:
    """The tensor of scores, their kind, and the classes' names. Probabilities are left as they are."""
    rows = [name for name, x in runs[0].items() if x.dtype.kind == "f" and x.size == max(x.shape, default=1)]
    rows = [name for name in _SCORE_NAMES if name in rows][:1] or rows
    if len(rows) != 1:
        message = f"`{editor.label}` gives {describe_outputs(runs[0])}, not one row of class scores"
        raise InputError(message, f"export it with one such output, or name that `logits`; or {_AS_TENSORS}")
    values, config = np.stack([run[rows[0]].ravel() for run in runs]), options.beside.document("config.json")
    scores, classes = editor.floats(rows[0], [1, -1]), values.shape[1]
    names = editor.class_names or read_names(config.get("id2label"))
    if len(names) not in (0, classes) and not options.class_names:
        message = f"{len(names):,} classes are named with `{editor.label}`, but `{rows[0]}` scores {classes:,}"
        raise InputError(message, "give the right names with `--class-names`")
    last, problem = editor.last_operator(rows[0]), config.get("problem_type")
    sums_to_one = values.min() >= 0 and np.allclose(values.sum(1, np.float64), 1, atol=1e-2)
    if last == "Sigmoid" or problem == "regression":
        return scores, "independent" if last == "Sigmoid" else "plain", names
    if last == "Softmax" or sums_to_one:
        return scores, "exclusive", names
    if problem == "multi_label_classification" or classes == 1:
        return editor.op("Sigmoid", scores), "independent", names
    return editor.op("Softmax", scores, axis=1), "exclusive", names


@dataclass(frozen=True)
class TextInput:
    tokenizer: Path  # a copy, which neither pads nor cuts
    longest: int
    runs: list[Tensors]  # of the file as it was, on texts of different lengths
    lengths: list[int]  # that it was fed in those


def take_only_ids(editor: OnnxEditor, options: TaskOptions) -> TextInput:
    """The mask and the other inputs are made from the ids. A file of a fixed length pads them itself."""
    inputs = _text_inputs(editor)
    fixed = next((each.dims[1] for each in inputs.values() if each.dims and isinstance(each.dims[1], int)), None)
    if fixed and _MASK not in inputs:
        message = f"`{editor.label}` takes exactly {fixed} tokens and no `{_MASK}`, so padding would change its answer"
        raise RefusedError(message, "export it with an open length, or with the mask")
    saved, own_cut = _copy_tokenizer(editor, options, _SEGMENTS in inputs)
    longest = _longest_text(options, fixed, own_cut)
    tokenizer = open_tokenizer(saved, longest)
    texts = [tokenize(tokenizer, text)[0] for text in (*EXAMPLES, " ".join(EXAMPLES) * longest)]
    feeds = [_feed(inputs, ids, fixed or ids.size) for ids in texts]
    hint = "check that `--tokenizer` is the model's own, and give the most that it takes with `--max-tokens`"
    runs = editor.try_original(feeds, f"texts of up to {longest} tokens", hint)
    editor.raise_opset(options.work)

    editor.rename(TOKENS, TOKENS + RENAMED)
    editor.add_input(TOKENS, [1, "tokens"], np.int64)
    made = {TOKENS: TOKENS, _MASK: editor.op("Expand", [[1]], editor.op("Shape", TOKENS))}
    if fixed:
        zeros = np.zeros((1, fixed), np.int64)
        made = {role: editor.slice(editor.op("Concat", x, zeros, axis=1), 1, 0, fixed) for role, x in made.items()}
    made[_SEGMENTS] = editor.op("Expand", [[0]], editor.op("Shape", made[TOKENS]))
    made[_POSITIONS] = editor.slice(editor.constant([range(fixed or longest)]), 1, 0, editor.sizes(made[TOKENS], [1]))
    for role, each in inputs.items():
        editor.feed_from(TOKENS + RENAMED if each.name == TOKENS else each.name, editor.cast(made[role], each.dtype))
    return TextInput(saved, longest, runs, [fixed or ids.size for ids in texts])


def _text_inputs(editor: OnnxEditor) -> dict[str, Declared]:
    """By their roles. The ids may go by any name."""
    inputs = editor.inputs
    found = {each.name: each for each in inputs if each.name in (_MASK, _SEGMENTS, _POSITIONS)}
    others = [each for each in inputs if each.name not in found]
    are_rows = all(
        each.dims is None or (len(each.dims) == 2 and each.dims[0] in (1, None, str(each.dims[0]))) for each in inputs
    )
    if len(others) != 1 or others[0].dtype.kind != "i" or not are_rows:
        message = f"`{editor.label}` takes {', '.join(f'`{each.name}` {each}' for each in inputs)}, not one text's ids"
        hint = f"export it with `{TOKENS}`, and at most `{_MASK}`, `{_SEGMENTS}` and `{_POSITIONS}`; or {_AS_TENSORS}"
        raise InputError(message, hint)
    return found | {TOKENS: others[0]}


def _feed(inputs: dict[str, Declared], ids: Any, length: int) -> Tensors:
    places = np.arange(length)[None]
    made = {TOKENS: np.pad(ids, [(0, 0), (0, length - ids.size)]), _MASK: places < ids.size}
    made |= {_SEGMENTS: places * 0, _POSITIONS: places}
    return {each.name: made[role].astype(each.dtype) for role, each in inputs.items()}


def _copy_tokenizer(editor: OnnxEditor, options: TaskOptions, has_segments: bool) -> tuple[Path, int | None]:
    """And the length at which the user's file cuts."""
    from tokenizers import Tokenizer

    if not (file := options.tokenizer or options.beside.find(TOKENIZER)):
        raise InputError(f"there is no `{TOKENIZER}` beside `{editor.label}`", "name that file with `--tokenizer`")
    text, saved = read_text(file / TOKENIZER if file.is_dir() else file), options.work / TOKENIZER
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # it raises no narrower one
        hint = f"give the `{TOKENIZER}` that `save_pretrained` writes"
        raise InputError(f"`{file}` is not a tokenizer of the package `tokenizers`: {error}", hint) from error
    own_cut = (tokenizer.truncation or {}).get("max_length")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if has_segments and any(tokenizer.encode(EXAMPLES[0]).type_ids):
        raise RefusedError(f"`{file}` gives one text other `{_SEGMENTS}` than 0, which edgekit lacks", _AS_TENSORS)
    with writing(saved):
        saved.write_text(tokenizer.to_str(), encoding="utf-8")
    return saved, own_cut


def _longest_text(options: TaskOptions, fixed: int | None, own_cut: int | None) -> int:
    def stated(files: ModelDir, name: str, key: str) -> int | None:
        value = files.document(name).get(key)
        return value if isinstance(value, int) and 0 < value < 1e6 else None  # a huge one stands for none

    positions = stated(options.beside, "config.json", "max_position_embeddings")
    if positions and stated(options.beside, "config.json", "pad_token_id") == 1:
        positions -= 2  # as RoBERTa has
    limits = [fixed, positions, stated(options.beside, "tokenizer_config.json", "model_max_length")]
    most = min(filter(None, limits), default=None)
    if options.max_tokens and most and options.max_tokens > most:
        raise InputError(f"`--max-tokens` cannot be {options.max_tokens}", f"the model takes at most {most}")
    own = stated(options.beside, "sentence_bert_config.json", "max_seq_length") or most or own_cut or USUAL_TOKENS
    return options.max_tokens or min(own, most or own)
