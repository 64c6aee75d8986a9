"""Calls that reach each kernel, pass and tier, to be compared with the CPU on first use."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.cuda.transfer import CPU
from samebits.primitives.dtypes import FLOATS

F32, F64, BF16, F16 = FLOATS
Trial = tuple[str, tuple[Any, ...]]


def _integers(*shape: int, below: int) -> Tensor:
    """Numbers that look random, from no generator."""
    i = torch.arange(math.prod(shape), device=CPU) + sum(shape)
    return ((i * 40503 % 65521) * (i * 7919 % 32749) * 2654435761 % 2147483647 % below).view(shape)


def _plain(*shape: int, dtype: torch.dtype = F32) -> Tensor:
    return (_integers(*shape, below=1 << 30).to(F64) / 357913941 - 1.5).to(dtype)


def _hard(rows: int, length: int, dtype: torch.dtype) -> Tensor:
    """Rows that start with ties, a deep cancellation, and extreme and special values."""
    info = torch.finfo(dtype)
    least, half = info.smallest_normal * info.eps, info.eps / 2
    starts = [
        [1, half],
        [1, half, least],
        [info.max, 1, least, -info.max, -1],
        [least, least, -0.0],
        [info.max, info.max],
        [1, -math.inf],
        [math.inf, 2, -math.inf],
        [math.nan],
        [-0.0],
    ]
    x = _plain(rows, length, dtype=dtype)
    for i, start in enumerate(starts):
        x[i] = torch.tensor(start + [0] * (length - len(start)), dtype=dtype, device=CPU)
    return x


def _reductions() -> Iterator[Trial]:
    inputs = [(_hard(12, 40, dtype), [1]) for dtype in FLOATS]
    inputs += [(_hard(40, 9, F32).T.contiguous(), [0]), (_plain(3, 5, 50), [0, 2])]
    inputs += [(_plain(17001), [0]), (_plain(700, 33, dtype=F64), [0])]  # shared among blocks
    for x, dims in inputs:
        yield "total", (x, dims, False, None, 3)
        yield "norm", (x, dims, 1, False, None)
        yield "norm", (x, dims, 2, False, None)
        yield "variance", (x, dims, 1.0, x.dtype == F32, False, None)
        yield "running_total", (x, dims[-1], None)
        yield "dot", (x, x.flip(0), dims, False, F64, None, 0.3, 1.0, 1, None, None)
    yield "total", (_hard(12, 5, F64), [1], False, BF16, _integers(12, below=4))


def _products() -> Iterator[Trial]:
    pairs = [(_hard(33, 21, dtype), _plain(21, 18, dtype=dtype)) for dtype in FLOATS]
    pairs.append((_plain(40, 131).T, _plain(67, 40).T))
    pairs.append(((_integers(2, 40, 24, below=2)).to(F32), _plain(24, 40)))  # ties
    pairs.append((_hard(18, 500, F32), _plain(500, 17)))
    # Many outputs that cancel, and then few: in one block, and shared among many.
    for length in 10, 2100:
        a, b = _plain(20, length), _plain(length, 20)
        for rows in 0, 19:
            second = torch.cat([a[:rows], -a[rows:]])
            pairs.append((torch.cat([a, second], 1), torch.cat([b, b])))
    for a, b in pairs:
        yield "matmul", (a, b, None, None, 1.0, 1.0, None, None)
    a, b = pairs[0]
    yield "matmul", (a, b, None, _plain(18), 0.125, 1.0, None, None)

    # A convolution whose padding meets an infinite weight.
    inside = torch.zeros(2, 3, 9, 9, dtype=torch.bool, device=CPU)
    inside[..., 1:-1, 1:-1] = True
    image, kernel = _plain(2, 3, 9, 9) * inside, _plain(5, 3, 1, 1, 3, 3)
    kernel[1, 1, 0, 0, 0, 0] = math.inf
    image, inside = (x[:, None].unfold(3, 3, 1).unfold(4, 3, 1) for x in (image, inside))
    for dtype in F32, F64:
        bias = _plain(5, 1, 1)
        yield "dot", (image, kernel, [2, 5, 6], False, dtype, bias, 1.0, 1.0, 1, inside, None)


def _scatters() -> Iterator[Trial]:
    for dtype in FLOATS:
        source, index = _hard(12, 40, dtype), _integers(40, below=3) * 2
        base = _plain(12, 5, dtype=dtype)
        yield "scatter_total", (base, 1, index, source, None, None, 1.0, None, None)
    base, divisor = _plain(4, 40), _integers(4, below=5)
    index, rows = _integers(60, below=3), _integers(60, below=7)
    yield "scatter_total", (base, 0, index, _plain(7, 40), rows, _plain(60), -0.7, divisor, F64)
    for slices, entries in (2, 34000), (600, 3000):  # shared among blocks; far longer than most
        index, source = _integers(entries, below=2), _plain(entries)
        yield "scatter_total", (_plain(slices), 0, index, source, None, None, 1.0, None, None)


@functools.cache
def _trials() -> list[Trial]:
    return [*_reductions(), *_products(), *_scatters()]


def trials() -> Iterator[Trial]:
    return iter(_trials())
