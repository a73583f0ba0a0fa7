"""Runs a ready file in its original's terms, and looks for another reading of its tensors if the plain one is wrong."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from edgekit.bundle.signature import Port
from edgekit.errors import InputError, some_of
from edgekit.isolation import VendorError
from edgekit.metrics.accuracy import Tolerance, judge
from edgekit.metrics.signal import decibels
from edgekit.ready.files import FileCopy, port_for
from edgekit.ready.matching import (
    Layout,
    Pair,
    Stated,
    list_batchings,
    list_layouts,
    pair_by_name,
    pair_the_rest,
    with_layouts,
)
from edgekit.runtime.measures import MOST_DB
from edgekit.targets import describe_target
from edgekit.tensors import Array, Spec, Tensors, dims_text

_MOST_TRIALS = 12  # each is a process
_FITS_DB, _BETTER_DB, _EXACT_DB = 15.0, 10.0, 60.0

RawRuns = Sequence[Mapping[str, Array]]


class Reading(NamedTuple):
    inputs: list[Pair]
    outputs: list[Pair]
    runs: RawRuns  # on the few inputs that readings are tried on
    figure_db: float  # of the worst output there
    fault: str = ""  # of its signature


@dataclass(frozen=True)
class Fitting:
    copy: FileCopy
    inputs: Mapping[str, Spec]  # the original's, with those that are frozen
    outputs: Mapping[str, Spec]
    constants: Tensors
    unread: Collection[str]  # inputs that the original ignores
    sized_by_data: Collection[str]  # outputs
    stated: Sequence[Mapping[str, Stated]]  # inputs, and outputs
    feeds: Sequence[Tensors]  # a few
    expected: Sequence[Tensors]

    def run(self, inputs: Sequence[Pair], feeds: Iterable[Tensors]) -> RawRuns:
        """Raises VendorError."""
        self.copy.set_shapes(ports := [*map(_port_of, inputs)])
        batched = [pair.tensor.runtime_name for pair in inputs if pair.layout.batched]
        return self.copy.run(ports, (feed | self.constants for feed in feeds), batched)

    def plain_reading(self) -> Reading:
        """By names, order and shapes. Only whether the runtime takes a batch apart is found by trying."""
        pairs = next(self._pair_inputs())
        if fault := self._check_inputs(pairs):
            return Reading(next(with_layouts(pairs, self._input_layouts)), [], [], -math.inf, fault)
        ways = with_layouts(pairs, lambda pair: self._input_layouts(pair)[: None if self._batch_apart else 1])
        readings, failures = [], []
        for inputs in islice(ways, _MOST_TRIALS):
            try:
                readings.append(self._read_outputs(inputs, self.run(inputs, self.feeds)))
            except VendorError as error:
                failures.append(
                    self.copy.explain(error, [*map(_port_of, inputs)], "convert it again, or check `--shape`")
                )
            if readings and readings[-1].figure_db >= _EXACT_DB:
                break
        if not readings:
            raise failures[0]
        return max(readings, key=lambda reading: (not reading.fault, reading.figure_db))

    def better_reading(self, plain: Reading) -> Reading | None:
        """One that only its values speak for, and that the user must therefore confirm."""
        least = max(_FITS_DB, plain.figure_db + _BETTER_DB)
        if least > MOST_DB or not plain.runs:
            return None
        each_way = (with_layouts(pairs, self._input_layouts) for pairs in self._pair_inputs())
        others = (inputs for inputs in chain.from_iterable(each_way) if _flags(inputs) != _flags(plain.inputs))
        for inputs in (plain.inputs, *islice(others, _MOST_TRIALS)):
            with suppress(VendorError):
                runs = plain.runs if inputs is plain.inputs else self.run(inputs, self.feeds)
                if (found := self._read_outputs(inputs, runs, by_values=True)).figure_db >= least:
                    return found
        return None

    @property
    def _batch_apart(self) -> bool:
        return describe_target(self.copy.file.target).batch_apart

    def _input_layouts(self, pair: Pair) -> list[Layout]:
        if pair.spec.dtype.kind == "f" and np.dtype(pair.tensor.dtype).kind != "f" and not pair.tensor.scale:
            return []
        return list_batchings(pair) if self._batch_apart else list_layouts(pair, pair.tensor.dims)

    def _pair_inputs(self) -> Iterator[list[Pair]]:
        """An input that is frozen or ignored may be missing from the file."""
        tensors = self.copy.file.info.inputs
        named = pair_by_name(self.inputs, tensors, self.stated[0])
        spare = {*self.constants, *self.unread}.difference(named) if len(tensors) < len(self.inputs) else ()
        specs = {name: spec for name, spec in self.inputs.items() if name not in spare}
        return pair_the_rest(specs, tensors, named, lambda pair: _rate_fit(pair, self._input_layouts(pair)))

    def _check_inputs(self, pairs: Sequence[Pair]) -> str:
        """An input too many is the file's fault. Any other difference may be the flags', and raises InputError."""
        file, paired = self.copy.file, {pair.name for pair in pairs}
        lacking = [name for name in self.inputs if name not in (*paired, *self.constants, *self.unread)]
        left = [tensor for tensor in file.info.inputs if all(pair.tensor != tensor for pair in pairs)]
        unfit = [pair for pair in pairs if not self._input_layouts(pair)]
        if not (lacking or unfit):
            extra = some_of(f"`{tensor.name}`" for tensor in left)
            return extra and f"it takes {extra}, and the original has no such input"
        names, tensors = [*lacking, *(pair.name for pair in unfit)], [*left, *(pair.tensor for pair in unfit)]
        theirs = some_of(
            f"`{name}` as {self.inputs[name].dtype} {dims_text(self.inputs[name].shape)}" for name in names
        )
        own = some_of(f"`{tensor.name}` as {tensor.dtype} {dims_text(tensor.dims)}" for tensor in tensors)
        if not tensors:
            raise InputError(f"`{file.label}` has no input for {theirs}", "if it was frozen, add `--const NAME=VALUE`")
        hint = "set the original's open axes with `--shape`, or cut it with `--inputs`; `--match` pairs two tensors"
        raise InputError(f"`{file.label}` takes {own}, and the original {theirs}", hint)

    def _read_outputs(self, inputs: list[Pair], runs: RawRuns, by_values: bool = False) -> Reading:
        tensors = self.copy.file.info.outputs

        def layouts(pair: Pair) -> list[Layout]:
            shape = runs[0][pair.tensor.name].shape
            if pair.name in self.sized_by_data:
                return [Layout(shape)]
            # No converter for a runtime that keeps the batch apart moves channels last.
            return list_layouts(pair, shape, moves_channels=not self._batch_apart)

        def best(pair: Pair) -> tuple[float, Pair]:
            ways = [replace(pair, layout=layout) for layout in layouts(pair)[: None if by_values else 1]]
            return max(((self._figure(way, runs), way) for way in ways), key=lambda x: x[0], default=(-math.inf, pair))

        named, known = pair_by_name(self.outputs, tensors, self.stated[1]), dict[Pair, tuple[float, Pair]]()
        readings = []
        for pairs in pair_the_rest(self.outputs, tensors, named, lambda pair: _rate_fit(pair, layouts(pair))):
            rated = [known.get(pair) or known.setdefault(pair, best(pair)) for pair in pairs]
            fault = self._find_missing([pair for pair in pairs if layouts(pair)], pairs, runs[0])
            figure = -math.inf if fault else min(figure for figure, _ in rated)
            readings.append(Reading(inputs, [pair for _, pair in rated], runs, figure, fault))
            if not by_values:
                break
        return max(readings, key=lambda reading: reading.figure_db)

    def _find_missing(self, fitting: Sequence[Pair], pairs: Sequence[Pair], run: Mapping[str, Array]) -> str:
        if not (name := next((name for name in self.outputs if all(pair.name != name for pair in fitting)), None)):
            return ""
        wanted = dims_text(self.outputs[name].shape)
        own = [pair.tensor.name for pair in pairs if pair.name == name]
        others = own or [each for each in run if all(pair.tensor.name != each for pair in pairs)]
        shapes = some_of(f"`{each}` is {dims_text(run[each].shape)}" for each in others)
        return f"the output `{name}` is {wanted} in the original, and " + (
            f"the file's {shapes}" if others else "missing"
        )

    def _figure(self, pair: Pair, runs: RawRuns) -> float:
        if pair.name in self.sized_by_data:
            return MOST_DB
        figures = []
        for expected, run in zip(self.expected, runs, strict=True):
            verdict = judge(expected[pair.name][None], pair.as_original(run[pair.tensor.name])[None], Tolerance(0))
            differing = 1 - (verdict.agreement or 0)
            figures.append(decibels(1, differing**2) if verdict.sqnr_db is None else verdict.sqnr_db)
        return float(np.median(figures))


def _port_of(pair: Pair) -> Port:
    return port_for(
        pair.name, pair.spec, pair.tensor, Spec(np.dtype(pair.tensor.dtype), pair.layout.shape), pair.layout.axes
    )


def _rate_fit(pair: Pair, layouts: Sequence[Layout]) -> int:
    """Better if it has the same sizes, and if its type is of the same kind."""
    if not layouts:
        return 0
    sizes, own = ([size for size in sorted(shape) if size != 1] for shape in (pair.spec.shape, layouts[0].shape))
    is_float = pair.tensor.dtype is None or pair.tensor.dtype.kind == "f" or bool(pair.tensor.scale)
    return 1 + 2 * (sizes == own) + (pair.tensor.dims is None or is_float == (pair.spec.dtype.kind == "f"))


def _flags(pairs: Iterable[Pair]) -> list[str]:
    return [pair.flag for pair in pairs]


def flags_between(plain: Reading, other: Reading) -> str:
    """The `--match` flags that turn the first reading into the second."""

    def key(pair: Pair) -> object:
        return pair.name, pair.tensor.name, pair.layout.axes

    sides = (plain.inputs, other.inputs), (plain.outputs, other.outputs)
    return " ".join(pair.flag for before, after in sides for pair in after if key(pair) not in map(key, before))
