"""The tiers of the Bessel and Airy functions, against MPFR's J and Y and mpmath's K and Ai."""

import functools
import math
import random
from fractions import Fraction

import mpmath
import pytest
import torch
from scipy import special

from samebits.primitives import cpu
from support.oracles.function_oracle import precise
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits, rounded, special_values

BY_MPMATH = {
    "k0": lambda x: mpmath.besselk(0, x),
    "k1": lambda x: mpmath.besselk(1, x),
    "k0e": lambda x: mpmath.besselk(0, x) * mpmath.exp(x),
    "k1e": lambda x: mpmath.besselk(1, x) * mpmath.exp(x),
    "airy_ai": mpmath.airyai,
}
ZEROS = {
    "j0": special.jn_zeros(0, 5),
    "j1": special.jn_zeros(1, 5),
    "y0": special.yn_zeros(0, 5),
    "y1": special.yn_zeros(1, 5),
    "airy_ai": special.ai_zeros(5)[0],
}
NAMES = ["j0", "j1", "y0", "y1", *BY_MPMATH]


def true_value(name, x):
    if name not in BY_MPMATH:
        return precise(name, x)
    with mpmath.workprec(110):
        sign, significand, exponent, _ = BY_MPMATH[name](mpmath.mpf(x))._mpf_
    return (-1) ** sign * int(significand) * Fraction(2) ** int(exponent)


@functools.cache
def points(name):
    """Floats on both sides of each border, of every size, and ever closer to the zeros."""
    rng = random.Random(0)
    x = [border * (1 + side * 2**-23) for border in (2, 4, 8) for side in (0, 1)]
    x += [1e-30, 1e-3, 0.3, 1.1, 60, 95, *(rng.uniform(0, 12) for _ in range(4))]
    x += [] if name in ("k0", "k1", "airy_ai") else [700, 1e4, 1e30]
    x += [-t for t in [*x, 1e4]] if name[0] in "ja" else []
    x += [zero + 2.0**-k for zero in ZEROS.get(name, []) for k in range(2, 23, 2)]
    return [(t, true_value(name, t)) for t in torch.tensor(x, dtype=F32).tolist()]


@pytest.mark.parametrize("name", NAMES)
def test_estimates_are_within_their_error(name, kernels):
    estimates = [(*cpu.native.estimate_function(name, x, x), true) for x, true in points(name)]
    shares = [
        abs(Fraction(value) / true - 1) / error
        for value, error, true in estimates
        if abs(true) > 2.0**-151 and not math.isnan(value)
    ]
    assert len(shares) > 10
    assert max(shares) < 1


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_balls_hold_the_true_value(name, number, kernels):
    for x, true in points(name):
        hi, lo, radius, exponent = cpu.native.enclose_function(name, x, x, number)
        if radius < math.inf or number == 2:
            error = abs(true / Fraction(2) ** int(exponent) - Fraction(hi) - Fraction(lo))
            assert error <= radius < max(abs(hi), 1) * 2.0**-60, x


@pytest.mark.parametrize("name", NAMES)
def test_results_from_every_tier(name, tier):
    x = torch.tensor([x for x, _ in points(name)], dtype=F64)
    for held, dtype in [(F64, F64), (F64, F32), *((F32, d) for d in FLOATS if d != F64)]:
        want = [rounded(true, dtype) for _, true in points(name)]
        got = cpu.native.evaluate_function(name, dtype, x.to(held))
        assert_same_bits(got, torch.tensor(want, dtype=held))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_the_native_tiers_agree_with_the_last_at_the_ends(name, dtype, kernels, request):
    request.addfinalizer(lambda: cpu.native.set_first_tier(1))
    ends = torch.tensor([103, 104, 111, 740, 746, 801, 2.0**20, 1e9, 28, 31, 107, 113], dtype=dtype)
    x = torch.cat([special_values(dtype), ends, -ends])
    got = cpu.native.evaluate_function(name, dtype, x)
    cpu.native.set_first_tier(3)
    assert_same_bits(got, cpu.native.evaluate_function(name, dtype, x))


@pytest.mark.parametrize("name", list(BY_MPMATH))
def test_k_and_ai_are_rounded_to_float64_first(name, tier):
    """Bisection finds doubles whose float64 result is a tie of float32, which goes to even."""
    last_resort = functools.partial(cpu.mpfr.evaluate, name, y=0.0, dtype_code=cpu.mpfr.FLOAT64)
    xs, ties = [], []
    for k in range(8):
        lower, upper = 0.6 + k / 64, 0.61 + k / 64
        below = torch.tensor(last_resort(upper - 0.005), dtype=F32)
        tie = (below.item() + below.nextafter(below * 2).item()) / 2
        while (middle := (lower + upper) / 2) not in (lower, upper):
            value = cpu.native.evaluate_function(name, F64, torch.tensor([middle], dtype=F64))
            lower, upper = (middle, upper) if value.item() > tie else (lower, middle)
        if last_resort(upper) == tie:
            xs.append(upper), ties.append(tie)
    assert xs
    got = cpu.native.evaluate_function(name, F32, torch.tensor(xs, dtype=F64))
    assert got.tolist() == [rounded(Fraction(tie), F32) for tie in ties]


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_few_ordinary_arguments_leave_a_tier(name, dtype, kernels):
    x = torch.linspace(-20 if name[0] in "ja" else 0.01, 20, 4000, dtype=dtype)
    cpu.native.take_tier_counts()
    cpu.native.evaluate_function(name, dtype, x)
    _, to_second, to_third = cpu.native.take_tier_counts()
    assert to_second < 200
    assert to_third < 4
