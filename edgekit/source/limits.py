"""The largest model that edgekit reads, whatever its format."""

from pathlib import Path

from edgekit.errors import InputError
from edgekit.tensors import size_text

MAX_MODEL_BYTES = 2_000_000_000  # protobuf and flatbuffers both end at 2 GiB
MAX_NODES = 200_000


def check_total_size(path: Path, nbytes: int) -> None:
    if nbytes > MAX_MODEL_BYTES:
        message = f"`{path}` takes {size_text(nbytes)} with its weights; the limit is {size_text(MAX_MODEL_BYTES)}"
        raise InputError(message, "split the model into parts and convert each")


def check_node_count(path: Path, count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"`{path}` has {count:,} nodes; the limit is {MAX_NODES:,}", "split the model into parts")
