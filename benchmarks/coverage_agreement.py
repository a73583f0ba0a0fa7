"""How often the rules' verdict on an operator is the compiler's own. Needs the extras `qnn` and `ethos-u`, and `test`.

python benchmarks/coverage_agreement.py [--models LIST] [--graphs N --seed S] [--node-stride N] [--only ORACLE,...]

Each line of LIST is a model and its flags, as for `edgekit check`. Graphs are judged before any repair, so that there
are refusals to agree on.
"""

import argparse
import shlex
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from importlib import import_module
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import onnx
from harness.cases import CASES, built
from harness.forking import fork_child
from harness.node_cases import node_cases
from harness.placing import compared, options_for, random_graph

from edgekit import EdgekitError, isolation
from edgekit.cli.inspect import command
from edgekit.coverage.oracles import ORACLES
from edgekit.graph.normalise import load_normalised
from edgekit.source.model import Source

ROUTES = {
    "htp": ("android-npu", "ort", "qualcomm-htp", ("fp16", "int8", "a16w8")),
    "htp-778g": ("snapdragon-778g", "ort", "qualcomm-htp", ("int8",)),
    "xnnpack": ("android-cpu", "tflite", "cpu", ("fp32", "int8", "w8")),
    "vela": ("cortex-m55-ethos-u55", "tflite", "ethos-u", ("int8",)),
}


def normalised(model, shape=(), const=(), **_):
    source = Source.read(model)
    return load_normalised(source, source.inputs(shape, const, None)).graph


def models(arguments, scratch):
    """The set, the name and the graph of each."""
    for line in Path(arguments.models).read_text().splitlines() if arguments.models else ():
        flags = command.make_context("check", shlex.split(line)).params
        yield Path(flags["model"]).parents[1].name, Path(flags["model"]).parent.name, normalised(**flags)
    for name in CASES if arguments.node_stride else ():
        net, outputs = built(name)
        yield "operator table", name, normalised(net.save(outputs, scratch))
    for case in node_cases()[:: arguments.node_stride] if arguments.node_stride else ():
        onnx.save(case.model, scratch)
        try:
            yield "node tests", case.name, normalised(scratch)
        except EdgekitError:
            continue
    for seed in range(arguments.seed, arguments.seed + arguments.graphs):
        net, outputs = random_graph(seed)
        yield "random graphs", str(seed), normalised(net.save(outputs, scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models")
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--node-stride", type=int, default=5, help="0 leaves out these and the operator table")
    parser.add_argument("--only", default=",".join(ROUTES))
    arguments = parser.parse_args()
    for oracle in ORACLES.values():
        import_module(f"edgekit.coverage.oracles.{oracle.module}")
    isolation._spawn = fork_child

    totals = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for group, name, graph in models(arguments, Path(folder, "model.onnx")):
            for route in arguments.only.split(","):
                device, target, accelerator, precisions = ROUTES[route]
                for precision in precisions:
                    options = replace(options_for(device, target, accelerator), precision=precision)
                    found = compared(graph, options, Path(folder))
                    totals[route, group] += found.counts
                    for line in found.differences:
                        print(f"{route} {precision} {name}: {line}", file=sys.stderr)
    print(
        "| Compiler | Set | Builds | Operators | Agree | Refused | Of those, promised | No answer |\n"
        + "|---" * 8
        + "|"
    )
    for (route, group), count in sorted(totals.items()):
        agree = count["agree"] / max(count["operators"], 1)
        figures = count["builds"], count["operators"], f"{agree:.2%}", count["refused"], count["promised"]
        print(f"| {route} | {group} | {' | '.join(map(str, figures))} | {count['failed']} |")


if __name__ == "__main__":
    main()
