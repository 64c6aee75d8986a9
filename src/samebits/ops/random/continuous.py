"""Continuous distributions that take a fixed number of random bits for each element."""

import math

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import random, require
from samebits.ops.random.keys import key_to_fill, next_key, require_float
from samebits.primitives.dtypes import working_dtype
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import exp
from samebits.primitives.random import Distribution, fill

random.composed("rand rand_like uniform", "As `uniform_`.")
random.composed("randn randn_like normal normal_functional", "As `normal_`.")
random.composed("exponential", "As `exponential_`.")
random.composed("cauchy", "As `cauchy_`.")
random.composed("log_normal", "As `log_normal_`.")


def _parts(x: Tensor) -> Tensor:
    parts = torch.view_as_real(x) if x.is_complex() else x
    require_float(parts)
    return parts


@random("uniform_")
def uniform_(
    x: Tensor, low: float = 0.0, high: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """u * (high - low) + low, kept below high, for u with 24 random bits (53 for float64)."""
    parts = _parts(x)
    largest = torch.finfo(parts.dtype).max
    require(
        -largest <= low <= high <= largest and high - low <= largest,
        f"uniform_ needs a range that {x.dtype} holds, but got from={low} and to={high}",
    )
    fill(parts, key_to_fill(x, generator), Distribution.UNIFORM, low, high)
    return x


@random("normal_")
def normal_(
    x: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """z * std + mean, for z from the Box-Muller transform with fixed polynomials."""
    require(std >= 0, f"normal expects std >= 0.0, but found std {std}")
    parts = _parts(x)
    deviation = std if parts is x else std / math.sqrt(2)
    fill(parts, key_to_fill(x, generator), Distribution.NORMAL, mean, deviation)
    return x


_shifted = Formula(lambda z, mean, std: z * std + mean)


@random("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal(
    mean: Tensor | float, std: Tensor | float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """As `normal_`, with a mean and a deviation for each element."""
    if isinstance(std, Tensor):
        require(not std.is_complex() and (std >= 0).all(), "normal expects all of std >= 0.0")
    else:
        require(std >= 0, f"normal expects std >= 0.0, but found std {std}")
    tensors = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, Tensor)))
    like = tensors[0]
    if like.is_complex():
        return normal_(like.new_empty(like.shape), generator=generator).mul_(std).add_(mean)
    require_float(like)
    z = fill(
        like.new_empty(like.shape, dtype=working_dtype(like.dtype)),
        next_key(generator),
        Distribution.NORMAL,
    )
    out = z if z.dtype is like.dtype else like.new_empty(like.shape)
    return _shifted(z, mean, std, dtype=like.dtype, out=out)


_exp = Formula(exp)


@random("log_normal_")
def log_normal_(
    x: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None
) -> Tensor:
    """exp of the draw of `normal_`."""
    require(std > 0, f"log_normal_ expects std > 0.0, but found std={std}")
    require_float(x)
    logarithm = x.new_empty(x.shape, dtype=working_dtype(x.dtype))
    fill(logarithm, key_to_fill(x, generator), Distribution.NORMAL, mean, std)
    return _exp(logarithm, dtype=x.dtype, out=x)


@random("exponential_")
def exponential_(x: Tensor, rate: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """-log(u) / rate in float64, for u with 64 random bits; never rounded down to zero."""
    require(rate > 0, f"exponential_ expects lambda > 0.0, but found lambda={rate}")
    require_float(x)
    return fill(x, key_to_fill(x, generator), Distribution.EXPONENTIAL, rate)


@random("cauchy_")
def cauchy_(
    x: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """tan(angle) * sigma + median in float64, for an angle with 64 random bits."""
    require(sigma > 0, f"cauchy_ expects sigma > 0.0, but found sigma={sigma}")
    require_float(x)
    return fill(x, key_to_fill(x, generator), Distribution.CAUCHY, median, sigma)
