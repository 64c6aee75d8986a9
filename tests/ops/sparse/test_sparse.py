import itertools
import math
from fractions import Fraction

import pytest
import torch
from torch import nn

import samebits
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    exact_sum,
    rounded,
    tensor,
)

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore:.*[Ss]parse")]

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def indices(seed, shape, count):
    return torch.stack(
        [(data(seed + d, count, dtype=F64).abs() * n).long() for d, n in enumerate(shape)]
    )


def coo(seed, shape, count, dtype=F32, dense=()):
    """An uncoalesced tensor, in which most indices repeat if `count` is large."""
    values = data(seed, count, *dense, dtype=dtype, spread=12)
    return torch.sparse_coo_tensor(indices(seed + 1, shape, count), values, (*shape, *dense))


def stored(x):
    x = x if x.is_sparse else x.to_sparse_coo()
    return list(zip(map(tuple, x._indices().T.tolist()), x._values().tolist(), strict=True))


def exact_dense(terms, shape, dtype):
    """`terms` are pairs of an index and factors."""
    cells = itertools.product(*map(range, shape))
    return tensor([exact_sum(f for i, f in terms if i == cell) for cell in cells], dtype, shape)


def dense_terms(x, factor=1):
    cells = itertools.product(*map(range, x.shape))
    return [(cell, (factor, v)) for cell, v in zip(cells, x.flatten().tolist(), strict=True)]


def in_layout(x, layout):
    return x if layout == torch.sparse_coo else x.to_sparse(layout=layout)


@pytest.mark.parametrize("dtype", FLOATS)
def test_duplicates_add_exactly(dtype):
    x = coo(0, (3, 4), 200, dtype)
    want = exact_dense([(i, (v,)) for i, v in stored(x)], (3, 4), dtype)
    for same in (x, x.coalesce(), x.to_sparse_csr(), x.to_sparse_csc(), x.to_sparse_bsr((1, 2))):
        assert_same_bits(same.to_dense(), want)
    assert_same_bits(x.sum(), tensor([exact_sum((v,) for _, v in stored(x))], dtype, ()))
    columns = exact_dense([(i[1:], (v,)) for i, v in stored(x)], (4,), dtype)
    assert_same_bits(x.sum(0).to_dense(), columns)
    assert_same_bits(torch.sparse.sum(x, 0).to_dense(), columns)


def test_sums_over_sparse_and_dense_dimensions_round_once():
    x = coo(1, (3, 4), 50, dense=(5,))
    terms = [(i[:1], (v,)) for i, row in stored(x) for v in row]
    assert_same_bits(x.sum((1, 2)).to_dense(), exact_dense(terms, (3,), F32))
    assert x.sum((1, 2), keepdim=True).shape == (3, 1, 1)
    assert torch.sparse.sum(x, (0, 1)).layout == x.sum((0, 1)).layout == torch.strided


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_add(dtype, layout):
    x, y = (in_layout(coo(seed, (4, 5), 30, dtype), layout) for seed in (2, 5))
    base, alpha = data(4, 4, 5, dtype=dtype), rounded(-0.7, F64 if dtype is F64 else F32)
    scaled = [(i, (alpha, v)) for i, v in stored(y)]
    want = exact_dense([(i, (v,)) for i, v in stored(x)] + scaled, (4, 5), dtype)
    for got in (x.add(y, alpha=-0.7), x.clone().add_(y, alpha=-0.7)):
        assert got.layout == layout
        assert_same_bits(got.to_dense(), want)
    want = exact_dense(dense_terms(base) + scaled, (4, 5), dtype)
    assert_same_bits(base.add(y, alpha=-0.7), want)
    assert_same_bits(base.T.contiguous().T.add_(y, alpha=-0.7), want)


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_are_exact(dtype, layout):
    a = in_layout(coo(6, (4, 6), 40, dtype), layout)
    b, bias = data(8, 6, 3, dtype=dtype, spread=8), data(9, 4, 3, dtype=dtype)
    rows = b.tolist()
    terms = [((i, j), (v, rows[k][j])) for (i, k), v in stored(a) for j in range(3)]
    want = exact_dense(terms, (4, 3), dtype)
    assert_same_bits(a @ b, want)
    assert_same_bits(torch.sparse.mm(a, b), want)
    assert_same_bits(b.T @ a.t(), want.T)
    assert_same_bits(a @ b[:, 1], want[:, 1])
    assert_same_bits((a @ b.to_sparse(layout=layout)).to_dense(), want)
    assert_same_bits(torch.sparse.mm(a, b.to_sparse(layout=layout)).to_dense(), want)
    alpha, beta = (rounded(f, F64 if dtype is F64 else F32) for f in (0.3, -1.7))
    terms = [(i, (alpha, *f)) for i, f in terms] + dense_terms(bias, beta)
    assert_same_bits(
        torch.addmm(bias, a, b, alpha=0.3, beta=-1.7), exact_dense(terms, (4, 3), dtype)
    )


def test_other_products_equal_the_dense_ones():
    a, b = coo(10, (2, 4, 6), 20).coalesce(), data(11, 2, 6, 3)
    assert_same_bits(a.bmm(b), a.to_dense() @ b)
    a, b = a[0].coalesce(), b[0]
    assert_same_bits(torch.smm(a, b).to_dense(), a.to_dense() @ b)
    assert_same_bits(torch.hspmm(a, b).to_dense(), a.to_dense() @ b)
    z, w = a.to(torch.complex64) * (1 + 2j), torch.complex(b, b.flip(0))
    assert_same_bits(z @ w, z.to_dense() @ w)
    left, right, csr = data(12, 4, 9), data(13, 9, 6), a.to_sparse_csr()
    got = torch.sparse.sampled_addmm(csr, left, right, alpha=0.3, beta=0.6)
    want = torch.addmm(a.to_dense(), left, right, alpha=0.3, beta=0.6).sparse_mask(csr)
    assert_same_bits(got.values(), want.values())


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_sparse_output_gets_room_for_the_result(layout):
    a = coo(31, (6, 6), 9).coalesce().to_sparse(layout=layout)
    assert_same_bits(torch.mm(a, a, out=a.clone()).to_dense(), a.to_dense() @ a.to_dense())


def test_an_element_that_is_not_stored_is_no_term():
    a = torch.tensor([[0.0, 2.0]]).to_sparse()
    assert (a @ torch.tensor([[math.inf], [3.0]])).item() == 6


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_gradients_of_products_equal_the_dense_ones(layout):
    a = coo(14, (5, 6), 14).coalesce().to_sparse(layout=layout).requires_grad_()
    b, grad = data(16, 6, 3).requires_grad_(), data(17, 5, 3)
    plain = a.detach().to_dense().requires_grad_()
    want = torch.autograd.grad(plain @ b, (plain, b), grad)
    got = torch.autograd.grad(torch.sparse.mm(a, b), (a, b), grad)
    assert_same_bits(got[0].to_dense(), torch.where(plain != 0, want[0], 0))
    assert_same_bits(got[1], want[1])


def test_gradients_reach_the_values_of_uncoalesced_factors():
    def gradients():
        values = [data(s, 30, dtype=F64).requires_grad_() for s in (18, 19)]
        a, b = (torch.sparse_coo_tensor(indices(s, (5, 5), 30), v) for s, v in enumerate(values))
        loss = torch.sparse.mm(a, b).to_dense().square().sum() + torch.sparse.sum(a * b)
        return torch.autograd.grad(loss + torch.sparse.sum(a, 0).to_dense()[1], values)

    with samebits.stock():
        want = gradients()
    torch.testing.assert_close(gradients(), want)


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_reducing_products(reduce):
    def run():
        inputs = a.clone().requires_grad_(), data(21, 6, 3, dtype=F64).requires_grad_()
        result = torch.sparse.mm(*inputs, reduce)
        return result, *torch.autograd.grad(result, inputs, data(22, 9, 3, dtype=F64))

    a = coo(20, (9, 6), 14, F64).to_sparse_csr()
    with samebits.stock():
        want = run()
    torch.testing.assert_close(run(), want)


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_elementwise_ops_equal_the_dense_ones(layout):
    x = in_layout(coo(23, (20, 30), 400).abs() * 0.5, layout)
    names = """abs asin asinh atan atanh ceil deg2rad erf erfinv expm1 floor frac log1p rad2deg relu
        round sgn sign sin sinh sqrt tan tanh trunc"""
    for name in names.split():
        want = getattr(x.to_dense(), name)()
        assert_same_bits(getattr(x, name)().to_dense(), want)
        assert_same_bits(getattr(x.clone(), name + "_")().to_dense(), want)
    other = data(24, 20, 30).abs()
    for factor in (0.3, other, other.to_sparse(layout=layout)):
        want = x.to_dense() * (factor if isinstance(factor, float) else other)
        assert_same_bits((x * factor).to_dense(), want)
        assert_same_bits(x.clone().mul_(factor).to_dense(), want)
    assert_same_bits(x.to(BF16).to_dense(), x.to_dense().to(BF16))


def test_quotients_powers_and_norms_equal_the_dense_ones():
    x = coo(25, (20, 30), 400).coalesce()
    for op in (lambda v: v / 11, lambda v: v.abs() ** 1.7, lambda v: torch.norm(v), torch.isnan):
        assert_same_bits(op(x).to_dense(), op(x.to_dense()))


def test_casts_round_once():
    value = 1 + Fraction(1, 2**8) + Fraction(1, 2**40)
    x = tensor([value, 0], F64, (1, 2))
    for layout in LAYOUTS:
        assert x.to_sparse(layout=layout).to(BF16).to_dense()[0, 0].item() == rounded(value, BF16)


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_equals_the_dense_one(name, dim):
    x = coo(26, (5, 6), 25, dense=(3,)).coalesce().requires_grad_()
    plain = x.detach().to_dense()
    present = plain != 0
    plain = plain.masked_fill(~present, -math.inf).requires_grad_()
    got, want = getattr(torch.sparse, name)(x, dim), getattr(torch, name)(plain, dim)
    assert_same_bits(got.to_dense()[present], want[present])
    grad = data(27, 5, 6, 3).sparse_mask(x.detach())
    (got,), (want,) = (
        torch.autograd.grad(got, x, grad),
        torch.autograd.grad(want, plain, grad.to_dense()),
    )
    assert_same_bits(got.to_dense()[present], want[present])


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(p, lr=0.1),
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
        lambda p: torch.optim.SGD(p, lr=0.1, foreach=True),
        lambda p: torch.optim.SparseAdam(p, lr=0.1),
        lambda p: torch.optim.Adagrad(p, lr=0.1),
    ],
)
def test_sparse_training_ignores_the_order_of_a_batch(make):
    def train(order):
        table = nn.Embedding.from_pretrained(data(28, 9, 4), freeze=False, sparse=True)
        optimizer = make(table.parameters())
        for step in range(3):
            optimizer.zero_grad(set_to_none=step == 1)
            for part in range(2):
                tokens, grad = indices(step + part, (9,), 40)[0], data(29 + part, 40, 4)
                table(tokens[order]).backward(grad[order])
            optimizer.step()
        return table.weight.detach()

    order = torch.arange(40)
    assert_same_bits(train(order), train(order.flip(0)))
    with samebits.stock():
        want = train(order)
    torch.testing.assert_close(train(order), want)


def test_integers_and_bools():
    x = torch.sparse_coo_tensor([[0, 1, 0], [1, 0, 1]], [2, 3, 4])
    assert x.to_dense().tolist() == [[0, 6], [3, 0]]
    assert (x - x * 3).to_dense().tolist() == [[0, -12], [-6, 0]]
    assert (x @ x.to_dense()).tolist() == [[18, 0], [0, 18]]
    assert x.bool().coalesce().to_dense().tolist() == [[False, True], [True, False]]


def test_unchecked_indices_are_rejected():
    x = torch.sparse_coo_tensor([[0, 10**9], [0, 1]], [1.0, 2.0], (2, 2), check_invariants=False)
    for op in (x.to_dense, x.coalesce, lambda: x @ torch.ones(2, 2)):
        with pytest.raises(RuntimeError, match="index outside"):
            op()


def test_what_would_take_pytorchs_order_is_refused():
    x = coo(30, (3, 3), 9).to_sparse_csr()
    with pytest.raises(samebits.UnsupportedOpError):
        torch.ops.aten._sparse_csr_prod(x, [0], True)
    with pytest.raises(samebits.UnsupportedOpError):
        x.normal_()
