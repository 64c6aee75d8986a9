"""Poisson and binomial draws, in float64: by inversion if the mean is small, and else by rejection.

The hat functions and their constants are those of W. Hoermann, "The transformed rejection method
for generating Poisson random variables" and "The generation of binomial random variates" (1993).
"""

import math
from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import random, require
from samebits.ops.random.keys import require_float, with_key
from samebits.ops.random.rejection import first_accepted, standard
from samebits.primitives.elementwise import Formula, cast, wide_formula
from samebits.primitives.expression import (
    Value,
    exp,
    floor,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from samebits.primitives.random import Distribution

_LEAST_MEAN = 10  # from which the hat functions cover the distributions
_STEPS, _PASSES = 8, 6  # with a mean below 10, more than 48 has probability below 2^-58


@Formula
def _search(rest: Value, mass: Value, k: Value, a: Value, b: Value) -> tuple[Value, ...]:
    for _ in range(_STEPS):
        beyond = (rest >= mass) & (mass > 0)
        rest = rest - mass  # negative once it has stopped
        mass = mass * maximum(a - b * k, 0) / (k + 1)
        k = k + beyond
    return rest, mass, k, beyond


def _invert(key: int, mass: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
    """Where P(0) = mass and P(k + 1) = P(k) * (a - b * k) / (k + 1). A mass of 0 gives 0."""
    rest, k = standard(mass, key, Distribution.UNIFORM), torch.zeros_like(mass)
    for _ in range(_PASSES):
        dtypes = (torch.float64, torch.float64, torch.float64, torch.bool)
        rest, mass, k, beyond = _search(rest, mass, k, a, b, dtype=dtypes)
        if not beyond.any():
            break
    return k


def _reject_where(
    large: Tensor, counts: Tensor, attempt: Formula, key: int, parameters: Sequence[Tensor]
) -> Tensor:
    if large.all():
        return first_accepted(attempt, Distribution.UNIFORM, key, parameters)
    positions = large.nonzero().view(-1)
    if positions.numel():
        chosen = [x[positions] for x in parameters]
        counts.masked_scatter_(
            large, first_accepted(attempt, Distribution.UNIFORM, key, chosen, positions)
        )
    return counts


def _log_poisson(k: Value, mean: Value) -> Value:
    """log(mean^k / k!) - mean, arranged so that no terms of the size of k cancel.

    k! is Gamma(n) / ((k + 1) ... (k + 8)) for n = k + 9, where Stirling's series is good to 1e-12.
    """
    n = k + 9
    ratio = 1 / sqrt(2 * math.pi * n)
    for j in range(1, 9):
        ratio = ratio * ((k + j) / n)
    y = 1 / (n * n)
    series = (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y / 1680))) / n
    return k * log1p((mean - n) / n) + (n - mean) + log(ratio) - series


def _transform(u: Value, a: Value, b: Value, centre: Value) -> tuple[Value, Value]:
    """The candidate, and the derivative of the map that gave it."""
    margin = 0.5 - abs(u - 0.5)
    return floor((2 * a / margin + b) * (u - 0.5) + centre), a / (margin * margin) + b


@Formula
def _attempt_poisson(u: Value, test: Value, mean: Value) -> tuple[Value, Value]:
    b = 0.931 + 2.53 * sqrt(mean)
    k, slope = _transform(u, 0.02483 * b - 0.059, b, mean + 0.43)
    hat = log((1.1239 + 1.1328 / (b - 3.4)) / slope)
    rejected = (k < 0) | (hat - test > _log_poisson(maximum(k, 0), mean))
    return where(mean == math.inf, mean, k), rejected


@Formula
def _poisson_start(mean: Value) -> tuple[Value, Value]:
    large = mean >= _LEAST_MEAN
    return where(large, 0, exp(-mean)), large


@random("poisson")
def poisson(rate: Tensor, generator: Generator | None = None) -> Tensor:
    """By inversion for a rate below 10, and else by Hoermann's rejection method, in float64."""
    require_float(rate)
    require((rate >= 0).all(), "invalid Poisson rate, expected rate to be non-negative")
    return with_key(_poisson, generator, rate)


def _poisson(key: int, rate: Tensor) -> Tensor:
    mean = cast(rate, torch.float64).reshape(-1)
    mass, large = _poisson_start(mean, dtype=(torch.float64, torch.bool))
    counts = _reject_where(large, _invert(key, mass, mean, 0), _attempt_poisson, key, [mean])
    return cast(counts, rate.dtype).view(rate.shape)


@Formula
def _attempt_binomial(u: Value, test: Value, n: Value, p: Value) -> tuple[Value, Value]:
    def log_mass(k: Value) -> Value:  # but for a constant
        return _log_poisson(k, n * p) + _log_poisson(n - k, n * (1 - p))

    deviation = sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    candidate, slope = _transform(u, 0.0248 * b - 0.0873 + 0.01 * p, b, n * p + 0.5)
    k = minimum(maximum(candidate, 0), n)
    hat = log((2.83 + 5.1 / b) * deviation / slope)
    return k, (k != candidate) | (hat - test > log_mass(k) - log_mass(floor((n + 1) * p)))


@wide_formula
def _rarer_outcome(count: Value, p: Value) -> tuple[Value, Value, Value]:
    n, rare = maximum(floor(count), 0), maximum(minimum(p, 1 - p), 0)
    return n, rare, (n * rare >= _LEAST_MEAN) & (n < math.inf)


@Formula
def _binomial_start(n: Value, p: Value, large: Value) -> tuple[Value, Value, Value]:
    odds = p / (1 - p)
    return where(large, 0, exp(n * log1p(-p))), n * odds, odds


@wide_formula
def _successes(rare: Value, n: Value, p: Value) -> Value:
    rare = minimum(rare, n)
    drawn = where(isnan(p), p, where(p > 0.5, n - rare, rare))
    return where((n == 0) | (p <= 0), 0, where(n == math.inf, n * p, drawn))


@random("binomial")
def binomial(count: Tensor, p: Tensor, generator: Generator | None = None) -> Tensor:
    """The rarer outcome is counted: by inversion for a mean below 10, and else by Hoermann's
    rejection method, in float64.
    """
    require_float(count)
    require(p.dtype is count.dtype, "binomial expects a count and a probability of one dtype")
    return with_key(_binomial, generator, *torch.broadcast_tensors(count, p))


def _binomial(key: int, count: Tensor, p: Tensor) -> Tensor:
    p = p.reshape(-1)
    n, rare, large = _rarer_outcome(
        count.reshape(-1), p, dtype=(torch.float64, torch.float64, torch.bool)
    )
    counts = _invert(key, *_binomial_start(n, rare, large))
    counts = _reject_where(large, counts, _attempt_binomial, key, [n, rare])
    return _successes(counts, n, p, dtype=count.dtype).view(count.shape)
