"""Normalisations of each sample by itself: layer, group, RMS and weight normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.declare import formula, require
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, HALVES, working_dtype
from samebits.primitives.elementwise import Kernel, cast
from samebits.primitives.expression import Value, fma, row_mean, rsqrt

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]

FAR = 4.0
"""A mean is far from zero beyond this many standard deviations.

Rounding the mean moves every normalised value by up to |mean| / deviation half-ulps of 1. So what
the rounding dropped from a far mean is subtracted too. For other means that would gain little, and
its sum, which cancels almost wholly, is slow.
"""


def statistics_dtype(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """The dtype of the saved mean and scale: float32 if 16-bit input has a float32 parameter."""
    dtype = x.dtype
    require(dtype in FLOATS, "normalisation needs a floating-point input")
    for parameter in parameters:
        if parameter is not None and parameter.dtype is not x.dtype:
            dtype = working_dtype(x.dtype)
            require(parameter.dtype is dtype, "a parameter's dtype does not go with the input's")
    return dtype


def widened(x: Tensor, weight: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    """A weight with which 16-bit input keeps its statistics in float32 for the backward pass."""
    if x.dtype not in HALVES:
        return weight
    if weight is None:
        return torch.ones(shape, dtype=torch.float32, device=x.device)
    return weight.float() if weight.dtype is x.dtype else weight


@Kernel
def _normalise(x: Value, weight: Value, bias: Value, *, eps: float) -> tuple[Value, Value, Value]:
    mean = row_mean(x)
    d = x - mean
    square = row_mean(d, d)
    dropped = row_mean(d, mean * mean > FAR * FAR * square)
    # No x is nearer to the real mean than the rounded one is, so this cancels one bit at most.
    rstd = rsqrt(fma(-dropped, dropped, square) + eps)
    return fma((d - dropped) * rstd, weight, bias), mean, rstd


@Kernel
def _gradient(grad: Value, x: Value, mean: Value, rstd: Value) -> tuple[Value, Value]:
    d = x - mean
    z = (d - row_mean(d, abs(mean) * rstd > FAR)) * rstd
    return fma(z, -row_mean(grad, z), grad - row_mean(grad)) * rstd, z


@Kernel
def _weighted_gradient(grad: Value, x: Value, mean: Value, rstd: Value, weight: Value) -> Any:
    return _gradient.formula(grad * weight, x, mean, rstd)


_affine, _multiply = Kernel(fma), Kernel(lambda a, b: a * b)


def _rows(x: Tensor, shape: Sequence[int], *parameters: Tensor | None) -> Sequence[int]:
    """Checks the shapes, and gives the sizes of the dimensions that are not normalised."""
    shape = tuple(shape)
    require(shape and x.shape[-len(shape) :] == shape, "the input must end in normalized_shape")
    for parameter in parameters:
        require(parameter is None or parameter.shape == shape, "a parameter has another shape")
    return x.shape[: -len(shape)]


def _flat(x: Tensor | None, count: int, default: float = 0.0) -> Any:
    """x with its last `count` dimensions as one."""
    return default if x is None else x if count == 1 else x.flatten(-count)


@formula("native_layer_norm")
def native_layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """fma((d - c) * rsqrt(fma(-c, c, mean(d * d)) + eps), weight, bias), with d = x - mean(x).
    The correction c is mean(d) if mean(x) is over 4 standard deviations from zero, and else 0.
    """
    rows, n = _rows(x, shape, weight, bias), len(shape)
    dtype = statistics_dtype(x, weight, bias)
    operands = _flat(x, n), _flat(weight, n, 1.0), _flat(bias, n, -0.0)
    y, mean, rstd = _normalise.given(eps=eps)(*operands, dtype=(x.dtype, dtype, dtype), dim=-1)
    if 0 in shape:
        mean.zero_()
    if n == 1:
        return y, mean, rstd
    return y.view(x.shape), mean.view(*rows, *[1] * n), rstd.view(*rows, *[1] * n)


@formula("native_layer_norm_backward")
def native_layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    """fma(z, -mean(h * z), h - mean(h)) * rstd, with h = grad * weight and z the standardised
    input; sum(grad * z) for the weight, and sum(grad) for the bias.
    """
    rows, n = _rows(x, shape, weight, bias), len(shape)
    require(grad.shape == x.shape, "the gradient must have the input's shape")
    dtype = statistics_dtype(x, weight, bias)
    if mean.shape != (*rows, 1) or rstd.shape != mean.shape:
        mean, rstd = mean.reshape(*rows, 1), rstd.reshape(*rows, 1)
    operands = _flat(grad, n), _flat(x, n), mean, rstd, _flat(weight, n, 1.0)
    dx, z = _weighted_gradient(*operands, dtype=(x.dtype, working_dtype(x.dtype)), dim=-1)
    if n > 1:
        dx, z = dx.view(x.shape), z.view(x.shape)
    batch = range(len(rows))
    return (
        dx if wanted[0] else None,
        sums.dot(grad, z, batch, dtype=dtype) if wanted[1] else None,
        sums.total(grad, batch, dtype=dtype) if wanted[2] else None,
    )


@formula("layer_norm", on="graph")
def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    """`native_layer_norm`, with the statistics of 16-bit input kept in float32."""
    if x.is_nested:
        return NotImplemented
    return torch.native_layer_norm(x, shape, widened(x, weight, shape), bias, eps)[0]


def _check_groups(x: Tensor, groups: int, *parameters: Tensor | None) -> torch.dtype:
    require(x.ndim >= 2 and groups > 0, "expected a batch of channels and at least one group")
    require(x.shape[1] % groups == 0, "the number of groups must divide that of channels")
    for parameter in parameters:
        require(parameter is None or parameter.shape == x.shape[1:2], "expected one per channel")
    return statistics_dtype(x, *parameters)


def _by_group(x: Tensor, groups: int) -> Tensor:
    return x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)


def per_channel(parameter: Tensor | None, x: Tensor, default: float = 0.0) -> Any:
    """A vector as it broadcasts along dimension 1 of x."""
    if parameter is None:
        return default
    return parameter.reshape(x.shape[1], *[1] * (x.ndim - 2))


def memory_format(x: Tensor) -> torch.memory_format:
    """Channels-last if that is how x is laid out."""
    if x.ndim in (4, 5) and not x.is_contiguous() and x.movedim(1, -1).is_contiguous():
        return torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    return torch.contiguous_format


@formula("group_norm", on="graph")
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`layer_norm` of each group of channels, then fma(z, weight, bias) for each channel.

    PyTorch's derivative of `native_group_norm` takes another route when it builds a graph.
    """
    _check_groups(x, groups, weight, bias)
    rows = _by_group(x.to(working_dtype(x.dtype)), groups)
    y = torch.native_layer_norm(rows, rows.shape[2:], None, None, eps)[0].view(x.shape)
    if weight is not None and bias is not None:
        y = torch.addcmul(per_channel(bias, x), y, per_channel(weight, x))
    elif weight is not None:
        y = y * per_channel(weight, x)
    elif bias is not None:
        y = y + per_channel(bias, x)
    return y.to(x.dtype, memory_format=memory_format(x))


@formula("native_group_norm")
def native_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`native_layer_norm` of each group of channels, with a weight and a bias for each channel."""
    planes = x.reshape(batch, channels, area)
    dtype = _check_groups(planes, groups, weight, bias)
    dtypes = working_dtype(x.dtype), dtype, dtype
    rows = _by_group(planes, groups)
    z, mean, rstd = _normalise.given(eps=eps)(rows, 1.0, -0.0, dtype=dtypes, dim=-1)
    affine = per_channel(weight, planes, 1.0), per_channel(bias, planes, -0.0)
    y = _affine(z.view(planes.shape), *affine, dtype=x.dtype).view(x.shape)
    return y.contiguous(memory_format=memory_format(x)), mean.squeeze(2), rstd.squeeze(2)


@formula("native_group_norm_backward")
def native_group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: Sequence[bool],
) -> Gradients:
    """As `native_layer_norm_backward`, for each group of channels."""
    grad, planes = grad.reshape(batch, channels, area), x.reshape(batch, channels, area)
    dtype, working = _check_groups(planes, groups, weight), working_dtype(x.dtype)
    h = _multiply(grad, per_channel(weight, planes, 1.0), dtype=working)
    statistics = mean.reshape(batch, groups, 1), rstd.reshape(batch, groups, 1)
    rows = _by_group(h, groups), _by_group(planes, groups)
    dx, z = _gradient(*rows, *statistics, dtype=(x.dtype, working), dim=-1)
    return (
        dx.view(x.shape).contiguous(memory_format=memory_format(x)) if wanted[0] else None,
        sums.dot(grad, z.view(grad.shape), (0, 2), dtype=dtype) if wanted[1] else None,
        sums.total(grad, (0, 2), dtype=dtype) if wanted[2] else None,
    )


@formula("_fused_rms_norm", on="graph")
def fused_rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    """x * rsqrt(mean(x * x) + eps) * weight, from left to right."""
    _rows(x, shape, weight)
    require(x.is_floating_point() or x.is_complex(), "rms_norm needs a floating-point input")
    wide = x.to(working_dtype(x.dtype))
    square = (wide * wide).mean(tuple(range(-len(shape), 0)), keepdim=True)
    rstd = torch.rsqrt(square + (torch.finfo(wide.dtype).eps if eps is None else eps))
    y = wide * rstd
    return (y if weight is None else y * weight).to(x.dtype).contiguous(), rstd


@formula("rms_norm", on="graph")
def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """x * rsqrt(mean(x * x) + eps) * weight, from left to right."""
    return fused_rms_norm(x, shape, weight, eps)[0]


@formula("_weight_norm", on="graph")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """v * (g / norm(v)), the 2-norm being over all dimensions but `dim`."""
    wide = v.to(working_dtype(v.dtype))
    return (wide * (g.to(working_dtype(g.dtype)) / torch.norm_except_dim(wide, 2, dim))).to(
        torch.promote_types(v.dtype, g.dtype)
    )


def _along(v: Tensor, dim: int, *vectors: Tensor) -> tuple[list[int], list[Tensor]]:
    """The other dimensions of v, and the vectors as they broadcast along `dim`."""
    require(v.ndim and dim in (0, v.ndim - 1), "the dimension must be the first or the last")
    require(v.dtype in FLOATS and vectors[0].dtype is v.dtype, "expected one floating-point dtype")
    shape = [size if d == dim else 1 for d, size in enumerate(v.shape)]
    return [d for d in range(v.ndim) if d != dim], [x.reshape(shape) for x in vectors]


_rescale = Kernel(lambda v, g, norm: v * (g / norm))
_divide = Kernel(lambda a, b: a / b)


@Kernel
def _direction_gradient(grad: Value, v: Value, g: Value, norm: Value, dg: Value) -> Value:
    return fma(v, -(dg / norm), grad) * (g / norm)


@formula("_weight_norm_interface")
def weight_norm_interface(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """v * (g / norm(v)), and that norm."""
    dims, (gain,) = _along(v, dim, g)
    norm = sums.norm(v, dims, 2, keepdim=True, dtype=working_dtype(v.dtype))
    return _rescale(v, gain, norm, dtype=v.dtype).contiguous(), norm.view(g.shape)


@formula("_weight_norm_interface_backward")
def weight_norm_interface_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """dg = sum(grad * v) / norm, and dv = fma(v, -(dg / norm), grad) * (g / norm)."""
    require(grad.shape == v.shape, "the gradient must have the weight's shape")
    dims, (gain, norm) = _along(v, dim, g, norms)
    working = working_dtype(v.dtype)
    dg = _divide(sums.dot(grad, v, dims, keepdim=True, dtype=working), norm, dtype=working)
    dv = _direction_gradient(grad, v, gain, norm, dg, dtype=v.dtype)
    return dv, cast(dg, g.dtype).view(g.shape)
