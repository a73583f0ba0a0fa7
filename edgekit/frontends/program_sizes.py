"""The sizes at which a `torch.export` program is converted and checked: its dynamic sizes, narrowed by `shape`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgekit.errors import InputError
from edgekit.source.flags import Declared, ShapeOption, parse_shape, parse_sizes
from edgekit.tensors import Shape, shape_text

Values = dict[str, range]  # of each symbol


class Axis(NamedTuple):
    """Its size is `times * symbol + plus`. A fixed one has no symbol."""

    plus: int
    symbol: str | None = None
    times: int = 1

    def sizes(self, values: Mapping[str, range]) -> range:
        own = values[self.symbol] if self.symbol else range(1)
        return range(self.times * own[0] + self.plus, self.times * own[-1] + self.plus + 1, self.times * own.step)

    def solve(self, sizes: range) -> range | None:
        """The symbol's values for these sizes, if they are whole."""
        step = sizes.step if len(sizes) > 1 else self.times
        if (sizes[0] - self.plus) % self.times or step % self.times:
            return None
        low, high = ((size - self.plus) // self.times for size in (sizes[0], sizes[-1]))
        return range(low, high + 1, step // self.times)


class Sizes(NamedTuple):
    option: ShapeOption  # for the conversion
    checked: list[dict[str, Shape]]


class ProgramShapes(NamedTuple):
    axes: dict[str, tuple[Axis, ...]]  # by input
    bounds: dict[str, tuple[int, int | None]]  # of each symbol

    def narrow(self, example: Mapping[str, Shape], takes: Callable[[dict[str, Shape]], bool]) -> "ProgramShapes":
        """A program's guards often refuse the least size that it states, so each range starts where it `takes` one."""
        values, bounds = self._solve(example, {}), dict(self.bounds)
        for symbol, (_, high) in self.bounds.items():
            below = range(self._least(symbol), values[symbol][0])
            taken = (size for size in below if takes(self._at(values | {symbol: range(size, size + 1)})))
            if below:
                bounds[symbol] = next(taken, below.stop), high
        return self._replace(bounds=bounds)

    def choose_sizes(self, shape: ShapeOption) -> Sizes:
        """A size that `shape` gives to one axis holds for all that share its symbol."""
        declared = self._declared
        listed, ranges = parse_sizes(shape, declared, next(iter(declared)) if len(declared) == 1 else None)
        spans = {(span.input, span.axis): span.sizes for span in ranges}
        each = [self._complete(self._solve(given, spans), len(listed) > 1) for given in listed]
        dynamic = {name: axes for name, axes in self.axes.items() if any(axis.symbol for axis in axes)}
        if all(len(own) == 1 for values in each for own in values.values()):
            shapes = [self._at(values) for values in each]
            return Sizes({name: [own[name] for own in shapes] for name in dynamic}, shapes)
        (values,) = each
        texts = {name: "x".join(_text(axis.sizes(values)) for axis in axes) for name, axes in dynamic.items()}
        return Sizes(texts, [self._at(corner) for corner in _corners(values)])

    def _at(self, values: Values) -> dict[str, Shape]:
        return {name: tuple(axis.sizes(values)[0] for axis in axes) for name, axes in self.axes.items()}

    @property
    def _declared(self) -> dict[str, Declared]:
        return {
            name: Declared(name, np.dtype(np.float32), tuple(axis.symbol or axis.plus for axis in axes))
            for name, axes in self.axes.items()
        }

    def _solve(self, given: Mapping[str, Any], spans: Mapping[tuple[str, int], range]) -> Values:
        declared = self._declared
        values: Values = {}
        for name, text in given.items():
            if not declared[name].admits(shape := parse_shape(text)):
                message = f"the program takes `{name}` as {self._template(name)}, so it cannot be {shape_text(shape)}"
                raise InputError(message, "only dynamic sizes can be set; for another size, export it again")
            for index, axis in enumerate(self.axes[name]):
                sizes = spans.get((name, index), range(shape[index], shape[index] + 1))
                own = axis.solve(sizes)
                if own and self._admits(axis, own) and values.setdefault(axis.symbol or "", own) == own:
                    continue
                message = f"axis {index} of `{name}` cannot be {_text(sizes)}"
                if own and self._admits(axis, own):
                    hint = "leave this input out of `shape`, and it follows the others"
                    raise InputError(f"{message}, since the other sizes make it {_text(axis.sizes(values))}", hint)
                raise InputError(f"{message}, since the program takes {self._template(name)}", "stay within that")
        return values

    def _admits(self, axis: Axis, values: range) -> bool:
        """PyTorch states a least size of 2 where none was asked for, and takes less all the same."""
        low, high = self.bounds[axis.symbol] if axis.symbol else (0, 0)
        return values[0] >= (low if low > 2 else 0) and (high is None or values[-1] <= high)

    def _complete(self, values: Values, is_listed: bool) -> Values:
        for name, axes in self.axes.items():
            for index, axis in enumerate(axes):
                if not axis.symbol or axis.symbol in values:
                    continue
                if (own := self._own_values(axis.symbol)) and not is_listed:
                    values[axis.symbol] = own
                elif own:
                    raise InputError(f"`shape` lists sizes, but none for `{name}`", "list its sizes too")
                else:
                    hint = f"add `shape={{{name!r}: {self._template(name)!r}}}` with your MOST, or give the Dim a `max`"
                    raise InputError(f"axis {index} of `{name}` is dynamic, and has no greatest size", hint)
        return values

    def _least(self, symbol: str) -> int:
        """No axis is empty unless the user asks for it."""
        users = (axis for axes in self.axes.values() for axis in axes if axis.symbol == symbol)
        return max(self.bounds[symbol][0], *(-((axis.plus - 1) // axis.times) for axis in users))

    def _own_values(self, symbol: str) -> range | None:
        high = self.bounds[symbol][1]
        return None if high is None else range(self._least(symbol), high + 1)

    def _template(self, name: str) -> str:
        def text(axis: Axis) -> str:
            if not axis.symbol:
                return str(axis.plus)
            if own := self._own_values(axis.symbol):
                return _text(axis.sizes({axis.symbol: own}))
            return f"{axis.times * self._least(axis.symbol) + axis.plus}..MOST" + f":{axis.times}" * (axis.times > 1)

        return "x".join(map(text, self.axes[name]))


def _text(sizes: range) -> str:
    step = f":{sizes.step}" * (sizes.step > 1)
    return f"{sizes[0]}..{sizes[-1]}{step}" if len(sizes) > 1 else str(sizes[0])


def _corners(values: Values) -> Sequence[Values]:
    """All at their greatest, each alone at its greatest, and all at their least."""
    varying = [symbol for symbol, own in values.items() if len(own) > 1]
    chosen = dict.fromkeys((tuple(varying), *((symbol,) for symbol in varying), ()))
    return [{symbol: own[-1:] if symbol in high else own[:1] for symbol, own in values.items()} for high in chosen]
