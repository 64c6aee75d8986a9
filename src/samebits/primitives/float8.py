"""Rounding to the 8-bit float dtypes.

No kernel of ours reads or writes them. Each of their values is a float32 too, and PyTorch's own
conversions of those values are exact, so only the rounding is done here.
"""

import math

import torch
from torch import Tensor

from samebits.primitives.dtypes import HALVES
from samebits.primitives.elementwise import Formula, sticky
from samebits.primitives.expression import Value, clamp, copysign, minimum, narrow, nearest, where

# The significand's bits, the least subnormal, the largest number, and what overflow gives.
_FORMATS = {
    torch.float8_e4m3fn: (4, 2.0**-9, 448.0, 448.0),
    torch.float8_e4m3fnuz: (4, 2.0**-10, 240.0, math.nan),
    torch.float8_e5m2: (3, 2.0**-16, 57344.0, math.inf),
    torch.float8_e5m2fnuz: (3, 2.0**-17, 57344.0, math.nan),
}
SIGNED_FLOAT8S = frozenset(_FORMATS)
FLOAT8S = SIGNED_FLOAT8S | {torch.float8_e8m0fnu}


def _rounded(x: Value, *, target: torch.dtype, precision: int) -> Value:
    if target not in _FORMATS:
        return _on_its_side(abs(x))
    bits, least, largest, overflow = _FORMATS[target]
    size = minimum(abs(x), 2 * largest)
    # Veltkamp's splitting keeps the leading bits, rounded to nearest and in binary to even.
    spread = size * (2.0 ** (precision - bits) + 1)
    normal, subnormal = spread - (spread - size), nearest(size * (1 / least)) * least
    size = where(size < least * 2 ** (bits - 1), subnormal, normal)
    return copysign(where(size > largest, overflow, size), x)


def _on_its_side(size: Value) -> Value:
    """A float32 that is at least a midpoint 1.5 * 2^k just if `size` is.

    PyTorch rounds a normal float32 to the nearest power of two by its bits, ties upwards. It sends
    0 to the least, 2^-127, but all that is above that to the next.
    """
    near = narrow(size)
    return where(size < 1.5 * 2.0**-127, 0, where(near > size, near * (1 - 2.0**-24), near))


_saturated = Formula(lambda x, largest: clamp(x, -largest, largest))
_of_short, _of_long = Formula(_rounded), Formula(_rounded, wide=True)


def ready_for(dtype: torch.dtype, x: Tensor) -> Tensor:
    """A tensor that every PyTorch converts to `dtype` as the real x, rounded once."""
    if x.is_cpu and x.dtype in (torch.float32, *HALVES) and dtype in _FORMATS:
        # The CPU rounds these once, by their bits. Before 2.13 it does not saturate.
        largest, overflow = _FORMATS[dtype][2:]
        return _saturated(x, largest, dtype=torch.float32) if overflow == largest else x
    if x.dtype in FLOAT8S:
        x = x.float()
    elif x.dtype in (torch.int64, torch.uint64):
        x = sticky(x)
    if x.element_size() < 4 or x.dtype is torch.float32:
        return _of_short.given(target=dtype, precision=24)(x, dtype=torch.float32)
    return _of_long.given(target=dtype, precision=53)(x, dtype=torch.float32)
