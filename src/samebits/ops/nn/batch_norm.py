"""Batch normalisation, under all of its names, and with it instance normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, formula, require, require_safe, unchecked
from samebits.ops.nn.normalization import (
    Gradients,
    is_far,
    memory_format,
    per_channel,
    statistics_dtype,
    widened,
)
from samebits.primitives import sums
from samebits.primitives.dtypes import working_dtype
from samebits.primitives.elementwise import Formula, Operand, cast, wide_formula
from samebits.primitives.expression import Value, fma, rsqrt, where

Vector = Tensor | None

_multiply = Formula(lambda a, b: a * b)
_only = Formula(lambda x, chosen: where(chosen, x, 0))
_affine = Formula(lambda x, mean, scale, bias: fma(x - mean, scale, bias))
_corrected_affine = Formula(lambda x, mean, scale, bias, c: fma(x - mean - c, scale, bias))


@wide_formula
def _scales(variance: Value, eps: Value, weight: Value) -> tuple[Value, Value]:
    """A scale's error is shared by a whole channel, so it is worth rounding only once."""
    rstd = rsqrt(variance + eps)
    return rstd, rstd * weight


@wide_formula
def _moved(old: Value, new: Value, momentum: Value, count: Value, *, unbiased: bool) -> Value:
    return fma(momentum, new * count / (count - 1) if unbiased else new, (1 - momentum) * old)


@Formula
def _training_gradient(grad: Value, z: Value, mean: Value, along: Value, scale: Value) -> Value:
    return fma(z, -along, grad - mean) * scale


class _Channels:
    """An input, whose statistics are shaped to broadcast against it."""

    def __init__(self, x: Tensor, *vectors: Vector) -> None:
        require(x.ndim >= 2, "expected a batch of channels")
        fits = all(vector is None or vector.numel() == x.shape[1] for vector in vectors)
        require_safe(fits, "batch_norm: each parameter and statistic needs one element per channel")
        self.x, self.dims = x, (0, *range(2, x.ndim))
        self.count = x.shape[0] * math.prod(x.shape[2:])
        self.dtype, self.working = statistics_dtype(x, *vectors), working_dtype(x.dtype)

    def moments(self) -> tuple[Tensor, Tensor]:
        x, dims, dtype = self.x, self.dims, self.working
        require(x.numel(), "statistics need at least one element")
        mean = sums.total(x, dims, dtype=dtype, divisor=self.count)
        return mean, sums.variance(x, dims, 0, dtype=dtype)

    def track(self, running: Vector, new: Tensor, momentum: float, unbiased: bool) -> None:
        if running is not None:
            operands = running, new.view(running.shape), momentum, self.count
            _moved.given(unbiased=unbiased)(*operands, dtype=running.dtype, out=running)

    def dropped(self, mean: Tensor, rstd: Tensor) -> Tensor | None:
        """What rounding took from the means that are far from zero, if any are."""
        far = is_far(mean, rstd, dtype=torch.bool)
        x, n = self.x, self.count
        if x.is_cuda:  # not waited for: the other channels sum zeros, which cannot cancel
            factor, mean = per_channel(far.to(x.dtype), x), _only(mean, far)
        elif far.any():
            factor = x.new_ones(())
        else:
            return None
        rest = sums.dot(x, factor, self.dims, dtype=self.working, bias=mean, beta=-n, divisor=n)
        return _only(rest, far)

    def affine(self, mean: Tensor, c: Vector, scale: Tensor, bias: Vector, dtype: Any) -> Tensor:
        """fma(x - mean - c, scale, bias), laid out as PyTorch would."""
        x = self.x
        out = torch.empty(x.shape, dtype=dtype, device=x.device, memory_format=memory_format(x))
        operands = x, per_channel(mean, x), per_channel(scale, x), per_channel(bias, x, -0.0)
        if c is None:
            return _affine(*operands, dtype=dtype, out=out)
        return _corrected_affine(*operands, per_channel(c, x), dtype=dtype, out=out)

    def scales(self, variance: Tensor, eps: Operand, weight: Vector) -> tuple[Tensor, Tensor]:
        """rsqrt(variance + eps), and that times the weight."""
        gain = 1.0 if weight is None else weight.flatten()
        return _scales(variance.flatten(), eps, gain, dtype=self.working)


def _tracked(mean: Vector, variance: Vector) -> tuple[Tensor, Tensor]:
    if mean is None or variance is None:
        raise unchecked("evaluation needs a running mean and variance")
    return mean, variance


@formula("native_batch_norm", "_native_batch_norm_legit")
def native_batch_norm(
    x: Tensor,
    weight: Vector,
    bias: Vector,
    running_mean: Vector,
    running_variance: Vector,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """fma(x - mean - c, rsqrt(var + eps) * weight, bias), with the exact mean and variance of each
    channel, and the factor worked out in float64. The correction c is what rounding took from a
    mean over 4 standard deviations from zero, and else 0. A running statistic becomes
    fma(momentum, new, (1 - momentum) * old), in float64.
    """
    channels = _Channels(x, weight, bias, running_mean, running_variance)
    require((running_mean is None) == (running_variance is None), "expected both statistics")
    if not training:
        mean, variance = _tracked(running_mean, running_variance)
        y = channels.affine(mean, None, channels.scales(variance, eps, weight)[1], bias, x.dtype)
        return y, x.new_empty(0, dtype=channels.dtype), x.new_empty(0, dtype=channels.dtype)
    mean, variance = channels.moments()
    rstd, scale = channels.scales(variance, eps, weight)
    y = channels.affine(mean, channels.dropped(mean, rstd), scale, bias, x.dtype)
    channels.track(running_mean, mean, momentum, unbiased=False)
    channels.track(running_variance, variance, momentum, unbiased=True)
    return y, cast(mean, channels.dtype), cast(rstd, channels.dtype)


@formula("native_batch_norm_backward")
def native_batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Vector,
    running_mean: Vector,
    running_variance: Vector,
    mean: Vector,
    rstd: Vector,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Gradients:
    """With z the standardised input, sum(grad * z) for the weight and sum(grad) for the bias. For
    the input, grad * (rstd * weight); in training, fma(z, -sum(grad * z) / n, grad - sum(grad) / n)
    takes the place of grad.
    """
    saved = (mean, rstd) if training else ()
    channels = _Channels(x, weight, running_mean, running_variance, *saved)
    require_safe(grad.shape == x.shape, "the gradient must have the input's shape")
    dims, n, working = channels.dims, channels.count, channels.working
    if not training:
        mean, variance = _tracked(running_mean, running_variance)
        rstd, scale = channels.scales(variance, eps, weight)
    elif mean is None or rstd is None:
        raise unchecked("training needs the saved statistics")
    else:
        scale = rstd if weight is None else _multiply(rstd, weight.flatten(), dtype=working)
    scale = per_channel(scale, x)
    dx = dweight = dbias = None
    if wanted[1] or wanted[2] or training:
        c = channels.dropped(mean, rstd) if training else None
        z = channels.affine(mean, c, rstd, None, working)
        dweight = sums.dot(grad, z, dims, dtype=working)
        dbias = sums.total(grad, dims, dtype=working)
        if wanted[0] and training:
            means = (per_channel(sums.total(s, (), divisor=n), x) for s in (dbias, dweight))
            out = z if x.dtype is working else torch.empty_like(z, dtype=x.dtype)
            dx = _training_gradient(grad, z, *means, scale, dtype=x.dtype, out=out)
        dweight, dbias = cast(dweight, channels.dtype), cast(dbias, channels.dtype)
    if wanted[0] and not training:
        dx = _multiply(grad, scale, dtype=x.dtype)
    return dx, dweight if wanted[1] else None, dbias if wanted[2] else None


@formula("batch_norm_backward")
def batch_norm_backward(*args: Any) -> Gradients:
    """As `native_batch_norm_backward`."""
    return native_batch_norm_backward(*args[:-1])


@formula("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(x: Tensor, weight: Vector, bias: Vector, *options: Any) -> Any:
    """As `native_batch_norm`."""
    return native_batch_norm(x, weight, bias, None, None, *options)


def _reserve(x: Tensor) -> Tensor:
    return x.new_empty(0, dtype=torch.uint8)


def _in_mode(training: bool, args: Sequence[Any]) -> tuple[Tensor, ...]:
    arguments: list[Any] = [*args[:5], training, *args[5:]]
    return *native_batch_norm(*arguments), _reserve(args[0])


@formula("_batch_norm_with_update")
def batch_norm_with_update(*args: Any) -> tuple[Tensor, ...]:
    """As `native_batch_norm` in training."""
    return _in_mode(True, args)


@formula("_batch_norm_no_update")
def batch_norm_no_update(*args: Any) -> tuple[Tensor, ...]:
    """As `native_batch_norm` in evaluation."""
    return _in_mode(False, args)


formula.composed(
    """_native_batch_norm_legit_no_training _native_batch_norm_legit_functional
    _batch_norm_with_update_functional""",
    "As `native_batch_norm`.",
)


@formula("batch_norm_update_stats")
def batch_norm_update_stats(
    x: Tensor, running_mean: Vector, running_variance: Vector, momentum: float
) -> tuple[Tensor, Tensor]:
    """The exact mean and variance of each channel, tracked as by `native_batch_norm`."""
    channels = _Channels(x, running_mean, running_variance)
    mean, variance = channels.moments()
    channels.track(running_mean, mean, momentum, unbiased=False)
    channels.track(running_variance, variance, momentum, unbiased=True)
    return cast(mean, channels.dtype), cast(variance, channels.dtype)


@formula("_batch_norm_impl_index", on="autograd")
def batch_norm_by_one_route(x: Tensor, weight: Vector, *args: Any) -> Any:
    """`native_batch_norm` on every device, with the statistics of 16-bit input kept in float32."""
    if x.ndim < 2 or not x.numel():
        return Defer()
    weight = widened(x, weight, x.shape[1:2])
    return *torch.native_batch_norm(x, weight, *args[:-1]), _reserve(x), 0
