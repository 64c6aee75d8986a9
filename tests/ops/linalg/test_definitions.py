"""The kernels give the bits of a plain transcription of their formulas, on each instruction set."""

import functools

import numpy as np
import pytest
import torch
from torch import linalg

import samebits
from support.oracles.factorisations import arithmetic, elimination, reflections, schur, spectra
from support.oracles.factorisations.arithmetic import adjoint
from support.oracles.oracle import F32, F64, assert_same_bits, data

C64, C128 = torch.complex64, torch.complex128
DTYPES = F32, F64, C64, C128


def matrix(seed, rows, columns, dtype, kind="random"):
    x = data(seed, rows, columns, 2, dtype=dtype.to_real(), spread=40 * (kind == "graded"))
    x = x.numpy() * (2.0**-530 if kind == "tiny" else 2.0**500 if kind == "huge" else 1)
    x = x[..., 0] + 1j * x[..., 1] if dtype.is_complex else x[..., 0]
    if kind == "deficient":
        x[:, -1], x[-1] = x[:, 0], x[1]
        x[-1, -1] = x[1, -1]
    if kind == "cycle":
        x = np.roll(np.eye(rows, dtype=x.dtype), 1, 0)
    if kind == "reducible":  # an eigenvalue can be read off a row, and another off a column
        x[2, :2] = x[2, 3:] = x[:3, 3] = x[4:, 3] = 0
    if kind == "hermitian":
        x = x + adjoint(x)
    if kind == "dominant":
        np.fill_diagonal(x, 3 * rows)
    return x


def _lu_solve(a, b, full):
    lu, pivots = elimination.lu_factor(a, full)
    lu = lu if full else lu.astype(np.complex64 if np.iscomplexobj(a) else np.float32)
    return elimination.lu_solve(lu.astype(a.dtype), pivots, b, full, True)


def _qr(a, b, full):
    q, r = reflections.triangularise(a, full)
    return q.columns(len(r)), r, q.taus


def _unpacked(a, b, full):
    q = reflections.Reflections(a, *a.shape, full)
    q.vectors, q.taus = np.where(np.tri(*a.shape, -1, bool), a, q.vectors), b[: a.shape[1], 0]
    return q.columns(a.shape[1]), q.apply(b.copy(), True)


def _ldl(flip, a, b, full):
    packed, pivots = elimination.ldl_factor(a, full, flip)
    return packed, pivots, elimination.ldl_solve(a, pivots, b, full, flip)


def _ldl_in_torch(hermitian, a, b):
    packed, pivots = linalg.ldl_factor(a, hermitian=hermitian)
    return packed, pivots, linalg.ldl_solve(a, pivots, b, hermitian=hermitian)


def _lstsq(a, b, full):
    x, rank, values = spectra.lstsq(a, b, 2.0**-20, full)
    return x, x, rank, values


def _lstsq_in_torch(a, b):
    x, _, rank, values = linalg.lstsq(a, b, 2.0**-20, driver="gelsd")
    return linalg.lstsq(a, b, 2.0**-20).solution, x, rank, values


# name: (in PyTorch, transcribed), of a matrix and right-hand sides.
ROUTINES = {
    "triangular": (
        lambda a, b: [linalg.solve_triangular(a, b, upper=upper) for upper in (False, True)],
        lambda a, b, full: [elimination.substitute(a, b, full, upper) for upper in (False, True)],
    ),
    "cholesky": (
        lambda a, b: (linalg.cholesky(a), torch.cholesky_solve(b, a), torch.cholesky_inverse(a)),
        lambda a, b, full: (
            elimination.cholesky(a, full),
            elimination.cholesky_solve(a, b, full),
            elimination.cholesky_inverse(a, full),
        ),
    ),
    "lu": (
        lambda a, b: linalg.lu_factor_ex(a)[:2],
        lambda a, b, full: elimination.lu_factor(a, full),
    ),
    "solve": (
        lambda a, b: (linalg.solve(a, b), linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True)),
        lambda a, b, full: (elimination.solve(a, b, full), _lu_solve(a, b, full)),
    ),
    "inv": (
        lambda a, b: (linalg.inv(a), linalg.det(a), *linalg.slogdet(a)),
        lambda a, b, full: (
            elimination.solve(a, np.eye(len(a), dtype=a.dtype), full),
            *elimination.determinant(a, full),
        ),
    ),
    "ldl": (functools.partial(_ldl_in_torch, True), functools.partial(_ldl, adjoint)),
    "symmetric": (functools.partial(_ldl_in_torch, False), functools.partial(_ldl, np.transpose)),
    "qr": (lambda a, b: (*linalg.qr(a), torch.geqrf(a)[1]), _qr),
    "reflections": (
        lambda a, b: (
            linalg.householder_product(a, b[: a.shape[1], 0]),
            torch.ormqr(a, b[: a.shape[1], 0], b, transpose=True),
        ),
        _unpacked,
    ),
    "eigh": (lambda a, b: linalg.eigh(a), lambda a, b, full: spectra.eigh(a, full)),
    "svd": (lambda a, b: linalg.svd(a), lambda a, b, full: spectra.svd(a, True, full)),
    "eig": (lambda a, b: linalg.eig(a), lambda a, b, full: schur.eig(a, full)),
    "gels": (
        lambda a, b: linalg.lstsq(a, b, driver="gels")[:1],
        lambda a, b, full: [reflections.solve_by_qr(a, b, full)],
    ),
    "lstsq": (_lstsq_in_torch, _lstsq),
    "exp": (
        lambda a, b: [linalg.matrix_exp(a)],
        lambda a, b, full: [reflections.exponential(a, full)],
    ),
}


def cases(name, shapes, kinds="random", dtypes=DTYPES):
    """A shape is the rows, the columns and the right-hand sides."""
    return [(name, s, kind, dtype) for s in shapes for kind in kinds.split() for dtype in dtypes]


# The large ones cross the borders of panels, blocks and vectors.
CASES = [
    *cases("triangular", [(3, 3, 2), (35, 35, 1), (19, 19, 51)], "dominant"),
    *cases("triangular", [(6, 6, 9)], "tiny huge", [F64, C128]),
    *cases("cholesky", [(3, 3, 1), (21, 21, 5)], "dominant"),
    *cases("lu", [(5, 3, 1), (4, 7, 1), (7, 7, 1)], "random deficient graded"),
    *cases("lu", [(41, 35, 1), (34, 39, 1)], dtypes=[F32, F64, C128]),
    *cases("solve", [(4, 4, 1), (18, 18, 3)]),
    *cases("inv", [(1, 1, 1), (4, 4, 1), (11, 11, 1)]),
    *cases("ldl", [(13, 13, 2)]),
    *cases("ldl", [(37, 37, 1)], dtypes=[F64]),
    *cases("symmetric", [(9, 9, 2)], dtypes=[C64, C128]),
    *cases("qr", [(3, 3, 1), (5, 9, 1), (15, 7, 1)], "random graded"),
    *cases("qr", [(37, 34, 1)], dtypes=[F32, C128]),
    *cases("qr", [(9, 5, 1)], "tiny huge", [F64, C128]),
    *cases("reflections", [(9, 6, 5)]),
    *cases("eigh", [(1, 1, 1), (3, 3, 1), (10, 10, 1)], "hermitian"),
    *cases("eigh", [(36, 36, 1)], "hermitian", [F64]),
    *cases("svd", [(3, 3, 1), (11, 9, 1), (4, 9, 1)], "random graded deficient"),
    *cases("svd", [(36, 35, 1)], dtypes=[F32]),
    *cases("eig", [(2, 2, 1), (7, 7, 1)], "random graded cycle"),
    *cases("eig", [(6, 6, 1)], "reducible deficient"),
    *cases("gels", [(9, 4, 2), (4, 9, 2)]),
    *cases("lstsq", [(9, 4, 2), (4, 6, 2)], "random deficient"),
    *cases("exp", [(3, 3, 1), (9, 9, 1)]),
]


@functools.cache
def transcribed(name, shape, kind, dtype):
    a, b = matrix(1, *shape[:2], dtype, kind), matrix(2, shape[0], shape[2], dtype)
    wide = np.complex128 if dtype.is_complex else np.float64
    results = ROUTINES[name][1](a.astype(wide), b.astype(wide), dtype in (F64, C128))
    return torch.from_numpy(a), torch.from_numpy(b), [np.array(x) for x in results]


@pytest.mark.parametrize("name", ROUTINES)
def test_bits_are_the_definition_s(name, kernels):
    own = [(case, *transcribed(*case)) for case in CASES if case[0] == name]
    with samebits.enabled():
        results = [ROUTINES[name][0](a, b) for _, a, b, _ in own]
    wrong = []
    for (case, _, _, wanted), found in zip(own, results, strict=True):
        for i, (got, want) in enumerate(zip(found, wanted, strict=True)):
            try:
                assert_same_bits(got, torch.from_numpy(want).to(got.dtype))
            except AssertionError as error:
                wrong.append(f"result {i} of {case}: {error}")
    assert not wrong, "\n".join(wrong)


def test_a_large_matrix_times_a_column_has_one_sum_for_each_row(kernels):
    a, b = matrix(3, 3900, 17, F64), matrix(4, 3900, 1, F64)
    with samebits.enabled():
        x, squares, _, _ = linalg.lstsq(torch.from_numpy(a), torch.from_numpy(b), driver="gels")
    rest = arithmetic.subtract(b.copy(), a, x.numpy(), True)
    assert squares.item() == arithmetic.sum_of_squares(rest, True)


def everything(a):
    b, dominant = a.flip(-1), a + 3 * a.shape[-1] * torch.eye(a.shape[-1])
    results = linalg.solve(a, b), linalg.cholesky(dominant), linalg.eigvals(a[..., :40, :40])
    return *results, *linalg.qr(a), *linalg.eigh(a), *linalg.svd(a), *linalg.ldl_factor(a)


@pytest.mark.parametrize(("batch", "n", "dtype"), [(1, 131, F32), (1, 70, C128), (150, 5, F64)])
def test_bits_ignore_the_threads(batch, n, dtype, on):
    a, before = torch.from_numpy(matrix(5, batch * n, n, dtype)), torch.get_num_threads()
    results = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results.append(everything(a.view(batch, n, n)))
    finally:
        torch.set_num_threads(before)
    for got, want in zip(*results, strict=True):
        assert_same_bits(got, want)
