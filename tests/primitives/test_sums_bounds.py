"""Results steered to within 2^-125 of a rounding boundary, on either side of it.

An estimate then falls on the wrong side as often as not, so these tests fail if any radius is less
than the error that really occurred. Random inputs almost never come so close.
"""

import functools
import math
from fractions import Fraction

import pytest
import torch

from samebits.primitives import sums
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import row_sum
from support.oracles import exact_sums, oracle
from support.oracles.exact_sums import sum_of_products, threads
from support.oracles.oracle import F32, F64, FORMATS, assert_same_bits

ROWS, SPARE = 32, 7
DTYPES = [(F32, F32), (F32, F64), (F64, F64), (F64, F32)]


def near_boundary(value, dtype, side):
    """Just above or below the first boundary past a positive value."""
    start = oracle.rounded(value, dtype)
    ulp = Fraction(2) ** (math.frexp(start)[1] - FORMATS[dtype][0])
    return (Fraction(start) + ulp / 2) * (1 + Fraction(side, 2**125))


def steer(rows, measure, dtype, to, root=False):
    """Appends terms to each row that take `measure(row)`, or its root, next to a boundary.

    Returns the rows and the rounded results. Each new term is a step of Newton's method.
    """
    steered, results = [], []
    for number, start in enumerate(rows):
        row = start + [0.0] * SPARE
        value, side = measure(row), (-1) ** number
        if root:
            target = near_boundary(Fraction(oracle.rounded_root(value, F64)), to, side) ** 2
        else:
            target = near_boundary(abs(value), to, side) * (1 if value > 0 else -1)
        probe = 2.0**-200
        for i in range(len(start), len(row)):
            gap = target - value
            row[i] = probe
            change = measure(row) - value
            row[i] = -probe
            if measure(row) - value == change:  # a sum of squares can only grow
                row[i] = oracle.rounded(Fraction(math.sqrt(gap) * (1 - 2.0**-22)), dtype)
            else:
                row[i] = oracle.rounded(gap * Fraction(probe) / change, dtype)
            value = measure(row)
        assert abs(value / target - 1) < 2.0**-126
        steered.append(row)
        results.append((oracle.rounded_root if root else oracle.rounded)(value, to))
    return torch.tensor(steered, dtype=dtype), torch.tensor(results, dtype=to)


def noise(length, dtype, spread=40):
    return oracle.data(length, ROWS, length, dtype=dtype, exp=8, spread=spread).tolist()


def total(row):
    return sum_of_products(row, [1.0] * len(row))


def both_layouts(x):
    return x, x.T.contiguous().T


@functools.cache
def reductions(dtype, to):
    def variance(row, correction):
        spread = sum_of_products(row, row) - total(row) ** 2 / len(row)
        return spread / (len(row) - Fraction(correction))

    found = []

    def add(call, rows, measure, root=False):
        found.append((call, *steer(rows, measure, dtype, to, root)))

    for rows in (noise(1, dtype, 0), noise(20, dtype, 70)):
        for n in (1, 37):
            add(functools.partial(sums.total, divisor=n), rows, lambda row, n=n: total(row) / n)
        add(functools.partial(sums.norm, order=2), rows, lambda x: sum_of_products(x, x), True)
    for correction, root in [(1, False), (0.1, False), (1, True)]:
        call = functools.partial(sums.variance, correction=correction, root=root)
        rows = [[abs(x) for x in row] for row in noise(12, dtype)]
        add(call, rows, functools.partial(variance, correction=correction), root)
    return found


@pytest.mark.parametrize(("dtype", "to"), DTYPES, ids=str)
def test_reductions(tier, dtype, to):
    for call, x, want in reductions(dtype, to):
        for view in both_layouts(x):
            assert_same_bits(call(view, [1], dtype=to), want)


@pytest.mark.parametrize(("dtype", "to"), DTYPES, ids=str)
def test_scans_and_scatters(tier, dtype, to):
    _, x, want = reductions(dtype, to)[3]
    assert_same_bits(sums.running_total(x, 1, dtype=to)[:, -1], want)
    assert_same_bits(torch.stack([sums.running_total(row, 0, dtype=to)[-1] for row in x]), want)
    index = torch.arange(ROWS).repeat_interleave(x.shape[1])
    assert_same_bits(sums.scatter_total(torch.zeros(ROWS, dtype=to), 0, index, x.flatten()), want)
    base, index = torch.zeros(ROWS, 1, dtype=to), torch.zeros(x.shape[1], dtype=torch.int64)
    assert_same_bits(sums.scatter_total(base, 1, index, x)[:, 0], want)


def assert_products(a, column, want, **options):
    """Each row of a times the column, in the kernels for tiles, few rows and single sums."""
    b = column[:, None].repeat(1, 17)
    for rows in (ROWS, 8, 2):
        for x, y in zip(both_layouts(a[:rows]), both_layouts(b), strict=True):
            got = sums.dot(x[:, :, None], y, [1], dtype=want.dtype, **options)
            assert_same_bits(got, want[:rows, None].expand(rows, 17))
    for x in both_layouts(a):
        assert_same_bits(sums.dot(x, column, [1], dtype=want.dtype, **options), want)


@functools.cache
def products(dtype, to):
    found = []
    for length, spread in [(1, 0), (28, 30)]:
        column = oracle.data(7, length, dtype=dtype).tolist() + [1.0] * SPARE
        for alpha, beta, divisor in [(1.0, 0.0, 1), (0.7, 1.0, 1), (-1.9, 1e5 / 3, 49)]:

            def measure(row, column=column, scales=(alpha, beta, divisor)):
                return exact_sums.finished(sum_of_products(row, column), 3.0, *scales)

            a, want = steer(noise(length, dtype, spread), measure, dtype, to)
            options = {"bias": torch.tensor(3.0), "alpha": alpha, "beta": beta, "divisor": divisor}
            found.append((a, torch.tensor(column, dtype=dtype), want, options))
    return found


@pytest.mark.parametrize(("dtype", "to"), DTYPES, ids=str)
def test_products_with_every_finish(tier, dtype, to):
    for a, column, want, options in products(dtype, to):
        assert_products(a, column, want, **options)


def assert_steered_products(row, column, dtype):
    column = column + [2.0**-12 if dtype == F32 else 2.0**-26] * SPARE
    a, want = steer([row] * 2, lambda row: sum_of_products(row, column), dtype, dtype)
    a, column = a.repeat(ROWS // 2, 1), torch.tensor(column, dtype=dtype)
    assert_products(a, column, want.repeat(ROWS // 2))


@pytest.mark.parametrize("large", [1, 16])
@pytest.mark.parametrize("length", [45, 230, 1000])
def test_the_worst_case_of_tier_one(kernels, large, length):
    """The factors are parallel, and every addition loses almost half a unit, in one direction."""
    row = [1.0] * large + [2.0**-26.5 * 0.999] * length
    row = torch.tensor(row).tolist()
    assert_steered_products(row, row, F32)


@functools.cache
def lossy_sums(large, steps):
    row = torch.tensor([1.0] * large + [2.0**-53 * 0.999] * (large * steps)).tolist()
    x, want = steer([row] * 2, total, F32, F32)
    return x.repeat(4, 1), want.repeat(4)


@pytest.mark.parametrize("large", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize("steps", [55, 120])
def test_the_worst_case_of_a_sum(kernels, large, steps):
    """Each accumulator starts with a one, and then loses almost half a unit at every step."""
    x, want = lossy_sums(large, steps)
    for view in both_layouts(x):
        assert_same_bits(sums.total(view, [1]), want)
    assert_same_bits(sums.total(x[0], [0]), want[0])
    assert_same_bits(Formula(row_sum)(x, dim=1)[:, 0], want)
    every, starts = torch.arange(x.numel()), torch.arange(len(x) + 1) * x.shape[1]
    assert_same_bits(sums.segment_total(x.flatten(), starts, every, None), want)
    lines, ones = x.repeat(4, 1).T.contiguous(), torch.ones(x.shape[1], 1)
    assert_same_bits(sums.dot(lines, ones.expand(-1, 32).contiguous(), [0]), want.repeat(4))


@pytest.mark.parametrize("multiplies", [False, True])
def test_the_worst_case_of_float64_low_words(kernels, multiplies):
    """Each term goes whole into its lane's low word, which loses almost half a unit of its own."""
    row = [1.0] * 8 + [2.0**-56 * (1 + 7 * 2.0 ** ((k // 4).bit_length() - 57)) for k in range(500)]
    x, want = steer([row] * 2, total, F64, F64)
    got = sums.dot(x, torch.ones_like(x), [1]) if multiplies else sums.total(x, [1])
    assert_same_bits(got, want)


def test_float64_products_whose_errors_underflow(kernels):
    a, b = (torch.full((2, 64), x, dtype=F64) for x in (1.25 * 2.0**-537, 2.0**-537))
    assert_same_bits(sums.dot(a, b, [1]), torch.full((2,), 80 * 2.0**-1074, dtype=F64))


@functools.cache
def deep_cancellations():
    huge = oracle.data(2, 20, dtype=F64, exp=80, spread=120).tolist()
    factors = oracle.data(3, 24, dtype=F64).tolist()
    column = factors + [-x for x in factors[:3:-1]] + [1.0] * SPARE
    rows = [row + huge + huge[::-1] for row in noise(4, F64)]
    a, want = steer(rows, lambda row: sum_of_products(row, column), F64, F64)
    return a, torch.tensor(column, dtype=F64), want


def test_the_third_word(tier):
    """Terms 2^70 times the result cancel, so even three words err by more than the gap."""
    assert_products(*deep_cancellations())


def test_the_worst_case_of_tier_two_in_tiles(kernels):
    """Each term goes whole into the low word, which then loses almost half a unit of its own."""
    small = 2.0**-25
    row = [1.0] + [small * (1 + 7 * 2.0 ** (k.bit_length() - 57)) for k in range(1, 240)]
    assert_steered_products(row, [1.0] + [small] * 239, F64)


@pytest.mark.parametrize("count", [1, 3])
def test_the_low_word_of_a_long_sum(kernels, count):
    """Whole blocks of terms are lost beside the first, far more than any one block's bound."""
    x = torch.full((8, 1 << 19), 2.0**-63)
    x[:, :3] = torch.tensor([1, 2.0**-24, -3 * 2.0**-46])
    with threads(count):
        for view in (x, x[:1], x.T.contiguous().T):
            assert (sums.total(view, [1]) == 1 + 2.0**-23).all()


@pytest.mark.parametrize("scale", [2.0**-500, 2.0**-530, 2.0**-545], ids=["low", "high", "all"])
@pytest.mark.parametrize("lopsided", [1.0, 2.0**100], ids=["even", "lopsided"])
def test_words_of_products_that_underflow(tier, scale, lopsided):
    a = oracle.data(0, ROWS, 40, dtype=F64, exp=8, spread=8) * (scale / lopsided)
    column = oracle.data(1, 40, dtype=F64, exp=8, spread=8) * (scale * lopsided)
    assert_products(a, column, exact_sums.dot(a, column, [1]))


def test_a_quotient_is_not_rounded_twice(tier):
    """In double, each quotient would round to a boundary of float32 that it only comes close to."""
    divisor = 2**31 - 1
    x = [float((1 + Fraction(k, 2**24)) * divisor) for k in range(1, 2 * ROWS, 2)]
    x = torch.tensor(x, dtype=F64)
    want = exact_sums.total(x, [], divisor=divisor, dtype=F32)
    assert_same_bits(sums.total(x, [], divisor=divisor, dtype=F32), want)
