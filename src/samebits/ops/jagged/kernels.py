"""The ops in which PyTorch's jagged tensors take other steps than dense ones.

Each gets the op and its arguments below autograd, and returns None to leave a call to PyTorch.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import along, by_parts, read_as, wrap_dim
from samebits.ops.jagged.sequences import Jagged, each_sequence, is_jagged, ragged_dim, with_values
from samebits.primitives import sums
from samebits.primitives.dtypes import is_integral

aten = torch.ops.aten


def _is_along_sequences(x: Jagged, dim: Any) -> bool:
    dims = [dim] if isinstance(dim, int) else dim or []
    return [wrap_dim(d, x.ndim) for d in dims] == [ragged_dim(x)] and x.lengths() is None


def _padded(x: Jagged, padding: float) -> Tensor:
    shape = [x._max_seqlen if d == ragged_dim(x) else size for d, size in enumerate(x.shape)]
    return x.to_padded_tensor(padding, shape)


def _mean(op: Any, x: Jagged, dim: Any, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """PyTorch rounds the sum before it divides."""
    dtype = dtype or x.dtype
    if is_integral(dtype) or not _is_along_sequences(x, dim):
        return None

    def mean(terms: Tensor) -> Tensor:
        lengths = along(x.offsets().diff().long(), 0, terms.ndim - (not keepdim))
        dims = [ragged_dim(x)]
        return sums.total(terms, dims, keepdim=keepdim, dtype=dtype.to_real(), divisor=lengths)

    return by_parts(mean, read_as(_padded(x, 0), dtype))


def _extreme(padding: float, op: Any, x: Jagged, dim: Any = None, *rest: Any) -> Any:
    """PyTorch pads with a finite number, which would win over a sequence of infinities."""
    if not (x.is_floating_point() and _is_along_sequences(x, dim)):
        return None
    return op(_padded(x, padding), dim, *rest)


def _softmax_gradient(op: Any, grad: Jagged, y: Jagged, dim: int, dtype: torch.dtype) -> Any:
    """PyTorch counts `dim` among the values' dimensions, and so sums along a wrong one."""
    dim = wrap_dim(dim, y.ndim)
    if dim == ragged_dim(y):
        return each_sequence(lambda *pair: op(*pair, dim, dtype), grad, y)
    return with_values(grad, op(grad.values(), y.values(), dim - 1, dtype))


def _product_gradients(op: Any, grad: Any, a: Any, b: Any, wanted: list[bool]) -> Any:
    """A matrix that the sequences share gets one exact sum. PyTorch rounds one for each."""
    is_shared = [not x.is_nested and x.ndim >= 2 and x.shape[:-2].numel() == 1 for x in (a, b)]
    if not (is_jagged(grad) and grad.lengths() is None and any(is_shared)):
        return None
    if is_shared[1]:
        for_a = grad @ b.mT if wanted[0] else None
        for_b = _summed(a.values(), grad.values()).view(b.shape) if wanted[1] else None
    else:
        for_a = _summed(grad.values().mT, b.values().mT).view(a.shape) if wanted[0] else None
        for_b = a.mT @ grad if wanted[1] else None
    return for_a, for_b


def _summed(x: Tensor, y: Tensor) -> Tensor:
    """x.mT @ y, over the rows of all their matrices."""
    return x.flatten(0, -2).t() @ y.flatten(0, -2)


def _masked_fill(op: Any, x: Any, mask: Any, value: Any) -> Any:
    """PyTorch lacks it, and 2.13's gradient of `maximum`, which every version gets, calls it."""
    if not (is_jagged(x) and is_jagged(mask) and x.shape == mask.shape):
        return None
    op(x.values(), mask.values(), value)
    return x


KERNELS: dict[Any, Callable[..., Any]] = {
    aten.mean.dim: _mean,
    aten.masked_fill_.Scalar: _masked_fill,
    aten._softmax_backward_data.default: _softmax_gradient,
    aten.matmul_backward.default: _product_gradients,
    **dict.fromkeys(
        (aten.amax.default, aten.argmax.default, aten.max.dim),
        functools.partial(_extreme, -math.inf),
    ),
    **dict.fromkeys(
        (aten.amin.default, aten.argmin.default, aten.min.dim),
        functools.partial(_extreme, math.inf),
    ),
}
