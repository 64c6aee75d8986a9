"""Largest and smallest values. NaN wins, and of equal values the first: -0 and +0 are equal."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import Dims, as_rows, from_rows, reduced_dims
from samebits.ops.define.declare import Defer, fast_paths, formula, leave_alone, untouched
from samebits.ops.define.partials import constant, derivative
from samebits.primitives.bypass import bypass
from samebits.primitives.fast_paths import INTEGERS, LARGEST, SMALLEST

_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_FEW = 4096  # so many elements are searched one by one sooner than a result is checked

# The CPU and the CUDA kernels both order (value, index) pairs totally.
leave_alone("max min argmax argmin", "NaN wins, and ties go to the lowest index.")
leave_alone(
    "cummax cummin _cummax_helper _cummin_helper",
    "NaN wins, and ties go to the highest index so far, as in all of PyTorch's kernels.",
)


def as_words(x: Tensor) -> Tensor:
    """The bits of floats, as signed integers."""
    return x.view(_WORDS[x.element_size()])


def has_negative_zero(x: Tensor) -> bool:
    """-0 has the bits of the smallest integer."""
    words = as_words(x)
    return bool(x.numel()) and words.amin().item() == torch.iinfo(words.dtype).min


def _extreme(
    fast: Callable[..., Tensor], first: Callable[..., Any], x: Tensor, dim: Dims, keepdim: bool
) -> Tensor | Defer:
    """PyTorch's vectorised kernels are right but for the sign of a zero."""
    if not x.is_floating_point():
        return Defer()
    if not x.numel() or (x.numel() > _FEW and x.is_cpu):
        with bypass():
            result = fast(x, dim or (), keepdim)
            if result.all() or not has_negative_zero(x):
                return result
    if not dim and not keepdim:
        return first(x.flatten(), 0).values
    dims = reduced_dims(x, dim)
    if len(dims) == 1:
        return first(x, dims[0], keepdim).values
    return from_rows(first(*as_rows(x, dims)).values, x, dims, keepdim)


@untouched("amax", "max")
@fast_paths(LARGEST, INTEGERS)
def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    """The largest value. NaN wins, and of -0 and +0 the one with the lower index."""
    return _extreme(torch.amax, torch.max, x, dim, keepdim)


@untouched("amin", "min")
@fast_paths(SMALLEST, INTEGERS)
def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    """The smallest value. NaN wins, and of -0 and +0 the one with the lower index."""
    return _extreme(torch.amin, torch.min, x, dim, keepdim)


@untouched("aminmax", "_aminmax", "_aminmax.dim")
@fast_paths(INTEGERS)
def aminmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`amin` and `amax`."""
    if not x.is_floating_point():
        return Defer()
    dims = None if dim is None else [dim]
    return amin(x, dims, keepdim), amax(x, dims, keepdim)


def _ties(x: Tensor, extreme: Tensor, dim: int | None) -> tuple[Tensor, list[int], list[int]]:
    """Where x has its extreme, the dimensions reduced, and the shape that keeps them."""
    dims = list(reduced_dims(x, None if dim is None else [dim]))
    kept = [1 if d in dims else size for d, size in enumerate(x.shape)]
    return x == extreme.reshape(kept), dims, kept


def _aminmax_gradient(
    grad_low: Any, grad_high: Any, x: Tensor, low: Tensor, high: Tensor, dim: int | None
) -> Tensor:
    def shared(grad: Tensor, extreme: Tensor) -> Tensor:
        chosen, dims, kept = _ties(x, extreme, dim)
        return grad.reshape(kept) / chosen.sum(dims, keepdim=True) * chosen

    pairs = (grad_low, low), (grad_high, high)
    first, *other = [shared(grad, extreme) for grad, extreme in pairs if grad is not None]
    return first + other[0] if other else first


def _aminmax_tangent(
    dx: Tensor, x: Tensor, low: Tensor, high: Tensor, dim: int | None, keepdim: bool
) -> list[Tensor]:
    def averaged(extreme: Tensor) -> Tensor:
        chosen, dims, _ = _ties(x, extreme, dim)
        total = torch.where(chosen, dx, constant(0.0, dx)).sum(dims, keepdim)
        return total / chosen.sum(dims, keepdim)

    return [averaged(low), averaged(high)]


derivative("aminmax", "x; dim keepdim -> low high", _aminmax_gradient, _aminmax_tangent)


def _with_shared_gradient(select: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Any]:
    """PyTorch's derivative multiplies by a mask on CUDA and in torch.func, and else fills by it."""

    def op(x: Tensor) -> Any:
        """The elements that equal the result share its gradient, and the others get +0."""
        if not (x.requires_grad and torch.is_grad_enabled() and x.numel()):
            return Defer()
        value = select(x.detach())
        chosen = (x == value) | (x.isnan() & value.isnan())
        result = torch.where(chosen, x, 0).sum(dtype=x.dtype) / chosen.sum()
        result.detach().copy_(value)
        return result

    return op


for _name in ("max", "min", "median", "nanmedian"):
    formula(_name, on="autograd")(_with_shared_gradient(getattr(torch, _name)))
