import math

import gmpy2
import pytest
import torch
import torch.nn.functional as F

from support.oracles.accuracy import assert_near_float64, value_and_gradients
from support.oracles.oracle import (
    F32,
    FLOATS,
    assert_same_bits,
    data,
    exact_sum,
    rounded,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")
aten = torch.ops.aten
FORMS = [torch.softmax, torch.log_softmax, aten._safe_softmax]


@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
def test_softmax_is_its_formula(dtype):
    x = data(1, 37, exp=3, dtype=dtype)
    row = x.tolist()
    with gmpy2.context(gmpy2.ieee(32)):
        e = [float(gmpy2.exp(gmpy2.mpfr(rounded(v - max(row), F32)))) for v in row]
    total = rounded(exact_sum((v,) for v in e), F32)
    assert_same_bits(x.softmax(0), tensor([rounded(v / total, F32) for v in e], dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", FORMS)
def test_accuracy_and_layout(form, dtype):
    x = data(2, 3, 50, 4, exp=1, dtype=dtype)
    assert_near_float64(lambda x: form(x, 1), x)
    runs = [value_and_gradients(lambda x: form(x, 1), t) for t in (x, scattered(x))]
    for got, want in zip(*runs, strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("filler", [-math.inf, torch.finfo(F32).min])
@pytest.mark.parametrize("form", FORMS)
def test_padding_changes_nothing(form, filler):
    x = data(3, 5, 45, exp=2)
    plain = value_and_gradients(lambda x: form(x, 1), x)
    padded = value_and_gradients(lambda x: form(F.pad(x, (7, 30), value=filler), 1)[:, 7:52], x)
    for got, want in zip(padded, plain, strict=True):
        assert_same_bits(got, want)


def test_rows_without_a_finite_maximum():
    x = torch.tensor([[-math.inf, -math.inf], [math.nan, 0], [math.inf, 0]])
    assert x.softmax(1).isnan().all()
    want = torch.tensor([[0, 0], [math.nan] * 2, [math.nan] * 2])
    assert_same_bits(aten._safe_softmax(x, 1), want)


@pytest.mark.parametrize(("kind", "shape"), [(0, (5, 5)), (1, (2, 1, 1, 5)), (2, (2, 3, 5, 5))])
def test_masked_entries_are_left_out(kind, shape):
    hidden = data(4, *shape) > 0.3
    hidden[..., 0] = False
    x = data(5, 2, 3, 5, 5).masked_fill(hidden, math.nan)
    got = torch._masked_softmax(x, hidden.squeeze(), 3, kind)
    assert_same_bits(got, x.masked_fill(hidden, -math.inf).softmax(3))
    grad = aten._masked_softmax_backward(x, got, hidden.expand(x.shape), 3)
    assert torch.equal(grad, aten._softmax_backward_data(x.masked_fill(hidden, 0), got, 3, F32))


def test_out_and_bad_input():
    x = data(6, 3, 4)
    assert_same_bits(torch.softmax(x, 1, out=torch.empty(3, 4)), x.softmax(1))
    with pytest.raises(IndexError):
        x.softmax(2)
    with pytest.raises(RuntimeError, match="Long"):
        x.long().softmax(0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("form", FORMS[:2])
def test_channels_give_the_bits_of_rows(form, dtype):
    x = data(1, 2, 5, 20, dtype=dtype, exp=4, spread=6).repeat(1, 1, 21)
    grad = data(2, 2, 5, 21, dtype=dtype).repeat(1, 1, 20)
    inf = math.inf
    odd = [[-0.0, *[-inf] * 4], [-inf] * 5, [1, inf, 0, 0, 0], [1, 2, math.nan, 3, 4], [-0.0] * 5]
    x[0, :, :5] = torch.tensor(odd, dtype=dtype).T
    rows = x.mT.contiguous().requires_grad_()
    got, want = form(x.requires_grad_(), 1), form(rows, 2).mT
    assert_same_bits(got, want)
    assert_same_bits(
        torch.autograd.grad(got, x, grad)[0], torch.autograd.grad(want, rows, grad)[0].mT
    )
