import itertools
import math
from fractions import Fraction

import pytest
import torch

import samebits
from support.oracles import float8, oracle
from support.oracles.float8 import E4M3, E5M2, E8M0
from support.oracles.oracle import BF16, F16, F32, F64, assert_same_bits, data, exact_sum, scattered

pytestmark = pytest.mark.usefixtures("on")

each_float8 = pytest.mark.parametrize("dtype", float8.FIELDS, ids=str)


def hard_numbers(dtype):
    """Each value and each midpoint, and their neighbours in every precision."""
    known = float8.sizes(dtype)
    points = [*known, *((a + b) / 2 for a, b in itertools.pairwise(known))]
    nudges = [0, *(side * 2.0**-bits for side in (-1, 1) for bits in (7, 10, 23, 24, 52))]
    sizes = [x * (1 + nudge) for x in points for nudge in nudges] + [0.0, 1e-300, 1e300, math.inf]
    return [*sizes, *(-x for x in sizes[::7]), -0.0, -math.inf, math.nan]


def assert_rounded(got, numbers, dtype):
    assert got.dtype is dtype
    want = [float8.rounded(x, dtype) for x in numbers]
    assert_same_bits(got.double().flatten(), torch.tensor(want, dtype=F64))


@each_float8
def test_a_cast_rounds_once(dtype):
    numbers = torch.tensor(hard_numbers(dtype), dtype=F64)
    for source in F64, F32, BF16, F16, E5M2:
        x = numbers.to(source).double().view(torch.int64).unique().view(F64).to(source)
        assert_rounded(x.to(dtype), x.double().tolist(), dtype)
    integers = [0, 17, 19, -465, 61439, 61440, *(3 * 2**k + i for k in (28, 60) for i in (-1, 0))]
    assert_rounded(torch.tensor(integers).to(dtype), integers, dtype)
    assert_rounded(torch.tensor(integers[:8], dtype=torch.int32).to(dtype), integers[:8], dtype)


@each_float8
def test_a_cast_from_8_bits_is_exact_or_rounds_once(dtype):
    known = float8.sizes(dtype)[:-1]
    x = torch.arange(len(known), dtype=torch.uint8).view(dtype)
    for target in F64, F32, BF16, F16:
        assert_same_bits(x.to(target), oracle.tensor(known, target))
    assert x.to(torch.int8).tolist() == [min(int(size), 127) for size in known]


@each_float8
def test_numbers_that_are_written_round_once(dtype):
    numbers = hard_numbers(dtype)
    assert_rounded(torch.tensor(numbers, dtype=dtype), numbers, dtype)
    for number in 1.0625 + 2**-40, 1.125 + 2**-40, 1.5 - 2**-40:
        written = torch.zeros(3, dtype=dtype)
        written[0] = number
        written[1:].fill_(number)
        assert_rounded(written, [number] * 3, dtype)
        assert_rounded(torch.full((2,), number, dtype=dtype), [number] * 2, dtype)
        assert_rounded(torch.scalar_tensor(number, dtype=dtype), [number], dtype)


@pytest.mark.parametrize("dtype", [dtype for dtype in float8.FIELDS if dtype is not E8M0], ids=str)
def test_abs_is_exact(dtype):
    x = torch.arange(256, dtype=torch.uint8).view(dtype)
    assert_rounded(x.abs(), [abs(number) for number in x.tolist()], dtype)


def test_overflow_can_be_told():
    x = torch.tensor([1, -1e9, math.nan]).to(E5M2)
    assert x.isinf().tolist() == [False, True, False]
    assert x.isfinite().tolist() == [True, False, False]


def test_the_gradient_of_a_cast_is_a_cast():
    x, grad = data(0, 9).requires_grad_(), data(1, 9)
    (got,) = torch.autograd.grad(x.to(E4M3).float(), x, grad)
    assert got.tolist() == [float8.rounded(g, E4M3) for g in grad.tolist()]


def exact_products(a, b, scale_a, scale_b, bias):
    rows = zip(a.double().tolist(), scale_a.expand(len(a), 1).tolist(), strict=True)
    lines = b.double().t(), scale_b.expand(1, len(bias)).t(), bias
    columns = zip(*(x.tolist() for x in lines), strict=True)
    return [
        exact_sum([(offset,), *((x, y, *s, *t) for x, y in zip(row, column, strict=True))])
        for (row, s), (column, t, offset) in itertools.product(rows, columns)
    ]


@pytest.mark.parametrize("dtype", [F32, BF16, F16, E4M3, E5M2], ids=str)
@pytest.mark.parametrize("recipe", [0, 1], ids=["whole", "lines"])
def test_a_scaled_product_is_one_exact_sum(recipe, dtype):
    a, b = data(0, 5, 33, exp=5, spread=9), data(1, 33, 6, exp=5, spread=19)
    a, b = scattered(a).to(E4M3), b.to(E5M2)
    scales = (data(2, 5, 1), data(3, 1, 6)) if recipe else (data(2, 1, 1), data(3, 1, 1))
    bias = data(4, 6, dtype=BF16)
    want = exact_products(a, b, *scales, bias)
    results = [torch._scaled_mm(a, b, *scales, bias, out_dtype=dtype, use_fast_accum=True)]
    results.append(torch._scaled_mm(a, b, *scales, bias, out=torch.empty(5, 6, dtype=dtype)))
    if hasattr(torch, "_scaled_mm_v2"):
        by_recipe = [scales[0]], [recipe], [], [scales[1]], [recipe], []
        results.append(torch._scaled_mm_v2(a, b, *by_recipe, bias, dtype))
    for got in results:
        if dtype in float8.FIELDS:
            assert_rounded(got, want, dtype)
        else:
            assert_same_bits(got, oracle.tensor(want, dtype, (5, 6)))


@pytest.mark.parametrize("divisor", [1.0, 3.0, -3.0])
def test_a_result_of_8_bits_rounds_once_on_and_beside_midpoints(divisor):
    a = torch.tensor([[16.0, n] for n in range(8)] + [[448.0, 448]]).to(E4M3)
    b, one = torch.ones(2, 3).to(E4M3), torch.ones(1, 1)
    scale, bias = torch.tensor([[abs(divisor)]]), torch.tensor([0.0, 2.0**-90, -(2.0**-90)])
    got = torch._scaled_mm(a, b, scale, one, bias, torch.tensor(divisor), E4M3)
    want = [x / Fraction(divisor) for x in exact_products(a, b, scale, one, bias)]
    assert_rounded(got, want, E4M3)
    assert got[1].float().abs().tolist() == [16, 18, 16]


def test_scales_by_block_are_not_taken_for_others():
    a, scales = torch.ones(2, 64).to(E4M3), torch.ones(2, 2).to(E8M0)
    with pytest.raises((samebits.UnsupportedOpError, RuntimeError, ValueError), match=r"[sS]cal"):
        torch._scaled_mm(a, a.t(), scales, scales, out_dtype=BF16)
