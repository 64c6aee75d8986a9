"""Gamma and Dirichlet draws, in float64."""

import math

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import random
from samebits.ops.random.keys import require_float, with_key
from samebits.ops.random.rejection import first_accepted, standard
from samebits.ops.random.samples import source_without_rows
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import (
    Value,
    exp,
    log1p,
    maximum,
    minimum,
    row_max,
    row_sum,
    sqrt,
    where,
)
from samebits.primitives.random import Distribution


@Formula
def _attempt(z: Value, test: Value, alpha: Value) -> tuple[Value, Value]:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).

    Their d * (1 - v + log v) for v = (1 + w)^3 is written in w, so that a large d loses little.
    """
    d = where(alpha < 0, math.nan, alpha + (alpha < 1)) - 1 / 3
    w = z / (3 * sqrt(d))
    log_ratio = z * z / 2 + d * (3 * (log1p(w) - w) - w * w * (3 + w))
    return d * ((1 + w) * (1 + w) * (1 + w)), (w <= -1) | (-test > log_ratio)


def _factors(key: int, alpha: Tensor) -> tuple[Tensor, Tensor]:
    """The draws g and e of which g * exp(_exponent(e, alpha)) has the gamma distribution."""
    boosted = first_accepted(_attempt, Distribution.NORMAL, key, [alpha.reshape(-1)])
    return boosted.view(alpha.shape), standard(alpha, key, Distribution.EXPONENTIAL)


def _exponent(e: Value, alpha: Value) -> Value:
    """Finite even if alpha is 0, so that the difference of two is a number."""
    return where(alpha < 1, maximum(-e / abs(alpha), -1e300), 0)


@wide_formula
def _gamma(g: Value, e: Value, alpha: Value, least: Value) -> Value:
    return maximum(g * exp(_exponent(e, alpha)), least)


@random("_standard_gamma")
def standard_gamma(alpha: Tensor, generator: Generator | None = None) -> Tensor:
    """Marsaglia and Tsang's method in float64; at least the dtype's smallest normal number."""
    require_float(alpha)
    return with_key(_standard_gamma, generator, alpha)


def _standard_gamma(key: int, alpha: Tensor) -> Tensor:
    g, e = _factors(key, alpha)
    return _gamma(g, e, alpha, torch.finfo(alpha.dtype).tiny, dtype=alpha.dtype)


@wide_formula
def _shares(g: Value, e: Value, alpha: Value, least: Value, greatest: Value) -> Value:
    exponent = _exponent(e, alpha)
    scaled = g * exp(exponent - row_max(exponent))  # small alphas would let a whole row underflow
    return minimum(maximum(scaled / row_sum(scaled), least), greatest)


@random("_sample_dirichlet")
def sample_dirichlet(alpha: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma draws over their exact sum, in float64; kept positive, normal and below 1."""
    require_float(alpha)
    if alpha.ndim < 2:
        generator = source_without_rows("one Dirichlet distribution", generator)
    return with_key(_dirichlet, generator, alpha)


def _dirichlet(key: int, alpha: Tensor) -> Tensor:
    g, e = (torch.atleast_1d(x) for x in _factors(key, alpha))
    info = torch.finfo(alpha.dtype)
    shares: Tensor = _shares(g, e, alpha, info.tiny, 1 - info.eps / 2, dim=-1, dtype=alpha.dtype)
    return shares.view(alpha.shape)
