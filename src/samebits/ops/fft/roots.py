"""Roots of unity."""

import math

import gmpy2
import torch
from torch import Tensor

from samebits.ops.linalg.field import product
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import where

_NOISE = float.fromhex("0x1p-80")
_without_noise = Formula(lambda x: where(abs(x) < _NOISE, 0, x))


def _double_doubles(n: int, powers: range) -> Tensor:
    """Rows (high, low) whose sums are within 2^-105 of exp(-2 pi i k / n)."""
    context, double = gmpy2.context(precision=128), gmpy2.context(precision=53)
    rows = []
    for k in powers:
        root = context.root_of_unity(n, -k % n)
        high = [double.add(part, 0) for part in (root.real, root.imag)]
        low = double.sub(root.real, high[0]), double.sub(root.imag, high[1])
        rows.append([complex(*map(float, pair)) for pair in (high, low)])
    return torch.tensor(rows, dtype=torch.complex128, device="cpu")


def roots(n: int) -> Tensor:
    """The real and the imaginary parts of exp(-2 pi i k / n), as rows, for k below n.

    Each is an exact product of two of about 2 sqrt(n) double-double roots, rounded once. That
    product is within 2^-103 of the truth, so 1, 1/2 and sqrt(1/2) round as they should. A part
    that is not zero is at least 1/n, so the zeros are known too.
    """
    step = math.isqrt(n)
    coarse = _double_doubles(n, range(0, n, step)).repeat_interleave(2, 1)
    fine = _double_doubles(n, range(step)).repeat(1, 2)
    table = torch.view_as_real(product(coarse, fine.mT).flatten()[:n])
    return _without_noise(table.mT.contiguous())
