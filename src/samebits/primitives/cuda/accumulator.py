"""Running sums on CUDA. The host waits for each addition, to learn of its leftovers."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cuda import runtime
from samebits.primitives.dtypes import FLOATS

MODULE = runtime.Module('#include "cuda/sums/accumulate.h"\n')

_ABSORPTION = struct.Struct("PPPqqqP")
_THREADS = 256


def _is_vector(x: Tensor, dtype: torch.dtype, length: int) -> bool:
    return x.dtype is dtype and x.shape == (length,) and x.is_contiguous()


def _check(planes: list[Tensor], length: int, terms: Tensor, where: int | Tensor) -> None:
    if not planes or terms.ndim != 1 or terms.dtype not in FLOATS or terms.is_neg():
        raise RuntimeError("expected a plane, and a vector of floats")
    if not all(_is_vector(plane, torch.float64, length) for plane in planes) or not (
        isinstance(where, int) or _is_vector(where, torch.int64, len(terms))
    ):
        raise RuntimeError(
            "expected contiguous float64 planes of one length, and one int64 position for each term"
        )
    if isinstance(where, int):
        is_inside = 0 <= where <= length - len(terms)
    else:
        is_inside = not ((where < 0) | (where >= length)).any()
    if not is_inside:
        raise RuntimeError("the terms lie outside the planes")


def accumulate(
    planes: list[Tensor], length: int, terms: Tensor, where: int | Tensor
) -> tuple[Tensor, Tensor] | None:
    with bypass():
        _check(planes, length, terms, where)
        count, first, positions = len(terms), 0, None
        if isinstance(where, int):
            first = where
        else:
            positions, order = torch.sort(where, stable=True)
            terms = terms[order]
        rests = runtime.empty((count,), torch.float64, terms.device)
        for plane in planes:
            parameters = _ABSORPTION.pack(
                plane.data_ptr() + 8 * first,
                rests.data_ptr(),
                terms.data_ptr(),
                terms.stride(0),
                count,
                cpu.native.dtype_code(terms.dtype),
                0 if positions is None else positions.data_ptr(),
            )
            MODULE.launch("accumulate", rests.device, -(-count // _THREADS), _THREADS, parameters)
            terms = rests
        (left,) = rests.nonzero(as_tuple=True)
        if not len(left):
            return None
        return left + first if positions is None else positions[left], rests[left]


def trials() -> Iterator[tuple[str, tuple[Any, ...]]]:
    def doubles(*values: float) -> Tensor:
        return torch.tensor(values * 100, dtype=torch.float64, device="cpu")

    sums = doubles(1.0, 2.0**80, 1.7e308, math.inf, 1e-320, -3.0)
    terms = doubles(1e-7, 1 / 3, 1.7e308, -math.inf, 5e-324, math.nan)
    positions = torch.arange(600, device="cpu") // 3
    for dtype in FLOATS:
        yield "accumulate", ([sums], 600, terms[:594].to(dtype), 6)
        yield "accumulate", ([sums, sums.flip(0)], 600, terms.to(dtype), positions)
