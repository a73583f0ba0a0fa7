"""Write `operators.md` from the importers and the formats' own declarations: `python docs/generate_operators.py`."""

import textwrap
from pathlib import Path

from edgekit.converters.base import format_of
from edgekit.frontends.onnx import importer  # noqa: F401 - importing it registers every operator
from edgekit.frontends.onnx.operators.registry import IMPORTERS
from edgekit.frontends.onnx.varying.registry import UNCHANGED, VARYING
from edgekit.frontends.tflite import translation  # noqa: F401 - likewise
from edgekit.frontends.tflite.operators.registry import BUILTIN, CUSTOM
from edgekit.graph.ops import OPS
from edgekit.targets import TARGETS

PAGE = Path(__file__).with_name("operators.md")
WITHOUT_TENSORS = {"Constant", "RandomNormal", "RandomUniform", "SequenceEmpty"}  # among their inputs
INTRODUCTION = """# Operators

This page lists the operators that edgekit reads, and the limits of each format. To find out whether your model
converts, run `edgekit check MODEL --device DEVICE`. `docs/generate_operators.py` generates the page.

## What edgekit reads

edgekit translates a model into a smaller set of its own **core operators**, and writes each format from those. It
translates the ONNX operators below, at every opset. Their ranks and axes must be known once the input shapes are. A
size may [vary, or depend on the data](shapes.md#sizes-that-vary).

{standard}

It also translates these, which ONNX Runtime's optimiser and its int8 and 4-bit quantizers write:

{microsoft}

And these of `ai.onnx.ml`:

{classical}

edgekit inlines a model's own functions, and the operators that the ONNX standard defines as functions (Attention,
RotaryEmbedding and more). Any other standard operator with a fixed output shape becomes the core operator `Foreign`,
which edgekit passes unchanged to the vendor's converter. A model with any other operator converts only for ort, which
[keeps the original](convert.md#when-edgekit-cannot-translate-a-model).

## TFLite files

edgekit reads these operators of [a TFLite file](tflite-files.md), by way of the ONNX ones above:

{builtin}

And these custom ones: {custom}

## Sizes that vary

Every operator above takes tensors whose size [varies](shapes.md#sizes-that-vary), except these:

{fixed}

A `Foreign` operator does not either. Some others take only certain axes that vary:

| Operators | What must be fixed |
|---|---|
| Convolutions, LRN, GroupNormalization, DepthToSpace, SpaceToDepth | The channels and the weights. |
| LayerNormalization, DFT, SplitToSequence | The axis that they work along. |
| Col2Im, DeformConv and those of `ai.onnx.ml` | All but the first axis. |
| RoiAlign | The images. The number of regions may vary. |
| RNN, GRU, LSTM | The features. The steps must come first. |
| GridSample | The picture's size, unless the mode is linear and the padding is not a reflection. |
| Resize | Every size, if it crops or keeps the aspect ratio. The resized axes, with `antialias`. |

These can give a size that depends on the data: Compress, ConstantOfShape, Expand, If, Loop, NonMaxSuppression, NonZero,
Pad, Range, Resize, Slice, Split, Tile, TopK and Unique. A random operator may stand anywhere but in a loop.

## What each format writes

"yes" means that the format has the core operator, within the limits below. A blank cell or a limit does not mean that
the model fails: edgekit first tries to rewrite the node with other operators. If it cannot, the error names the node.

Most core operators are named as in ONNX. `Dense` is a fully connected layer, `Suppress` is the core of
NonMaxSuppression, and `Quantize` is a QuantizeLinear followed by a DequantizeLinear. In the tables of limits, "it" is
the node, and "computed" means not constant.
"""


def _paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(sorted(name.rpartition(".")[2] for name in names)) + ".", 120)


def _some_of(chosen: list[str], every: list[str]) -> str:
    others = sorted(set(every) - set(chosen))
    if len(others) >= len(chosen):
        return ", ".join(chosen)
    return f"all but {', '.join(others)}" if others else "all"


def page() -> str:
    domains = {"standard": "", "microsoft": "com.microsoft", "classical": "ai.onnx.ml"}
    read = {key: [op for op in {*IMPORTERS, *VARYING} if op.rpartition(".")[0] == own] for key, own in domains.items()}
    read["fixed"] = [*IMPORTERS.keys() - VARYING.keys() - UNCHANGED - WITHOUT_TENSORS]
    read |= {"builtin": [*BUILTIN], "custom": [*CUSTOM]}
    supports = {target: format_of(target).support for target in TARGETS}
    lines = [INTRODUCTION.format(**{key: _paragraph(names) for key, names in read.items()})]
    lines += [f"| Core operator | {' | '.join(supports)} |", "|---" * (len(supports) + 1) + "|"]
    lines += [f"| {op} | {' | '.join('yes' if op in ops else '' for ops in supports.values())} |" for op in sorted(OPS)]
    for target, support in supports.items():
        by_limit: dict[str, list[str]] = {}
        for op in sorted(support):
            for limit in support[op]:
                assert limit.__doc__, f"a limit of {op} in {target} has no description"
                by_limit.setdefault(" ".join(limit.__doc__.split()), []).append(op)
        lines += ["", f"### Limits of {target}", "", "| Rewritten or refused when | Operators |", "|---|---|"]
        lines += [f"| {when} | {_some_of(ops, list(support))} |" for when, ops in by_limit.items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
