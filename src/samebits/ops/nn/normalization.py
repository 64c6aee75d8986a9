"""Normalisations of each sample by itself: layer, group, RMS and weight normalisation."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.axes import blank
from samebits.ops.define.declare import Defer, formula, require, require_safe
from samebits.ops.define.derivatives import is_differentiated
from samebits.ops.jagged.sequences import is_jagged, over_last
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS, HALVES, result_type, working_dtype
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, fma, row_mean, rsqrt, where

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]

FAR = 4.0
"""A mean is far from zero beyond this many standard deviations.

Rounding the mean moves every normalised value by up to |mean| / deviation half-ulps of 1. So what
the rounding dropped from a far mean is subtracted too. For other means that would gain little, and
its sum, which cancels almost wholly, is slow.
"""


# Correcting changes only far rows. From this many elements on, it pays to look for one first.
_SMALL = 1 << 14


def _corrects_blindly(x: Tensor) -> bool:
    return x.numel() < _SMALL or x.is_cuda  # to look would be to wait for the GPU


def _any(flags: Tensor) -> bool:
    return bool(flags.count_nonzero())  # `any` would first copy floats to bools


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
        return torch.ones_like(blank(x, shape, torch.float32))
    return weight.float() if weight.dtype is x.dtype else weight


@Formula
def _normalise(x: Value, *affine: Value, eps: float, corrected: bool) -> Any:
    mean = row_mean(x)
    d = x - mean
    variance = row_mean(d, d)
    far = mean * mean > FAR * FAR * variance
    if corrected:
        dropped = row_mean(where(far, d, 0))
        # No x is nearer to the real mean than the rounded one is, so this cancels one bit at most.
        d, variance = d - dropped, fma(-dropped, dropped, variance)
    rstd = rsqrt(variance + eps)
    return far, mean, rstd, fma(d * rstd, *affine) if affine else d * rstd


def _normalised(*operands: Any, eps: float, dtype: torch.dtype, statistics: torch.dtype) -> Any:
    """The mean, the scale and the result."""
    dtypes = working_dtype(dtype), statistics, statistics, dtype
    blindly = _corrects_blindly(operands[0])
    far, *results = _normalise.given(eps=eps, corrected=blindly)(*operands, dtype=dtypes, dim=-1)
    if not blindly and _any(far):
        kernel = _normalise.given(eps=eps, corrected=True)
        kernel(*operands, dtype=dtypes, dim=-1, out=(far, *results))
    return results


is_far = Formula(lambda mean, rstd: abs(mean) * rstd > FAR)


@Formula
def _standardise(x: Value, mean: Value, rstd: Value, *, corrected: bool) -> Value:
    d = x - mean
    return (d - row_mean(where(is_far.formula(mean, rstd), d, 0)) if corrected else d) * rstd


def standardised(x: Tensor, lead: int, mean: Tensor, rstd: Tensor) -> Tensor:
    """What a weight's gradient is made of, for rows that follow `lead` dimensions."""
    rows = (t.flatten(lead) for t in (x, mean, rstd))
    kernel = _standardise.given(corrected=True)
    return kernel(*rows, dtype=working_dtype(x.dtype), dim=-1).view(x.shape)


@Formula
def _gradient(
    grad: Value, x: Value, mean: Value, rstd: Value, *weight: Value, corrected: bool, keeps: bool
) -> Any:
    h = grad * weight[0] if weight else grad
    z = _standardise.formula(x, mean, rstd, corrected=corrected)
    dx = fma(z, -row_mean(h, z), h - row_mean(h)) * rstd
    return (dx, z) if keeps else dx


def _gradient_and_standardised(
    grad: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, *weight: Tensor, keeps: bool
) -> Any:
    """The standardised input is None unless it `keeps` it."""
    working = working_dtype(x.dtype)
    corrected = _corrects_blindly(x) or _any(is_far(mean, rstd, dtype=working))
    kernel, operands = (
        _gradient.given(corrected=corrected, keeps=keeps),
        (grad, x, mean, rstd, *weight),
    )
    if keeps:
        return kernel(*operands, dtype=(x.dtype, working), dim=-1)
    return kernel(*operands, dtype=x.dtype, dim=-1), None


_affine, _multiply = Formula(fma), Formula(lambda a, b: a * b)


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
    affine = (
        () if weight is None and bias is None else (_flat(weight, n, 1.0), _flat(bias, n, -0.0))
    )
    mean, rstd, y = _normalised(_flat(x, n), *affine, eps=eps, dtype=x.dtype, statistics=dtype)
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
    require_safe(grad.shape == x.shape, "the gradient must have the input's shape")
    dtype = statistics_dtype(x, weight, bias)
    if mean.shape != (*rows, 1) or rstd.shape != mean.shape:
        require_safe(
            mean.numel() == rstd.numel() == math.prod(rows), "expected statistics for each row"
        )
        mean, rstd = mean.reshape(*rows, 1), rstd.reshape(*rows, 1)
    gain = () if weight is None else (_flat(weight, n),)
    dx, z = _gradient_and_standardised(
        _flat(grad, n), _flat(x, n), mean, rstd, *gain, keeps=wanted[1]
    )
    batch = range(len(rows))
    return (
        (dx if n == 1 else dx.view(x.shape)) if wanted[0] else None,
        sums.dot(grad, z if n == 1 else z.view(x.shape), batch, dtype=dtype) if wanted[1] else None,
        sums.total(grad, batch, dtype=dtype) if wanted[2] else None,
    )


def _of_jagged(norm: Callable[..., Tensor], x: Tensor, shape: Sequence[int], *rest: Any) -> Tensor:
    require(len(_rows(x, shape)), "a batch of jagged sequences cannot be normalised as one")
    return over_last(lambda dense: norm(dense, dense.shape[-len(shape) :], *rest), x, len(shape))


@formula("layer_norm", on="autograd")
def layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    """`native_layer_norm`, with the statistics of 16-bit input kept in float32."""
    if is_jagged(x):
        return _of_jagged(torch.layer_norm, x, shape, weight, bias, eps)
    if x.is_nested:
        return Defer()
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


@formula("group_norm", on="autograd")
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
    return _group_norm_in_steps(x, groups, weight, bias, eps)[0]


@formula("group_norm")
def group_norm_without_graph(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    """`layer_norm` of each group of channels, then fma(z, weight, bias) for each channel."""
    _check_groups(x, groups, weight, bias)
    if not (x.is_cpu and x.is_contiguous() and x.numel()):
        raise NotImplementedError
    planes = x.view(x.shape[0], groups, x.shape[1] // groups, -1)
    gain = 1.0 if weight is None else weight.reshape(groups, -1, 1)
    shift = -0.0 if bias is None else bias.reshape(groups, -1, 1)
    for corrected in (_corrects_blindly(x), True):
        kernel = _normalised_group.given(eps=eps, corrected=corrected, casts=x.dtype in HALVES)
        far, y = kernel(planes, gain, shift, dtype=(working_dtype(x.dtype), x.dtype), dim=(-2, -1))
        if corrected or not _any(far):
            break
    # Autograd would restrict what may be done to a view.
    return torch.ops.aten._unsafe_view.default(y, x.shape)


@Formula
def _normalised_group(*operands: Value, casts: bool, **options: Any) -> tuple[Value, Value]:
    """As the last step, the fma would round straight to 16 bits, and not to float32 first."""
    far, _, _, y = _normalise.formula(*operands, **options)
    return far, y * 1 if casts else y


def _group_norm_in_steps(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    _check_groups(x, groups, weight, bias)
    rows = _by_group(x.to(working_dtype(x.dtype)), groups)
    z, mean, rstd = torch.native_layer_norm(rows, rows.shape[2:], None, None, eps)
    y = z.view(x.shape)
    if weight is not None and bias is not None:
        y = torch.addcmul(per_channel(bias, x), y, per_channel(weight, x))
    elif weight is not None:
        y = y * per_channel(weight, x)
    elif bias is not None:
        y = y + per_channel(bias, x)
    return y.to(x.dtype, memory_format=memory_format(x)), mean, rstd


@formula("native_group_norm", on="autograd")
def native_group_norm_by_one_route(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> Any:
    """As `group_norm`, whose gradients it has."""
    if not any(t is not None and is_differentiated(t) for t in (x, weight, bias)):
        return Defer()
    *shape, groups, eps = options
    y, *saved = _group_norm_in_steps(x.reshape(shape), groups, weight, bias, eps)
    dtype = statistics_dtype(x, weight, bias)
    y = y.view(x.shape).contiguous(memory_format=memory_format(x))
    # The statistics of `native_layer_norm` have no derivatives, so plain ones lend them theirs.
    rows = _by_group(x.reshape(shape).to(working_dtype(x.dtype)), groups)
    mean = rows.mean(2, keepdim=True)
    rstd = torch.rsqrt((rows - mean).square().mean(2, keepdim=True) + eps)
    statistics = [s.squeeze(2).to(dtype, copy=True) for s in (mean, rstd)]
    for plain, value in zip(statistics, saved, strict=True):
        plain.detach().copy_(value.detach().squeeze(2))
    return y, *statistics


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
    rows, working = _by_group(planes, groups), working_dtype(x.dtype)
    mean, rstd, z = _normalised(rows, eps=eps, dtype=working, statistics=dtype)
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
    mean, rstd = mean.reshape(batch, groups, 1), rstd.reshape(batch, groups, 1)
    rows = _by_group(h, groups), _by_group(planes, groups)
    dx, z = _gradient_and_standardised(rows[0], rows[1], mean, rstd, keeps=wanted[1])
    return (
        dx.view(x.shape).contiguous(memory_format=memory_format(x)) if wanted[0] else None,
        sums.dot(grad, z.view(grad.shape), (0, 2), dtype=dtype) if wanted[1] else None,
        sums.total(grad, (0, 2), dtype=dtype) if wanted[2] else None,
    )


def _rms_eps(x: Tensor, eps: float | None) -> float:
    return torch.finfo(working_dtype(x.dtype)).eps if eps is None else eps


@formula("_fused_rms_norm")  # which is a composite only if PyTorch was built without CUDA
@formula("_fused_rms_norm", on="autograd")
def fused_rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    """x * rsqrt(mean(x * x) + eps) * weight, from left to right."""
    _rows(x, shape, weight)
    require(x.is_floating_point() or x.is_complex(), "rms_norm needs a floating-point input")
    wide = x.to(working_dtype(x.dtype))
    square = wide.square().mean(tuple(range(-len(shape), 0)), keepdim=True)
    rstd = torch.rsqrt(square + _rms_eps(x, eps))
    y = wide * rstd
    return (y if weight is None else y * weight).to(x.dtype).contiguous(), rstd


@formula("rms_norm", on="autograd")
def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """x * rsqrt(mean(x * x) + eps) * weight, from left to right."""
    if is_jagged(x):
        return _of_jagged(torch.rms_norm, x, shape, weight, eps)
    return fused_rms_norm(x, shape, weight, eps)[0]


@Formula
def _rms_normalise(x: Value, weight: Value, *, eps: float) -> Value:
    return x * rsqrt(row_mean(x * x) + eps) * weight


@formula("rms_norm")
def rms_norm_without_graph(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    """x * rsqrt(mean(x * x) + eps) * weight, from left to right."""
    _rows(x, shape, weight)
    if x.dtype not in FLOATS or len(shape) > 1 or not (weight is None or weight.dtype is x.dtype):
        raise NotImplementedError
    kernel = _rms_normalise.given(eps=_rms_eps(x, eps))
    return kernel(x, _flat(weight, 1, 1.0), dtype=x.dtype, dim=-1)


@formula("_weight_norm", on="autograd")
def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """v * (g / norm(v)), the 2-norm being over all dimensions but `dim`."""
    wide = v.to(working_dtype(v.dtype))
    scale = g.to(working_dtype(g.dtype)) / torch.norm_except_dim(wide, 2, dim)
    return (wide * scale).to(result_type((v, g)))


def _along(v: Tensor, dim: int, *vectors: Tensor) -> tuple[list[int], list[Tensor]]:
    """The other dimensions of v, and the vectors as they broadcast along `dim`."""
    require(v.ndim and dim in (0, v.ndim - 1), "the dimension must be the first or the last")
    require(v.dtype in FLOATS and vectors[0].dtype is v.dtype, "expected one floating-point dtype")
    require_safe(
        all(x.numel() == v.shape[dim] for x in vectors), "expected one gain for each slice"
    )
    shape = [size if d == dim else 1 for d, size in enumerate(v.shape)]
    return [d for d in range(v.ndim) if d != dim], [x.reshape(shape) for x in vectors]


_rescale = Formula(lambda v, g, norm: v * (g / norm))
_divide = Formula(lambda a, b: a / b)


@Formula
def _direction_gradient(grad: Value, v: Value, g: Value, norm: Value, dg: Value) -> Value:
    return fma(v, -(dg / norm), grad) * (g / norm)


@formula("_weight_norm_interface")
def weight_norm_interface(v: Tensor, g: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    """v * (g / norm(v)), and that norm."""
    dims, (gain,) = _along(v, dim, g)
    norm = sums.norm(v, dims, 2, keepdim=True, dtype=working_dtype(v.dtype))
    return _rescale(v, gain, norm, dtype=v.dtype).contiguous(), norm.view(g.shape)


@formula("_weight_norm_interface", on="autograd")
def weight_norm_interface_by_one_route(v: Tensor, g: Tensor, dim: int = 0) -> Any:
    """As `_weight_norm`, whose gradients it has whether or not they are to be differentiated."""
    if not (is_differentiated(v) or is_differentiated(g)):
        return Defer()
    _, (gain,) = _along(v, dim, g)
    norm = torch.norm_except_dim(v.to(working_dtype(v.dtype)), 2, dim)
    return weight_norm(v, gain, dim).contiguous(), norm.view(g.shape)


@formula("_weight_norm_interface_backward")
def weight_norm_interface_backward(
    grad: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """dg = sum(grad * v) / norm, and dv = fma(v, -(dg / norm), grad) * (g / norm)."""
    require_safe(grad.shape == v.shape, "the gradient must have the weight's shape")
    dims, (gain, norm) = _along(v, dim, g, norms)
    working = working_dtype(v.dtype)
    dg = _divide(sums.dot(grad, v, dims, keepdim=True, dtype=working), norm, dtype=working)
    dv = _direction_gradient(grad, v, gain, norm, dg, dtype=v.dtype)
    return dv, cast(dg, g.dtype).view(g.shape)
