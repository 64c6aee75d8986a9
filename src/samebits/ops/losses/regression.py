"""Losses that compare an input with a target element by element.

A reduction is the exact sum or mean of the elements' values in the working precision.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import broadcast_shape
from samebits.ops.define.declare import Defer, formula, require, require_safe
from samebits.ops.define.partials import derivative
from samebits.primitives import sums
from samebits.primitives.backend import for_widening
from samebits.primitives.dtypes import FLOATS, HALVES, result_type, working_dtype
from samebits.primitives.elementwise import Formula, Operand, promoted, wide_formula
from samebits.primitives.expression import (
    Value,
    copysign,
    exp,
    fma,
    log,
    log1p,
    maximum,
    minimum,
    sigmoid,
    where,
)

NONE, MEAN, SUM = range(3)


def reduced(kernel: Formula, *operands: Operand, reduction: int, dtype: torch.dtype) -> Tensor:
    """The kernel's values, or their exact mean or sum."""
    require(reduction in (NONE, MEAN, SUM), "the reduction must be 0, 1 or 2")
    require(dtype in FLOATS, "a loss needs floating-point inputs")
    if reduction == NONE:
        return kernel(*operands, dtype=dtype)
    values = kernel(*operands, dtype=working_dtype(dtype))
    divisor = values.numel() if reduction == MEAN else 1
    return sums.total(values, range(values.ndim), dtype=dtype, divisor=divisor)


def reduce_values(values: Tensor, reduction: int) -> Tensor:
    """The same, by ops that autograd follows."""
    return values.mean() if reduction == MEAN else values.sum() if reduction == SUM else values


def _loss(kernel: Formula, x: Tensor, target: Tensor, reduction: int, *options: float) -> Tensor:
    dtype = x.dtype if x.dtype is target.dtype else result_type((x, target))
    operands = promoted((x, target), dtype)
    return reduced(kernel, *operands, *options, reduction=reduction, dtype=dtype)


def _gradient(slope: Callable[..., Value], *, wide: bool = False) -> Callable[..., Tensor]:
    """The backward op of a loss with this derivative: slope * grad / count."""
    kernel = Formula(lambda grad, count, *operands: slope(*operands) * grad / count, wide=wide)

    def backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, *rest: Operand) -> Tensor:
        # In integers, PyTorch's kernel would divide by a beta that it has truncated to zero.
        require_safe(x.is_floating_point(), "a loss needs floating-point inputs")
        count = x.numel() if reduction == MEAN else 1
        if reduction == MEAN and x.shape != target.shape:
            count = math.prod(broadcast_shape(x.shape, target.shape))
        dtype = result_type((x, target))
        if count <= 2**24:
            return kernel(grad, count, x, target, *rest, dtype=dtype)
        # As an operand, a larger count would be rounded.
        undivided = kernel(grad, 1, x, target, *rest, dtype=working_dtype(dtype))
        return sums.total(undivided, (), dtype=dtype, divisor=count)

    return backward


@Formula
def _squared_error(x: Value, target: Value) -> Value:
    return (x - target) * (x - target)


_mse_gradient = _gradient(lambda x, target: 2 * (x - target))


@formula("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """d * d, with d = x - target."""
    return _loss(_squared_error, x, target, reduction)


@formula("mse_loss_backward")
def mse_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """2 * (x - target) * grad / count."""
    return _mse_gradient(grad, x, target, reduction)


@Formula
def _smooth_l1(x: Value, target: Value, beta: Value) -> Value:
    d = abs(x - target)
    return where(d < beta, 0.5 * d * d / beta, fma(-0.5, beta, d))


@_gradient
def _smooth_l1_gradient(x: Value, target: Value, beta: Value) -> Value:
    d = x - target
    return where(d == 0, d, where(abs(d) >= beta, copysign(1, d), d / beta))


@formula("smooth_l1_loss")
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0) -> Tensor:
    """d / 2 * d / beta where d = |x - target| is below beta, and else d - beta / 2."""
    require(beta >= 0, "beta must not be negative")
    return _loss(_smooth_l1, x, target, reduction, beta)


@formula("smooth_l1_loss_backward")
def smooth_l1_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    """clamp((x - target) / beta, -1, 1) * grad / count."""
    return _smooth_l1_gradient(grad, x, target, reduction, beta)


@Formula
def _huber(x: Value, target: Value, delta: Value) -> Value:
    d = abs(x - target)
    return where(d < delta, 0.5 * d * d, delta * fma(-0.5, delta, d))


_huber_gradient = _gradient(lambda x, target, delta: minimum(maximum(x - target, -delta), delta))


@formula("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    """d / 2 * d where d = |x - target| is below delta, and else delta * (d - delta / 2)."""
    require(delta > 0, "delta must be positive")
    return _loss(_huber, x, target, reduction, delta)


@formula("huber_loss_backward")
def huber_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float
) -> Tensor:
    """clamp(x - target, -delta, delta) * grad / count."""
    return _huber_gradient(grad, x, target, reduction, delta)


def _softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(exp(-abs(x)))


_soft_margin = wide_formula(lambda x, target: _softplus(-x * target))
_soft_margin_gradient = _gradient(lambda x, target: -target * sigmoid(-x * target))


@formula("soft_margin_loss")
def soft_margin_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """max(z, 0) + log1p(exp(-|z|)), with z = -x * target, in float64."""
    return reduced(_soft_margin, x, target.expand(x.shape), reduction=reduction, dtype=x.dtype)


@formula("soft_margin_loss_backward")
def soft_margin_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """-target * sigmoid(-x * target) * grad / count."""
    return _soft_margin_gradient(grad, x, target, reduction)


def _factor(weight: Tensor | None, like: Tensor) -> Operand:
    return 1.0 if weight is None else weight.expand(like.shape)


@Formula
def _binary_cross_entropy(p: Value, target: Value, weight: Value) -> Value:
    miss = (target - 1) * maximum(log1p(-p), -100)
    return fma(-target, maximum(log(p), -100), miss) * weight


@functools.partial(_gradient, wide=True)
def _binary_cross_entropy_gradient(p: Value, target: Value, weight: Value) -> Value:
    return (p - target) / maximum(fma(-p, p, p), 1e-12) * weight


def _matched(target: Tensor, p: Tensor) -> Tensor:
    require(target.dtype is p.dtype, "the target must have the input's dtype")
    if target.shape == p.shape:
        return target
    return target.squeeze().expand(p.squeeze().shape).reshape(p.shape)


@formula("binary_cross_entropy")
def binary_cross_entropy(
    p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    """fma(-t, log(p), (t - 1) * log1p(-p)) * weight, each logarithm being -100 at least."""
    for x in (p, target):
        require((x >= 0).all() and (x <= 1).all(), "all elements must be between 0 and 1")
    operands = p, _matched(target, p), _factor(weight, p)
    return reduced(_binary_cross_entropy, *operands, reduction=reduction, dtype=p.dtype)


@formula("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    grad: Tensor, p: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    """(p - t) / max(fma(-p, p, p), 1e-12) * weight * grad / count, in float64."""
    target = _matched(target, p)
    return _binary_cross_entropy_gradient(grad, p, target, reduction, _factor(weight, p))


@Formula
def _logistic(x: Value, target: Value, weight: Value, positive: Value) -> Value:
    return fma(positive * target, _softplus(-x), (1 - target) * _softplus(x)) * weight


@formula("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """fma(pos_weight * t, s(-x), (1 - t) * s(x)) * weight, with
    s(x) = max(x, 0) + log1p(exp(-|x|)).
    """
    require(x.dtype in FLOATS, "a loss needs floating-point inputs")
    operands = x.expand(target.shape), target, _factor(weight, target), _factor(pos_weight, x)
    return reduced(_logistic, *operands, reduction=reduction, dtype=target.dtype)


def _logistic_slope(x: Tensor, target: Tensor, positive: Tensor | None) -> Tensor:
    """Each step is rounded to the dtype of its left operand, as if it were in place."""
    if positive is None:
        return (x.sigmoid() - target).to(x.dtype)
    t = positive * target
    return (((t + 1 - target).to(t.dtype) * x.sigmoid()).to(t.dtype) - t).to(t.dtype)


def _logistic_slope_of_target(x: Tensor, positive: Tensor | None) -> Tensor:
    if positive is None:
        return -x
    log_sigmoid = torch.ops.aten.log_sigmoid
    return log_sigmoid(-x) - (log_sigmoid(x) * positive).to(x.dtype)


def _weighted(slope: Tensor, grad: Tensor, weight: Tensor | None) -> Tensor:
    product = (slope * grad).to(slope.dtype)
    return product if weight is None else (product * weight).to(slope.dtype)


def _logistic_gradient(
    grad: Tensor, x: Tensor, target: Tensor, weight: Any, positive: Any, reduction: int, wanted: Any
) -> Any:
    def averaged(slope: Tensor, count: int) -> Tensor:
        gradient = _weighted(slope, grad, weight)
        return gradient / count if reduction == MEAN else gradient

    return (
        wanted[0] and averaged(_logistic_slope(x, target, positive), x.numel()),
        wanted[1] and averaged(_logistic_slope_of_target(x, positive), target.numel()),
    )


def _logistic_tangent(
    dx: Any, dtarget: Any, x: Tensor, target: Tensor, weight: Any, positive: Any, reduction: int
) -> Tensor:
    if not dx._is_zerotensor():
        dx = _weighted(_logistic_slope(x, target, positive), dx, weight)
    if not dtarget._is_zerotensor():
        dtarget = _weighted(_logistic_slope_of_target(x, positive), dtarget, weight)
    each = dx + dtarget
    return each if reduction == NONE else each.mean() if reduction == MEAN else each.sum()


derivative(
    "binary_cross_entropy_with_logits",
    "x target; weight positive reduction",
    _logistic_gradient,
    _logistic_tangent,
)


def _rounding_once(name: str, definition: str) -> None:
    """Keeps PyTorch's composite of ordinary ops, but runs it in float32 for 16-bit inputs."""

    def loss(*args: Any, **kwargs: Any) -> Tensor | Defer:
        tensors = [x for x in args if isinstance(x, Tensor)]
        if not any(x.dtype in HALVES for x in tensors) or not tensors[0].is_floating_point():
            return Defer()
        wide = [x.float() if isinstance(x, Tensor) and x.dtype in HALVES else x for x in args]
        return getattr(torch.ops.aten, name)(*wide, **kwargs).to(result_type(tensors))

    loss.__doc__ = definition
    formula(name, on="autograd")(loss)


_rounding_once("l1_loss", "|x - target|.")
_rounding_once("kl_div", "xlogy(t, t) - t * x, or exp(t) * (t - x) if t is a logarithm.")
_rounding_once("poisson_nll_loss", "exp(x) - t * x, or x - t * log(x + eps); then Stirling's term.")
_rounding_once("hinge_embedding_loss", "x where t is 1, and max(margin - x, 0) where it is -1.")
_rounding_once("margin_ranking_loss", "max(-t * (x - y) + margin, 0).")
_rounding_once("triplet_margin_loss", "max(margin + distance(a, p) - distance(a, n), 0).")


@formula("cosine_embedding_loss", on="autograd")
def cosine_embedding_loss(
    x: Tensor, y: Tensor, target: Tensor, margin: float = 0.0, reduction: int = MEAN
) -> Tensor | Defer:
    """1 - cos where t is 1, and else max(cos - margin, 0); each sample's value in float64."""
    dtype = result_type((x, y))
    if dtype not in FLOATS or x.dtype is torch.float64 is y.dtype:
        return Defer()
    device, (x, y, target) = x.device, for_widening(x, y, target)
    values = torch.cosine_embedding_loss(x.double(), y.double(), target, margin, NONE)
    return reduce_values(values.to(device, working_dtype(dtype)), reduction).to(dtype)
