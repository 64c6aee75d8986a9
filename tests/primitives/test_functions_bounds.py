"""Each tier's true error is within the bound that it claims, and the tables are current."""

import functools
import math
import random
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import gmpy2
import pytest

from samebits.primitives import cpu
from samebits.primitives.cpu import mpfr
from support.inputs.hard_cases import weak_spots
from support.oracles.function_oracle import ACTIVATIONS, BINARY, NATIVE, arguments, precise
from support.oracles.oracle import F32, F64, data

ROOT = Path(__file__).parents[2]

# Tier 2 clamps larger arguments, whose results round alike.
CLAMPS = {"expm1": 50, "tanh": 30, "sigmoid": 50, "erf": 7, "erfc": 7, "sinh": 750, "cosh": 750}


@functools.cache
def points(name, dtype):
    """(x, y, true value), where that is finite and not zero."""
    rows = list(zip(*(t.tolist() for t in arguments(name, dtype, 40, seed=1)), strict=True))
    rows += weak_spots(name, dtype, 35 if dtype == F64 else 130)
    values = ((row[0], row[-1], precise(name, *row)) for row in rows)
    return [point for point in values if isinstance(point[2], Fraction)]


@pytest.mark.parametrize("name", NATIVE + BINARY)
def test_estimates_are_within_their_error(name, kernels):
    shares = []
    for x, y, true in points(name, F32):
        value, error = cpu.native.estimate_function(name, x, y)
        assert error < 2.0**-25  # which the rounding to 16 bits relies on
        if 2.0**-151 < abs(true) < 2.0**129 and not math.isnan(value):
            shares.append(abs(Fraction(value) / true - 1) / error)
    assert len(shares) > 50
    assert max(shares) < 1


def widths_of_balls(name, tier, cases):
    """Checks that each ball holds the true value, and gives their relative radii, sorted."""
    widths = []
    for x, y, true in cases:
        hi, lo, radius, exponent = cpu.native.enclose_function(name, x, y, tier)
        in_range = 2**1100 > abs(true) > Fraction(1, 2**1100) and abs(x) <= CLAMPS.get(
            name, math.inf
        )
        if in_range and 0 < radius < math.inf:
            centre = Fraction(hi) + Fraction(lo)
            error = abs(true / Fraction(2) ** int(exponent) - centre)
            assert error <= Fraction(radius) + abs(centre) / 2**198, (
                x,
                y,
            )  # the oracle's own error
            widths.append(radius / abs(hi) if hi else math.inf)
    assert len(widths) > 50
    return sorted(widths)


@pytest.mark.parametrize("name", NATIVE + BINARY)
def test_balls_hold_the_true_value_and_are_small(name, kernels):
    widths = widths_of_balls(name, 2, points(name, F64))
    assert widths[len(widths) * 3 // 4] < 2.0**-68


@pytest.mark.parametrize("name", NATIVE + BINARY)
def test_the_first_tier_of_float64_holds_the_true_value(name, kernels):
    widths = widths_of_balls(name, 1, points(name, F64))
    assert widths[len(widths) // 2] < 2.0**-60


@functools.cache
def table_points(name):
    """On the steps of the tables, where the linear terms of a radius rule, and midway between."""
    rng = random.Random(0)
    steps = [
        (rng.randrange(-size, size) + offset) / 128
        for size in (256, 2**16, *[2**29] * (name in ("sin", "cos")))
        for offset in (0, 0.499)
        for _ in range(128)
    ]
    row_at = {
        "exp": lambda t: (t * math.log(2),),
        "log": lambda t: (2**t,),
        "log1p": lambda _: (rng.uniform(-1, 1) * 2.0**-50,),
        "erfc": lambda t: (abs(t) * 2 % 7,),
        "gelu": lambda t: (-(abs(t) * 2 % 7) * math.sqrt(2),),
        "pow": lambda _: (1 + rng.random() / 64, rng.uniform(0, 40000)),
    }.get(name, lambda t: (t * math.pi,))
    rows = map(row_at, steps)
    return [(row[0], row[-1], precise(name, *row)) for row in rows if row[0] not in (0, 1)]


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "sin", "cos", "erfc", "gelu", "pow"])
def test_the_cores_with_tables(name, kernels):
    widths_of_balls(name, 1, table_points(name))


@pytest.mark.parametrize("x", [5e-324, 2.0**-1023, 2.0**-1001, 2.0**1001, 2.0**1023, 1.7e308])
def test_a_power_does_not_saturate_early_beyond_the_logarithms_table(x, kernels):
    for logarithm in (-744.3, 709.7):
        hi, _, radius, _ = cpu.native.enclose_function("pow", x, logarithm / math.log(x), 1)
        assert radius != 0, hi


def test_a_whole_power_that_underflows_is_not_called_exact(kernels):
    """The square is just above half the smallest subnormal, or its low part is lost."""
    for x in (math.sqrt(2) * 2.0**-538, (1 + 2.0**-30) * 2.0**-520):
        hi, lo, radius, _ = cpu.native.enclose_function("pow", x, 2.0, 1)
        assert abs(Fraction(x) ** 2 - Fraction(hi) - Fraction(lo)) <= radius


@pytest.mark.parametrize("name", [*ACTIVATIONS, "erfinv"])
def test_the_last_tier_bounds_composites_from_both_sides(name):
    bound, _ = mpfr._COMPOSITES[name]
    modes = gmpy2.RoundDown, gmpy2.RoundUp
    down, up = (gmpy2.context(precision=60, round=mode) for mode in modes)
    for x in data(6, 100, dtype=F64, exp=0 if name == "erfinv" else 4, spread=5).tolist():
        lower, upper = (
            Fraction(*map(int, bound(x, *way).as_integer_ratio()))
            for way in [(down, up), (up, down)]
        )
        assert lower < precise(name, x) < upper


@pytest.mark.parametrize(
    ("tool", "folder"),
    [("function_tables", "arithmetic/functions"), ("cpu_function_tables", "cpu/functions")],
)
def test_the_generator_prints_the_committed_tables(tool, folder):
    command = [sys.executable, ROOT / f"tools/{tool}.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed == (ROOT / f"csrc/{folder}/tables.h").read_text()
