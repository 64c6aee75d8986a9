"""Products and norms against sums of fractions."""

import functools
import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy import dot
from numpy.linalg import norm

import samebits
from support.oracles.arrays import (
    COMPLEXES,
    REALS,
    assert_like_stock,
    assert_same_bytes,
    format_of,
    numbers,
)
from support.oracles.oracle import rounded, rounded_root

DTYPES = (*REALS, *COMPLEXES)
UNIT = 2**80  # of which `numbers` are whole multiples


def integers(x):
    """Python's, in which NumPy's products are exact."""
    return np.array([int(v * UNIT) for v in x.ravel().tolist()], object).reshape(x.shape)


def rounding(sums, dtype, function=rounded):
    sums = np.asarray(sums, object)
    values = [function(Fraction(x, UNIT**2), format_of(dtype)) for x in sums.flat]
    return np.array(values, np.finfo(dtype).dtype).reshape(sums.shape)


def reference(product, a, b, signs=(1, 1)):
    """A sign is -1 for an operand that the product conjugates."""
    if not a.size:  # NumPy 1.24 gives None for an empty sum of objects
        return np.zeros(product(a, b).shape, a.dtype)
    if a.dtype.kind != "c":
        return rounding(product(integers(a), integers(b)), a.dtype)
    x, y, u, v = map(integers, (a.real, signs[0] * a.imag, b.real, signs[1] * b.imag))
    parts = product(x, u) - product(y, v), product(x, v) + product(y, u)
    return np.stack([rounding(part, a.dtype) for part in parts], -1).view(a.dtype)[..., 0]


def layouts(x):
    backwards = (slice(None, None, -1),) * x.ndim
    yield x
    if x.ndim:
        yield np.asfortranarray(x)
        yield x[backwards].copy()[backwards]
        yield x.repeat(2, -1)[..., ::2]
    yield x.astype(x.dtype.newbyteorder())


def einsum(subscripts, **options):
    return functools.partial(np.einsum, subscripts, **options)


MATRICES = [((40,), (40,)), ((9, 30), (30,)), ((30,), (30, 9)), ((9, 20), (20, 10))]
EDGES = [((3, 0), (0, 2)), ((0, 3), (3, 2)), ((3, 1), (1, 2))]
SIGNALS = [((30,), (7,)), ((4,), (20,)), ((16,), (16,)), ((5,), (1,))]
# The function, shapes for it, and how the reference differs.
PRODUCTS = {
    "matmul": (np.matmul, [*MATRICES, *EDGES, ((2, 1, 3, 9), (3, 9, 2))], {}),
    "dot": (dot, [*MATRICES, *EDGES, ((2, 3, 9), (2, 9, 2)), ((), (4, 2)), ((5,), ())], {}),
    "method": (lambda a, b: a.dot(b), [*MATRICES, ((2, 3, 9), (9,))], {}),
    "inner": (np.inner, [((40,), (40,)), ((3, 20), (4, 20)), ((2, 2, 9), (3, 9))], {}),
    "vdot": (np.vdot, [((40,), (40,)), ((4, 6), (6, 4))], {"signs": (-1, 1)}),
    "tensordot": (np.tensordot, [((2, 5, 6), (5, 6, 3))], {}),
    "einsum": (einsum("...ij,...jk"), [((2, 1, 3, 9), (3, 9, 2)), ((2, 9), (9, 2))], {}),
    "einsum diagonal": (einsum("iij,Aj->Ai"), [((3, 3, 9), (2, 9))], {}),
    "einsum broadcast": (einsum("i j, ij -> "), [((5, 1), (5, 6))], {}),
    "einsum in lists": (
        lambda a, b: np.einsum(a, [30, ..., 1], b, [1, 2]),
        [((2, 3, 9), (9, 4))],
        {},
    ),
    "einsum optimised": (einsum("ij,kj->ik", optimize=True), [((4, 20), (3, 20))], {}),
}
for _mode in "valid", "same", "full":
    PRODUCTS[f"convolve {_mode}"] = functools.partial(np.convolve, mode=_mode), SIGNALS, {}
    _correlate = functools.partial(np.correlate, mode=_mode)
    PRODUCTS[f"correlate {_mode}"] = _correlate, SIGNALS, {"signs": (1, -1)}
for _name, _shapes, _signs in (
    ("vecdot", ((3, 1, 20), (2, 20)), (-1, 1)),
    ("matvec", ((2, 3, 20), (20,)), (1, 1)),
    ("vecmat", ((2, 20), (20, 3)), (-1, 1)),
):
    if _name in vars(np):
        PRODUCTS[_name] = vars(np)[_name], [_shapes], {"signs": _signs}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_are_exact_in_any_layout(on, name):
    product, shapes, options = PRODUCTS[name]
    if "einsum" in name and np.__version__ < "1.25":
        pytest.skip("the reference needs an einsum of objects")
    for dtype, (left, right) in itertools.product(DTYPES, shapes):
        a, b = numbers(1, *left, dtype=dtype), numbers(2, *right, dtype=dtype)
        with samebits.stock():
            want = reference(product, a, b, **options)
        for x, y in zip(layouts(a), itertools.cycle(reversed(list(layouts(b)))), strict=False):
            assert_same_bytes(product(x, y), want)
        assert_same_bytes(product(a, b), want)
        assert_like_stock(functools.partial(product, a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_a_large_product_has_the_bits_of_its_entries(kernels, dtype):
    a, b = numbers(1, 70, 300, dtype=dtype), numbers(2, 300, 90, dtype=dtype)
    want = reference(np.matmul, a[::23], b[:, ::29])
    with samebits.enabled():
        backwards = np.empty((70, 90), dtype)[::-1, ::-1]
        for got in a @ b, dot(a, b), np.matmul(a[:, ::-1], b[::-1], out=backwards):
            assert_same_bytes(got[::23, ::29], want)


@pytest.mark.parametrize("dtype", REALS)
def test_a_matrix_times_its_transpose(on, dtype):
    x, threads = numbers(1, 401, 64, dtype=dtype), torch.get_num_threads()
    torch.set_num_threads(1)  # more would need a larger matrix to halve it
    try:
        for a in x, np.asfortranarray(x), x[::-1]:
            assert (a @ a.T).tobytes() == dot(a, a.T).tobytes() == (a @ a.T.copy()).tobytes()
    finally:
        torch.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_what_calls_the_products_follows(on):
    x = np.array([2.0**60, 1, -(2.0**60), 2**-10] * 8)
    ones, want = np.ones(32), 8 + 2**-7
    assert np.linalg.multi_dot([x, np.eye(32), ones]) == dot(list(x), [1] * 32) == want
    assert (np.asmatrix(x) * np.asmatrix(ones).T)[0, 0] == np.ma.dot(x, ones) == want
    assert np.einsum("i->", x) == np.einsum("ii", np.diag(x)) == want
    assert np.einsum("i->", x * (1 + 2j)) == want * (1 + 2j)
    assert np.einsum("i,j,ij", ones, ones, np.diag(x)) == want
    assert np.einsum("i,i", x.astype("f"), ones, dtype="f", casting="same_kind") == want
    signs = np.array([1.0, 1, 1, 1] * 8)
    assert np.cov(np.r_[x, -x], np.r_[signs, -signs], ddof=0)[0, 1] == want / 32


def test_a_destination_may_be_an_operand(on):
    a = numbers(1, 12, 12)
    want = reference(np.matmul, a, a)
    for product in dot, np.matmul, np.ndarray.dot, einsum("ij,jk"):
        x = a.copy()
        assert product(x, x, out=x) is x
        assert_same_bytes(x, want)


def test_a_filter_has_no_terms_beyond_the_signal(on):
    assert_same_bytes(np.convolve([1.0, 2, 3], [1, np.inf]), [1, np.inf, np.inf, np.inf])


def test_a_nan_has_the_bits_of_numpys_constant(on):
    a, b = np.array([[np.inf, 1.0]] * 2), np.array([[0.0, 0], [-np.nan, 1]])
    with np.errstate(all="ignore"):
        for product in np.matmul, dot, einsum("ij,jk"):
            assert_same_bytes(product(a, b), np.full((2, 2), np.nan))


class Tagged(np.ndarray):
    pass


A, V = np.arange(6.0).reshape(2, 3), np.arange(3.0)
HUGE = np.full((2, 2), 1e200)
CALLS = """dot(A,A) dot(A,V[:1]) dot(V[:1],V) dot(A,V,out=V) dot(a=A,b=V) dot(2,3) dot(2.0,3) dot(A)
    dot(A,V.astype('f')) dot(A.astype(int),V.astype(int)) dot(A>1,V>0) dot(V,V,np.empty(()))
    dot(A.astype(object),V) dot(A.astype('g'),V) dot(np.asmatrix(A),V) dot(A.view(Tagged),V)
    dot('a',V) dot(V,None) dot(HUGE,HUGE) dot(1/HUGE,1/HUGE) A.dot(b=V) A.dot()
    A.view(Tagged).dot(V) np.ma.array(A,mask=A>4).dot(V) HUGE@HUGE np.stack([HUGE]*9)@HUGE
    (1/HUGE)@(1/HUGE) (HUGE*np.inf)@np.eye(2) A@A V@2 np.inner(A,A.T) np.inner(2,A)
    np.inner([1,2],[1.5,2]) np.vdot(A,V) np.vdot(2,1j) np.vdot([],[]) np.convolve([],V)
    np.correlate(V[:0],V) np.correlate(A,V) np.correlate(V,V,'no') np.correlate(V,V,7)
    np.correlate([1,2],[3],2) np.correlate(V.view(Tagged),V) np.convolve(V,2)
    np.correlate(V.astype('f'),[1j]) np.einsum('ij,j->k',A,V) np.einsum('i',A) np.einsum('ji',A)
    np.einsum('ij,i',A,V) np.einsum('i,i',V,V,out=np.empty((),'f'),casting='unsafe') np.einsum()
    np.einsum('ij,j',A,V,out=np.empty(2,complex)) np.einsum('i,',V,2) np.einsum(b'i,i',V,V)
    np.einsum('ij,j,i->ji',A,V,V[:2]) np.einsum('i,i',[1,2],[3,4]) np.einsum(V,[0],V,[1],[1,0])
    np.einsum('...j->...',A,dtype=complex) np.einsum('ij,j',A.view(Tagged),V) np.einsum('i->',V[:0])
    np.einsum('ij,j',A[:1],V,out=np.empty(4)) np.einsum('i,i',V,V,dtype=int,casting='unsafe')
    norm(A,axis=2) norm(A,axis=(0,0)) norm(A,axis=(0,1,2)) norm(A,axis=[0,1]) norm(V,'fro') norm(3)
    norm(A,'no') norm(A,1) norm(A,2) norm(V,3) norm(V,np.inf) norm(V,0) norm([]) norm(A[None],2)
    norm(A.astype(int),axis=-1,keepdims=True) norm(A,keepdims=True) norm(A.astype(object)) norm(A>1)
    norm(np.asmatrix(A),axis=0) norm(HUGE*1.5e108) norm(V.astype('g')) norm(x=V,ord=1.0)
    norm(A,axis=()) norm(A[None],axis=(2,0)) norm(['1']) norm(2.0,axis=0) norm(V.astype('m8[s]'))"""


def test_errors_warnings_and_classes_are_numpys(on):
    for call in CALLS.split():
        try:
            assert_like_stock(functools.partial(eval, call, globals()))
        except AssertionError as error:
            raise AssertionError(call) from error


def test_einsum_still_gives_views(on):
    a = np.zeros((3, 3))
    np.einsum("ii->i", a)[:] = 1
    assert_same_bytes(a, np.eye(3))


@pytest.mark.parametrize("dtype", DTYPES)
def test_norms_are_rounded_once(on, dtype):
    x = numbers(1, 3, 4, 30, dtype=dtype)
    squares = integers(x.real) ** 2 + integers(x.imag) ** 2
    for axis, order in (None, None), (-1, 2), (0, None), ((2, 0), "fro"):
        want = rounding(squares.sum(axis), dtype, rounded_root)
        for y in layouts(x):
            assert_same_bytes(norm(y, order, axis), want)
    assert_same_bytes(norm(x, 1, 2), rounding(integers(abs(x)).sum(2) * UNIT, dtype))
    assert norm(np.array([3, 4], dtype) * np.finfo(dtype).tiny) == 5 * np.finfo(dtype).tiny


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norms_of_other_orders_have_exact_sums(on, dtype):
    x = numbers(2, 40, 30, dtype=dtype)
    columns, rows = (rounding(integers(abs(x)).sum(axis) * UNIT, dtype) for axis in (0, 1))
    for y in layouts(x):
        got = [norm(y, order) for order in (1, -1, np.inf, -np.inf)]
        want = [columns.max(), columns.min(), rows.max(), rows.min()]
        assert_same_bytes(np.array(got), np.array(want))
    assert_same_bytes(norm(x[None], 1, (2, 1), keepdims=True), rows.max().reshape(1, 1, 1))
    cubes = [sum(map(Fraction, row)) * UNIT**2 for row in (abs(x) ** 3).tolist()]
    assert_same_bytes(norm(x, 3, 1), rounding(cubes, dtype) ** (1 / dtype(3)))
