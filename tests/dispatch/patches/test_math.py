"""`math` and `**` are correctly rounded while samebits is on, and Python's own otherwise."""

import functools
import math
import operator
import random
import sys
from fractions import Fraction
from math import cos, lgamma

import mpmath
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import samebits
from support.oracles.oracle import F32, F64, rounded

RANGES = {"acosh": (1, 9), "exp2": (-9, 9), "cbrt": (0, 9)}
RANGES |= dict.fromkeys(["acos", "asin", "atanh", "log1p"], (-1, 1))
RANGES |= dict.fromkeys(["log", "log2", "log10", "gamma", "lgamma"], (0, 9))
EVERYWHERE = "asinh atan cos cosh erf erfc exp expm1 sin sinh tan tanh"
RANGES |= dict.fromkeys(EVERYWHERE.split(), (-5, 5))
RANGES |= dict.fromkeys(["pow", "atan2", "hypot"], (0, 9))
ORACLES = {"lgamma": mpmath.loggamma, "pow": mpmath.power, "exp2": functools.partial(pow, 2)}
ORACLES["log2"] = lambda x: mpmath.log(x, 2)


def correct(name, *arguments):
    with mpmath.workprec(200):
        value = (ORACLES.get(name) or getattr(mpmath, name))(*map(mpmath.mpf, arguments))
    sign, size, exponent, _ = value._mpf_
    return rounded((-1) ** sign * int(size) * Fraction(2) ** int(exponent), F64)


@functools.cache
def misrounded(name, count=20_000):
    """Arguments at which this C library and samebits disagree, and a few others."""
    rng, function = random.Random(name), getattr(math, name)
    arity = 1 + (name in ("pow", "atan2", "hypot"))
    points = [[rng.uniform(*RANGES[name]) for _ in range(arity)] for _ in range(count)]
    with samebits.stock():
        theirs = [function(*point) for point in points]
    return [p for p, y in zip(points, theirs, strict=True) if function(*p) != y][:8] + points[:8]


@pytest.mark.parametrize("name", [name for name in RANGES if hasattr(math, name)])
def test_functions_are_correctly_rounded(on, name):
    for point in misrounded(name, 2000):
        got = getattr(math, name)(*point)
        assert type(got) is float and got == correct(name, *point)


class Rate(float):
    pass


@pytest.mark.parametrize("kind", [float, Rate, np.float64])
def test_powers_are_correctly_rounded_in_every_spelling(on, kind):
    for x, y in misrounded("pow"):
        want, base = correct("pow", x, y), kind(x)
        spellings = base**y, x ** kind(y), pow(base, y), operator.ipow(base, y), base.__pow__(y)
        assert spellings == (want,) * 5
        assert type(base**y) is (np.float64 if kind is np.float64 else float)
    for n in range(2, 3000, 9):
        assert kind(0.999) ** n == correct("pow", 0.999, n) and n**-1 == 1 / n


@pytest.mark.parametrize("kind", [np.int64, np.int32])
def test_powers_with_one_of_numpys_integers(on, kind):
    for n in range(2, 3000):
        assert 0.999 ** kind(n) == 0.999**n and kind(n) ** -0.3 == n**-0.3
    assert type(0.5 ** kind(2)) is np.float64 and type(kind(3) ** 2) is kind


def test_powers_of_numpys_float32(on):
    base = np.float32(0.999)
    for y in (*range(2, 3000), 0.1, -7.3):
        with mpmath.workprec(200):
            _, size, exponent, _ = (mpmath.mpf(float(base)) ** float(np.float32(y)))._mpf_
        got = base ** np.float32(y)
        assert type(got) is np.float32
        assert got == rounded(int(size) * Fraction(2) ** int(exponent), F32)


def test_imported_names_and_hot_loops_follow_the_switch():
    # Python's lgamma is its own, and misrounds on every system.
    def loop():
        return [lgamma(i / 8) for i in range(1, 200)]

    table, theirs, want = {cos: 1}, loop(), [correct("lgamma", i / 8) for i in range(1, 200)]
    assert theirs != want
    with samebits.enabled():
        assert loop() == want and math.lgamma is lgamma and table[math.cos] == 1
        with samebits.stock():
            assert loop() == theirs
    assert loop() == theirs


def outcome(text):
    try:
        return repr(eval(text, vars(math) | {"np": np, "torch": torch, "x": -8.0, "zero": 0.0}))
    except (ArithmeticError, TypeError, ValueError) as error:
        return type(error), str(error)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_errors_and_special_values_stay_pythons():
    texts = """log(0) log(-1) log(2,1) log(1000,10) log(8,2) log2(2**2000) exp(1000) exp(-1000)
        cos(inf) cos(nan) cos('1') cos() cos(x=1) cos(10**400) sin(-zero) gamma(0) gamma(5)
        gamma(inf) lgamma(-inf) pow(x,0.5) pow(nan,0) pow(zero,-1) hypot() hypot(2,3,6)
        hypot(inf,nan) atan2(-zero,-1) cos(True-1) x**3 x**400 zero**-1 (-zero)**3 x**inf x**nan
        x**10**400 type(x**0.5) x.__pow__(2,3) x**'1' x**torch.tensor(2) exp(torch.tensor(0.0))
        exp(np.float32(0)) np.float64(2)**np.int64(3) np.float64(2)**np.ones(2)
        np.float32(x)**3 np.float32(x)**0.5 np.float32(x)**99 np.float32(-zero)**-1 np.int64(2)**-1
        np.float32(2)**1e300 np.float32(nan)**0 np.float32(2)**-149 np.float32(2)**np.int8(3)
        np.int64(3)**39 np.int32(4)**np.float32(0.5) np.int64(2)**torch.tensor(2) x**np.int64(3)"""
    theirs = list(map(outcome, texts.split()))
    with samebits.enabled():
        assert list(map(outcome, texts.split())) == theirs


def test_operands_with_methods_of_their_own_keep_their_meaning(on):
    class Exponent:
        def __rpow__(self, base):
            return 5.0

    class Masked(float):
        def __float__(self):
            return 7.0

    assert np.float64(2) ** Exponent() == 2.0 ** Exponent() == 5
    assert math.log(Masked(2), 2) == math.gamma(Masked(2)) == 1


def test_logarithms_of_long_integers_and_with_a_base(on):
    n = 3**1000
    assert n > sys.float_info.max and math.log(n) == correct("log", n)
    for (x,) in misrounded("log"):
        assert math.log(x, 7) == correct("log", x) / correct("log", 7)


def test_a_schedule_of_the_programs_own_is_correctly_rounded(on):
    points = [x for (x,) in misrounded("cos")]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: cos(points[step - 1]))
    for x in points:
        optimizer.step()
        schedule.step()
        rate = optimizer.param_groups[0]["lr"]
        assert type(rate) is float and rate == correct("cos", x)


def derivatives_of_power(base, y):
    y = y.clone().requires_grad_()
    yield torch.autograd.grad((base**y).sum(), y)[0]
    yield torch.autograd.grad(torch._foreach_pow(base, [y])[0].sum(), y)[0]
    yield torch.func.vmap(torch.func.grad(lambda y: base**y))(y.detach())
    with forward_ad.dual_level():
        yield forward_ad.unpack_dual(base ** forward_ad.make_dual(y, torch.ones_like(y))).tangent


def test_the_derivative_of_a_numbers_power_has_the_correct_logarithm(on):
    for (base,) in misrounded("log", 40_000)[:3]:
        for got in derivatives_of_power(base, torch.zeros(2, dtype=F64)):
            assert got.tolist() == [correct("log", base)] * 2


def test_in_float32_a_logarithm_beside_a_tie_is_avoided(on):
    base = math.exp(1 + 2.0**-24)
    single = rounded(base, F32)
    assert (base ** torch.ones(1, requires_grad=True)).item() == single
    for got in derivatives_of_power(base, torch.zeros(1)):
        assert got.item() == rounded(correct("log", single), F32)
