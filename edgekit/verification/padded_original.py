"""Runs the original on a padded model's inputs, and pads its results as that model gives them."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.frontends.base import ModelFile
from edgekit.graph.imported import Varying
from edgekit.isolation import VendorError
from edgekit.runtime.padding import padded, trimmed
from edgekit.spill import spill
from edgekit.tensors import Spec, Tensors


class CapacityError(VendorError):
    """The original's result is longer than the graph has room for."""

    def __init__(self, tensor: str, capacity: int, needed: int) -> None:
        super().__init__(f"`{tensor}` needs a capacity of {needed}, and has {capacity}")
        self.needed = needed
        self.hint = f"give `--capacity {shlex.quote(f'{tensor}={needed}')}`, or more"


def _worst(errors: Iterable[CapacityError | None]) -> CapacityError | None:
    """So that its hint serves every sample."""
    return max(filter(None, errors), key=lambda error: error.needed, default=None)


@dataclass(frozen=True)
class PaddedOriginal:
    file: ModelFile
    varying: Varying
    outputs: Mapping[str, Spec]

    def trim(self, feed: Tensors) -> Tensors:
        """To the original's inputs, and the noise."""
        return trimmed(feed, self.varying.padding.inputs)

    def run(
        self, feeds: Sequence[Tensors], probes: Sequence[str], states: Mapping[str, str] | None, required: int | None
    ) -> tuple[str, list[Tensors]]:
        """As `ModelFile.run`. A feed that passes a capacity counts as one on which the model fails."""
        padding, limited = self.varying.padding, self.varying.limited_axes
        wanted = [*(probes or self.outputs)]
        real = [name for name in wanted if name not in padding.hidden_outputs]
        asked = [*dict.fromkeys([*real, *limited])] if probes or limited else []
        try:
            engine, runs = self.file.with_noise(self.varying.noise).run(feeds, asked, states, required)
        except VendorError as failure:
            raise self._find_short_noise(feeds, states) or failure from None
        errors = [self._find_excess(run) if run else None for run in runs]
        if error := _worst(errors[:required]):
            raise error
        for index, run in enumerate(runs):
            runs[index] = self.pad(run, wanted) if run and not errors[index] else {}
        return engine, runs

    def _find_short_noise(self, feeds: Sequence[Tensors], states: Mapping[str, str] | None) -> CapacityError | None:
        """Noise is given only up to a capacity, so the original fails past that, unless it draws its own."""
        ports, limited = self.varying.noise.values(), self.varying.limited_axes
        if not ports or not limited or states:
            return None
        own = spill({name: array for name, array in feed.items() if name not in ports} for feed in feeds)
        return _worst(map(self._find_excess, self.file.run(own, [*limited])[1]))

    def _find_excess(self, run: Tensors) -> CapacityError | None:
        padding, limited = self.varying.padding, self.varying.limited_axes
        for limit in (limit for limit in padding.capacities if limit.tensor in limited):
            if (needed := run[limit.tensor].shape[limited[limit.tensor]]) > limit.capacity:
                return CapacityError(limit.tensor, limit.capacity, needed)
        unseen = next((limit for limit in padding.capacities if limit.tensor not in limited), None)
        for name, axis in (pair for length in padding.outputs for pair in length.axes if pair[0] in run):
            if (size := run[name].shape[axis]) > (room := self.outputs[name].shape[axis]):
                tensor, capacity = (unseen.tensor, unseen.capacity) if unseen else (name, room)
                return CapacityError(tensor, capacity, -(-capacity * size // room))
        return None

    def pad(self, run: Tensors, wanted: Sequence[str]) -> Tensors:
        padding = self.varying.padding
        lengths = [length for length in padding.outputs if length.axes[0][0] in run]
        shapes = {name: self.outputs[name].shape for length in lengths for name, _ in length.axes}
        whole = padded(run, shapes, lengths) | {limit.port: np.zeros(1, np.int32) for limit in padding.limits}
        return {name: whole[name] for name in wanted}
