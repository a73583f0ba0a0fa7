"""A model of tensors behind KServe's v2 protocol, as Triton serves it."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from edgekit.benching.latency import spread_of
from edgekit.benching.method import Method
from edgekit.benching.servers.catalogue import Declared, Served, find_model
from edgekit.benching.servers.connection import Connection, Server
from edgekit.benching.servers.load import apply_load, patiently, warm_up
from edgekit.benching.servers.wire import DATATYPES, DTYPES, JSON_LENGTH, Inferred, decoded, encoded
from edgekit.benching.subject import Subject, WrongAnswerError
from edgekit.bundle import Bundle
from edgekit.bundle.golden import GoldenSample
from edgekit.bundle.measurement import GoldenResult
from edgekit.bundle.signature import Port, RuntimeTensor
from edgekit.errors import InputError
from edgekit.runners.routes import engine_of
from edgekit.runners.sizes import ShapeChoice, size_named
from edgekit.tensors import Array, Shape, Tensors, shape_text

_MOST_VALUES = 2**28

_log = logging.getLogger(__name__)


class _ServedSubject(Subject):
    def judged_answers(self, answers: Iterable[Inferred], where: str) -> GoldenResult:
        names, runs = [port.name for port in self.model.outputs], []
        for answer in answers:
            if missing := next((name for name in names if name not in answer.outputs), None):
                raise self._wrong(where, f"it gives no output `{missing}`")
            runs.append([answer.outputs[name] for name in names])
        return self.judged(runs, where)

    def _wrong(self, device: str, fault: str) -> WrongAnswerError:
        return WrongAnswerError(
            f"`{self.label}` is wrong on `{device}`: for the golden sample, {fault}",
            "check that the server has this bundle; `--model NAME:VERSION` picks another version",
        )


def measure_inferences(
    server: Server, bundle: Bundle | None, model: str | None, shape: ShapeChoice, concurrency: int, method: Method
) -> dict[str, Any]:
    """Some of a measurement's fields."""
    if (about := server.ask("/v2")) is None and not (model or server.address.model):
        hint = "check the address and its path; a language server takes a gguf bundle, or none"
        raise InputError(f"`{server.address}` does not speak KServe's v2 protocol", hint)
    about = about or {}
    served = find_model(server, model, bundle.manifest if bundle else None)
    name, where = server.quoted(served.name), str(server.address)
    subject = _subject_of(bundle, shape) if bundle else None
    inputs = _golden_inputs(subject, served, name) if subject else _made_up_inputs(served, shape, name)
    binary = "binary_tensor_data" in (about.get("extensions") or ())
    body, headers = encoded(inputs, binary)
    latest: dict[Connection, Inferred] = {}

    def infer(connection: Connection) -> float:
        with connection.request(f"{served.path}/infer", body, headers) as reply:
            content = reply.read()
            ms = (perf_counter() - reply.began) * 1e3
            latest[connection] = decoded(content, reply.headers[JSON_LENGTH])
        return ms

    _log.info("Trying %s", name)
    patiently(server, infer)
    if subject:
        subject.judged_answers(latest.values(), where)
    warm_up(server, infer, concurrency, method)
    load = apply_load(server, infer, concurrency, method)
    version = list(latest.values())[-1].version
    engine = f"{about.get('name') or 'a KServe server'} {about.get('version', '')}"
    parts = (engine.strip(), served.metadata.platform, f"tensors as {'bytes' if binary else 'JSON'}")
    unchecked = ["with no bundle the inputs are made up, and the answers are not checked"]
    return {
        "model": subject.label if subject else name,
        "shapes": subject.model.shapes if subject else {name: array.shape for name, array in inputs.items()},
        "runtime": server.quoted(", ".join(filter(None, parts))),
        "golden": subject.judged_answers(latest.values(), where) if subject else None,
        "latency_ms": spread_of(load.results),
        "serving": load.serving("kserve", name, server.quoted(version) if version else None),
        "notes": (*(() if subject else unchecked), *load.notes(server)),
    }


def _subject_of(bundle: Bundle, shape: ShapeChoice) -> _ServedSubject:
    """A server gives the original's tensors, whatever its runtime sees."""

    def original(port: Port) -> Port:
        return port.model_copy(update={"runtime": RuntimeTensor(name=port.name, dtype=port.dtype, shape=port.shape)})

    manifest = bundle.manifest
    size = size_named(manifest, shape)
    model = size.model_copy(update={"outputs": tuple(map(original, size.outputs))})
    golden = GoldenSample.read(bundle.path, size.golden)
    return _ServedSubject(
        manifest.source.name, manifest.precision, bundle.path, model, engine_of(manifest.route), golden
    )


def _golden_inputs(subject: Subject, served: Served, name: str) -> Tensors:
    inputs = {port.name: subject.golden.inputs[port.name] for port in subject.model.inputs}
    if not (declared := {each.name: each for each in served.metadata.inputs}):
        return inputs
    hint = "check `--model`; `edgekit package --as triton` writes a model that fits the bundle"
    for key, array in inputs.items():
        if not (own := declared.get(key)):
            raise InputError(f"the server's `{name}` has no input `{key}`", hint)
        if own.datatype != DATATYPES.get(array.dtype.name) or (shape := own.fitted(array.shape)) is None:
            takes, has = f"{own.datatype} {list(own.shape)}", f"{array.dtype} {list(array.shape)}"
            raise InputError(f"the server's `{name}` takes `{key}` as {takes!a}, and the bundle as '{has}'", hint)
        inputs[key] = array.reshape(shape)
    return inputs


def _made_up_inputs(served: Served, shape: ShapeChoice, name: str) -> Tensors:
    if not (declared := served.metadata.inputs):
        raise InputError(f"the server does not tell the inputs of `{name}`", "name the model's bundle")
    given = _shapes_by_name(shape)
    if len(declared) == 1 and "" in given:
        given[declared[0].name] = given.pop("")
    if unknown := given.keys() - {each.name for each in declared}:
        raise InputError(f"the server's `{name}` has no input `{min(unknown)}`", "write `--shape NAME=1x3x224x224`")
    return {each.name: _made_up(each, given.get(each.name)) for each in declared}


def _shapes_by_name(shape: ShapeChoice) -> dict[str, Shape]:
    if isinstance(shape, Mapping):
        return {name: tuple(sizes) for name, sizes in shape.items()}
    shapes = {}
    for text in [shape] if isinstance(shape, str) else shape:
        if not (found := re.fullmatch(r"(?:(.*)=)?[ (\[]*(\d+(?: *[xX,] *\d+)*)[ )\]]*", text)):
            raise InputError(f"`--shape` cannot be {text}", "write `--shape NAME=1x3x224x224`")
        shapes[(found[1] or "").strip()] = tuple(map(int, re.findall(r"\d+", found[2])))
    return shapes


def _made_up(declared: Declared, given: Shape | None) -> Array:
    """Whole numbers are 0, which is a valid index."""
    if (dtype := DTYPES.get(declared.datatype)) is None:
        raise InputError(f"{declared.name!r} is {declared.datatype!r}, and only numbers can be made up")
    batch_of_one = tuple(1 if size < 0 and not axis else size for axis, size in enumerate(declared.shape))
    shape = batch_of_one if given is None else declared.fitted(given)
    if shape is None or min(shape, default=0) < 0:
        message = f"the server takes {declared.name!r} as {list(declared.shape)}"
        raise InputError(message + (f", not {shape_text(given)}" if given else ""), "give its sizes with `--shape`")
    if math.prod(shape) > _MOST_VALUES:
        raise InputError(f"{shape_text(shape)} is more than {_MOST_VALUES:,} values", "give a smaller `--shape`")
    return np.random.default_rng(0).random(shape).astype(dtype) if dtype.kind == "f" else np.zeros(shape, dtype)
