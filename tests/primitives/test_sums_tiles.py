"""Products large enough for several tiles, blocks and threads."""

import functools
import math
import random

import pytest
import torch

from samebits.primitives import cpu, sums
from support.oracles import exact_sums, oracle
from support.oracles.exact_sums import threads, values
from support.oracles.oracle import BF16, F16, F32, F64, assert_same_bits


def transposes(a, b):
    return [(x, y) for x in (a, a.T.contiguous().T) for y in (b, b.T.contiguous().T)]


@functools.cache
def integer_product(m, k, n):
    a, b = oracle.data(0, m, k, exp=20).long(), oracle.data(1, k, n, exp=20).long()
    bias = oracle.data(2, m, n, exp=40).long()
    return a, b, bias, a @ b + bias


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("size", [(101, 301, 37), (1063, 7, 590), (9, 611, 1069), (1, 1100, 530)])
def test_edges_of_tiles_and_blocks(kernels, size, count, dtype):
    a, b, bias, want = (x.double() for x in integer_product(*size))
    with threads(count):
        for x, y in transposes(a.to(dtype), b.to(dtype)):
            assert_same_bits(sums.matmul(x, y, bias=bias.to(dtype)), want.to(dtype))


def hard_product(name, dtype):
    size = 300
    data, other = (values("plain", seed, size, size, dtype=dtype) for seed in (0, 1))
    if name == "orthogonal":
        q = torch.linalg.qr(data.double())[0].to(dtype)
        return q.T[:40], q[:, :50]
    a, b = {
        "plain": (data, other),
        "mask": ((data > 0).to(dtype), other),
        "identity": (torch.eye(size, dtype=dtype),) * 2,
        "disjoint": (data.tril(), other.tril()),
        "infinite": (data.abs() / (data.abs() > 0.001), other.abs()),
        "nan": (data.masked_fill(data > 0.99, math.nan), other),
    }[name]
    return a[:40], b[:, :50]


@pytest.mark.parametrize("dtype", [F32, F64, BF16, F16], ids=str)
@pytest.mark.parametrize(
    "name", ["plain", "orthogonal", "mask", "identity", "disjoint", "infinite", "nan"]
)
def test_hard_but_ordinary_products(kernels, name, dtype):
    a, b = hard_product(name, dtype)
    cpu.native.take_tier_counts()
    got = sums.matmul(a, b)
    outputs, to_second, to_third = cpu.native.take_tier_counts()
    assert outputs == got.numel()
    if dtype != F64:
        assert to_third == 0
        assert to_second < outputs / 20 or name in ("orthogonal", "disjoint")
    rng = random.Random(0)
    for i, j in [(rng.randrange(40), rng.randrange(50)) for _ in range(20)]:
        assert_same_bits(got[i, j], exact_sums.dot(a[i], b[:, j], [0]))
    cpu.native.set_first_tier(3)
    try:
        assert_same_bits(got, sums.matmul(a, b))
    finally:
        cpu.native.set_first_tier(1)


@pytest.mark.parametrize("length", [40, 280, 1000])
def test_errors_that_all_point_one_way_cross_a_boundary(tier, length):
    """The factors are parallel, so the norms are as tight a bound as they can be."""
    small = 2.0**-27
    row = [1.0, 2.0**-12, -small * (length * 3 // 4)] + [small] * length
    column = [1.0, 2.0**-12, small] + [small] * length
    a, b = torch.tensor([row] * 13), torch.tensor([column] * 17).T
    for x, y in transposes(a, b) + transposes(a[:1], b) + transposes(a[:3], b[:, :1]):
        assert (sums.matmul(x, y) == 1 + 2.0**-23).all()


@pytest.mark.parametrize("bit", [51, 52, 53, 54, 55])
def test_a_sum_is_called_exact_only_if_its_last_bit_fits(kernels, bit):
    row = torch.tensor([1.0, 2.0**-12, 2.0 ** -(bit // 2)])
    column = torch.tensor([1.0, 2.0**-12, 2.0 ** -(bit - bit // 2)])
    assert (sums.matmul(row.expand(24, 3).clone(), column.repeat(24, 1).T) == 1 + 2.0**-23).all()


@pytest.mark.parametrize("bit", range(92, 104))
def test_a_low_word_is_called_exact_only_if_its_last_bit_fits(kernels, bit):
    """The low word gathers 184 terms of 2^-50, beside which the one that breaks a tie is lost."""
    start = [1.0] + [2.0**-25] * 184
    row = torch.tensor([*start, 2.0**-26, 2.0 ** -(bit // 2)], dtype=F64)
    column = torch.tensor([*start, 2.0**-27, 2.0 ** -(bit - bit // 2)], dtype=F64)
    want = 1 + 184 * 2.0**-50 + 2.0**-52
    assert (sums.matmul(row.repeat(24, 1), column.repeat(24, 1).T) == want).all()


@pytest.mark.parametrize("bit", range(96, 116, 2))
def test_float64_next_to_a_tie(kernels, bit):
    """Large terms that cancel leave errors in the low word, beside which the last term is lost."""
    noise = values("plain", bit, 100, dtype=F64) / 16
    for sign, want in [(1, 1 + 2.0**-52), (-1, 1.0)]:
        small = [1, 2.0**-26, 2.0 ** -(bit // 2)], [1, 2.0**-27, sign * 2.0 ** -(bit // 2)]
        row = torch.cat([noise, torch.tensor(small[0], dtype=F64), noise])
        column = torch.cat([noise, torch.tensor(small[1], dtype=F64), -noise])
        assert (sums.matmul(row.repeat(9, 1), column.repeat(9, 1).T) == want).all()


@pytest.mark.parametrize("dtype", [F32, BF16, F16], ids=str)
@pytest.mark.parametrize("rows", range(1, 10))
def test_few_rows_times_a_matrix(kernels, rows, dtype):
    a = oracle.data(0, 2, rows, 555, exp=7).long()
    b = oracle.data(1, 2, 555, 83, exp=7).long()
    want = (a @ b).to(F32)
    with threads(1 + rows % 3):
        for y in (b.to(dtype), b.to(dtype).mT.contiguous().mT):
            assert_same_bits(sums.matmul(a.float(), y), want)
            assert_same_bits(sums.matmul(y.mT, a.to(dtype).mT, dtype=F32), want.mT)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("count", [1, 8, 9, 20])
def test_lines_with_many_factors_that_are_not_finite(kernels, dtype, count):
    """The last of them decides, unless it is absent."""
    a, b = (values("plain", seed, 24, 24, dtype=dtype).abs() + 1 for seed in (0, 1))
    a[::5, :count] = b[:count, ::2] = math.inf
    b[count, ::4], b[count, 1::4], a[10, count] = -math.inf, math.nan, -math.inf
    present = torch.ones(24, 24, dtype=torch.bool).tril()
    bias = torch.tensor([1, -math.inf, math.inf]).repeat(8)
    for left, options in [
        (a, {}),
        (a, {"alpha": -2.0, "bias": bias}),
        (a.masked_fill(~present, 0), {"present": present}),
        (a.masked_fill(present, 0), {"present": ~present}),
    ]:
        assert_same_bits(sums.matmul(left, b, **options), exact_sums.matmul(left, b, **options))


def test_masks_and_special_values_stay_out_of_the_last_tier(kernels):
    a, b = (values("plain", seed, 20, 20, dtype=F64) for seed in (0, 1))
    present = torch.ones(20, 20, dtype=torch.bool).tril()
    for left, right, options in [
        (a, b, {"bias": torch.zeros_like(a).masked_fill(~present, -math.inf), "beta": 0.5}),
        (a, b, {"alpha": 0.0}),
        (a.index_fill(1, torch.tensor([7]), math.inf), b, {}),
        (a.tril().float(), b.float() * math.nan, {"present": present}),
    ]:
        cpu.native.take_tier_counts()
        got = sums.matmul(left, right, **options)
        assert cpu.native.take_tier_counts()[2] == 0
        assert_same_bits(got, exact_sums.matmul(left, right, **options))


@pytest.mark.parametrize("alpha", [1.0, -0.7])
def test_float64_residuals(tier, alpha):
    a, b = values("plain", 0, 9, 70, dtype=F64), values("plain", 1, 70, 9, dtype=F64)
    options = {"alpha": alpha, "bias": sums.matmul(a, b, alpha=alpha), "beta": -1.0}
    assert_same_bits(sums.matmul(a, b, **options), exact_sums.matmul(a, b, **options))
