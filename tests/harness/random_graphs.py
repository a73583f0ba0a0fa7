"""Seeded random graphs, rich in the mixtures of layout, shape and constant that rewrite rules get wrong."""

import math

import numpy as np

from harness.net import Net

MOST_ELEMENTS = 4000


class RandomGraph:
    def __init__(self, seed):
        self.net = Net(opset=20, seed=seed)
        self.rng = np.random.default_rng([seed, 1])
        shape = (self.pick([1, 1, 1, 2]), *self.rng.integers(2, 7, self.pick([2, 3, 3, 3])).tolist())
        self.values = [(self.net.input(*shape), shape)]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def grow(self, steps=12):
        """Add nodes, and return the outputs: the last value, and one from the middle that others may read too."""
        moves = [getattr(self, name) for name in dir(self) if name.startswith("_add_")] + [self._add_conv] * 2
        while len(self.values) <= steps:
            x, shape = self.values[-1] if self.rng.random() < 0.8 else self.pick(self.values)
            if (made := self.pick(moves)(x, shape)) and math.prod(made[1]) <= MOST_ELEMENTS:
                self.values.append((made[0], tuple(map(int, made[1]))))
        return [self.values[-1][0], self.pick(self.values[1:-1])[0]]

    def add_layer(self):
        name, shape = self._add_conv(*self.values[-1]) or self._add_dense(*self.values[-1])
        self.values.append((name, tuple(map(int, shape))))

    def axis(self, shape):
        return int(self.rng.integers(len(shape)))

    def window(self, shape):
        kernel = [int(self.rng.integers(1, min(size, 3) + 1)) for size in shape[2:]]
        strides = self.rng.integers(1, 3, len(kernel)).tolist()
        pads = [int(self.rng.integers(size)) for size in kernel * 2]
        padded = np.add(shape[2:], np.reshape(pads, (2, -1)).sum(axis=0))
        return {"kernel_shape": kernel, "strides": strides, "pads": pads}, (padded - kernel) // strides + 1

    def _add_conv(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        window, sizes = self.window(shape)
        group = self.pick([1, 1, shape[1]])
        channels = group * self.pick([1, 2]) if group > 1 else self.pick([2, 4, 5])
        fan_in = shape[1] // group * math.prod(window["kernel_shape"])
        weight = self.net.weight(channels, shape[1] // group, *window["kernel_shape"], scale=fan_in**-0.5)
        return self.net.Conv(x, weight, self.net.weight(channels), group=group, **window), (shape[0], channels, *sizes)

    def _add_pool(self, x, shape):
        if len(shape) not in (3, 4):
            return None
        window, sizes = self.window(shape)
        return getattr(self.net, self.pick(["MaxPool", "AveragePool"]))(x, **window), (*shape[:2], *sizes)

    def _add_resize(self, x, shape):
        if len(shape) != 4:
            return None
        return self.net.Resize(x, "", [1.0, 1.0, 2.0, 1.0], mode=self.pick(["nearest", "linear"])), np.multiply(
            shape, [1, 1, 2, 1]
        )

    def _add_activation(self, x, shape):
        return getattr(self.net, self.pick(["Relu", "Tanh", "Sigmoid", "HardSwish", "HardSigmoid", "Neg", "Gelu"]))(
            x
        ), shape

    def _add_constant(self, x, shape):
        dims = [self.pick([1, 1, size]) for size in shape][self.rng.integers(len(shape) + 1) :]
        constant = self.net.const(self.rng.uniform(0.5, 1.5, dims) * self.pick([-1, 1]))
        op = self.pick(["Add", "Sub", "Mul", "Div", "Max"])
        operands = (x, constant) if op == "Div" or self.rng.random() < 0.7 else (constant, x)
        return getattr(self.net, op)(*operands), shape

    def _add_join(self, x, shape):
        def fits(other):
            return len(other) <= len(shape) and all(n in (1, m) for n, m in zip(other[::-1], shape[::-1], strict=False))

        other = self.pick([name for name, dims in self.values if fits(dims)])
        return getattr(self.net, self.pick(["Add", "Mul", "Sub", "Min"]))(x, other), shape

    def _add_concat(self, x, shape):
        axis, other = self.axis(shape), self.pick([name for name, dims in self.values if dims == shape])
        return self.net.Concat(x, other, axis=axis), [n * (1 + (i == axis)) for i, n in enumerate(shape)]

    def _add_transpose(self, x, shape):
        perm = self.rng.permutation(len(shape)).tolist()
        return self.net.Transpose(x, perm=perm), [shape[axis] for axis in perm]

    def _add_reshape(self, x, shape):
        axis, dims = self.axis(shape), list(shape)
        if len(shape) > 2 and self.rng.random() < 0.5:
            dims[axis : axis + 2] = [math.prod(dims[axis : axis + 2])]
        elif len(shape) < 6:
            part = self.pick([n for n in range(1, dims[axis] + 1) if dims[axis] % n == 0])
            dims[axis : axis + 1] = [part, dims[axis] // part]
        return self.net.Reshape(x, dims), dims

    def _add_slice(self, x, shape):
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1])
        start = int(self.rng.integers(shape[axis]))
        end = 99 if step > 0 else -9999
        length = len(range(shape[axis])[start:end:step])
        dims = [length if i == axis else n for i, n in enumerate(shape)]
        return (self.net.Slice(x, [start], [end], [axis], [step]), dims) if length else None

    def _add_pad(self, x, shape):
        axis = self.axis(shape)
        before, after = self.rng.integers(min(shape[axis], 3), size=2).tolist()
        padded = self.net.Pad(x, [before, after], "", [axis], mode=self.pick(["constant", "reflect", "edge"]))
        return padded, [n + (before + after) * (i == axis) for i, n in enumerate(shape)]

    def _add_reduce(self, x, shape):
        axes = sorted({self.axis(shape), self.axis(shape)})
        reduced = getattr(self.net, self.pick(["ReduceMean", "ReduceMax"]))(x, axes)
        if self.rng.random() < 0.5:
            return self.net.Sub(x, self.net.Mul(reduced, 0.5)), shape
        return reduced, [1 if i in axes else n for i, n in enumerate(shape)]

    def _add_softmax(self, x, shape):
        return self.net.Softmax(x, axis=self.axis(shape)), shape

    def _add_dense(self, x, shape):
        product = self.net.MatMul(x, self.net.weight(shape[-1], 3, scale=shape[-1] ** -0.5))
        return self.net.Add(product, self.net.weight(3)), (*shape[:-1], 3)

    def _add_gram(self, x, shape):
        swapped = self.net.Transpose(x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        return self.net.Div(self.net.MatMul(x, swapped), float(shape[-1])), (*shape[:-1], shape[-2])
