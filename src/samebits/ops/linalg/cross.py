"""The cross product."""

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, require
from samebits.ops.linalg.field import product
from samebits.primitives.dtypes import is_integral


@exact("linalg_cross")
def cross(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """x[i + 1] * y[i + 2] - x[i + 2] * y[i + 1]."""
    if is_integral(x.dtype):
        raise NotImplementedError
    require(x.dtype is y.dtype and x.ndim == y.ndim, "expected equal dtypes and dimensions")
    require(x.shape[dim] == 3 == y.shape[dim], "expected vectors of length 3")
    rows = torch.stack((x.roll(-1, dim), -x.roll(1, dim)), -1).unsqueeze(-2)
    columns = torch.stack((y.roll(1, dim), y.roll(-1, dim)), -1).unsqueeze(-1)
    return product(rows, columns)[..., 0, 0].contiguous()
