import re
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from edgekit.converters.base import Candidate, Format, WrittenModel
from edgekit.converters.mnn.decompositions import (
    DECOMPOSITIONS,
    exact_gelu_by_sigmoid,
    shared_groups_as_conv,
    with_mnn_types,
    without_clamps,
)
from edgekit.converters.mnn.fp16 import (
    declare_fp32_results,
    fp32_constants,
    is_kept_in_fp32,
    with_borders_tagged,
    with_half_weights,
)
from edgekit.converters.mnn.net import derive_uuid
from edgekit.converters.mnn.quantized import with_plan
from edgekit.converters.mnn.scheme import scheme, with_shared_weights_in_floats
from edgekit.converters.mnn.support import SUPPORT
from edgekit.converters.mnn.tags import Tags, add_tags
from edgekit.converters.mnn.vendor import convert
from edgekit.converters.mnn.workarounds import WORKAROUNDS, add_fusion_barriers
from edgekit.converters.through_onnx import save_sizes, through_one_file
from edgekit.graph.export import Writer
from edgekit.graph.ir import Graph
from edgekit.graph.rewriting import rewrite
from edgekit.graph.rules.canonical import transpose_as_reshape
from edgekit.graph.rules.decompose import boxes_by_corners
from edgekit.graph.rules.strength_reduction import doubling_into_conv
from edgekit.graph.rules.tiling import short_lines_as_rows
from edgekit.graph.support import legalise
from edgekit.isolation import VendorError, isolated
from edgekit.targets import Accelerator
from edgekit.vocabulary import Precision

_OLDEST = "MNN 3.4.0"  # 3.2.0 is less exact on transformers, and 3.0.0 does not run every model
_ONLY_TO_FP16 = ["--fp16", "--optimizeLevel", "0"]
_FLOATS: tuple[Precision, ...] = ("fp32", "fp16")


def _precisions(accelerator: Accelerator) -> tuple[Precision, ...]:
    """Only its CPU backend computes in int8."""
    return (*_FLOATS, "int8", "w8", "w4") if accelerator == "cpu" else (*_FLOATS, "w8", "w4")


def _lower(graph: Graph, candidate: Candidate) -> Graph:
    faster = [exact_gelu_by_sigmoid] if candidate.accelerator == "cpu" else []
    return legalise(
        without_clamps(with_mnn_types(graph)),
        SUPPORT,
        [transpose_as_reshape, shared_groups_as_conv, *faster],
        (*DECOMPOSITIONS, boxes_by_corners),
    )


def _run_converter(save: Callable[[Path], object], suffix: str, flags: list[str], folder: Path) -> bytearray:
    with TemporaryDirectory(dir=folder) as scratch:
        given, model = Path(scratch, f"source{suffix}"), Path(scratch, "model.mnn")
        save(given)
        try:
            isolated(convert, given, model, flags)
        except VendorError as error:
            if missing := re.search(r"These Op Not Support: *(.+)", error.printed):
                names = ", ".join(re.findall(r"::(\w+)", missing[1]))
                raise VendorError(f"it lacks {names}", error.printed) from error
            raise
        content = bytearray(model.stat().st_size)
        with model.open("rb") as file:
            file.readinto(content)
        return content


def _convert_to_fp16(folder: Path, model: bytes | bytearray) -> bytearray:
    return _run_converter(lambda file: file.write_bytes(model), ".mnn", _ONLY_TO_FP16, folder)


def _tag_quantized(graph: Graph, candidate: Candidate) -> tuple[Graph, Tags]:
    return (
        (graph, Tags()) if candidate.precision in _FLOATS else add_tags(graph, scheme(candidate), candidate.resizable)
    )


def _write(graphs: Sequence[Graph], candidate: Candidate, folder: Path) -> tuple[str, ...]:
    flags, graph = ["--useGeluApproximation", "0"], graphs[0]
    if any(node.op == "GRU" and not node["linear_before_reset"] for node in graph.nodes):
        flags.append("--useOriginRNNImpl")  # the loop that it would write applies every reset after the product
    keeps_fp32 = (candidate.precision, candidate.accelerator) == ("fp16", "cpu") and any(
        map(is_kept_in_fp32, graph.nodes)
    )
    sizes = [_tag_quantized(with_borders_tagged(size) if keeps_fp32 else size, candidate) for size in graphs]
    graph, tags = sizes[0]
    writers = [Writer(add_fusion_barriers(rewrite(size, WORKAROUNDS))) for size, _ in sizes]
    model = _run_converter(partial(save_sizes, writers, candidate), ".onnx", flags, folder)
    if keeps_fp32:
        model = declare_fp32_results(model)
    elif tags.sites or tags.layers:
        model = with_plan(model, tags)
    if candidate.precision != "fp32":
        model = with_half_weights(model, fp32_constants(graph), partial(_convert_to_fp16, folder))
    derive_uuid(model)
    (folder / "model.mnn").write_bytes(model)
    return ("model.mnn",)


def _oldest_runtime(built: WrittenModel, candidate: Candidate) -> str:
    """Operators that pass through unread were tried only in the release that converts them."""
    return f"MNN {metadata.version('MNN')}" if any(node.op == "Foreign" for node in built.graph.nodes) else _OLDEST


FORMAT = Format(
    SUPPORT,
    _precisions,
    _lower,
    **through_one_file(_write),
    finish=lambda graph, _: with_shared_weights_in_floats(graph),
    oldest_runtime=_oldest_runtime,
    scheme=scheme,
    mixes_in_fp32=lambda candidate: candidate.accelerator == "cpu",
    for_cpu=(short_lines_as_rows,),
    for_float_cpu=(doubling_into_conv,),
)
