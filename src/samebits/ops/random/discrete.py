"""Integers, permutations, coins and categories."""

import math

import torch
from torch import Generator, Tensor

from samebits.ops.define.declare import between_devices, random, require, require_all
from samebits.ops.random import samples
from samebits.ops.random.continuous import draws_for, exponential_, store
from samebits.ops.random.generators import advance, fill, is_plain, plain
from samebits.ops.random.keys import fill_coins, require_float
from samebits.primitives import twister
from samebits.primitives.dtypes import FLOATS, is_integral, round_number, working_dtype
from samebits.primitives.elementwise import Formula, wide_formula
from samebits.primitives.expression import Value, ceil, log, log1p, row_max

_LEAST_WIDE_SPAN = 1 << 28  # from which stock takes 64 bits for an integer

random.composed("random randint randint_like", "As `random_`.")
random.composed("randperm", "Fisher and Yates's shuffle.")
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


def _stored(n: int, dtype: torch.dtype) -> float:
    """What stock makes of an integer in a float dtype."""
    return round_number(round_number(n, working_dtype(dtype)), dtype)


def _gap(n: int, dtype: torch.dtype) -> int:
    return 1 << max(abs(n).bit_length() - _digits(dtype), 0)


def _raised(low: int, dtype: torch.dtype) -> int:
    """Stock moves the ends of a range inwards if their neighbours would round out of it."""
    second = _stored(low + 1, dtype)
    return int(second) + _gap(low + 1, dtype) if -math.inf < second < low else low


def _lowered(high: int, dtype: torch.dtype) -> int:
    last = _stored(high - 1, dtype)
    return int(last) - _gap(high - 1, dtype) if high <= last < 2**63 else high


@random("random_.from")
def random_between(
    x: Tensor, low: int, high: int | None, *, generator: Generator | None = None
) -> Tensor:
    """low + word % (high - low), for a word of 32 bits, or of 64 for a range of 2^28 or more."""
    _require_real(x)
    if high is None:
        high = 2**63 if low == -(2**63) else _largest_consecutive(x.dtype) + 1
    require(low < high, f"random_ expects 'from' to be less than 'to', but got {low} >= {high}")
    if x.dtype in FLOATS:
        low, high = _raised(low, x.dtype), _lowered(high, x.dtype)
        require(low < high, f"the range holds no number of {x.dtype}")
    least, greatest = _limits(x.dtype)
    require(least <= low and high - 1 <= greatest, f"the range is out of bounds for {x.dtype}")
    source = samples.source_of(x.shape, generator)
    if high - low == 2**64:  # the word itself, in two's complement
        return fill(x, source, twister.integers, 0, 2**64, True)
    return fill(x, source, twister.integers, low, high, high - low >= _LEAST_WIDE_SPAN)


@random("random_.to")
def random_below(x: Tensor, high: int, *, generator: Generator | None = None) -> Tensor:
    """word % high, for a word of 32 bits, or of 64 for a range of 2^28 or more."""
    return random_between(x, 0, high, generator=generator)


@random("random_")
def random_(x: Tensor, *, generator: Generator | None = None) -> Tensor:
    """word % (n + 1), where the dtype holds all integers up to n, and is as wide as a word."""
    _require_real(x)
    source, high = samples.source_of(x.shape, generator), _largest_consecutive(x.dtype) + 1
    return fill(x, source, twister.integers, 0, high, x.element_size() == 8)


@random("randperm.generator_out")
def randperm(n: int, *, generator: Generator | None, out: Tensor) -> Tensor:
    """Fisher and Yates's shuffle."""
    _require_real(out)
    require(n >= 0, f"n must be non-negative, got {n}")
    require(out.dtype is not torch.bool, "a permutation cannot be held in bool")
    is_unchecked = out.dtype is torch.bfloat16  # stock rounds the numbers that it does not hold
    require(
        is_unchecked or n - 1 <= _largest_consecutive(out.dtype), f"n is too large for {out.dtype}"
    )
    source = samples.source_without_rows("randperm", generator)
    out.resize_(n)
    if out.dtype is torch.int64 and is_plain(out):
        return fill(out, source, twister.permutation)
    order = fill(torch.empty(n, dtype=torch.int64, device="cpu"), source, twister.permutation)
    return out.copy_(order.to(working_dtype(out.dtype)), non_blocking=True)


_is_below = wide_formula(lambda u, p: u < p)
_is_probability = wide_formula(lambda p: (p >= 0) & (p <= 1))


@random("bernoulli_.float")
def bernoulli_(x: Tensor, p: float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """1 where (word + 1/2) / 2^32 < p, for a 32-bit Philox word, and else 0."""
    _require_real(x)
    require(0 <= p <= 1, f"bernoulli_ expects p to be in [0, 1], but got p={p}")
    return fill_coins(x, p, generator)


@random("bernoulli_.Tensor")
def bernoulli_each(x: Tensor, p: Tensor, *, generator: Generator | None = None) -> Tensor:
    """1 where u < p, for u of 24 random bits (53 for a float64 p), and else 0."""
    _require_real(x)
    require_float(p)
    require_all(_is_probability(p, dtype=torch.bool), "bernoulli expects all of p in [0, 1]")
    if p.shape != x.shape or p.device != x.device:
        p = p.to(x.device).expand(x.shape)
    u = draws_for(x, working_dtype(p.dtype), generator, twister.uniform)
    return x.copy_(_is_below(u, p, dtype=torch.bool))


@random("bernoulli")
def bernoulli(p: Tensor, *, generator: Generator | None = None) -> Tensor:
    """As `bernoulli_`."""
    return bernoulli_each(p.new_empty(p.shape), p, generator=generator)


@random("bernoulli.out")
def bernoulli_into(p: Tensor, *, generator: Generator | None = None, out: Tensor) -> Tensor:
    """As `bernoulli_`."""
    if out.shape == p.shape:
        return bernoulli_each(out, p, generator=generator)
    coins = bernoulli_each(out.new_empty(p.shape), p, generator=generator)
    return out.resize_(p.shape).copy_(coins)


@Formula
def _trials(u: Value, p: Value) -> Value:
    return ceil(log(u) / log1p(-p))


@random("geometric_")
def geometric_(x: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """ceil(log(u) / log1p(-p)) in float64, for u of 53 random bits."""
    require(0 < p < 1, f"geometric_ expects p to be in (0, 1), but got p={p}")
    _require_real(x)
    require(x.dtype is not torch.bool, "a count cannot be held in bool")
    u = draws_for(x, torch.float64, generator, twister.uniform)
    return store(x, _trials(u, p, out=u))


@wide_formula
def _are_weights(p: Value) -> Value:
    return (row_max(p) > 0) & ~row_max(~((p >= 0) & (p < math.inf)))


@random("multinomial")
def multinomial(
    p: Tensor, count: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """The categories by falling p / e, for the draws e of `exponential_`. For several samples with
    replacement, each is the first whose share of a rounded running sum reaches a uniform draw.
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
    if p.ndim == 1:
        generator = samples.source_without_rows("multinomial of one distribution", generator)
    source, shape = samples.source_of(p.shape, generator), (*p.shape[:-1], count)
    if not p.numel():
        return p.new_empty(shape, dtype=torch.int64)
    if replacement and count > 1:
        chosen = torch.empty(shape, dtype=torch.int64, device="cpu")
        for own, rows in samples.parts(source, chosen, plain(p)):
            advance(own, twister.categories, *rows)
        return chosen.to(p.device)
    scores = p / exponential_(torch.empty_like(p), generator=generator)
    if count == 1:
        return scores.argmax(-1, keepdim=True)
    return twister.ranking(plain(scores), count).to(p.device)
