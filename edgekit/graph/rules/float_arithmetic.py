"""Quotients, remainders and powers, for the formats that have only floats, and approximate even those."""

import numpy as np

from edgekit.graph.builder import Builder, Replacement, RuleSet, rewrites
from edgekit.graph.ir import FLOAT, Node, Value

LARGEST_EXACT = 2**24  # fp32 holds every whole number up to this
_MOST_FACTORS = 64

IN_FLOATS = RuleSet()


def fit_in_floats(*values: Value) -> bool:
    """False if one is a constant with an integer that fp32 may round."""
    integers = (x.data for x in values if x.data is not None and not x.is_float)
    return all((np.abs(data.astype(np.float64)) <= LARGEST_EXACT).all() for data in integers)


@rewrites("Floor", "Ceil", "Round", "Cast")
def exact_quotient_before_rounding(b: Builder, node: Node) -> Replacement:
    """x / y = n + (x - n y) / y, for n the nearest half. So 49 / 7 is 7, even where division is a last digit off."""
    quotient = node.inputs[0].made_by("Div")
    if not quotient or not quotient.output.is_float or (node.op == "Cast" and node["dtype"].kind not in "iu"):
        return None
    x, y = quotient.inputs
    # A power of two divides exactly. A fraction before Round is a quantization scale, where ties do not matter.
    if y.data is not None and ((abs(np.frexp(y.data)[0]) == 0.5).all() or (node.op == "Round" and (y.data % 1).all())):
        return None
    near = b.mul(b.op("Round", b.mul(quotient.output, 2)), 0.5)
    return b.like(node, b.add(near, b.div(b.sub(x, b.mul(near, y)), y)))


@IN_FLOATS.rewrites("Div", "ReduceMean")
def integer_quotient(b: Builder, node: Node) -> Replacement:
    """An integer quotient or mean is the real one, truncated."""
    if node.output.is_float:
        return None
    x, *divisor = (b.cast(value, FLOAT) for value in node.inputs)
    if divisor:
        return b.cast(b.div(x, divisor[0]), node.output.dtype)
    return b.cast(b.div(b.reduce("ReduceSum", x, node["axes"]), x.size // node.output.size), node.output.dtype)


@IN_FLOATS.rewrites("Mod")
def remainder_by_floor(b: Builder, node: Node) -> Replacement:
    """x mod y = x - y Floor(x / y)."""
    if not fit_in_floats(*node.inputs):
        return None
    x, y = (b.cast(value, FLOAT) for value in node.inputs)
    return b.cast(b.sub(x, b.mul(b.op("Floor", b.div(x, y)), y)), node.output.dtype)


@IN_FLOATS.rewrites("Cast")
def narrow_by_remainder(b: Builder, node: Node) -> Replacement:
    """A cast to 8 or 16 bits counts on from the lowest value, modulo the number of values."""
    (x,), dtype = node.inputs, node["dtype"]
    if x.is_float or dtype.kind not in "iu" or dtype.itemsize >= 4:
        return None
    lowest = np.iinfo(dtype).min
    return b.cast(b.add(b.binary("Mod", b.sub(b.cast(x, FLOAT), lowest), 2 ** (8 * dtype.itemsize)), lowest), dtype)


def _repeated_product(b: Builder, x: Value, count: int) -> Value:
    if count == 1:
        return x
    root = _repeated_product(b, x, count // 2)
    return b.mul(b.mul(root, root), x if count % 2 else 1)


@IN_FLOATS.rewrites("Pow")
def whole_power_by_squaring(b: Builder, node: Node) -> Replacement:
    """x ** n is a product of squares."""
    x, count = node.inputs[0], node.inputs[1].scalar
    if not count or not abs(count) <= _MOST_FACTORS or count % 1 or (count < 0 and not x.is_float):
        return None
    product = _repeated_product(b, x, int(abs(count)))
    return b.reshape(product if count > 0 else b.div(1, product), node.output.shape)


@IN_FLOATS.rewrites("Pow")
def power_of_the_magnitude(b: Builder, node: Node) -> Replacement:
    """x ** y from |x| ** y, for kernels that compute Exp(y Log(x)) and so know no base but a positive one."""
    x, y = node.inputs
    if not x.is_float or ((floor := x.made_by("Clip")) and floor["low"] > 0):
        return None

    def flag(mask: Value) -> Value:
        return b.cast(mask, FLOAT)

    limits, magnitude = np.finfo(FLOAT), b.op("Abs", x)
    base = b.clip(magnitude, low=float(limits.tiny))
    power = b.op("Pow", base, y)
    fractional = flag(b.greater(b.sub(y, b.op("Floor", y)), 0))
    if (cast := x.made_by("Cast")) and not cast.inputs[0].is_float:  # it may be truncated next, so 243 must be 243
        whole = b.mul(b.sub(1, fractional), flag(b.greater(y, 0)))
        power = b.add(power, b.mul(b.sub(b.op("Round", power), power), whole))
    # Zero gives 0 for y > 0, and for y < 0 a product that overflows.
    zero = b.sub(1, flag(b.greater(magnitude, 0)))
    power = b.mul(power, b.sub(1, b.mul(zero, flag(b.greater(y, 0)))))
    power = b.add(power, b.mul(b.mul(b.mul(zero, flag(b.greater(0, y))), float(limits.max)), 2))
    # A negative base gives a negative result for odd y, and for fractional y the root of -1.
    twice_negative = b.mul(flag(b.greater(0, x)), 2)
    sign = b.sub(1, b.mul(twice_negative, b.binary("Mod", y, 2)))
    return b.mul(b.mul(power, sign), b.op("Sqrt", b.sub(1, b.mul(twice_negative, fractional))))
