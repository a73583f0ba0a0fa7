"""Rounds float32 values to the nearest fp16. NumPy's own cast would take longer than all the kernels together."""

import numpy as np

from ...tensors import Array

_FEWEST, _BLOCK = 2**11, 2**15  # elements: a cast is quicker for fewer, and a block stays in the cache
_SIGN, _EXPONENT = np.uint32(0x80000000), np.uint32(0x7F800000)
_LEAST = np.full(_BLOCK, 2.0**-14, np.float32).view(np.uint32)  # NumPy's maximum is far slower against a scalar
_GREATEST = np.float32(2.0**15).view(np.uint32)
_TO_ADDEND = np.uint32(13 << 23 | 1 << 22)  # turns 2^e into 1.5 * 2^(e + 13)


def round_to_fp16(x: Array) -> Array:
    """Bit for bit `x.astype(float16).astype(float32)`, but it may overwrite `x`.

    Adding a number whose last bit is worth fp16's last bit, and taking it off again, lets the processor round.
    """
    if x.size < _FEWEST:
        return x.astype(np.float16).astype(np.float32)
    x = np.require(x, requirements=["C_CONTIGUOUS", "WRITEABLE"])
    for start in range(0, x.size, _BLOCK):
        block = x.reshape(-1)[start : start + _BLOCK]
        bits = block.view(np.uint32)
        addend = bits & _EXPONENT
        if addend.max() >= _GREATEST:  # it may overflow, or is not finite
            block[:] = block.astype(np.float16)
            continue
        signs = bits & _SIGN  # what rounds to zero keeps its sign
        np.maximum(addend, _LEAST[: block.size], out=addend)
        addend += _TO_ADDEND
        block += addend.view(np.float32)
        block -= addend.view(np.float32)
        bits |= signs
    return x
