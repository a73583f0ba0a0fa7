"""Runs a streaming model closed-loop."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from edgekit.tensors import Tensors


def closed_loop(
    run_each: Callable[[Iterable[Tensors]], Iterable[Tensors]], feeds: Iterable[Tensors], states: Mapping[str, str]
) -> Iterator[Tensors]:
    """A state that a feed leaves out is what the last run gave. `run_each` must take its feeds one at a time."""
    held: Tensors = {}

    def completed() -> Iterator[Tensors]:
        for feed in feeds:
            held.update({name: feed[name] for name in states.values() if name in feed})
            yield feed | held

    for result in run_each(completed()):
        held.update({name: result[output].reshape(held[name].shape) for output, name in states.items() if result})
        yield result
