"""Running sums and products."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.axes import by_parts, is_integer_work, read_as, wrap_dim
from samebits.ops.declare import Defer, exact, require
from samebits.primitives import sums
from samebits.primitives.dtypes import is_integral

Dtype = torch.dtype | None


@exact("cumsum")
def cumsum(x: Tensor, dim: int, *, dtype: Dtype = None, out: Tensor | None = None) -> Any:
    """Every partial sum. `dtype` casts the terms first."""
    if is_integer_work(x, dtype):
        return Defer()
    dtype, dim = dtype or x.dtype, wrap_dim(dim, x.ndim)
    require(out is None or out.dtype is dtype, f"expected an output of {dtype}")
    if is_integral(dtype):
        return x.to(dtype).cumsum(dim, dtype=dtype)
    terms, real = read_as(x if x.ndim else x.view(1), dtype), dtype.to_real()
    result = by_parts(lambda parts: sums.running_total(parts, dim, dtype=real), terms)
    return result if x.ndim else result.view(())
