"""The Philox streams on CUDA. Nothing here waits for the device."""

import struct
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.cuda import runtime
from samebits.primitives.dtypes import FLOATS

MODULE = runtime.Module('#include "cuda/random.h"\n')

_DRAW = struct.Struct("PPqqQQiid")
_THREADS, _BLOCKS_PER_PROCESSOR = 256, 16
_DISTRIBUTIONS, _BERNOULLI = range(4), 3


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _rows(out: Tensor, starts: Tensor | None) -> tuple[int, int, int, int]:
    """The first fields of Draw."""
    _require(out.is_contiguous(), "expected a contiguous tensor")
    _require(not out.is_neg(), "expected a tensor without a lazy sign")
    if starts is None or not out.numel():
        return out.data_ptr(), 0, 1, out.numel()
    count = starts.numel()
    _require(starts.is_contiguous(), "expected a contiguous tensor")
    _require(
        starts.dtype is torch.int64 and count and out.numel() % count == 0,
        "expected one int64 start for each row",
    )
    first, own = starts.data_ptr(), out.data_ptr()
    _require(
        first + starts.nbytes <= own or own + out.nbytes <= first,
        "the starts must not share memory with the result",
    )
    return own, first, count, out.numel() // count


def draw(
    out: Tensor, key: int, stream: int, distribution: int, p: float, starts: Tensor | None
) -> None:
    """A start outside the stream stops the kernel, since checking it here would mean waiting."""
    _require(distribution in _DISTRIBUTIONS, "unknown distribution")
    dtype, rows = cpu.native.dtype_code(out.dtype), _rows(out, starts)
    if distribution == _BERNOULLI:
        _require(0 <= p <= 1, "a probability must be between 0 and 1")
    else:
        _require(out.dtype is torch.float64, "expected a float64 tensor")
    most = runtime.properties(out.device).processors * _BLOCKS_PER_PROCESSOR
    blocks = min(-(-out.numel() // (2 * _THREADS)), most)
    parameters = _DRAW.pack(*rows, key, stream, dtype, distribution, p)
    MODULE.launch("draw", out.device, blocks, _THREADS, parameters)


def trials() -> Iterator[tuple[str, tuple[Any, ...]]]:
    def zeros(count: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(count, dtype=dtype, device="cpu")

    key = 0xF3A5C85C97CB3127
    starts = torch.tensor([0, 5, (1 << 40) + 2, 3], dtype=torch.int64, device="cpu")
    for distribution in _DISTRIBUTIONS:
        yield "draw", (zeros(1027, torch.float64), key, 0, distribution, 0.3, None)
        yield "draw", (zeros(28, torch.float64), key, (1 << 63) + 1, distribution, 0.6, starts)
    for dtype in (*FLOATS, torch.bool, torch.int64):
        yield "draw", (zeros(1027, dtype), key, 0, _BERNOULLI, 0.3, None)
    # There are more rows than threads, so each thread takes several.
    many = torch.arange(1027, device="cpu") * 7
    yield "draw", (zeros(1027, torch.bool), key, 0, _BERNOULLI, 0.5, many)
