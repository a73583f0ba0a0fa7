"""The models that the placement benchmarks walk through."""

import argparse
import os
import shlex
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import onnx
from harness.cases import CASES, built
from harness.node_cases import node_cases
from harness.placing import random_graph

from edgekit import RefusedError, isolation
from edgekit.cli.inspect import command
from edgekit.frontends.base import load_normalised
from edgekit.frontends.onnx.model import OnnxSource
from edgekit.graph.ir import Graph
from edgekit.targets import TARGETS, describe_target

_PATIENCE_S = 120  # Qualcomm's compiler never ends on some graphs of rank 5


class Model(NamedTuple):
    group: str
    name: str
    file: Path
    graph: Graph


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", type=Path, action="append", default=[], help="a line a model, with its flags")
    parser.add_argument("--node-stride", type=int, default=0, help="take every n-th of ONNX's node tests")
    parser.add_argument("--table", action="store_true", help="take the tests' operator table")
    parser.add_argument("--graphs", type=int, default=0, help="take so many random graphs")
    parser.add_argument("--seed", type=int, default=0, help="of the first of those")
    return parser


def fork_compilers():
    """Starting an interpreter for each small model would take most of the time."""
    from harness.forking import fork_child

    for delegate in (delegate for target in TARGETS for delegate in describe_target(target).delegates.values()):
        if delegate.compiler:
            import_module(f"edgekit.coverage.compilers.{delegate.compiler.module}")
    isolation._spawn = fork_child
    os.register_at_fork(after_in_child=lambda: signal.alarm(_PATIENCE_S))


def _files(arguments, scratch):
    for listing in arguments.models:
        for line in listing.read_text().splitlines():
            flags = command.make_context("inspect", shlex.split(line)).params
            yield listing.stem, flags["model"], Path(flags["model"]), flags
    for name in CASES if arguments.table else ():
        net, outputs = built(name)
        yield "operator table", name, net.save(outputs, scratch), {}
    for case in node_cases()[:: arguments.node_stride] if arguments.node_stride else ():
        onnx.save(case.model, scratch)
        yield "node tests", case.name, scratch, {}
    for seed in range(arguments.seed, arguments.seed + arguments.graphs):
        net, outputs = random_graph(seed)
        yield "random graphs", str(seed), net.save(outputs, scratch), {}


def models(arguments, folder):
    for group, name, file, flags in _files(arguments, folder / "given.onnx"):
        try:
            source = OnnxSource.read(file)
            inputs = source.inputs(flags.get("shape", ()), flags.get("const", ()), None)
            yield Model(group, name, file, load_normalised(source, inputs).graph)
        except RefusedError as error:
            print(f"{name} is left out: {error.message}", file=sys.stderr)
