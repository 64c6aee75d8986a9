import functools
import math
from fractions import Fraction

import pytest
import torch

from samebits.primitives import cpu, sums
from support.oracles import exact_sums, oracle
from support.oracles.exact_sums import KINDS, groups, sum_of_products, threads, values
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits

LAYOUTS = [((9, 37), [1]), ((70, 11), [0]), ((21, 2), [-1]), ((3, 5, 7), [0, 2]), ((150,), [0])]


def norm(x, dims, order, dtype):
    rows, shape = groups(x, dims)
    if order == 1:
        return exact_sums.total(x.abs(), dims, dtype=dtype)
    roots = [oracle.rounded_root(sum_of_products(row, row), dtype) for row in rows]
    return oracle.tensor(roots, dtype, shape)


def variance(x, dims, correction, root, dtype):
    rows, shape = groups(x, dims)

    def one(row):
        if not row or not all(map(math.isfinite, row)):
            return math.nan
        mean = sum(map(Fraction, row)) / len(row)
        squares = sum((Fraction(v) - mean) ** 2 for v in row)
        value = exact_sums.finished(squares, divisor=max(0, len(row) - Fraction(correction)))
        return oracle.rounded_root(value, dtype) if root else value

    return oracle.tensor(map(one, rows), dtype, shape)


@functools.cache
def cases(kind, dtype):
    """Calls that take an input, each with that input and the right answer."""
    found = []
    for seed, (shape, dims) in enumerate(LAYOUTS):
        x = values(kind, seed, *shape, dtype=dtype)
        other = FLOATS[seed % 4]

        def add(function, *arguments, want, x=x, dims=dims, **options):
            found.append((lambda x: function(x, dims, *arguments, **options), x, want))

        add(sums.total, want=exact_sums.total(x, dims))
        add(sums.total, dtype=other, want=exact_sums.total(x, dims, dtype=other))
        for divisor in (2, 37):
            add(sums.total, divisor=divisor, want=exact_sums.total(x, dims, divisor=divisor))
        add(sums.norm, 1, want=norm(x, dims, 1, dtype))
        add(sums.norm, 2, want=norm(x, dims, 2, dtype))
        add(sums.norm, 2, dtype=other, want=norm(x, dims, 2, other))
        add(sums.variance, 1, want=variance(x, dims, 1, False, dtype))
        add(sums.variance, 0.1, root=True, dtype=other, want=variance(x, dims, 0.1, True, other))
    return found


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_reductions_are_exact_in_any_layout(tier, kind, dtype):
    for call, x, want in cases(kind, dtype):
        assert_same_bits(call(x), want)
        assert_same_bits(call(oracle.scattered(x)), want)


@pytest.mark.parametrize("dtype", [F32, F64, BF16], ids=str)
def test_every_length_and_alignment(kernels, dtype):
    room = values("plain", 0, 5, 80, dtype=dtype)
    for length in range(70):
        x = torch.full_like(room, math.nan)[:, 3 : 3 + length].copy_(room[:, :length])
        assert_same_bits(sums.total(x, [1]), exact_sums.total(x, [1]))
        assert_same_bits(sums.total(x, [0]), exact_sums.total(x, [0]))


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("shape", [(1, 100_000), (5, 20_000), (700, 300)])
def test_long_sums_that_cancel(tier, shape, count):
    x = oracle.data(1, *shape, exp=30, spread=60)
    left = oracle.data(2, shape[0], 1, exp=-40)
    x = torch.cat([x, left, -x.flip(1)], 1)
    with threads(count):
        assert_same_bits(sums.total(x, [1]), left[:, 0])
        assert_same_bits(sums.total(x.T.contiguous(), [0]), left[:, 0])


@pytest.mark.parametrize("length", [16, 100, 500, 3000])
def test_errors_that_all_point_one_way_cross_a_boundary(kernels, length):
    """Each small term is lost beside a large one, and together they carry the sum past a tie."""
    small = 2.0**-53
    for large in (1, 4, 16, 32):
        row = [1.0] * large + [large * 2.0**-24, -small * length * 0.75] + [small] * length
        x = torch.tensor([row] * 8)
        want = exact_sums.total(x[0], [0])
        assert want > large
        assert_same_bits(sums.total(x[0], [0]), want)
        assert_same_bits(sums.total(x, [1]), want.expand(8))
        assert_same_bits(sums.total(x.T.contiguous(), [0]), want.expand(8))


def test_more_terms_than_the_long_accumulator_takes_between_carries(tier):
    x = torch.tensor(2.0**53 - 1, dtype=F64).expand(1_100_000)
    want = oracle.tensor([Fraction(2**53 - 1) * len(x)], F64, ())
    assert_same_bits(sums.total(x, [0]), want)


def test_zeros_and_the_ends_of_the_range(tier):
    most, least = torch.finfo(F64).max, 2.0**-1074
    for row, divisor, want in [
        ([-0.0, -0.0], 1, 0.0),
        ([-least], 3, -0.0),
        ([-least], 2, -0.0),
        ([3 * least], 2, 2 * least),
        ([most, most, -most], 1, most),
        ([most, most], 2, most),
        ([most, 2.0**970], 1, math.inf),
        ([most, 2.0**970, -least], 1, most),
        ([], 0, math.nan),
        ([-1.0], 0, -math.inf),
        ([2.0**62], 2**62 + 257, 1 - 2.0**-53),
    ]:
        got = sums.total(torch.tensor(row, dtype=F64), [0], divisor=divisor)
        assert_same_bits(got, torch.tensor(want, dtype=F64))


def test_a_root_on_a_tie_goes_to_even(tier):
    x = torch.tensor([[2049.0, 0], [3 * 411, 4 * 411], [2049, 2.0**-100]])
    assert sums.norm(x, [1], 2, dtype=F16).tolist() == [2048, 2056, 2050]


def test_variance_without_freedom_or_spread(tier):
    x = torch.tensor([[1.0, 2.0], [1e30, 1e30]])
    assert_same_bits(sums.variance(x, [1], 2), torch.tensor([math.inf, math.nan]))
    assert_same_bits(sums.variance(x, [1], math.inf), torch.tensor([math.inf, math.nan]))
    assert_same_bits(sums.variance(x, [1], 0, root=True), torch.tensor([0.5, 0.0]))
    assert sums.variance(torch.zeros(0), [0], 0).isnan()


def test_shapes():
    x = values("plain", 0, 2, 3, 4, dtype=F32)
    assert sums.total(x, (0, -1), keepdim=True).shape == (1, 3, 1)
    assert_same_bits(sums.total(x, []), x + 0)
    assert_same_bits(sums.total(x[0, 0, 0], [-1], keepdim=True), x[0, 0, 0])
    assert_same_bits(sums.total(x[:, :0], [1]), torch.zeros(2, 4))
    assert sums.total(x[:, :0], [0]).shape == (0, 4)
    divisor = torch.tensor([[0], [7]])
    want = exact_sums.total(x, [1], divisor=divisor)
    assert_same_bits(sums.total(x, [1], divisor=divisor), want)
    assert_same_bits(sums.total(x, [1], keepdim=True, divisor=divisor[:, None]), want[:, None])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ties_and_constants_do_not_need_the_last_tier(kernels, dtype):
    x = values("plain", 0, 500, 2, dtype=dtype)
    cpu.native.take_tier_counts()
    sums.total(x, [1], divisor=2)
    sums.total(torch.cat([x, -x]), [0])
    sums.variance(torch.full((3, 100), 0.75, dtype=dtype), [1], 1, root=True)
    outputs, _, to_third = cpu.native.take_tier_counts()
    assert (outputs, to_third) == (505, 0)


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (IndexError, lambda x: sums.total(x, [2])),
        (IndexError, lambda x: sums.total(x, [-3])),
        (IndexError, lambda x: sums.total(x[0, 0], [1])),
        (RuntimeError, lambda x: sums.total(x, [1, -1])),
        (TypeError, lambda x: sums.total(x, [0.5])),
        (RuntimeError, lambda x: sums.total(x.long(), [0])),
        (RuntimeError, lambda x: sums.total(x, [0], dtype=torch.int32)),
        (RuntimeError, lambda x: sums.total(x, [0], divisor=-1)),
        (RuntimeError, lambda x: sums.total(x, [0], divisor=torch.tensor([1, -1, 1]))),
        (RuntimeError, lambda x: sums.total(x, [0], divisor=torch.tensor([1, 1]))),
        (RuntimeError, lambda x: sums.total(x, [0], divisor=torch.ones(3))),
        (RuntimeError, lambda x: sums.norm(x, [0], 3)),
        (RuntimeError, lambda x: sums.variance(x, [0], math.nan)),
    ],
)
def test_bad_input(error, call):
    with pytest.raises(error):
        call(torch.ones(2, 3))
