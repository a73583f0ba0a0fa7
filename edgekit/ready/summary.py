"""What `inspect` says of a ready file."""

import tempfile
from pathlib import Path

from edgekit.bundle.common import Findings
from edgekit.bundle.preprocessing import ImagePreprocessing
from edgekit.bundle.signature import Port
from edgekit.converters.ready import FileTensor
from edgekit.documents import JsonRecord
from edgekit.errors import InputError
from edgekit.paths import UserPath
from edgekit.ready import ReadyOptions
from edgekit.ready.files import ReadyFile
from edgekit.ready.signature import settle_ports, stated_preprocessing, try_file
from edgekit.samples import spool
from edgekit.source.flags import Dim
from edgekit.source.signature import OpenAxisError
from edgekit.targets import Target
from edgekit.tensors import dims_text, size_text
from edgekit.vocabulary import Precision


class FileTensorSummary(JsonRecord):
    name: str
    dtype: str | None  # as it is stored; None if only a run would show it
    shape: tuple[Dim, ...] | None  # an open axis is its name or None, and an open rank is None
    scale: float | None = None
    zero_point: int | None = None

    def __str__(self) -> str:
        quantized = f", with scale {self.scale:.6g} and zero point {self.zero_point}" if self.scale else ""
        return f"{self.name}: {self.dtype or 'any type'} {dims_text(self.shape)}{quantized}"


class FileSummary(JsonRecord):
    name: str
    target: Target
    precision: Precision
    bytes: int
    sha256: str
    signatures: tuple[str, ...]
    signature: str | None  # the one that the rest describes
    inputs: tuple[FileTensorSummary, ...]
    outputs: tuple[FileTensorSummary, ...]
    preprocessing: ImagePreprocessing | None  # as its metadata states it
    label_count: int
    keeps_state: bool
    parameters: int | None = None  # these two, only where a front end reads the file
    macs: int | None = None
    operator_count: int
    operators: dict[str, int]  # commonest first; empty where their names are unknown
    notes: tuple[str, ...]

    def findings(self) -> Findings:
        others = ", ".join(name for name in self.signatures if name != self.signature)
        lines = [("signature", f"{self.signature}; it also has {others}")] if self.signature and others else []
        lines += [("input", str(each)) for each in self.inputs] + [("output", str(each)) for each in self.outputs]
        lines += [("prepare", str(self.preprocessing))] * bool(self.preprocessing)
        lines += [("labels", str(self.label_count))] * bool(self.label_count)
        lines += [("state", "kept inside the runtime, from call to call")] * self.keeps_state
        counts = (("parameters", self.parameters), ("MACs", self.macs))
        lines += [(label, f"{count:,}") for label, count in counts if count is not None]
        listed = ", ".join(f"{name} {count}" for name, count in self.operators.items())
        return [*lines, ("size", size_text(self.bytes)), ("operators", listed or str(self.operator_count))]


def summarise_file(model: UserPath, options: ReadyOptions) -> FileSummary:
    """It is run once, which shows its outputs' shapes and that it loads. If it does not, a note says why."""
    file = ReadyFile.read(model, options.signature)
    info, inputs, outputs = file.info, dict[str, Port](), dict[str, Port]()
    with tempfile.TemporaryDirectory(prefix="edgekit-ready-") as folder, spool(options.samples) as samples:
        try:
            inputs = {port.name: port for port in settle_ports(file, options.shape, samples)[0]}
            trial = try_file(file.copy_to(Path(folder)), options.shape, samples)
        except InputError as error:
            if not inputs and not isinstance(error, OpenAxisError):  # a flag is wrong
                raise
            notes: tuple[str, ...] = (f"{'' if inputs else 'it was not run: '}{error.message}; {error.hint}",)
        else:
            outputs, notes = {port.name: port for port in trial.outputs}, trial.notes
    return FileSummary(
        name=file.label,
        target=file.target,
        precision=info.precision,
        bytes=file.size,
        sha256=file.sha256,
        signatures=info.signatures,
        signature=info.entry,
        inputs=tuple(_summarise(tensor, inputs.get(tensor.name)) for tensor in info.inputs),
        outputs=tuple(_summarise(tensor, outputs.get(tensor.name)) for tensor in info.outputs),
        preprocessing=stated_preprocessing(file, [*inputs.values()]) if inputs else None,
        label_count=max((len(tensor.labels) for tensor in info.metadata.outputs), default=0),
        keeps_state=info.keeps_state,
        operator_count=info.operators.total(),
        operators={name: count for name, count in info.operators.most_common() if name},
        notes=(*notes, *info.metadata.faults),
    )


def _summarise(tensor: FileTensor, port: Port | None) -> FileTensorSummary:
    dtype, dims = tensor.dtype and tensor.dtype.name, tensor.dims
    if port:
        sizes = enumerate(port.shape)
        dtype, dims = port.runtime.dtype, tuple(None if axis in (port.open_axes or ()) else n for axis, n in sizes)
    return FileTensorSummary(
        name=tensor.name, dtype=dtype, shape=dims, scale=tensor.scale, zero_point=tensor.zero_point
    )
