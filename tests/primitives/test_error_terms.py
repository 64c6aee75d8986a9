"""Each operation that carries an error bound, alone, against fractions.

In a whole sum or function the largest term of the radius hides the others. Here every term is the
largest in some case: operands are exact or not, tiny or not, and true at either end of their range.
"""

import ctypes
import functools
import itertools
import math
import random
from fractions import Fraction

import pytest

from support.cuda import cuda_host
from support.oracles.function_oracle import precise
from support.oracles.oracle import F32, F64, FORMATS, rounded

# An operation takes three triples, and gives one. A triple is hi, lo and the bound on their error.
SOURCE = """
#include <initializer_list>
#include "arithmetic/finish.h"
#include "cpu/functions/table_cores.h"
#include "cpu/functions/bessel.h"
using namespace samebits;
using B = Ball<double>;
using C = Compensated<double>;
#define OPERATION(name, T, ...) \\
  extern "C" void name(T* io) { \\
    T a = io[0], b = io[1], c = io[2]; \\
    io[0] = __VA_ARGS__; \\
  }
OPERATION(ball_sum, B, a + b)
OPERATION(ball_product, B, a * b)
OPERATION(ball_quotient, B, a / b)
OPERATION(ball_root, B, square_root(a))
OPERATION(ball_scaled, B, scale(a, -700.0))
OPERATION(ball_polynomial, B, polynomial(kFineExp, a))
OPERATION(ball_pi, B, B::constant(kPi))
OPERATION(ball_round, B, (c.lo = rounds_alike(Enclosure<double>{a, b.lo}, Dtype(b.hi), c.hi), c))
// A rough ball is the hi and the radius of a ball.
using R = RoughBall<double>;
#define ROUGH(name, ...) \\
  OPERATION(name, B, [](R a, R b) { \\
    const R result = __VA_ARGS__; \\
    return B({result.hi, 0}, result.radius); \\
  }({a.hi, a.radius}, {b.hi, b.radius}))
ROUGH(rough_sum, a + b)
ROUGH(rough_product, a * b)
ROUGH(rough_quotient, a / b)
ROUGH(rough_root, square_root(a))
ROUGH(rough_polynomial, polynomial(kFineExp, a))
ROUGH(rough_exp, bessel::times_exp(R(1.0), a).value)
ROUGH(rough_log, bessel::logarithm(a))
ROUGH(rough_sin, bessel::wave(a).sin)
OPERATION(ball_sin, B, bessel::wave(a).sin)
// The cores of tier 1 for float64, with the same ball in every lane.
#define TABLED(name, ...) \\
  OPERATION(name, B, [](Ball<Quick> a) { \\
    const Ball<Quick> result = __VA_ARGS__; \\
    return B({result.hi.first[0], result.lo.first[0]}, result.radius.first[0]); \\
  }({{a.hi, a.lo}, a.radius}))
TABLED(ball_tabled_exp, core::exp(a).ball())
TABLED(ball_tabled_log, core::log(a))
TABLED(ball_tabled_erfc, core::tabled_gaussian_tail(a))
OPERATION(sum_sum, C, (a.add(b), a))
OPERATION(sum_add_product, C, (a.add_product(b.hi, c.hi), a))
OPERATION(sum_times, C, times(a, b.hi))
OPERATION(sum_over, C, over(a, b.hi))
OPERATION(sum_root, C, square_root(a))
OPERATION(sum_spread, C, spread(a, b, c.hi))
OPERATION(sum_three_words, C, [&] {
  TwiceCompensated<double> x;
  for (C y : {a, b, c}) x.add_product(y.hi, y.lo);
  return x.shortened();
}())
OPERATION(sum_round, C,
          (c.lo = round_carefully({1, 0, false, false, Dtype(b.hi)}, a, 0., 1., c.hi), c))
OPERATION(sum_enclose, C, [&] {
  const auto ends = enclose({b.hi, b.lo, c.hi != 1, c.lo != 0}, a.hi, a.slack, b.slack, c.hi);
  return C{ends.lower, ends.upper, 0};
}())
"""
MARGINS = {"ball": 1 + Fraction(1, 2**10), "sum": 1 + Fraction(1, 2**6)}
MARGINS["rough"] = MARGINS["ball"]
CASES = 300


@functools.cache
def library():
    return ctypes.CDLL(cuda_host.build(SOURCE))


def call(name, *triples):
    io = (ctypes.c_double * 9)(*itertools.chain(*triples))
    getattr(library(), name)(io)
    return io[:3]


def number(rng, exponents=(0, 0, 0, 30, -500, -530, -1010)):
    return math.ldexp(
        rng.choice([-1, 1]) * rng.uniform(1, 2), rng.choice(exponents) + rng.randint(-3, 0)
    )


def operand(rng, *exponents):
    hi = number(rng, *exponents)
    lo = math.ulp(hi) * rng.uniform(-0.5, 0.5) * rng.choice([0, 1, 1])
    return hi, lo, abs(hi) * rng.random() * rng.choice([0, 0, 0, 2.0**-90, 2.0**-61, 0.3])


def ends(triple, margin=1):
    hi, lo, radius = map(Fraction, triple)
    return hi + lo - radius * margin, hi + lo + radius * margin


def assert_encloses(name, operands, truths, root=False):
    """Gives whether the operation claimed anything."""
    result = call(name, *operands)
    if not all(map(math.isfinite, result)):
        return False
    lower, upper = ends(result, MARGINS[name.partition("_")[0]])
    if root:
        lower, upper = lower * abs(lower), upper * abs(upper)
    assert all(lower <= true <= upper for true in truths), operands
    return True


def corners(function):
    return lambda a, b, c: [function(x, y) for x in ends(a) for y in ends(b)]


TRUTHS = {
    "ball_sum": corners(lambda x, y: x + y),
    "ball_product": corners(lambda x, y: x * y),
    "ball_quotient": corners(lambda x, y: x / y),
    "ball_scaled": lambda a, b, c: [x / 2**700 for x in ends(a)],
    "sum_sum": corners(lambda x, y: x + y),
    "sum_add_product": lambda a, b, c: [x + Fraction(b[0]) * Fraction(c[0]) for x in ends(a)],
    "sum_times": lambda a, b, c: [x * Fraction(b[0]) for x in ends(a)],
    "sum_three_words": lambda *all: [sum(Fraction(x) * Fraction(y) for x, y, _ in all)],
}


@pytest.mark.parametrize("name", TRUTHS)
def test_arithmetic(name):
    rng = random.Random(0)
    cases = [[operand(rng) for _ in range(3)] for _ in range(CASES)]
    # Products whose low word just underflows, and a bound that does.
    cases += [[(0, 0, 0), operand(rng, [-483]), operand(rng, [-484])] for _ in range(CASES // 5)]
    cases += [[(1.0, 0, 2.0**-1000), (2.0**-100, 0, 0), (1.0, 0, 0)]]
    assert sum(assert_encloses(name, case, TRUTHS[name](*case)) for case in cases) > CASES / 2


@pytest.mark.parametrize("name", ["ball_root", "sum_root"])
def test_roots(name):
    rng = random.Random(1)
    cases = [(abs(hi), lo, radius) for hi, lo, radius in (operand(rng) for _ in range(CASES))]
    cases.append((1.0, 3 * 2.0**-1074, 0.0))  # the correction underflows
    assert sum(assert_encloses(name, [a], ends(a), root=True) for a in cases) > CASES / 2


def test_quotients_and_spreads_of_sums():
    rng = random.Random(2)
    for _ in range(CASES):
        a, b, n = operand(rng), operand(rng), rng.choice([3, rng.randrange(1, 2**40)])
        assert assert_encloses("sum_over", [a, (n, 0, 0)], [x / n for x in ends(a)])
        spreads = [n * y - x * x for x in ends(a) for y in ends(b)]
        assert assert_encloses("sum_spread", [a, b, (n, 0, 0)], spreads)


def test_rough_balls():
    rng = random.Random(4)
    for _ in range(CASES):
        a, b = ((hi, 0, radius) for hi, _, radius in (operand(rng, [0, 30]) for _ in range(2)))
        for name in ("sum", "product", "quotient"):
            assert assert_encloses(f"rough_{name}", [a, b], TRUTHS[f"ball_{name}"](a, b, None))
        a = abs(a[0]), 0, a[2]
        assert assert_encloses("rough_root", [a], ends(a), root=True)


def test_functions_of_rough_balls():
    rng = random.Random(5)
    for _ in range(CASES):
        x, shift = rng.randrange(1, 2**40) * 2.0**-38, rng.choice([0, 2.0**-33])
        for name, t in ("exp", x - 3), ("sin", x):
            truths = [precise(name, t + side * shift) for side in (-1, 1)]
            assert assert_encloses(f"rough_{name}", [(t, 0, shift)], truths)
        assert assert_encloses("rough_log", [(x, 0, 0)], [precise("log", x)])
        assert assert_encloses("ball_sin", [(x, 0, shift)], truths)
        t, shift = x / 16, shift / 256
        truths = [precise("expm1", s) / Fraction(s) for s in (t - shift, t + shift)]
        assert assert_encloses("rough_polynomial", [(t, 0, shift)], truths)


@pytest.mark.parametrize(
    ("name", "x"),
    [("exp", 0.3465), ("exp", -40.0), ("log", 0.7072), ("log", 1.4143), ("erfc", 6.9922)],
)
def test_a_tabled_core_carries_the_radius(name, x):
    """Where its slope is steepest. No whole function passes in a radius that is tight."""
    shift = 2.0**-41
    truths = [precise(name, x + side * shift) for side in (-1, 1)]
    assert assert_encloses(f"ball_tabled_{name}", [(x, 0, shift)], truths)


@pytest.mark.parametrize(
    ("name", "ball"),
    [
        *(("exp", (x, 0, radius)) for x, radius in [(1001, 0), (-1001, 0), (1, 2.0**-38)]),
        *(("log", (x, 0, 0)) for x in (0, -1, 5e-324, 2.0**-1023, 2.0**1023, math.inf, math.nan)),
        ("log", (1, 0, 2.0**-38)),
    ],
)
def test_a_tabled_core_claims_nothing_outside_its_domain(name, ball):
    assert not assert_encloses(f"ball_tabled_{name}", [ball], [])


def test_a_wave_follows_the_low_part():
    """sin(x + 1) for a huge x, where the first order is far off."""
    x = 2.0**60
    true = precise("sin", x) * precise("cos", 1.0) + precise("cos", x) * precise("sin", 1.0)
    assert assert_encloses("ball_sin", [(x, 1.0, 0)], [true])


def test_constants_and_polynomials():
    assert assert_encloses("ball_pi", [], [precise("acos", -1.0)])
    rng = random.Random(3)
    for _ in range(CASES // 4):
        x, shift = rng.uniform(-0.34, 0.34), rng.choice([0, 2.0**-61])
        grown, x = precise("exp", x), Fraction(x)
        truths = [(grown * (1 + d + d * d / 2) - 1) / (x + d) for d in ends((0, 0, shift))]
        assert assert_encloses("ball_polynomial", [(x, 0, shift)], truths)
    assert not assert_encloses("ball_polynomial", [(0.4, 0, 0)], [])
    assert not assert_encloses("ball_polynomial", [(0.3, 0, 0.1)], [])


def test_the_interval_of_a_finished_sum():
    rng = random.Random(4)
    for _ in range(4 * CASES):
        total, _, slack = operand(rng, [0])
        alpha, beta, bias = (rng.choice([1, number(rng, [0, 8])]) for _ in range(3))
        divisor, root = rng.choice([1, rng.randrange(1, 99)]), rng.random() < 0.3
        lower, upper, _ = call(
            "sum_enclose", (total, 0, slack), (alpha, beta, bias), (divisor, root, 0)
        )
        for x in ends((total, 0, slack)) if lower == lower else ():
            true = (Fraction(alpha) * x + Fraction(beta) * Fraction(bias)) / divisor
            assert Fraction(lower) ** (1 + root) <= true <= Fraction(upper) ** (1 + root)


@pytest.mark.parametrize(("code", "dtype"), [(0, F32), (1, F64)], ids=str)
@pytest.mark.parametrize(
    ("name", "exponent"), [("sum_round", 0), *(("ball_round", e) for e in (0, 950, -1030, -130))]
)
def test_rounding_decides_only_what_both_ends_agree_on(name, exponent, code, dtype):
    """The centre is on a tie or beside it, and the radius reaches across or stops short."""
    rng, (precision, tiniest, _) = random.Random(5), FORMATS[dtype]
    unit, decisions = max(-precision, min(tiniest - exponent, -2)), 0
    for _ in range(CASES // 3):
        tie = (rng.randrange(2 ** (-unit - 1), 2**-unit) + Fraction(1, 2)) * Fraction(2) ** unit
        centre = tie + Fraction(number(rng, [-60, -90, -104])) * rng.choice([0, 1, 1])
        hi = float(centre)
        lo = float(centre - Fraction(hi))
        gap = float(abs(Fraction(hi) + Fraction(lo) - tie)) or 2.0**-150
        a = hi, lo, gap * rng.choice([0, 0.5, 1.01, 1.9])
        result, decided, _ = call(name, a, (code, exponent, 0))
        decisions += decided
        for end in ends(a) if decided else ():
            assert result == rounded(end * Fraction(2) ** exponent, dtype), a
    assert decisions > CASES / 12
