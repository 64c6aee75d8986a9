"""Layers that draw: dropout, by one route on every device, and the randomised ReLU."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from samebits.ops.define.axes import blank
from samebits.ops.define.declare import Defer, formula, random, require
from samebits.ops.random import generators, samples
from samebits.ops.random.keys import fill_coins, require_float
from samebits.primitives import twister
from samebits.primitives.dtypes import HALVES, working_dtype
from samebits.primitives.elementwise import Formula, wide_formula

_SELU_SATURATION = 1.7580993408473766  # SELU's alpha times its scale

_masked = Formula(lambda x, mask, scale: x * mask * scale)


def _scale(p: float) -> float:
    require(0 <= p <= 1, f"dropout probability has to be between 0 and 1, but got {p}")
    return 0.0 if p == 1 else 1 / (1 - p)


@random("native_dropout")
def native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """x * mask * (1 / (1 - p)), and the mask, which is the draw of `bernoulli_(1 - p)`."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    require_float(x)
    scale = _scale(p)
    mask = fill_coins(x.new_empty(x.shape, dtype=torch.bool), 1 - p)
    return _masked(x, mask, scale, dtype=x.dtype), mask


@formula("native_dropout_backward")
def native_dropout_backward(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    """grad * mask * scale."""
    if not (grad.is_floating_point() or grad.is_complex()):
        grad = grad * mask  # in integers, as under vmap, so that no -0 arises
    return _masked(grad, mask, scale)


def _draw_mask(x: Tensor, shape: Sequence[int], p: float) -> Tensor:
    """Drawn out of place, so that `vmap` can give each sample its own even if x is shared."""
    require(x.is_floating_point(), f"dropout expects a floating-point tensor, but got {x.dtype}")
    return torch.bernoulli(blank(x, shape, torch.bool), 1 - p)


@random("native_dropout", on="autograd")
def dropout_of_halves(x: Tensor, p: float, train: bool | None) -> Any:
    """x * mask * (1 / (1 - p)), and the mask, which is the draw of `bernoulli_(1 - p)`.

    PyTorch's derivative rounds the scale to the dtype of x, but only under `create_graph`.
    """
    if x.dtype not in HALVES or train is False or x.is_nested:
        return Defer()
    scale = _scale(p)
    mask = _draw_mask(x, x.shape, p)
    return x * mask * scale, mask


def _changes_nothing(x: Tensor, p: float, train: bool) -> bool:
    _scale(p)
    return p == 0 or not train or x.numel() == 0


def _one_for_each_channel(x: Tensor) -> tuple[int, ...]:
    require(x.ndim >= 2, "Feature dropout requires at least 2 dimensions in the input")
    return (*x.shape[:2], *[1] * (x.ndim - 2))


@random("dropout", on="autograd")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """As `native_dropout`."""
    return x if _changes_nothing(x, p, train) else torch.native_dropout(x, p, True)[0]


@random("feature_dropout", on="autograd")
def feature_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """As `native_dropout`, with one draw for each index of the first two dimensions."""
    if _changes_nothing(x, p, train):
        return x
    return x * _draw_mask(x, _one_for_each_channel(x), p) * _scale(p)


def _saturate(x: Tensor, shape: Sequence[int], p: float) -> Tensor:
    kept = _draw_mask(x, shape, p).to(working_dtype(x.dtype))
    if p == 1:
        return x * 0
    gain = 1 / math.sqrt((_SELU_SATURATION * _SELU_SATURATION * p + 1) * (1 - p))
    shift = (kept + (p - 1)) * (_SELU_SATURATION * gain)
    return (x * (kept * gain) + shift).to(x.dtype)


@random("alpha_dropout", on="autograd")
def alpha_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """x * (mask * a) + (mask + (p - 1)) * (s * a), where -s is the least value of SELU and
    a = 1 / sqrt((s * s * p + 1) * (1 - p)). The mask is that of `native_dropout`.
    """
    return x if _changes_nothing(x, p, train) else _saturate(x, x.shape, p)


@random("feature_alpha_dropout", on="autograd")
def feature_alpha_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """As `alpha_dropout`, with the mask of `feature_dropout`."""
    return x if _changes_nothing(x, p, train) else _saturate(x, _one_for_each_channel(x), p)


random.composed("rrelu_with_noise_functional", "As `rrelu_with_noise`.")
formula.composed("rrelu_with_noise_backward", "grad * noise in training, and else as `leaky_relu`.")


_slope = wide_formula(lambda u, lower, upper: u * (upper - lower) + lower)
_product = Formula(lambda x, slope: x * slope)


@random("rrelu_with_noise")
def rrelu_with_noise(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """x times u * (upper - lower) + lower where x <= 0; out of training, `leaky_relu`."""
    require_float(x)
    require(noise.shape == x.shape, "noise tensor shape must match self tensor shape")
    if not training:
        return torch.nn.functional.leaky_relu(x, (lower + upper) / 2).contiguous()
    require(noise.dtype is x.dtype, "the noise must have the input's dtype")
    require(lower <= upper, "Lower bound should be less than or equal to the upper bound")
    generators.require_distinct(noise)
    working, is_drawn, draws = working_dtype(x.dtype), x <= 0, []
    for own, (part,) in samples.parts(samples.source_of(x.shape, generator), is_drawn):
        u = x.new_empty(int(part.sum()), dtype=torch.float64)
        draws.append(generators.fill(u, own, twister.uniform))
    drawn = _slope(torch.cat(draws), lower, upper, dtype=working)
    slopes = x.new_ones(x.shape, dtype=working).masked_scatter_(is_drawn, drawn)
    result: Tensor = _product(x, slopes, dtype=x.dtype)
    noise.copy_(slopes)
    return result.contiguous()
