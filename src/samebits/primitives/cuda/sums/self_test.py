"""Calls that reach each kernel, pass and tier, to be compared with the CPU on first use.

Each primitive passes or fails alone, so each has trials of every path that it can take. Plain data
hide a wrong low word or bound, and zeros hide a lost sum, so results lie next to ties or are what a
cancellation leaves.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.dtypes import FLOATS
from samebits.primitives.via_cpu.transfer import CPU

F32, F64, BF16, F16 = FLOATS
Trial = tuple[str, tuple[Any, ...]]


def _integers(*shape: int, below: int) -> Tensor:
    """Numbers that look random, from no generator."""
    i = torch.arange(math.prod(shape), device=CPU) + sum(shape)
    return ((i * 40503 % 65521) * (i * 7919 % 32749) * 2654435761 % 2147483647 % below).view(shape)


def _plain(*shape: int, dtype: torch.dtype = F32) -> Tensor:
    return (_integers(*shape, below=1 << 30).to(F64) / 357913941 - 1.5).to(dtype)


def _uneven(*shape: int) -> Tensor:
    """float32 values so far apart in size that a few of them overfill a double."""
    return _plain(*shape) / (1 << _integers(*shape, 1, below=40)[..., 0]).to(F32)


def _hard(rows: int, length: int, dtype: torch.dtype, gap: int = 1) -> Tensor:
    """The first rows hold ties, deep cancellations, and extreme and special values.

    Those of a row are `gap` apart. A team of that many threads gives them all to its second.
    """
    info = torch.finfo(dtype)
    least, half = info.smallest_normal * info.eps, info.eps / 2
    root = 2.0 ** (round(math.log2(half)) // 2)
    starts = [
        [1, half],
        [1, half, least],
        [1, *[root] * round(2 * half / root**2), half, least],  # the same for the 2-norm
        [info.max, 1, least, -info.max, -1],
        [least, least, -0.0],
        [info.max, info.max],
        [1, -math.inf],
        [math.inf, 2, -math.inf],
        [math.nan],
        [-0.0],
    ]
    x = _plain(rows, length, dtype=dtype)
    x[: len(starts)] = 0
    for i, start in enumerate(starts):
        x[i, 1::gap][: len(start)] = torch.tensor(start, dtype=dtype, device=CPU)
    # A variance that cancels, and one that is subnormal.
    steps = _integers(length, below=4).to(F64)
    x[len(starts)] = (1.3 + steps * info.eps).to(dtype)
    x[len(starts) + 1] = (steps * least).to(dtype)
    return x


def _product(
    a: Tensor,
    b: Tensor,
    dtype: torch.dtype | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    present: Tensor | None = None,
) -> Iterator[Trial]:
    yield "matmul", (a, b, dtype, bias, alpha, 1.0, present, None)
    mask = None if present is None else present[..., None]
    factors = a[..., None], b[..., None, :, :]
    yield "dot", (*factors, [-2], False, dtype, bias, alpha, 1.0, 1, mask, None)


def _reductions() -> Iterator[Trial]:
    """Of the rows of matrices. Threads go along a row, or across the rows if those are closer."""

    def across(x: Tensor) -> Tensor:
        return x.T.contiguous().T

    inputs: list[tuple[Tensor, torch.dtype | None]]  # each with the dtype of its results
    inputs = [(_hard(12, 60, dtype, gap=8), None) for dtype in FLOATS]
    inputs += [(across(_hard(40, 9, F32)), None)]
    inputs += [(across(_plain(33, 70, dtype=dtype)), None) for dtype in (BF16, F16)]
    # These are shared among blocks.
    inputs += [(_uneven(1, 17001), F64), (across(_hard(33, 520, F64, gap=4)), None)]
    for x, dtype in inputs:
        yield "total", (x, [1], False, dtype, 1)
        yield "norm", (x, [1], 1, False, dtype)
        yield "norm", (x, [1], 2, False, dtype)
        yield "variance", (x, [1], 1.0, x.dtype == F32, False, dtype)
        yield "running_total", (x, 1, dtype) if x.is_contiguous() else (x.T, 0, dtype)
        yield from _product(x[:, None], torch.ones_like(x)[..., None], dtype)
        yield from _product(x[:, None], x.flip(0)[..., None], F64, alpha=0.3)
    x = _uneven(3, 5, 50)
    yield "total", (x, [0, 2], False, F64, 3)
    yield "norm", (x, [0, 2], 2, False, F64)
    yield "variance", (x, [0, 2], 0.0, False, False, F64)
    yield "dot", (x, x.flip(0), [0, 2], False, F64, None, 1.0, 1.0, 3, None, None)
    yield "total", (_hard(12, 8, F64), [1], False, BF16, _integers(12, below=4))


def _nearly_cancelling(length: int, rows: int) -> tuple[Tensor, Tensor]:
    """In all but the first `rows` of 20, the terms cancel except for a tiny last one."""
    a, b = _plain(20, length), _plain(length, 20)
    second = torch.cat([a[:rows], -a[rows:]])
    return torch.cat([a, second, a[:, :1] * 2.0**-40], 1), torch.cat([b, b, b[:1]])


def _truncation() -> tuple[Tensor, Tensor]:
    """Just above a tie. Truncation would lose 63 small terms, which is more than the bound."""
    row = [1, 2.0**-12, *[7 * 2.0**-29] * 63, -62 * 7 * 2.0**-32]
    column = [1, 2.0**-12, *[2.0**-26] * 63, 2.0**-23]
    a, b = (torch.tensor(x, dtype=F32, device=CPU).expand(16, -1) for x in (row, column))
    return a.contiguous(), b.contiguous().T


def _products() -> Iterator[Trial]:
    pairs = [(_hard(33, 21, dtype), _plain(21, 18, dtype=dtype)) for dtype in FLOATS]
    for _, b in pairs:
        b[:, 0] = 1  # keeps the ties
    yield from _product(*pairs[0], bias=_plain(18), alpha=0.125)
    pairs.append((pairs[0][1].T, pairs[0][0].T))
    pairs.append((_plain(40, 131).T, _plain(67, 40).T))
    pairs.append(((_integers(2, 40, 24, below=2)).to(F32), _plain(24, 40)))  # ties
    pairs.append(_truncation())
    # Two blocks of terms in one tile: see plan.UNSHARED_TERMS.
    pairs += [(_plain(16, 270, dtype=x), _plain(270, 17, dtype=x)) for x in (F32, F64)]
    # Many outputs that cancel, and then few: in one block, and shared among many.
    pairs += [_nearly_cancelling(length, rows) for length in (10, 2050) for rows in (0, 19)]
    for a, b in pairs:
        yield from _product(a, b)

    for dtype in F32, F64:  # shared among blocks, with an infinity that some rows leave out
        a, b = _hard(18, 330, dtype), _plain(330, 17, dtype=dtype)
        b[:, 0], b[300, 1] = 1, math.inf
        yield from _product(a, b, present=a != 0)

    # A convolution whose padding meets an infinite weight.
    inside = torch.zeros(2, 3, 9, 9, dtype=torch.bool, device=CPU)
    inside[..., 1:-1, 1:-1] = True
    image, kernel = _plain(2, 3, 9, 9) * inside, _plain(5, 3, 1, 1, 3, 3)
    kernel[1, 1, 0, 0, 0, 0] = math.inf
    image, inside = (x[:, None].unfold(3, 3, 1).unfold(4, 3, 1) for x in (image, inside))
    for dtype in F32, F64:
        bias = _plain(5, 1, 1)
        yield "dot", (image, kernel, [2, 5, 6], False, dtype, bias, 1.0, 1.0, 1, inside, None)


def residue_trials() -> Iterator[tuple[Any, ...]]:
    """Arguments of `matmul`. Wrong residues give wrong results on any data."""
    pairs = [(_plain(130, 40, dtype=BF16), _plain(40, 70, dtype=BF16))]  # in several panels
    pairs += [(_plain(2, 40, 20, dtype=x).mT, _plain(18, 40, dtype=x).T) for x in (F32, F64)]
    pairs += [_truncation(), _nearly_cancelling(10, 0), (_hard(33, 21, F32), _plain(21, 18))]
    for a, b in pairs:
        bias = (a[..., :1] < 0).to(a.dtype)  # which is zero beside the ties
        yield a, b, None, bias, 1.0, 1.0, None, None


def _scatters() -> Iterator[Trial]:
    def plainly(base: Tensor, dim: int, index: Tensor, source: Tensor) -> Trial:
        return "scatter_total", (base, dim, index, source, None, None, 1.0, None, None)

    for dtype in FLOATS:
        source, index = _hard(12, 40, dtype), _integers(40, below=3) * 2
        index[:8] = 2  # keeps the ties
        base = _plain(12, 5, dtype=dtype)
        base[:, 2] = 0
        yield plainly(base, 1, index, source)
    base, divisor = _plain(4, 40), _integers(4, below=5)
    index, rows = _integers(60, below=3), _integers(60, below=7)
    yield "scatter_total", (base, 0, index, _plain(7, 40), rows, _plain(60), -0.7, divisor, F64)
    for slices, entries in (2, 34000), (600, 3000):  # shared among blocks; far longer than most
        yield plainly(_plain(slices, dtype=F64), 0, _integers(entries, below=2), _uneven(entries))
    source = _hard(33, 520, F64, gap=4).T.contiguous()
    yield plainly(torch.zeros_like(source[:1]), 0, _integers(520, below=1), source)


@functools.cache
def _trials() -> list[Trial]:
    return [*_reductions(), *_products(), *_scatters()]


def trials() -> Iterator[Trial]:
    return iter(_trials())
