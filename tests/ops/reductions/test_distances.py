import math
from fractions import Fraction

import pytest
import torch

import samebits
from samebits.ops.reductions import distances
from samebits.primitives.cpu import geometry
from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    assert_same_bits,
    data,
    rounded_root,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")

CLOUDS = {
    "plain": lambda x: x,
    "far": lambda x: x + 1000,
    "far along some axes": lambda x: x + 1000 * (torch.arange(x.shape[-1]) % 2),
    "remote": lambda x: 4 * x + 2**22,
    "grid": lambda x: (x * 3).round(),
    "tiny": lambda x: x * torch.finfo(x.dtype).smallest_normal / 4,
    "huge": lambda x: x * torch.finfo(x.dtype).max,
    "special": lambda x: (x * 3).round().where(x.abs() < 0.99, x * math.inf),
}


def with_gradients(x, y, p, **options):
    x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
    result = torch.cdist(x, y, p, **options)
    return result, *torch.autograd.grad(result, (x, y), data(9, *result.shape).to(x.dtype))


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("cloud", ["plain", "far"])
def test_euclidean_distance_is_the_exact_norm_of_differences(dtype, cloud):
    x, y = (CLOUDS[cloud](data(seed, 6, 9, dtype=dtype, spread=4)) for seed in (0, 1))
    squares = [
        sum(Fraction(a - b) ** 2 for a, b in zip(u, v, strict=True))
        for u in x.tolist()
        for v in y.tolist()
    ]
    want = tensor([rounded_root(s, dtype) for s in squares], dtype, (6, 6))
    for mode in ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"):
        assert_same_bits(torch.cdist(scattered(x), y, compute_mode=mode), want)
    assert_same_bits(torch.ops.aten._euclidean_dist(x, y), want)


@pytest.mark.parametrize("dtype", [F32, F64, BF16, F16])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_estimates_change_no_bit(dtype, cloud, monkeypatch):
    x, y = (CLOUDS[cloud](data(seed, 2, 40, 7, dtype=dtype)) for seed in (2, 3))
    y[:, :5], x[..., 0], y[..., 0] = x[:, :5], 3, 3
    on_the_cpu = with_gradients(x, y, 2)
    monkeypatch.setattr(geometry, "has_kernels", lambda x, **_: False)
    monkeypatch.setattr(distances, "_WORTH_ESTIMATING", math.inf)
    want = with_gradients(x, y, 2)
    monkeypatch.setattr(distances, "_WORTH_ESTIMATING", 0)
    monkeypatch.setattr(distances, "_BLOCK", 1000)
    for got, wanted in zip(with_gradients(x, y, 2) + on_the_cpu, want * 2, strict=True):
        assert_same_bits(got, wanted)


@pytest.mark.parametrize("cloud", ["plain", "grid", "special"])
def test_several_tiles_of_points(kernels, cloud, monkeypatch):
    x, y = (CLOUDS[cloud](data(n, n, 9)) for n in (261, 133))
    found = *with_gradients(x, y, 2), torch.pdist(x)
    monkeypatch.setattr(geometry, "has_kernels", lambda x, **_: False)
    for got, want in zip(found, (*with_gradients(x, y, 2), torch.pdist(x)), strict=True):
        assert_same_bits(got, want)


def test_small_terms_that_a_plain_sum_drops(kernels):
    """Without them, each result would lie a little below a tie."""
    x = torch.tensor([[1, 2.0**-12, 2.0**-12 - 2.0**-36, *[2.0**-26.5 * 0.999] * 120]])
    assert rounded_root(sum(Fraction(v) ** 2 for v in x[0].tolist()), F32) == 1 + 2.0**-23
    assert torch.cdist(x, torch.zeros_like(x)).item() == 1 + 2.0**-23
    grad = torch.tensor([[[1, 2.0**-24, -(2.0**-47), *[2.0**-53 * 0.999] * 120]]])
    one, origins = torch.ones(1, 1, 1), torch.zeros(1, 123, 1)
    pull = torch.ops.aten._cdist_backward(grad, one, origins, 2, torch.ones_like(grad))
    assert pull.item() == 1 + 2.0**-23


@pytest.mark.parametrize("p", [0, 0.5, 1, 1.5, 2, 3, math.inf])
def test_values_and_gradients_are_accurate_far_from_the_origin(p, monkeypatch):
    x, y = data(4, 2, 1, 30, 5) + 1000, data(5, 3, 28, 5) + 1000
    with samebits.stock():
        want = with_gradients(
            x.double(), y.double(), p, compute_mode="donot_use_mm_for_euclid_dist"
        )
    got = with_gradients(x, y, p)
    for value, wanted in zip(got, want, strict=True):
        assert (value - wanted).abs().max() <= 2**-21 * wanted.abs().max()
    monkeypatch.setattr(distances, "_BLOCK", 1000)
    assert_same_bits(torch.cdist(x[1, 0, 3:], y[2], p), got[0][1, 2, 3:])


def test_second_derivatives_exist_and_change_no_bit():
    x, y = (data(seed, 4, 3, dtype=F64).requires_grad_() for seed in (6, 7))
    assert torch.autograd.gradgradcheck(torch.cdist, (x, y), fast_mode=True)
    first, again = (
        torch.autograd.grad(torch.cdist(x, y).sum(), x, create_graph=flag)[0]
        for flag in (False, True)
    )
    assert_same_bits(again, first)
    assert_same_bits(torch.func.grad(lambda v: torch.cdist(v, y.detach()).sum())(x.detach()), first)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_pdist_is_half_of_cdist(p):
    x = data(8, 9, 4, dtype=F64).requires_grad_()
    rows, columns = torch.triu_indices(9, 9, 1)
    assert_same_bits(torch.pdist(x, p), torch.cdist(x, x, p)[rows, columns])
    assert torch.autograd.gradcheck(lambda v: torch.pdist(v, p), x, fast_mode=True)


@pytest.mark.parametrize(("p", "dtype"), [(1, F32), (2, F64), (2, BF16), (math.inf, F32)])
@pytest.mark.parametrize("count", [0, 1, 2, 13, 20])
def test_pdist_has_each_pair_once(count, p, dtype, monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK", 200)
    x, (rows, columns) = data(8, count, 3, dtype=dtype), torch.triu_indices(count, count, 1)
    x[4:5] = math.inf
    assert_same_bits(torch.pdist(x, p), torch.cdist(x, x, p)[rows, columns])
