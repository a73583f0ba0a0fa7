"""Seeded small models with the ends that real ones have, and the untypical inputs that apps give them."""

import math

import numpy as np

from harness.net import Net
from harness.random_graphs import RandomGraph

DEVICES = ("android-cpu", "android-npu", "android-go", "iphone")
VOCABULARY = 50257


class Untypical:
    def __init__(self, seed):
        self.rng = np.random.default_rng([seed, 2])
        self.device = DEVICES[seed % len(DEVICES)]
        self.has_samples = self.rng.random() < 0.5
        self.kind = self.pick(["standard", "unit", "pixels", "audio", "readings", "ids"])
        if self.kind == "ids":
            x, shape = self._embedding(seed)
        elif self.kind in ("audio", "readings") or self.rng.random() < 0.4:
            x, shape = self._perceptron(seed)
        else:
            x, shape = self._random_graph(seed)
        ends = [getattr(self, name) for name in dir(self) if name.startswith("_end_")]
        end = self.pick(ends)
        self.gives_probabilities = end == self._end_in_probabilities
        self.output = end(self.net.Reshape(x, [1, -1]), math.prod(shape))

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def ordinary(self):
        rng, shape = self.rng, self.shape
        if self.kind == "ids":
            return {name: rng.integers(VOCABULARY, size=shape) for name in ("x", "y")}
        draws = {
            "standard": lambda: rng.standard_normal(shape),
            "unit": lambda: rng.random(shape),
            "pixels": lambda: rng.integers(256, size=shape),
            "audio": lambda: np.rint(rng.standard_normal(shape) * rng.uniform(300, 8000)).clip(-32768, 32767),
            "readings": lambda: rng.normal(1013, 4, shape),
        }
        return {"x": draws[self.kind]().astype(np.float32)}

    def extremes(self):
        if self.kind == "ids":
            return [{name: np.full(self.shape, id) for name in ("x", "y")} for id in (0, VOCABULARY - 1)]
        return [{"x": self.ordinary()["x"] * np.float32(factor)} for factor in (0, 1e-3)]

    def dense(self, x, before, after, biased=True):
        product = self.net.MatMul(x, self.net.weight(before, after, scale=before**-0.5))
        return self.net.Add(product, self.net.weight(after)) if biased else product

    def _embedding(self, seed):
        """Of a hash of two ids."""
        net, self.shape = Net(seed=seed), (1, 4)
        self.net, (first, second), rows = net, (net.integers(*self.shape) for _ in "xy"), self.pick([101, 1009])
        key = net.Add(net.Mul(first, self.pick([31, 1021, VOCABULARY])), second)
        return net.Gather(net.weight(rows, 16, scale=1), net.Mod(key, rows)), (4, 16)

    def _perceptron(self, seed):
        net, self.shape = Net(seed=seed), (1, self.pick([8, 32, 160]))
        self.net, x, width = net, net.input(*self.shape), self.shape[1]
        if self.rng.random() < 0.3:
            x = net.LayerNormalization(x, np.ones(width))
        elif self.kind == "readings" and self.rng.random() < 0.7:
            x = net.Div(net.Sub(x, 1013.0), 4.0)
        for _ in range(self.pick([1, 2])):
            x = self.dense(x, width, width := self.pick([24, 64]), biased=self.rng.random() < 0.6)
            x = self.pick([net.Relu, net.Tanh, net.Softplus, net.Identity])(x)
        return x, (width,)

    def _random_graph(self, seed):
        graph = RandomGraph(seed)
        graph.grow(steps=4)
        self.net, self.shape = graph.net, graph.values[0][1]
        return graph.values[-1]

    def _end_plainly(self, x, width):
        return self.dense(x, width, 20)

    def _end_in_an_offset(self, x, width):
        scaled = self.net.Mul(self.dense(x, width, 3), self.pick([0.01, 1.0]))
        return self.net.Add(scaled, self.rng.uniform(-200, 200, 3))

    def _end_in_a_logarithm(self, x, width):
        net, amplitudes = self.net, self.dense(x, width, 24, biased=False)
        bands = net.MatMul(net.Mul(amplitudes, amplitudes), self.rng.random((24, 16)))
        guard = self.pick([1e-10, 1e-6, 1e-3])
        return net.Log(net.Add(bands, guard) if self.rng.random() < 0.5 else net.Max(bands, guard))

    def _end_in_a_unit_vector(self, x, width):
        vector = self.dense(x, width, 32, biased=False)
        return self.net.Div(vector, self.net.Clip(self.net.ReduceL2(vector, [1]), 1e-12))

    def _end_in_a_mean_square(self, x, width):
        return self.net.ReduceMean(self.net.Pow(self.dense(x, width, 16), 2.0), [1])

    def _end_in_probabilities(self, x, width):
        return self.net.Softmax(self.dense(self.net.Tanh(x), width, 10))
