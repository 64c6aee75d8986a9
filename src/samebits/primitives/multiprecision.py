"""Functions that are evaluated by MPFR, element by element: correctly rounded, and slow."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.cpu import mpfr
from samebits.primitives.dtypes import FLOATS


def _map(function: Callable[..., float], operands: tuple[Any, ...], dtype: torch.dtype) -> Tensor:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    shape = torch.broadcast_shapes(*(x.shape for x in tensors))
    columns = [
        x.expand(shape).flatten().tolist() if isinstance(x, Tensor) else [x] * shape.numel()
        for x in operands
    ]
    values = [function(*row) for row in zip(*columns, strict=True)]
    return torch.tensor(values, dtype=dtype, device=tensors[0].device).view(shape)


def integer_power(x: Tensor | float, n: Tensor, dtype: torch.dtype) -> Tensor:
    """x^n, for integers that float64 may be unable to hold."""
    code = FLOATS.index(dtype)
    return _map(lambda base, exponent: mpfr.evaluate("pow", base, exponent, code), (x, n), dtype)
