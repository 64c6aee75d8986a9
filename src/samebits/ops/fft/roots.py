"""Roots of unity, and a bounded cache for the tables that are made of them."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import gmpy2
import torch
from torch import Tensor

from samebits.ops.linalg.field import product
from samebits.ops.spatial.caching import stream_of
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import where

T = TypeVar("T")

_SHORT, _LONG = 1 << 15, 1 << 21
_NOISE = float.fromhex("0x1p-80")
_without_noise = Formula(lambda x: where(abs(x) < _NOISE, 0, x))


def cached(table: Callable[[int, torch.device], T]) -> Callable[[int, torch.device], T]:
    """Keeps the tables of the last 64 short lengths and the last 3 long ones, and of no others."""

    def build(n: int, device: torch.device, stream: int) -> T:
        return table(n, device)

    short, long = functools.lru_cache(64)(build), functools.lru_cache(3)(build)

    def fetch(n: int, device: torch.device) -> T:
        kept = short if n <= _SHORT else long if n <= _LONG else build
        return kept(n, device, stream_of(device))

    return fetch


def _double_doubles(n: int, powers: range, device: torch.device) -> Tensor:
    """Rows (high, low) whose sums are within 2^-105 of exp(-2 pi i k / n)."""
    context, double = gmpy2.context(precision=128), gmpy2.context(precision=53)
    rows = []
    for k in powers:
        root = context.root_of_unity(n, -k % n)
        high = [double.add(part, 0) for part in (root.real, root.imag)]
        low = double.sub(root.real, high[0]), double.sub(root.imag, high[1])
        rows.append([complex(*map(float, pair)) for pair in (high, low)])
    return torch.tensor(rows, dtype=torch.complex128, device=device)


@cached
def roots(n: int, device: torch.device) -> Tensor:
    """The real and the imaginary parts of exp(-2 pi i k / n), as rows, for k below n.

    Each is an exact product of two of about 2 sqrt(n) double-double roots, rounded once. That
    product is within 2^-103 of the truth, so 1, 1/2 and sqrt(1/2) round as they should. A part
    that is not zero is at least 1/n, so the zeros are known too.
    """
    step = math.isqrt(n)
    coarse = _double_doubles(n, range(0, n, step), device).repeat_interleave(2, 1)
    fine = _double_doubles(n, range(step), device).repeat(1, 2)
    table = torch.view_as_real(product(coarse, fine.mT).flatten()[:n])
    return _without_noise(table.mT.contiguous())
