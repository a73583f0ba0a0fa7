"""Reads an ONNX file and its external data, refuses what is broken or too large, and walks its graphs."""

import math
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from edgekit.errors import InputError, RefusedError
from edgekit.graph.ir import reachable
from edgekit.source.flags import Declared, Dim
from edgekit.source.frameworks import refuse_framework_file
from edgekit.source.limits import check_node_count, check_total_size
from edgekit.targets import describe_target, targets_for
from edgekit.tensors import Array, Spec

OLDEST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")
REFUSED_DOMAIN = "edgekit.refused"  # another front end's node with no form in ONNX; its one attribute says why
RANDOM = ("Random", "Bernoulli")  # how the names of the operators that become noise begin

_READ_SUFFIXES = (".onnx", ".tflite")
_EXPORT = "export the model to ONNX first"
# What users hand over in place of ONNX: (offset, magic bytes, what it is, the next step).
_LOOK_ALIKES = (
    (0, b"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive", "unpack it first"),
    *((0, bytes([0x80, protocol]), "a pickle, which edgekit never loads", _EXPORT) for protocol in (2, 3, 4, 5)),
    (0, b"GGUF", "a GGUF file", _EXPORT),
    (0, b"\x1f\x8b", "a gzip archive", "unpack it first"),
    (0, b"<", "a web page", "download the file itself, not the page that shows it"),
    (4, b"TFL3", "a TFLite model", "give the ONNX model that it came from, or convert it with no `--task`"),
    (4, b"ORTM", "an ORT-format model", "give the ONNX model that it came from"),
    (8, b'{"', "a safetensors file, which holds weights but no graph", _EXPORT),
)


def parse_model(path: Path) -> onnx.ModelProto:
    """The model as it is in the file, with external data left where it is."""
    refuse_framework_file(path)
    if path.is_dir():
        _refuse_ready_file(path)
        found = next(path.glob("*.onnx"), path / "model.onnx")
        raise InputError(f"`{path}` is a folder", f"name the model's file, such as `{found}`")
    try:
        check_total_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read `{path}`: {error.strerror}", "check the path") from error
    if not content:
        raise InputError(f"`{path}` is empty", "export or download the model again")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        _refuse_ready_file(path)
        raise _not_onnx_error(path, content)
    if any(isinstance(value.name, bytes) for value in (*model.graph.input, *model.graph.output)):
        raise InputError(f"an input or output of `{path}` has a name that is not UTF-8", "export it with another name")
    _check_limits(path, model)
    in_functions = (node for function in model.functions for node in _nested_nodes(function.node))
    if any(node.op_type.startswith(RANDOM) for node in in_functions):
        return _with_functions_inlined(path, model)
    return model


def _nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _nested_nodes(graph.node)


def _with_functions_inlined(path: Path, model: onnx.ModelProto) -> onnx.ModelProto:
    """Each call then has random tensors of its own, by whose names their inputs are found."""
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise InputError(f"the functions of `{path}` cannot be inlined: {error}", "export it without them") from error


def _refuse_ready_file(path: Path) -> None:
    """One in a runtime's format that no front end reads."""
    if path.suffix.lower() not in _READ_SUFFIXES and (targets := targets_for(path)):
        file, runtime = shlex.quote(str(path)), describe_target(targets[0]).title
        raise InputError(
            f"`{path}` is named as a model for {runtime}, and edgekit does not convert from those",
            f"give the ONNX or TFLite model that it came from; or `edgekit inspect {file}` describes this file, "
            f"and `edgekit check {file} --against ORIGINAL.onnx` audits it",
        )


def _not_onnx_error(path: Path, content: bytes) -> InputError:
    for offset, magic, kind, hint in _LOOK_ALIKES:
        if content.startswith(magic, offset):
            return InputError(f"`{path}` is {kind}, not an ONNX model", hint)
    if content.startswith(b"\x08"):  # the tag of `ir_version`, which every writer puts first
        return InputError(f"`{path}` starts like an ONNX model but is cut short or damaged", "export or copy it again")
    if path.suffix.lower() == ".tflite":
        return InputError(f"`{path}` does not begin as a TFLite model does", "copy or convert it again")
    return InputError(f"`{path}` is not an ONNX model", _EXPORT)


def _check_limits(path: Path, model: onnx.ModelProto) -> None:
    newest = onnx.defs.onnx_opset_version()
    opset = opsets(model.opset_import).get("", newest)
    if opset > newest or (opset < OLDEST_OPSET and not all(_unchanged_since(node, opset) for node in all_nodes(model))):
        message = f"`{path}` uses opset {opset}; edgekit reads {OLDEST_OPSET} to {newest}"
        raise InputError(message, "export it again at an opset in that range")
    check_node_count(path, sum(len(graph.node) for graph in all_graphs(model.graph)))
    check_total_size(path, sum(_spec(tensor).nbytes for tensor in all_tensors(model)))


def _unchanged_since(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the operator means at that opset what it means at the oldest that edgekit reads."""
    known = onnx.defs.has(node.op_type, OLDEST_OPSET)
    return known and onnx.defs.get_schema(node.op_type, OLDEST_OPSET).since_version <= opset


def opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain in STANDARD_DOMAINS else entry.domain: entry.version for entry in imports}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for holder in (*all_graphs(model.graph), *model.functions):
        yield from holder.node


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model.graph):
        yield from graph.initializer
    for node in all_nodes(model):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def parameter_count(model: onnx.ModelProto) -> int:
    """Elements in the model's weights. Shapes and indices, which are 64-bit integers, do not count."""
    return sum(math.prod(tensor.dims) for tensor in all_tensors(model) if tensor.data_type != tensor.INT64)


def _spec(tensor: onnx.TensorProto) -> Spec:
    try:
        return Spec(np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type)), tuple(tensor.dims))
    except KeyError:
        raise InputError(f"the weight `{tensor.name}` has no known element type", "export the model again") from None


def _external_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def external_locations(model: onnx.ModelProto) -> set[str]:
    """The files that hold the model's weights, relative to its folder."""
    external = (tensor for tensor in all_tensors(model) if tensor.data_location == tensor.EXTERNAL)
    locations = {_external_entries(tensor).get("location", "") for tensor in external}
    for location in locations:
        # Read as a Windows path, which knows both kinds of slash and drive letters.
        if PureWindowsPath(location).anchor or ".." in PureWindowsPath(location).parts:
            raise _outside_error(location)
    return locations


def _outside_error(location: str) -> InputError:
    hint = "save the model with its data beside it; edgekit lets no model name a file outside its own folder"
    return InputError(f"the model's external data `{location}` lies outside its folder", hint)


def external_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    # A download cache links the model and its data into one store, so the model's real folder counts too.
    homes = (path.parent.resolve(), path.resolve().parent)
    files = []
    for location in sorted(external_locations(model)):
        file = path.parent / location
        if not file.is_file():
            hint = f"put that file in `{path.parent}`, under the name it was exported with"
            raise InputError(f"`{path.name}` keeps its weights in `{location}`, which is missing", hint)
        if not any(file.resolve().is_relative_to(home) for home in homes):
            raise _outside_error(location)
        files.append(file)
    return files


def external_bytes(tensor: onnx.TensorProto, folder: Path) -> bytes:
    entries = _external_entries(tensor)
    file = folder / entries["location"]
    try:
        with file.open("rb") as stream:
            offset = stream.seek(int(entries.get("offset", 0)))
            available = os.fstat(stream.fileno()).st_size - offset
            length = int(entries.get("length", min(available, _spec(tensor).nbytes)))
            if not 0 <= length <= min(available, _spec(tensor).nbytes):
                hint = "copy it again, or run `git lfs pull` if it is in Git LFS"
                raise InputError(f"`{file}` is cut short: it does not hold the weight `{tensor.name}`", hint)
            return stream.read(length)
    except OSError as error:
        raise InputError(f"cannot read `{file}`: {error.strerror}", "check the file") from error


def tensor_array(tensor: onnx.TensorProto, folder: Path) -> Array:
    try:
        if tensor.data_location == tensor.EXTERNAL:
            raw = external_bytes(tensor, folder)
            tensor = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        message = f"the weight `{tensor.name}` does not hold the {_spec(tensor)} values that it declares"
        raise InputError(message, "export or copy the model again") from error


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The node's inputs, and what its subgraphs take from outside themselves."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own.update(value.name for value in (*graph.input, *graph.initializer))
        read = [name for inner in graph.node for name in names_read(inner)] + [value.name for value in graph.output]
        yield from (name for name in read if name not in own)


def running_order(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, each after those it reads, in the file's order where possible."""
    producer = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    needs = [[producer[name] for name in names_read(node) if name in producer] for node in nodes]
    needed = reachable((producer[name] for name in outputs if name in producer), needs.__getitem__)

    placed: dict[int, None] = {}
    entered: set[int] = set()
    pending = sorted(needed, reverse=True)
    while pending:
        position = pending[-1]
        waiting = [other for other in needs[position] if other not in placed]
        if not waiting:
            placed[pending.pop()] = None
        elif position in entered:
            name = nodes[position].name or nodes[position].output[0]
            raise InputError(f"the graph has a cycle through `{name}`", "export the model again")
        else:
            entered.add(position)
            pending += waiting
    return [nodes[position] for position in placed]


def needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return running_order(graph.node, [value.name for value in graph.output])


def read_declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if known else object)
    if dtype.kind not in "biuf" or dtype.type.__module__ != "numpy":
        kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower() if known else "not a tensor"
        hint = "export the model with float, integer or boolean tensors at its edges"
        raise RefusedError(f"`{value.name}` is {kind}, which the device runtimes cannot take or give", hint)
    return Declared(value.name, dtype, declared_dims(value))


def declared_dims(value: onnx.ValueInfoProto) -> tuple[Dim, ...] | None:
    tensor = value.type.tensor_type
    return tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}  # old exporters list these as inputs too
    return [value for value in graph.input if value.name not in weights]


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.dim_value > 0:
        return dim.dim_value
    return None if dim.dim_param in ("", "?", "None", "-1") else dim.dim_param
