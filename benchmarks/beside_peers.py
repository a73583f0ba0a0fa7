"""Public models through edgekit and through each format's usual converter, at fp32, side by side. Linux only.

python benchmarks/beside_peers.py [--models NAME...] [--targets TARGET...] [--python python3.12]
"""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import peer_converters
from meter import Cost, conversion, cost
from model_runs import Entrant, first_run, latencies_ms, tflite_signature
from peer_converters import PEERS, interpreter_of
from public_models import MODELS, PublicModel

import edgekit
from edgekit.frontends.onnx.running import run_original
from edgekit.isolation import ENVIRONMENT, VendorError, isolated
from edgekit.runtime.backends.base import Engine, Setup
from edgekit.runtime.mapping import feed_of, results_of, setup_of
from edgekit.tensors import Array, Spec, Tensors

STRAY = 2e-3  # of an output's peak


@dataclass(frozen=True)
class Case:
    """A copy of the model with nothing left open, so that every converter starts from the same file."""

    file: Path
    sample: Tensors
    expected: Tensors


@dataclass
class Result:
    cost: Cost
    verdict: str = "refused"
    entrant: Entrant | None = None
    file_mb: float = np.nan
    run_mb: float = np.nan
    ms: float = np.nan


def prepare(public: PublicModel, cache: Path, file: Path) -> Case:
    model, random, sample = onnx.load(public.fetch(cache)), np.random.default_rng(0), {}
    inputs = {value.name: value for value in model.graph.input}
    for name, number in public.constants:
        model.graph.input.remove(inputs[name])
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(number), name))
    for name in (value.name for value in model.graph.input):
        shape, element = public.shapes[name], inputs[name].type.tensor_type.elem_type
        inputs[name].CopyFrom(onnx.helper.make_tensor_value_info(name, element, shape))
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        drawn = random.random(shape) if dtype.kind == "f" else random.integers(public.largest_integer + 1, size=shape)
        sample[name] = drawn.astype(dtype)
    onnx.save(model, file)
    return Case(file, sample, isolated(run_original, file, None, [sample])[1][0])


def is_close(got: Array, expected: Array) -> bool:
    bound = STRAY * np.abs(expected).max() + 1e-5
    return got.size == expected.size and bool(np.abs(got.ravel() - expected.ravel()).max() <= bound)


def judge(result: Result, entrant: Entrant, is_right) -> Result:
    result.file_mb = sum(file.stat().st_size for file in entrant.setup.files) / 1e6
    try:
        outputs, result.run_mb = isolated(first_run, entrant)
    except VendorError:
        result.verdict = "broken"
        return result
    result.verdict, result.entrant = ("right", entrant) if is_right(outputs) else ("wrong", None)
    return result


def through_edgekit(case: Case, target: str, folder: Path) -> Result:
    flags = ["--device", "host", "--target", target, "--precision", "fp32", "--io", "native", "-o", folder]
    result, manifest = Result(conversion(case.file, *flags)), edgekit.Bundle.open(folder).manifest

    def is_right(outputs: list[Array]) -> bool:
        return all(is_close(got, case.expected[name]) for name, got in results_of(manifest, outputs).items())

    return judge(result, Entrant(setup_of(manifest, folder, Engine()), feed_of(manifest, case.sample)), is_right)


def _peer_entrant(case: Case, target: str, files: list[Path]) -> Entrant:
    """The sample in the names, types and layouts that the peer's file takes."""
    feed, outputs = case.sample, [*case.expected]
    if target == "tflite":
        inputs, results = isolated(tflite_signature, files[0])
        feed = {}
        for (name, shape, dtype), x in zip(inputs, case.sample.values(), strict=True):
            x = case.sample.get(name, x)
            feed[name] = (x if x.shape == shape else np.moveaxis(x, 1, -1)).astype(dtype, order="C")
        written = [name for name, _, _ in results]
        outputs = outputs if set(outputs) == set(written) else written
    elif target in ("mnn", "ncnn"):
        feed = {name: x if x.dtype.kind == "f" else x.astype(np.int32) for name, x in feed.items()}
    if target == "ncnn":
        feed = {f"in{index}": x[0] if len(x) == 1 else x for index, x in enumerate(feed.values())}
        outputs = [f"out{index}" for index in range(len(outputs))]
    sides = feed.items(), zip(outputs, case.expected.values(), strict=True)
    return Entrant(Setup(target, files, *({name: Spec(x.dtype, x.shape) for name, x in side} for side in sides)), feed)


def through_peer(case: Case, target: str, folder: Path, python: Path) -> Result:
    folder.mkdir()
    (folder / "model.onnx").write_bytes(case.file.read_bytes())
    shapes = ",".join(f"{list(x.shape)}{x.dtype.kind}{8 * x.itemsize}".replace(" ", "") for x in case.sample.values())
    environment = os.environ | ENVIRONMENT | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    result = Result(cost([python, "-P", peer_converters.__file__, target, shapes], cwd=folder, env=environment))
    files = [folder / file for file in PEERS[target].files]
    if result.cost.failure or not files[0].exists():
        return result

    def is_right(outputs: list[Array]) -> bool:
        """A peer may give its results with their channels last."""
        pairs = zip(outputs, case.expected.values(), strict=True)
        return all(is_close(got, x) or (x.ndim > 2 and is_close(got, np.moveaxis(x, 1, -1))) for got, x in pairs)

    try:
        return judge(result, _peer_entrant(case, target, files), is_right)
    except VendorError:
        return Result(result.cost, "broken")


def _figures(result: Result) -> tuple[float, ...]:
    return result.ms, result.file_mb, result.run_mb, result.cost.cpu_s, result.cost.peak_mb


def print_row(model: str, target: str, ours: Result, theirs: Result) -> None:
    cells = (f"{a:.3g} / {b:.3g}".replace("nan", "-") for a, b in zip(_figures(ours), _figures(theirs), strict=True))
    print(f"| {model} | {target} | {ours.verdict} / {theirs.verdict} | {' | '.join(cells)} |", flush=True)


def print_summary(target: str, pairs: list[tuple[Result, Result]]) -> None:
    """Ours over the peer's, as geometric means on the models that both get right."""
    both = [np.divide(_figures(ours), _figures(theirs)) for ours, theirs in pairs if ours.entrant and theirs.entrant]
    right = " / ".join(str(sum(result.verdict == "right" for result in side)) for side in zip(*pairs, strict=True))
    means = (f"{statistics.geometric_mean(ratios):.2f}" for ratios in zip(*both, strict=True))
    print(f"| ratio on {len(both)} | {target} | {right} of {len(pairs)} | {' | '.join(means)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--targets", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--python", default=sys.executable, help="for the peers; onnx2tf needs 3.12")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/edgekit-benchmarks")
    arguments = parser.parse_args()
    cache = arguments.cache.resolve()
    peers = {target: interpreter_of(PEERS[target], cache, arguments.python) for target in arguments.targets}

    print("| edgekit / peer | Target | Result | Latency, ms | File, MB | Memory, MB | Converting, CPU s | and MB |")
    print("|---" * 8 + "|")
    found: dict[str, list[tuple[Result, Result]]] = {target: [] for target in peers}
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            case = prepare(MODELS[model], cache, Path(scratch, "model.onnx"))
            for target, python in peers.items():
                ours = through_edgekit(case, target, Path(scratch, target))
                theirs = through_peer(case, target, Path(scratch, f"{target}-peer"), python)
                right = [result for result in (ours, theirs) if result.entrant]
                for result, ms in zip(right, isolated(latencies_ms, [r.entrant for r in right]), strict=True):
                    result.ms = ms
                print_row(model, target, ours, theirs)
                found[target].append((ours, theirs))
    for target, pairs in found.items():
        print_summary(target, pairs)


if __name__ == "__main__":
    main()
