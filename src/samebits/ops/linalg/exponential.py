"""The matrix exponential."""

import math

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.linalg import field
from samebits.ops.linalg.field import by_rows, product
from samebits.primitives import sums

# With a norm below 1, the terms left out sum to less than 1.1 / 20! < 2^-60.
_COEFFICIENTS = [[1 / math.factorial(4 * block + k) for k in range(4)] for block in range(5)]


def _taylor(x: Tensor) -> Tensor:
    """The series to degree 19, by Horner's rule in x^4 (Paterson and Stockmeyer)."""
    square = product(x, x)
    fourth = product(square, square)
    powers = torch.stack((field.identity(x, *x.shape[-2:]), x, square, product(square, x)), -1)
    *blocks, total = product(powers, x.new_tensor(_COEFFICIENTS).mT).unbind(-1)
    for block in reversed(blocks):
        total = product(total, fourth, block)
    return total


@formula("linalg_matrix_exp")
def matrix_exp(a: Tensor) -> Tensor:
    """In float64: halved until its 1-norm is below 1, summed to degree 19, and squared back."""
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], "expected square matrices")
    require(a.is_floating_point() or a.is_complex(), "expected floating-point matrices")
    if a.shape[-1] <= 1:
        return a.exp()
    x = by_rows(a).view(-1, *a.shape[-2:])
    norm = field.largest(sums.total(field.taxicab(x), (-2,), keepdim=True))
    is_bad = ~(norm < math.inf)
    scale = field.binade(norm).clamp_min(0.5).masked_fill(is_bad, 0.5)
    result = _taylor((x / scale / 2).masked_fill(is_bad, 0))
    squarings = field.exponent(scale).flatten() + 1
    for done in range(max(squarings.tolist(), default=0)):
        unfinished = (squarings > done).nonzero().squeeze(1)
        part = result[unfinished]
        result[unfinished] = product(part, part)
    return by_rows(result.masked_fill(is_bad, math.nan), a.dtype).view(a.shape)
