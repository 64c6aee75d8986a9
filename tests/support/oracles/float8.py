"""The 8-bit floats, from their fields' widths. Shares no code with samebits or PyTorch."""

import bisect
import functools
import math
from fractions import Fraction

import torch

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
# dtype -> (fraction bits, bias, the first code that is not finite, what overflow gives)
FIELDS = {
    E4M3: (3, 7, 0x7F, 448.0),
    torch.float8_e4m3fnuz: (3, 8, 0x80, math.nan),
    E5M2: (2, 15, 0x7C, math.inf),
    torch.float8_e5m2fnuz: (2, 16, 0x80, math.nan),
    E8M0: (0, 127, 0xFF, math.nan),
}


@functools.cache
def sizes(dtype):
    """By code, and then the number that would come next."""
    bits, bias, end, _ = FIELDS[dtype]
    if dtype is E8M0:
        return [2.0 ** (code - bias) for code in range(end + 1)]
    fields = (divmod(code, 2**bits) for code in range(end + 1))
    return [math.ldexp(f + 2**bits * (e > 0), max(e, 1) - bias - bits) for e, f in fields]


def rounded(value, dtype):
    """The value of the dtype for a fraction, an integer or a float, as a Python float."""
    if value != value:
        return math.nan
    known = sizes(dtype)
    code = min(bisect.bisect_left(known, abs(value)), len(known) - 1)
    if code:
        middle = (Fraction(known[code - 1]) + Fraction(known[code])) / 2
        code -= abs(value) < middle or (abs(value) == middle and code % 2 and dtype is not E8M0)
    size = FIELDS[dtype][3] if code == len(known) - 1 else known[code]
    if dtype is E8M0 or (size == 0 and "fnuz" in str(dtype)):
        return size
    return math.copysign(size, value)
