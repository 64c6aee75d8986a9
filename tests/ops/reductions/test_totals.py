"""Sums, variances, norms and scans."""

import itertools
import math
from fractions import Fraction

import mpmath
import pytest
import torch
from torch.linalg import vector_norm

import samebits
from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    rounded,
    rounded_root,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")

INF, NAN = math.inf, math.nan


def variance(values, correction=1):
    mean = sum(values) / len(values)
    return sum((v - mean) ** 2 for v in values) / (len(values) - correction)


EXACT = {
    "sum": (torch.sum, lambda v, dtype: sum(v)),
    "nansum": (torch.nansum, lambda v, dtype: sum(v)),
    "mean": (torch.mean, lambda v, dtype: sum(v) / len(v)),
    "var": (torch.var, lambda v, dtype: variance(v)),
    "std": (torch.std, lambda v, dtype: rounded_root(variance(v), dtype)),
    "var_mean": (
        lambda x, d: torch.var_mean(x, d, correction=0.5)[0],
        lambda v, dtype: variance(v, Fraction(1, 2)),
    ),
    "std_mean": (lambda x, d: torch.std_mean(x, d)[1], lambda v, dtype: sum(v) / len(v)),
    "norm1": (lambda x, d: vector_norm(x, 1, d), lambda v, dtype: sum(map(abs, v))),
    "norm2": (
        lambda x, d: torch.ops.aten.norm(x, 2, d),
        lambda v, dtype: rounded_root(sum(t * t for t in v), dtype),
    ),
    "largest": (lambda x, d: vector_norm(x, INF, d), lambda v, dtype: max(map(abs, v))),
    "smallest": (lambda x, d: vector_norm(x, -INF, d), lambda v, dtype: min(map(abs, v))),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_exact_reductions(name, dtype):
    op, oracle = EXACT[name]
    x = data(0, 7, 3, 11, dtype=dtype, exp=3, spread=14)
    want = tensor([oracle(fractions(x[:, i]), dtype) for i in range(3)], dtype)
    assert_same_bits(op(x, [2, 0]), want)
    assert_same_bits(op(scattered(x), [0, -1]), want)
    assert_same_bits(op(x, []), tensor([oracle(fractions(x), dtype)], dtype, ()))


def test_dtype_casts_the_terms_first():
    x = data(1, 300, spread=6)
    narrow = [Fraction(rounded(v, BF16)) for v in fractions(x)]
    for dtype, terms in [(BF16, narrow), (F64, fractions(x))]:
        assert x.sum(dtype=dtype).item() == rounded(sum(terms), dtype)
        assert x.mean(dtype=dtype).item() == rounded(sum(terms) / 300, dtype)
        assert_same_bits(x.cumsum(0, dtype=dtype), tensor(itertools.accumulate(terms), dtype))
    assert torch.tensor([0.9, 1.9, NAN]).sum(dtype=torch.int32).item() == 1
    assert torch.tensor([2**24 + 1] * 3).sum(dtype=F32).item() == 3 * 2**24
    assert torch.sum(x, 0, out=torch.empty((), dtype=F64)).item() == float(sum(fractions(x)))
    assert torch.var(x, 0, out=torch.empty((), dtype=F64)).item() == float(variance(fractions(x)))
    assert x.half().sum(dtype=BF16).item() == rounded(sum(fractions(x.half().bfloat16())), BF16)


def test_special_values():
    assert_same_bits(torch.tensor([-0.0, -0.0]).sum(), torch.tensor(0.0))
    assert torch.tensor([NAN, 2.0, INF]).nansum().item() == INF
    assert torch.tensor([3e38, 3e38, -3e38]).sum().item() == rounded(3e38, F32)
    assert torch.tensor([NAN, *[999.0] * 4097], dtype=F16).nanmean().item() == 999
    assert torch.empty(0).mean().isnan()
    assert_same_bits(vector_norm(torch.tensor([-0.0, 1.0]), -INF), torch.tensor(0.0))
    assert torch.tensor([[1e30, 7], [7, -1e30]]).trace().item() == 0
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert torch.ones(1).var().isnan()


def test_complex_sums_add_each_part():
    real, imaginary = data(2, 5, 40, spread=9), data(3, 5, 40, spread=9)
    z = torch.complex(real, imaginary)
    for op in (torch.sum, torch.mean, torch.cumsum):
        assert_same_bits(op(z.conj(), -1), torch.complex(op(real, -1), op(-imaginary, -1)))
    parts = fractions(real), fractions(imaginary)
    assert vector_norm(z).item() == rounded_root(sum(v * v for p in parts for v in p), F32)
    assert z.var().item() == rounded(sum(rounded(variance(p), F64) for p in parts), F32)


def test_a_big_norm_makes_no_copy():
    block = data(4, 1009)
    x = block.expand(2**15, 1009)  # a copy would be visible in the profile
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        got = torch.norm(x)
    assert got.item() == rounded_root(2**15 * sum(v * v for v in fractions(block)), F32)
    assert max(event.cpu_memory_usage for event in profile.function_events) < 1000


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("p", [3, 1.5, 0.5, -2, 40])
@pytest.mark.parametrize("exp", [0, 100, -100])
def test_other_orders_are_accurate_at_any_scale(dtype, p, exp):
    x = data(5, 3, 50, dtype=dtype, exp=exp)
    x = x.masked_fill(x == 0, x[0, 0])
    got = vector_norm(x, p, 1)
    with mpmath.workprec(120):
        for row, value in zip(x.tolist(), got.tolist(), strict=True):
            want = mpmath.fsum(abs(mpmath.mpf(v)) ** p for v in row) ** (1 / mpmath.mpf(p))
            assert abs(value - want) <= 2 * torch.finfo(dtype).eps * want
    padded = torch.nn.functional.pad(x, (5, 9), value=0 if p > 0 else INF)
    assert_same_bits(vector_norm(scattered(padded), p, 1), got)


@pytest.mark.parametrize("p", [3, 0.5, -1, 0])
def test_other_orders_on_special_values(p):
    x = torch.tensor([[0, 0], [0, 2], [INF, 2], [NAN, 2], [INF, INF], [INF, 0]])
    with samebits.stock():
        want = vector_norm(x, p, 1)
    torch.testing.assert_close(vector_norm(x, p, 1), want, equal_nan=True)


def test_a_small_order_counts_tiny_elements():
    got = vector_norm(torch.tensor([2.0**80, 2.0**-80]), 1 / 16)
    assert got.item() == rounded((32 + Fraction(1, 32)) ** 16, F32)


def test_renorm_leaves_short_slices_alone():
    x = data(6, 4, 30) * torch.tensor([[1], [0.01], [5], [0.02]])
    got = x.renorm(2, 0, 1)
    assert_same_bits(got[1::2], x[1::2])
    torch.testing.assert_close(got[::2].norm(dim=1), torch.ones(2))


@pytest.mark.parametrize("dtype", [F32, F64, F16])
def test_log_sums_of_exponentials(dtype):
    x = data(7, 4, 37, dtype=dtype, exp=4)
    x[1] += 1000
    with mpmath.workprec(120):
        totals = [itertools.accumulate(map(mpmath.exp, row)) for row in x.tolist()]
        want = torch.tensor([[float(mpmath.log(t)) for t in row] for row in totals], dtype=F64)
    got, eps = x.logcumsumexp(1), torch.finfo(dtype).eps
    torch.testing.assert_close(got.double(), want, rtol=eps, atol=2 * eps)
    torch.testing.assert_close(x.logsumexp(1).double(), want[:, -1], rtol=eps, atol=2 * eps)
    spaced = torch.stack([torch.full_like(x, -INF), x], 2).flatten(1)
    assert_same_bits(scattered(spaced).logcumsumexp(1)[:, 1::2], got)
    assert_same_bits(scattered(spaced).logsumexp(1), x.logsumexp(1))
    assert_same_bits(x[2, :21].logcumsumexp(0), got[2, :21])


def test_log_sums_of_special_values():
    x = torch.tensor([[-INF, -INF, 0], [INF, INF, 0], [0, NAN, 1], [-INF, INF, -INF]])
    want = torch.tensor([[-INF, -INF, 0], [INF] * 3, [0, NAN, NAN], [-INF, INF, INF]])
    assert_same_bits(x.logcumsumexp(1), want)
    assert_same_bits(x.logsumexp(1), want[:, -1])
    assert torch.empty(2, 0).logsumexp(1).tolist() == [-INF, -INF]


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_go_from_left_to_right_in_float64(dtype):
    x = data(8, 3, 200, dtype=dtype, exp=-2) + 1
    running = [v for row in x.tolist() for v in itertools.accumulate(row, float.__mul__)]
    want = tensor(running, dtype, x.shape)
    assert_same_bits(scattered(x).cumprod(1), want)
    assert_same_bits(x.T.prod(0), want[:, -1])
    assert_same_bits(x.clone().requires_grad_().prod(1), want[:, -1])
    assert x.prod().item() == rounded(math.prod(x.flatten().tolist(), start=1.0), dtype)


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
def test_products_of_columns_are_those_of_rows(dtype):
    x = data(15, 2, 5, 1031, dtype=dtype, exp=1)
    rows = x.mT.contiguous()
    assert_same_bits(x.cumprod(1), rows.cumprod(2).mT)
    assert_same_bits(x.prod(1), rows.prod(2))


@pytest.mark.parametrize("dtype", [F64, BF16])
@pytest.mark.parametrize("shape", [(1, 37), (2, 2), (19, 70), (37, 3, 5)])
def test_the_native_gradient_of_cumprod_is_its_formula(shape, dtype):
    x, grad = data(11, *shape, dtype=dtype, exp=1), data(12, *shape, dtype=dtype)
    x[0, 1], x[-1, -1], grad[-1, 0] = 0, INF, -0.0
    for dim in range(len(shape)):
        y = x.requires_grad_().cumprod(dim)
        (want,) = torch.autograd.grad(y, x, grad, create_graph=True)
        assert_same_bits(torch.autograd.grad(y, x, scattered(grad))[0], want)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_a_products_gradient_is_rounded_once(dtype):
    x = (data(13, 3, 40, dtype=dtype, exp=-2) + 1).requires_grad_()
    (want,) = torch.autograd.grad(x.double().prod(1).sum(), x)
    assert_same_bits(torch.autograd.grad(x.prod(1).sum(), x)[0], want)


@pytest.mark.parametrize("rows", [1, 19])
def test_complex_products_repeat_the_complex_multiplication(rows):
    x = torch.view_as_complex(data(14, 70, rows, 2, dtype=F64, exp=1))
    x[60, 0] = INF
    want = torch.stack(list(itertools.accumulate(x, torch.mul)))
    assert_same_bits(x.cumprod(0), want)
    assert_same_bits(x.T.contiguous()[:, :50].prod(1), want[49])


def test_a_long_product_is_taken_in_parts_without_a_trace():
    x = data(9, 4001, dtype=F64, exp=-12).repeat(300) + 1
    assert_same_bits(x.prod(), x.cumprod(0)[-1])


@pytest.mark.parametrize("op", [torch.prod, torch.cumprod])
def test_a_products_gradient_ignores_other_rows_and_the_grad_mode(op):
    def gradient(x, **options):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(op(x, 1).sum(), x, **options)[0]

    x = data(10, 3, 13, dtype=F64, exp=1)
    x[1, 4] = x[2, 2] = x[2, 7] = 0
    got = gradient(x)
    assert_same_bits(gradient(x[:1]), got[:1])
    assert_same_bits(gradient(x, create_graph=True), got)
    assert_same_bits(torch.func.vmap(torch.func.grad(lambda v: op(v, 0).sum()))(x), got)
    small = x[:, 1:8].clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda v: op(v, 1), small, check_forward_ad=True, fast_mode=True
    )
    assert torch.autograd.gradgradcheck(lambda v: op(v, 1), small, fast_mode=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(2),
        lambda x: x.sum((0, -2)),
        lambda x: x.long().mean(),
        lambda x: x.long().var(),
        lambda x: x.cumsum(2),
        lambda x: x.prod(-3),
        lambda x: x[None].trace(),
        lambda x: vector_norm(x, dtype=F16),
        lambda x: vector_norm(x[:0], INF),
        lambda x: x.renorm(-1, 0, 1),
        lambda x: x.clone().cumsum_(0, dtype=F64),
    ],
)
def test_bad_input_raises_what_pytorch_raises(call):
    x = data(11, 2, 3)
    with samebits.stock(), pytest.raises((RuntimeError, IndexError)) as wanted:
        call(x)
    with pytest.raises(wanted.type) as raised:
        call(x)
    assert raised.type is wanted.type
