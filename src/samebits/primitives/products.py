"""Products along one dimension, from left to right in float64, each result rounded once.

`dim` is not negative. A result is a new contiguous tensor.
"""

import torch
from torch import Tensor

from samebits.primitives import backend


def running(x: Tensor, dim: int, dtype: torch.dtype, *, only_last: bool = False) -> Tensor:
    """Every partial product, or the last with size 1 along `dim`. `dtype` is complex if x is."""
    x = x.resolve_neg() if x.is_neg() else x
    if not x.is_complex():
        return backend.of(x).running_product(x, dim, dtype, False, only_last)
    parts = torch.view_as_real(x.resolve_conj())
    result = backend.of(x).running_product(parts, dim, dtype.to_real(), True, only_last)
    return torch.view_as_complex(result)


def gradient(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    """The steps of `cumprod_backward` in ops/reductions/running_products.py, for real tensors."""
    return backend.of(x).running_product_gradient(grad, x, dim)
