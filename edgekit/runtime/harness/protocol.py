"""The messages between the host and a harness.

Both directions are records: the line `@KIND NUMBER TIME SIZE`, and then SIZE bytes. TIME is the device's monotonic
clock in nanoseconds. The job comes on stdin and ends with `go`; stdin then stays open, and the harness exits when it
closes. A job has succeeded only if its last record is `end` with its id: adb reports success when a phone dies.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

# Numbered as in ONNX.
ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}


class Record(NamedTuple):
    kind: str
    number: int = 0
    body: bytes = b""
    time_ns: int = 0

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def encode(self) -> bytes:
        return f"@{self.kind} {self.number} {self.time_ns} {len(self.body)}\n".encode() + self.body


class Records:
    """The records of one job or result, by kind."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self.records[record.kind].append(record)

    def number(self, kind: str) -> int:
        return next((record.number for record in self.records[kind]), 0)

    def text(self, kind: str) -> str:
        return next((record.text for record in self.records[kind]), "")


def read_records(stream: IO[bytes]) -> Iterator[Record]:
    """Up to the end, or to a record that was cut short. Other lines, such as a login script's, are skipped."""
    while line := stream.readline():
        match line.rpartition(b"@")[2].split():
            case [kind, number, time, size] if line.endswith(b"\n") and (number + time + size).isdigit():
                if len(body := stream.read(int(size))) < int(size):
                    return
                yield Record(kind.decode(errors="replace"), int(number), body, int(time))


class Probe(NamedTuple):
    """A sensor for the harness to read beside the model. A sample is the command's output, or each file and a zero."""

    interval_s: float
    files: tuple[str, ...] = ()
    command: str = ""

    def record(self, number: int) -> Record:
        sources = self.command or "\0".join(self.files)
        return Record("command" if self.command else "files", number, f"{self.interval_s * 1e9:.0f} {sources}".encode())
