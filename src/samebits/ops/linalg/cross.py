"""The cross product."""

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, require
from samebits.ops.linalg.field import product
from samebits.primitives.dtypes import is_integral
from samebits.primitives.elementwise import wide_formula
from samebits.primitives.expression import Value, copysign, where

_NUDGE = float.fromhex("0x1p-40")


@wide_formula
def _difference_of_products(a: Value, b: Value, c: Value, d: Value) -> Value:
    """a b - c d for float32, whose products are exact, as a float64 that rounds as it does.

    Only a difference of 25 bits or fewer can be a tie, and that moves a little towards its error.
    """
    first, second = a * b, c * d
    difference = first - second
    taken = first - difference
    error = (first - (difference + taken)) + (taken - second)  # Knuth's two_sum
    shifted = difference * (2**28 + 1)
    may_be_tie = (shifted - (shifted - difference) == difference) & (error != 0)
    return difference + where(may_be_tie, copysign(difference * _NUDGE, error), 0)


@exact("linalg_cross")
def cross(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """x[i + 1] * y[i + 2] - x[i + 2] * y[i + 1]."""
    if is_integral(x.dtype):
        raise NotImplementedError
    require(x.dtype is y.dtype and x.ndim == y.ndim, "expected equal dtypes and dimensions")
    require(x.shape[dim] == 3 == y.shape[dim], "expected vectors of length 3")
    if x.dtype is torch.float32:
        p, q = x.unbind(dim), y.unbind(dim)
        parts = [_difference_of_products(p[i - 2], q[i - 1], p[i - 1], q[i - 2]) for i in range(3)]
        return torch.stack(parts, dim).contiguous()
    rows = torch.stack((x.roll(-1, dim), -x.roll(1, dim)), -1).unsqueeze(-2)
    columns = torch.stack((y.roll(1, dim), y.roll(-1, dim)), -1).unsqueeze(-1)
    return product(rows, columns)[..., 0, 0].contiguous()
