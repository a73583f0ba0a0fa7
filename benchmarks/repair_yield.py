"""Of the models that Qualcomm's compiler splits as they are given, how many it takes whole from edgekit.

Needs the extras `qnn`, `ethos-u` and `test`. Those that stay split go to stderr.
"""

import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import onnx
from model_sets import fork_compilers, models, parser_for

# isort: split
from harness.placing import options_for

import edgekit
from edgekit.coverage.compilers import compiler_for, run_compiler
from edgekit.isolation import VendorError

OPTIONS = options_for("android-npu", "ort", "qualcomm-htp", "fp16")


def with_fixed_shapes(model, file):
    proto = onnx.load(model.file)
    for given in proto.graph.input:
        if value := model.graph.inputs.get(given.name):
            for dim, size in zip(given.type.tensor_type.shape.dim, value.shape, strict=False):
                dim.dim_value = size
    onnx.save(proto, file)
    return file


def outcome(file, name):
    try:
        given = run_compiler(compiler_for(OPTIONS), file, OPTIONS)
    except VendorError:
        return "no answer"  # mostly an opset that ONNX Runtime does not read
    if given.partitions == 1 and not given.refused:
        return "whole as given"
    found = edgekit.check(file, device="android-npu", target="ort", precision="fp16", require="full")
    if found.failure:
        print(f"{name}: {found.failure}", file=sys.stderr)
    return "still split" if found.failure else "made whole"


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    fork_compilers()
    totals = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for model in models(arguments, Path(folder)):
            totals[model.group][outcome(with_fixed_shapes(model, Path(folder, "fixed.onnx")), model.name)] += 1
    for group, count in totals.items():
        print(f"{group}: {', '.join(f'{number} {kind}' for kind, number in sorted(count.items()))}")


if __name__ == "__main__":
    main()
