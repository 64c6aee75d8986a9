import itertools
from fractions import Fraction

import pytest
import torch
import torch.nn.functional as F

import samebits
from support.oracles.oracle import (
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    rounded,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")


def exact_einsum(equation, a, b, bias=None, alpha=1, beta=1):
    """beta * bias + alpha * einsum(equation, a, b), rounded once."""
    left, right, kept = equation.replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    shape = [sizes[letter] for letter in kept]
    totals = dict.fromkeys(itertools.product(*map(range, shape)), Fraction(0))
    a_at, b_at = (
        dict(zip(itertools.product(*map(range, x.shape)), fractions(x), strict=True))
        for x in (a, b)
    )
    for place in itertools.product(*map(range, sizes.values())):
        at = dict(zip(sizes, place, strict=True))
        i, j, k = (tuple(at[letter] for letter in letters) for letters in (left, right, kept))
        totals[k] += a_at[i] * b_at[j]
    biases = [0] * len(totals) if bias is None else fractions(bias.expand(shape))
    return tensor(
        [alpha * t + beta * c for t, c in zip(totals.values(), biases, strict=True)], a.dtype, shape
    )


SIZES = {"b": 2, "c": 3, "m": 5, "k": 11, "n": 4}


def operands(equation, dtype):
    letters = equation.partition("->")[0].split(",")
    return [
        data(i, *(SIZES[x] for x in own), dtype=dtype, spread=8) for i, own in enumerate(letters)
    ]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "equation"),
    [
        (torch.dot, "k,k->"),
        (torch.mv, "mk,k->m"),
        (torch.mm, "mk,kn->mn"),
        (torch.bmm, "bmk,bkn->bmn"),
        (torch.matmul, "bcmk,kn->bcmn"),
        (torch.matmul, "mk,bkn->bmn"),
        (torch.matmul, "k,bckn->bcn"),
        (torch.matmul, "bmk,k->bm"),
        (torch.matmul, "bcmk,ckn->bcmn"),
        (lambda a, b: a @ b[None], "bmk,kn->bmn"),
        (lambda a, b: a[:, None] @ b, "bmk,ckn->bcmn"),
        (lambda a, b: a[:, None] @ b, "bmk,bckn->bcmn"),
        (lambda a, b: torch.einsum("bmk,bkn->bmn", a, b[None]), "bmk,kn->bmn"),
        (lambda a, b: torch.einsum("...m,...n->mn", a[None], b[None]), "m,n->mn"),
        (torch.vmap(lambda a, b: F.linear(a, b, b[:, 0].detach() * 0), (0, None)), "bmk,nk->bmn"),
        (torch.vmap(lambda a, b: F.linear(a, b, b[:, 0].detach() * 0), (None, 0)), "mk,bnk->bmn"),
        (torch.linalg.vecdot, "bmk,bmk->bm"),
        (torch.linalg.vecdot, "bmk,k->bm"),
        (lambda a, b: torch.linalg.vecdot(a[..., None], b[:, None], dim=0), "km,kn->mn"),
        (torch.tensordot, "mk,mk->"),
        (lambda a, b: torch.einsum("bmk,nkb->nm", a, b), "bmk,nkb->nm"),
        (F.linear, "bmk,nk->bmn"),
    ],
)
def test_products_and_their_gradients_are_exact(op, equation, dtype):
    a, b = operands(equation, dtype)
    want = exact_einsum(equation, a, b)
    upstream = data(5, *want.shape, dtype=dtype)
    left, right, kept = equation.replace("->", ",").split(",")
    for x, y in ((a.clone(), b.clone()), (scattered(a), scattered(b, 1))):
        assert_same_bits(op(x, y), want)
        got = op(x.requires_grad_(), y.requires_grad_())
        assert_same_bits(got, want)
        got.backward(upstream)
        assert_same_bits(x.grad, exact_einsum(f"{kept},{right}->{left}", upstream, b))
        assert_same_bits(y.grad, exact_einsum(f"{kept},{left}->{right}", upstream, a))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "equation"),
    [
        (torch.addmm, "mk,kn->mn"),
        (torch.addmv, "nk,k->n"),
        (torch.baddbmm, "bmk,bkn->bmn"),
        (torch.addbmm, "bmk,bkn->mn"),
        (torch.addr, "m,n->mn"),
    ],
)
def test_the_bias_and_the_scalars_add_no_rounding(op, equation, dtype):
    a, b = operands(equation, dtype)
    bias = data(3, SIZES["n"], dtype=dtype)
    alpha, beta = (Fraction(rounded(v, F64 if dtype is F64 else F32)) for v in (0.7, -0.3))
    want = exact_einsum(equation, a, b, bias, alpha, beta)
    assert_same_bits(op(bias, a, b, alpha=0.7, beta=-0.3), want)
    assert_same_bits(op(bias, a, b, alpha=0.7, beta=-0.3, out=torch.empty(0, dtype=dtype)), want)
    assert_same_bits(op(bias * torch.nan, a, b, beta=0), exact_einsum(equation, a, b))


@pytest.mark.parametrize("dtype", FLOATS)
def test_addr_without_scalars_is_an_exact_sum(dtype):
    (x, y), bias = operands("m,n->mn", dtype), data(3, SIZES["n"], dtype=dtype)
    x[0], y[0], bias[:2] = 0.0, -1.0, -0.0
    assert_same_bits(torch.addr(bias, x, y), exact_einsum("m,n->mn", x, y, bias))


@pytest.mark.parametrize("equation", ["k,nk->n", "mk,nk->mn", "bcmk,nk->bcmn"])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_linear_rounds_once_on_every_route(equation, mode):
    (x, w), bias = operands(equation, F32), data(3, SIZES["n"]).requires_grad_()
    want = exact_einsum(equation, x, w, bias)
    with mode():
        assert_same_bits(F.linear(x, w, bias), want)
        assert_same_bits(F.linear(scattered(x), scattered(w), bias), want)
        assert_same_bits(torch.func.vmap(F.linear, (0, None, None))(x[None], w, bias)[0], want)


def test_linear_under_function_transforms():
    (x, w), bias = operands("bmk,nk->bmn", F32), data(3, SIZES["n"])
    upstream, strided = data(4, 2, 5, 4), scattered(x)
    got = torch.func.grad(lambda w: (F.linear(strided, w, bias) * upstream).sum())(w)
    assert_same_bits(got, exact_einsum("bmn,bmk->nk", upstream, x))
    with torch.autograd.forward_ad.dual_level():
        dual = F.linear(torch.autograd.forward_ad.make_dual(x, x), w, bias)
        assert_same_bits(torch.autograd.forward_ad.unpack_dual(dual).tangent, F.linear(x, w))


@pytest.mark.parametrize("shape", [(), (4,), (5, 1), (2, 1, 4)])
def test_the_gradient_of_a_broadcast_bias_is_one_exact_sum(shape):
    (a, b), bias = operands("bmk,bkn", F32), data(3, *shape).requires_grad_()
    upstream = data(4, 2, 5, 4, spread=8)
    kept = "".join(c for c, n in zip("bmn"[3 - len(shape) :], shape, strict=True) if n > 1)
    want = exact_einsum(f"bmn,->{kept}", upstream, torch.ones(())).view(shape)
    assert_same_bits(torch.autograd.grad(torch.baddbmm(bias, a, b), bias, upstream)[0], want)


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("columns", [1, 30])
def test_chains_multiply_from_left_to_right(rows, columns):
    a, b, c, d = data(1, rows, 4), data(2, 4, 5), data(3, 5, 3), data(4, 3, columns)
    want = a
    for factor in b, c, d:
        want = exact_einsum("ij,jk->ik", want, factor)
    for chain in torch.linalg.multi_dot, torch.ops.aten.chain_matmul:
        assert_same_bits(chain([a, b, c, d]), want)
        assert_same_bits(chain([a, b, c, d], out=torch.empty(0)), want)
    assert_same_bits(torch.linalg.multi_dot([a[0], b, c, d]), want[0])
    assert_same_bits(torch.linalg.multi_dot([a[0], b, c, d[:, 0]]), want[0, 0])
    for bad in [a], [a, c], [a, b[0], c], [a, b.double()]:
        with pytest.raises(RuntimeError, match="multi_dot"):
            torch.linalg.multi_dot(bad)


def test_the_gradient_of_a_power_does_not_depend_on_the_rank():
    x = data(1, 5, 5).requires_grad_()
    powers = [torch.linalg.matrix_power(x[(None,) * extra], 3) for extra in range(3)]
    first, *others = (torch.autograd.grad(y, x, y.detach())[0] for y in powers)
    for other in others:
        assert_same_bits(other, first)


def test_a_row_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    for i in (*range(1, 70), *range(70, 1000, 93)):
        a, b = torch.rand(i + 1, i), torch.rand(i, i)
        assert_same_bits((a @ b)[:1], a[:1] @ b)
        assert_same_bits(F.linear(a, b, b[0])[0], F.linear(a[0], b, b[0]))


def test_empty_products():
    assert_same_bits(torch.ones(2, 3, 0) @ torch.ones(0, 4), torch.zeros(2, 3, 4))
    assert_same_bits(F.linear(torch.ones(2, 0), torch.ones(3, 0), torch.ones(3)), torch.ones(2, 3))
    assert (torch.ones(0, 2, 3) @ torch.ones(0, 3, 4)).shape == (0, 2, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: x[None] @ x[None],
        lambda x: x @ x.T.double(),
        lambda x: x[None] @ x[:, :1].T,
        lambda x: torch.mm(x[0], x.T),
        lambda x: torch.mv(x, x[0, :1]),
        lambda x: torch.dot(x[0], x[0, :1]),
        lambda x: torch.bmm(x[None], x.T.expand(2, 3, 2)),
        lambda x: torch.addmm(x, x, x.T),
        lambda x: torch.addmm(x, x, x.T, beta=0),
        lambda x: torch.mm(x, x.T, out=torch.empty(2, 2, dtype=F64)),
        lambda x: torch.mm(x, x.T, out=torch.empty(1, 2).expand(2, 2)),
        lambda x: F.linear(x, x, x[0]),
        lambda x: F.linear(x[None], x.T),
        lambda x: torch.tensordot(x, x, ([0], [5])),
    ],
)
def test_bad_input_raises(call):
    with pytest.raises((RuntimeError, IndexError)) as raised:
        call(data(0, 2, 3))
    assert raised.type is not samebits.UnsupportedOpError
    with samebits.stock():
        try:
            call(data(0, 2, 3))
        except Exception as expected:
            assert raised.type is type(expected)


@pytest.mark.parametrize("dtype", [F32, torch.complex64])
@pytest.mark.parametrize("shapes", [((4,), (3, 4)), ((2, 4), (4,)), ((2, 4), (3, 4), (2, 3))])
def test_linear_into_out(shapes, dtype):
    operands = [data(i, *shape).to(dtype) for i, shape in enumerate(shapes)]
    got = F.linear(*operands, out=torch.empty(0, dtype=dtype))
    assert samebits.fingerprint(got) == samebits.fingerprint(F.linear(*operands))


def test_integer_factors_take_float_scalars():
    a = torch.arange(4).view(2, 2)
    want = 2 * a + 3 * (a @ a)
    assert torch.equal(torch.addmm(a, a, a, beta=2.0, alpha=3.0), want)
    assert torch.equal(torch.addbmm(a, a[None], a[None], beta=2.0, alpha=3.0), want)
    assert torch.equal(torch.baddbmm(a, a[None], a[None], beta=2.0, alpha=3.0)[0], want)
    assert torch.equal(torch.addmv(a[:, 0], a, a[:, 0], beta=2.0, alpha=3.0), want[:, 0])


@pytest.mark.parametrize("equation", ["ij,jk", "...j,jk->...k", "ij,kj->ik", "ii,ii->", "ij,ij"])
def test_einsum_of_one_term_is_a_sum(on, equation):
    zero, tiny = torch.zeros(1, 1), torch.full((1, 1), 2.0**-100)
    assert not torch.einsum(equation, zero, -tiny).signbit()
    assert torch.einsum(equation, tiny, -tiny).signbit()  # underflow keeps its sign
    x = torch.full((1, 1), 3.0, requires_grad=True)
    y = torch.einsum(equation, x, tiny)
    assert (y.item(), torch.autograd.grad(y, x)[0].item()) == (3 * 2.0**-100, 2.0**-100)


@pytest.mark.parametrize("equation", ["ij,jk,kl", "ij,ij,i->i", "...j,jk,k...->..."])
def test_einsum_of_three_operands_is_a_sum_too(equation):
    a, zero = torch.ones(1, 1), torch.zeros(1, 1)
    b, c = (-zero, a[0]) if equation == "ij,ij,i->i" else (zero, -a)
    assert not torch.einsum(equation, a, b, c).signbit()


def test_einsum_contracts_from_left_to_right():
    a, b, c, d = data(1, 2, 3, 4), data(2, 4, 5), data(3, 2, 5, 6), data(4, 6, 3)
    abc = exact_einsum("bik,bkl->bil", exact_einsum("bij,jk->bik", a, b), c)
    assert_same_bits(torch.einsum("...ij,jk,...kl", a, b, c), abc)
    want = exact_einsum("bil,li->b", abc, d)
    assert_same_bits(torch.einsum("bij,jk,bkl,li->b", a, b, c, d), want)
    assert_same_bits(
        torch.einsum("Bij,jk,Bkl,la", a, b, c, d),
        exact_einsum("il,la->ai", exact_einsum("bik,bkl->il", a @ b, c), d),
    )
    for bad in "ij,jk", "bij,jk,bkl->z", "bij,jk,bkl,m", "bij,jk,bkl->bb", "bij,j1,bkl":
        with pytest.raises(RuntimeError, match="einsum"):
            torch.einsum(bad, a, b, c)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_out_dtype_rounds_once_into_float32(dtype):
    a, b, bias = data(0, 2, 3, 9, dtype=dtype), data(1, 2, 9, 4, dtype=dtype), data(2, 2, 3, 4)
    wide = a.float(), b.float()
    product, scaled = (exact_einsum("bik,bkj->bij", *wide, *more) for more in ((), (bias, 3, 0.5)))
    assert_same_bits(torch.bmm(a, b, out_dtype=F32), product)
    assert_same_bits(torch.mm(a[0], b[0], out_dtype=F32, out=torch.empty(0)), product[0])
    assert_same_bits(torch.baddbmm(bias, a, b, F32, alpha=3, beta=0.5), scaled)
    assert_same_bits(torch.addmm(bias[0], a[0], b[0], F32, alpha=3, beta=0.5), scaled[0])
    for call, cause in [
        (lambda: torch.bmm(a, b, out_dtype=F64), "out_dtype must be"),
        (lambda: torch.bmm(a, b.float(), out_dtype=F32), "dtypes must be the same"),
        (lambda: torch.bmm(a, a, out_dtype=F32), "cannot be multiplied"),
        (lambda: torch.addmm(bias, a[0], b[0], F32), "does not fit"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            call()
