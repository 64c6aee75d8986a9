"""Products of integer matrices that PyTorch hands to a library."""

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact, require
from samebits.primitives import sums

# A product of two bytes is below 2^15 in size, so float32 holds a sum of 2^9, and int32 of 2^16.
_FLOAT32_TERMS, _INT32_TERMS = 1 << 9, 1 << 16


@exact("_int_mm")
def int_mm(a: Tensor, b: Tensor) -> Tensor | Defer:
    """a @ b for bytes, in int32, which wraps. oneDNN's sums saturate on some processors."""
    require(a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0], "the shapes do not multiply")
    require(a.dtype in (torch.int8, torch.uint8) and b.dtype is torch.int8, "expected bytes")
    if a.is_cuda and len(b) <= _INT32_TERMS:
        return Defer()
    result = a.new_zeros(a.shape[0], b.shape[1], dtype=torch.int32)
    for left, right in zip(a.split(_FLOAT32_TERMS, 1), b.split(_FLOAT32_TERMS), strict=True):
        result += sums.matmul(left.float(), right.float()).int()
    return result
