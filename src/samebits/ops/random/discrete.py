"""Integers, permutations, coins and categories."""

import math

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import between_devices, random, require, require_all
from samebits.ops.random.keys import key_to_fill, next_key, require_float
from samebits.primitives.dtypes import FLOATS, is_integral
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, floor, log1p, maximum, row_max, where
from samebits.primitives.random import Distribution, fill, fill_integers, permutation
from samebits.primitives.sums import running_total

random.composed("random randint randint_like", "As `random_`.")
random.composed("randperm", "The positions, sorted by a 64-bit random word each.")
random.composed("bernoulli", "As `bernoulli_`.")
random.composed("geometric", "As `geometric_`.")
between_devices("bernoulli")


def _require_real(x: Tensor) -> None:
    if not is_integral(x.dtype):
        require_float(x)


def _digits(dtype: torch.dtype) -> int:
    return 2 - math.frexp(torch.finfo(dtype).eps)[1]


def _largest_consecutive(dtype: torch.dtype) -> int:
    """The integer up to which a dtype holds them all."""
    if dtype is torch.bool:
        return 1
    return 1 << _digits(dtype) if dtype in FLOATS else min(torch.iinfo(dtype).max, 2**63 - 1)


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    if dtype is torch.bool:
        return 0, 1
    info = torch.finfo(dtype) if dtype in FLOATS else torch.iinfo(dtype)
    return info.min, info.max


def _round_down(n: int, dtype: torch.dtype) -> int:
    """The greatest number of a float dtype that is at most n."""
    dropped = max(abs(n).bit_length() - _digits(dtype), 0)
    return n >> dropped << dropped


@random("random_.from")
def random_between(
    x: Tensor, low: int, high: int | None, *, generator: Generator | None = None
) -> Tensor:
    """Equally likely integers, from 64 random bits each and as many tries as that takes."""
    _require_real(x)
    if high is None:
        high = 2**63 if low == -(2**63) else _largest_consecutive(x.dtype) + 1
    least, greatest = _limits(x.dtype)
    require(low < high, f"random_ expects 'from' to be less than 'to', but got {low} >= {high}")
    require(least <= low and high - 1 <= greatest, f"the range is out of bounds for {x.dtype}")
    if is_integral(x.dtype):
        return fill_integers(x, key_to_fill(x, generator), low, high)
    # With ends that the dtype holds, rounding keeps every value in the range.
    low, last = -_round_down(-low, x.dtype), _round_down(high - 1, x.dtype)
    require(low <= last, f"the range holds no number of {x.dtype}")
    integers = x.new_empty(x.shape, dtype=torch.int64)
    return x.copy_(fill_integers(integers, key_to_fill(x, generator), low, last + 1))


@random("random_", "random_.to")
def random_below(
    x: Tensor, high: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Equally likely integers, from 64 random bits each and as many tries as that takes."""
    return random_between(x, 0, high, generator=generator)


@random("randperm.generator_out")
def randperm(n: int, *, generator: Generator | None, out: Tensor) -> Tensor:
    """The positions, sorted by a 64-bit random word each."""
    _require_real(out)
    require(n >= 0, f"n must be non-negative, got {n}")
    require(out.dtype is not torch.bool, "a permutation cannot be held in bool")
    require(n - 1 <= _largest_consecutive(out.dtype), f"n is too large for {out.dtype}")
    out.resize_(n)
    return out.copy_(permutation(n, key_to_fill(out, generator), out.device))


_is_below = wide_formula(lambda threshold, p: threshold < p)
_is_probability = wide_formula(lambda p: (p >= 0) & (p <= 1))


@random("bernoulli_.float", "bernoulli_.Tensor")
def bernoulli_(x: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """1 where (word + 1/2) / 2^32 < p, for a 32-bit random word, and else 0."""
    _require_real(x)
    if not isinstance(p, Tensor):
        require(0 <= p <= 1, f"bernoulli_ expects p to be in [0, 1], but got p={p}")
        return fill(x, key_to_fill(x, generator), Distribution.BERNOULLI, p)
    require_float(p)
    require_all(_is_probability(p, dtype=torch.bool), "bernoulli expects all of p in [0, 1]")
    p = p.to(x.device).expand(x.shape)
    thresholds = x.new_empty(x.shape, dtype=torch.float64)
    fill(thresholds, key_to_fill(x, generator), Distribution.THRESHOLD)
    return x.copy_(_is_below(thresholds, p, dtype=torch.bool))


@random("bernoulli")
def bernoulli(p: Tensor, *, generator: Generator | None = None) -> Tensor:
    """As `bernoulli_`."""
    return bernoulli_(p.new_empty(p.shape), p, generator=generator)


@random("bernoulli.out")
def bernoulli_into(p: Tensor, *, generator: Generator | None = None, out: Tensor) -> Tensor:
    """As `bernoulli_`."""
    coins = bernoulli_(out.new_empty(p.shape), p, generator=generator)
    return out.resize_(p.shape).copy_(coins)


@Formula
def _trials(wait: Value, p: Value) -> Value:
    return floor(wait / -log1p(-p)) + 1


@random("geometric_")
def geometric_(x: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """floor(e / -log1p(-p)) + 1 in float64, for the draw e of `exponential_`."""
    require(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got p={p}")
    _require_real(x)
    require(x.dtype is not torch.bool, "a count cannot be held in bool")
    waits = x.new_empty(x.shape, dtype=torch.float64)
    fill(waits, key_to_fill(x, generator), Distribution.EXPONENTIAL, 1.0)
    return x.copy_(_trials(waits, p, out=waits))


@wide_formula
def _are_weights(p: Value) -> Value:
    return (row_max(p) > 0) & ~row_max(~((p >= 0) & (p < math.inf)))


@wide_formula
def _race(p: Value, wait: Value) -> Value:
    return where(p > 0, maximum(p / row_max(p) / wait, math.ulp(0.0)), 0)


_over_greatest = wide_formula(lambda p: p / row_max(p))


@random("multinomial")
def multinomial(
    p: Tensor, count: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """With replacement, the first category whose share of the exact running sum exceeds a uniform
    draw. Without, the categories by falling p / e, for exponential draws e. Works in float64.
    """
    require_float(p)
    require(p.ndim in (1, 2), "prob_dist must be 1 or 2 dim")
    require(count > 0, "cannot sample n_sample <= 0 samples")
    require(0 < p.shape[-1] <= 2**24, "the number of categories must be between 1 and 2^24")
    require(replacement or count <= p.shape[-1], "too few categories to draw without replacement")
    require_all(
        _are_weights(p, dim=-1, dtype=torch.bool),
        "probabilities must be finite and not negative, and their sum positive",
    )
    key = next_key(generator)
    if replacement:
        draws = fill(
            p.new_empty((*p.shape[:-1], count), dtype=torch.float64), key, Distribution.UNIFORM
        )
        weights = _over_greatest(p, dim=-1) if p.dtype is torch.float64 else p  # sums stay finite
        sums = running_total(weights, -1, dtype=torch.float64)
        return torch.searchsorted(sums / sums[..., -1:], draws, right=True)
    waits = fill(p.new_empty(p.shape, dtype=torch.float64), key, Distribution.EXPONENTIAL, 1.0)
    scores = _race(p, waits, dim=-1, dtype=torch.float64, out=waits)
    return scores.argmax(-1, keepdim=True) if count == 1 else scores.topk(count).indices
