"""Exact arithmetic on fractions, rounded by the definition. Shares no code with samebits."""

import math
import random
from fractions import Fraction

import numpy as np
import torch

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
FLOATS = (F32, F64, BF16, F16)
# dtype -> (significand bits, exponent of the smallest subnormal, exponent that overflows)
FORMATS = {F16: (11, -24, 16), BF16: (8, -133, 128), F32: (24, -149, 128), F64: (53, -1074, 1024)}
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def rounded(value, dtype):
    """The number of `dtype` nearest to a fraction or float, ties to even, as a Python float."""
    if isinstance(value, float) and (value == 0 or not math.isfinite(value)):
        return value
    value = Fraction(value)
    if value == 0:
        return 0.0
    bits, tiniest, overflow = FORMATS[dtype]
    size = abs(value)
    top = size.numerator.bit_length() - size.denominator.bit_length()
    if size >= Fraction(2) ** top:
        top += 1
    unit = max(top - bits, tiniest)
    steps = round(size / Fraction(2) ** unit)
    result = math.inf if steps.bit_length() + unit > overflow else math.ldexp(steps, unit)
    return -result if value < 0 else result


def rounded_root(value, dtype):
    """The square root of a fraction, rounded once."""
    if isinstance(value, float) and not math.isfinite(value):
        return math.sqrt(value)
    scale = 1200  # far below the last place of any subnormal, so a sticky half decides ties
    scaled = Fraction(value) * 4**scale
    root = math.isqrt(math.floor(scaled))
    return rounded(Fraction(2 * root + (root * root != scaled), 2 ** (scale + 1)), dtype)


def exact_sum(terms):
    """The sum of products, each term a tuple of numbers: a fraction, or a float if not finite."""
    total, special = Fraction(0), 0.0
    for factors in terms:
        if all(not isinstance(f, float) or math.isfinite(f) for f in factors):
            total += math.prod(map(Fraction, factors))
        else:
            special += math.prod((f > 0) - (f < 0) if abs(f) < math.inf else f for f in factors)
    return total if special == 0 else special


def tensor(values, dtype, shape=None):
    """A tensor of exact values, each rounded once."""
    result = torch.tensor([rounded(v, dtype) for v in values], dtype=dtype)
    return result if shape is None else result.reshape(shape)


def fractions(x):
    return [Fraction(v) for v in x.flatten().tolist()]


def data(seed, *shape, dtype=F32, exp=0, spread=0):
    """Seeded values in (-2**exp, 2**exp), each shrunk by up to `spread` binades."""
    rng = np.random.default_rng(seed)
    bits, tiniest, _ = FORMATS[dtype]
    steps = rng.integers(1 - 2**bits, 2**bits, math.prod(shape)).astype(np.float64)
    units = np.maximum(exp - bits - rng.integers(0, spread + 1, steps.shape), tiniest)
    return torch.tensor(np.ldexp(steps, units).tolist(), dtype=dtype).reshape(shape)


def special_values(dtype):
    """Zeros, the ends of the subnormal and normal ranges, infinities, NaN and small numbers."""
    bits, tiniest, overflow = FORMATS[dtype]
    sizes = [0.0, 2.0**tiniest, 2.0 ** (tiniest + bits - 1), 0.5, 1.0, 2.0, 3.0, math.inf]
    sizes.append(math.ldexp(2**bits - 1, overflow - bits))
    return torch.tensor([*sizes, *(-s for s in sizes), math.nan], dtype=dtype)


def scattered(x, seed=0):
    """The same values in another memory layout: permuted, strided and misaligned."""
    order = random.Random(seed).sample(range(x.ndim), x.ndim)
    filler = math.nan if x.is_floating_point() else 1
    room = torch.full([2 * x.shape[d] + 1 for d in order], filler, dtype=x.dtype)
    view = room[(slice(1, None, 2),) * x.ndim].permute([order.index(d) for d in range(x.ndim)])
    return view.copy_(x.detach()).requires_grad_(x.requires_grad)


def _words(x):
    x = x.detach().resolve_conj().resolve_neg()
    x = (torch.view_as_real(x) if x.is_complex() else x).flatten()
    if not x.is_floating_point():
        return x, x.numpy()
    words = x.view(_WORDS[x.element_size()]).numpy()
    return x, np.where(x.isnan().numpy(), -1, words)


def assert_same_bits(got, want):
    """Equal dtype, shape and bits, so 0.0 and -0.0 differ; all NaNs are one value."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    (got, got_words), (want, want_words) = _words(got), _words(want)
    wrong = np.flatnonzero(got_words != want_words)
    if len(wrong):
        i = int(wrong[0])
        raise AssertionError(
            f"{len(wrong)} of {len(got)} differ; at {i}: {got[i].item()!r}, not {want[i].item()!r}"
        )
