"""Continuous distributions, from the words that stock PyTorch takes for them."""

import math

import torch
from torch import Generator, Tensor

from samebits.ops.define.axes import broadcast_shape
from samebits.ops.define.declare import random, require
from samebits.ops.random.generators import (
    Kernel,
    fill,
    is_contiguous_alone,
    require_distinct,
)
from samebits.ops.random.keys import require_float
from samebits.ops.random.samples import source_of
from samebits.primitives import twister
from samebits.primitives.dtypes import HALVES
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, exp, fma, function

random.composed("rand rand_like uniform", "As `uniform_`.")
random.composed("randn randn_like normal normal_functional", "As `normal_`.")
random.composed("exponential", "As `exponential_`.")
random.composed("cauchy", "As `cauchy_`.")
random.composed("log_normal", "As `log_normal_`.")


def _parts(x: Tensor) -> Tensor:
    parts = torch.view_as_real(x) if x.is_complex() else x
    require_float(parts)
    return parts


def draws_for(
    x: Tensor, dtype: torch.dtype, generator: Generator | None, kernel: Kernel, *args: float
) -> Tensor:
    """A draw for each element of x, made in the order of its memory."""
    require_distinct(x)
    return fill(torch.empty_like(x, dtype=dtype), source_of(x.shape, generator), kernel, *args)


def store(x: Tensor, values: Tensor) -> Tensor:
    """Stock converts float64 values to a 16-bit dtype through float32."""
    return x.copy_(cast(values, torch.float32) if x.dtype in HALVES else values)


@random("uniform_")
def uniform_(
    x: Tensor, low: float = 0.0, high: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """fma(u, high - low, low), or low if that is high, for u of 24 random bits (53 in float64)."""
    parts = _parts(x)
    largest = torch.finfo(parts.dtype).max
    require(
        -largest <= low <= high <= largest and high - low <= largest,
        f"uniform_ needs a range that {x.dtype} holds, but got from={low} and to={high}",
    )
    fill(parts, source_of(x.shape, generator), twister.uniform, low, high)
    return x


@random("normal_")
def normal_(
    x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """fma(z, std, mean), for z from stock's Box-Muller transform, with fixed polynomials."""
    require(std >= 0, f"normal expects std >= 0.0, but found std {std}")
    parts, source = _parts(x), source_of(x.shape, generator)
    deviation = std if parts is x else std / math.sqrt(2)
    fill(parts, source, twister.normal, mean, deviation, is_contiguous_alone(parts, source))
    return x


@random("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(
    mean: Tensor | float,
    std: Tensor | float = 1.0,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The draw of `normal_(0, std)` plus mean, or for a tensor std, of `normal_()` times std plus
    mean. Each step is rounded to the result's dtype.
    """
    if isinstance(std, Tensor):
        require(not std.is_complex() and (std >= 0).all(), "normal expects all of std >= 0.0")
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    shape = broadcast_shape(*(x.shape for x in tensors))
    if out is None or out.shape != shape:
        out = (tensors[0] if out is None else out).new_empty(shape)
    else:  # they may share its memory
        mean, std = (x.clone() if isinstance(x, Tensor) else x for x in (mean, std))
    if isinstance(std, Tensor):
        normal_(out, generator=generator).mul_(std)
    else:
        normal_(out, 0.0, std, generator=generator)
    return out.add_(mean if isinstance(mean, Tensor) else out.new_full((), mean))


_exp = Formula(exp)


@random("log_normal_")
def log_normal_(
    x: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """exp of a normal draw, in float64."""
    require(std > 0, f"log_normal_ expects std > 0.0, but found std={std}")
    require_float(x)
    logarithms = draws_for(x, torch.float64, generator, twister.normal, mean, std, False)
    return store(x, _exp(logarithms, out=logarithms))


@random("exponential_")
def exponential_(x: Tensor, rate: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """-log(1 - u) * (1 / rate) in float64, for u of 53 random bits, with a fixed polynomial."""
    require(rate > 0, f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    require_float(x)
    return fill(x, source_of(x.shape, generator), twister.exponential, rate)


@Formula
def _cauchy(u: Value, median: Value, sigma: Value) -> Value:
    return fma(function("tan", math.pi * (u - 0.5)), sigma, median)


@random("cauchy_")
def cauchy_(
    x: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """fma(tan(pi * (u - 1/2)), sigma, median) in float64, for u of 53 random bits."""
    require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    require_float(x)
    u = draws_for(x, torch.float64, generator, twister.uniform)
    return store(x, _cauchy(u, median, sigma, out=u))
