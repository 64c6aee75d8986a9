import pytest
import torch
import torch.nn.functional as F

import samebits
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        (lambda x, h: x @ x, BF16),
        (lambda x, h: torch.mv(x, x[0]), BF16),
        (lambda x, h: torch.einsum("ij,jk->ik", x, x), BF16),
        (lambda x, h: x.double() @ x.double(), F64),
        (lambda x, h: h.exp(), F32),
        (lambda x, h: h**2, F32),
        (lambda x, h: h.sum(), F32),
        (lambda x, h: h.sum(0, dtype=BF16), BF16),
        (lambda x, h: h.softmax(0), F32),
        (lambda x, h: torch.ops.aten.norm.Scalar(h), F32),
        (lambda x, h: F.layer_norm(h, (4,)), F32),
        (lambda x, h: torch.dot(x[0], h[0]), F32),
        (lambda x, h: torch.dot(h[0], h[0]), BF16),
        (lambda x, h: h.trace(), BF16),
        (lambda x, h: h + h, BF16),
    ],
)
def test_dtypes_follow_the_cuda_policy(call, dtype):
    x = data(0, 4, 4)
    with torch.autocast("cpu"):
        assert call(x, x.to(BF16)).dtype == dtype


def test_stock_keeps_the_cpu_policy():
    h = data(0, 4, 4, dtype=BF16)
    with samebits.stock(), torch.autocast("cpu"):
        assert (h.exp().dtype, h.trace().dtype) == (BF16, F32)


def test_a_product_is_that_of_the_cast_operands():
    x, w, b = data(0, 3, 5, 8), data(1, 6, 8), data(2, 6)
    with torch.autocast("cpu"):
        got = F.linear(x, w, b)
    assert_same_bits(got, F.linear(x.to(BF16), w.to(BF16), b.to(BF16)))


def test_a_cast_weight_lasts_for_one_region():
    x, w = data(0, 3, 8), data(1, 6, 8).requires_grad_()
    with torch.autocast("cpu"):
        with torch.no_grad():
            F.linear(x, w)
        first = F.linear(x, w)
    assert first.requires_grad
    w.data.mul_(2)
    with torch.autocast("cpu"):
        assert_same_bits(F.linear(x, w), first * 2)


def test_binary_cross_entropy_is_banned():
    p = torch.full((3,), 0.5)
    with torch.autocast("cpu"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        F.binary_cross_entropy(p, p)
