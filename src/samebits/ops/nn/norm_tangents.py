"""Forward mode through the gradients of layer and batch normalisation.

PyTorch has no formula for it, and differentiates a decomposition instead, whose rounding changed
in 2.13. These take the steps of that version.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.ops.define.declare import Defer, formula

Vector = Tensor | None


def _has_tangent(*tensors: Vector) -> bool:
    return forward_ad._current_level >= 0 and any(
        x is not None and forward_ad.unpack_dual(x).tangent is not None for x in tensors
    )


def _statistics(x: Tensor, rstd: Tensor, dims: list[int], keepdim: bool) -> tuple[Tensor, Tensor]:
    """The mean and the reciprocal deviation as functions of x. Only `rstd` tells the epsilon."""
    variance, mean = torch.var_mean(x, dims, correction=0, keepdim=keepdim)
    eps = rstd.detach().reciprocal().pow(2) - variance.detach()
    return mean, (variance + eps).rsqrt()


@formula("native_layer_norm_backward", on="autograd")
def layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Vector,
    bias: Vector,
    wanted: Sequence[bool],
) -> Any:
    """In forward mode, the same sums as separate ops."""
    if not _has_tangent(grad, x, weight, bias):
        return Defer()
    first, count = x.ndim - len(shape), math.prod(shape)
    within, across = list(range(first, x.ndim)), list(range(first))
    if not x.numel():
        return torch.zeros_like(x), x.new_zeros(shape), x.new_zeros(shape)
    mean, rstd = _statistics(x, rstd, within, keepdim=True)
    normal, weighted = (x - mean) * rstd, grad if weight is None else grad * weight

    def total(terms: Tensor) -> Tensor:
        return terms.sum(across) if across else terms.clone()

    centred = weighted * count - weighted.sum(within, True)
    projected = centred - normal * (weighted * normal).sum(within, True)
    return (
        rstd / count * projected if wanted[0] else None,
        total(grad * normal) if wanted[1] and weight is not None else None,
        total(grad) if wanted[2] and bias is not None else None,
    )


@formula("native_batch_norm_backward", "batch_norm_backward", on="autograd")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Vector,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    rstd: Any,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
    reserve: Vector = None,
) -> Any:
    """In forward mode, the same sums as separate ops."""
    if not _has_tangent(grad, x, weight):
        return Defer()
    dims, share = [0, *range(2, x.ndim)], 1 / (x.numel() / x.shape[1])
    if training:
        mean, rstd = _statistics(x, rstd, dims, keepdim=False)
    else:
        mean, rstd = running_mean, (running_variance + eps).rsqrt()

    def spread(channels: Tensor) -> Tensor:
        return channels.reshape(-1, *[1] * (x.ndim - 2))

    centred = x - spread(mean)
    for_bias, product = grad.sum(dims), (grad * centred).sum(dims)
    if training:
        grad = grad - centred * spread(product * share * (rstd * rstd)) - spread(for_bias * share)
    return (
        grad * spread(rstd if weight is None else rstd * weight),
        product * rstd if wanted[1] else None,
        for_bias if wanted[2] else None,
    )
