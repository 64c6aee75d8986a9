import math
from fractions import Fraction

import pytest
import torch
from torch import linalg

import samebits
from support.oracles.oracle import F32, F64, assert_same_bits, data, rounded, scattered

pytestmark = pytest.mark.usefixtures("on")

C64, C128 = torch.complex64, torch.complex128


def matrices(seed, *shape, dtype=F64):
    if dtype.is_complex:
        return torch.view_as_complex(data(seed, *shape, 2, dtype=dtype.to_real()))
    return data(seed, *shape, dtype=dtype)


def assert_near(got, want, ulps):
    """Within so many of got's ulps of the largest entry."""
    assert got.shape == want.shape
    assert (got - want).abs().max() <= ulps * torch.finfo(got.dtype).eps * want.abs().max()


def assert_orthonormal(q, ulps=8):
    assert_near(q.mH @ q, torch.eye(q.shape[-1]).expand(*q.shape[:-2], -1, -1), ulps)


def positive(a):
    return a @ a.mH + torch.eye(a.shape[-1])


def indefinite(a):
    return a + a.mH


def ldl_solve(a):
    return linalg.ldl_solve(*linalg.ldl_factor(a, hermitian=True), a[..., :2] + 1, hermitian=True)


# The function, and what makes its input of any square matrix. All of these results are unique.
FUNCTIONS = {
    "lu": (linalg.lu, torch.clone),
    "inv": (linalg.inv, positive),
    "solve": (lambda a: linalg.solve(a, a.flip(-1, -2)[..., :2, :], left=False), positive),
    "det": (linalg.det, positive),
    "slogdet": (linalg.slogdet, torch.clone),
    "cholesky": (lambda a: linalg.cholesky(a, upper=True), positive),
    "cholesky_inverse": (torch.cholesky_inverse, positive),
    "triangular": (lambda a: linalg.solve_triangular(a, a.mT, upper=True), positive),
    "qr": (linalg.qr, torch.clone),
    "geqrf": (lambda a: torch.geqrf(a[..., 1:, :]), torch.clone),
    "eigvalsh": (linalg.eigvalsh, indefinite),
    "svdvals": (linalg.svdvals, torch.clone),
    "lstsq": (lambda a: linalg.lstsq(a[..., :3], a[..., 3:], driver="gelsd"), torch.clone),
    "gels": (lambda a: linalg.lstsq(a[..., :3, :], a[..., 2:5, :], driver="gels")[0], torch.clone),
    "matrix_exp": (linalg.matrix_exp, torch.clone),
    "ldl": (lambda a: linalg.ldl_factor(a, hermitian=True), indefinite),
    "ldl_solve": (ldl_solve, indefinite),
}
WITH_SIGN_RULES = {
    "eigh": (linalg.eigh, indefinite),
    "svd": (lambda a: linalg.svd(a[..., 1:]), torch.clone),
    "eig": (linalg.eig, torch.clone),
    "pinv": (linalg.pinv, torch.clone),
}


def as_tuple(result):
    return tuple(result) if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize(("dtype", "n"), [(F32, 6), (C64, 6), (F64, 35)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_match_stock(name, dtype, n):
    function, prepare = FUNCTIONS[name]
    a = prepare(matrices(1, 2, n, n, dtype=dtype))
    with samebits.stock():
        references = function(a), function(a.to(C128 if dtype.is_complex else F64))
    for got, stock, want in zip(*map(as_tuple, (function(a), *references)), strict=True):
        assert got.dtype is stock.dtype
        if got.dtype in (torch.int32, torch.int64):
            assert torch.equal(got, want)
        else:  # single precision is as good as rounded once; in double, stock errs too
            assert_near(got, want, 2000 if dtype is F64 else 50 if name == "ldl_solve" else 1)
        assert name in ("lstsq", "gels") or got.stride() == stock.stride()


@pytest.mark.parametrize("dtype", [F64, C128])
@pytest.mark.parametrize("name", FUNCTIONS | WITH_SIGN_RULES)
def test_bits_ignore_batch_and_layout(name, dtype):
    function, prepare = (FUNCTIONS | WITH_SIGN_RULES)[name]
    a = matrices(2, 3, 5, 5, dtype=dtype)
    a[1] = a[1].triu() / 64 + torch.eye(5)  # converges sooner than the others
    a[2] *= 9
    a = prepare(a)
    together = as_tuple(function(a))
    for i in (0, 1):
        for got, want in zip(as_tuple(function(scattered(a[i], i))), together, strict=True):
            assert_same_bits(got, want[i])


def test_inverse_of_a_float32_hilbert_matrix_is_rounded_once():
    a = 1 / (torch.arange(4.0) + torch.arange(1.0, 5)[:, None])
    rows = [[*map(Fraction, row)] for row in torch.cat((a, torch.eye(4)), 1).tolist()]
    for j in range(4):
        pivot = [x / rows[j][j] for x in rows[j]]
        rows = [[x - row[j] * y for x, y in zip(row, pivot, strict=True)] for row in rows]
        rows[j] = pivot
    want = torch.tensor([[rounded(x, F32) for x in row[4:]] for row in rows])
    assert_same_bits(linalg.inv(a), want)


def test_pivot_ties_go_to_the_first_row():
    a = torch.tensor([[1.0, 0, 0], [-2, 1, 0], [2, 0, 1]])
    assert linalg.lu_factor(a)[1].tolist() == [2, 3, 3]


@pytest.mark.parametrize("dtype", [F32, F64, C64, C128])
def test_singular_matrices_are_reported(dtype):
    repeated = matrices(3, 7, 7, dtype=dtype)
    repeated[5] = repeated[2]
    for a in (repeated, torch.tensor([[3, 6], [1, 2]], dtype=dtype), torch.ones(3, 3, dtype=dtype)):
        assert linalg.det(a) == 0
        assert linalg.slogdet(a) == (0, -math.inf)
        with pytest.raises(linalg.LinAlgError, match="singular"):
            linalg.inv(a)


def test_a_matrix_one_ulp_from_singular_is_not_singular():
    for gap in (2.0**-52, -(2.0**-53)):
        assert linalg.det(torch.tensor([[1, 1], [1, 1 + gap]], dtype=F64)) == gap


def test_determinant_survives_partial_products_out_of_range():
    pivots = torch.tensor([2.0**900, 2.0**800, -3 * 2.0**-1070, 2.0**-600, 2.0], dtype=F64)
    assert linalg.det(pivots.diag()) == -3 * 2.0**31


def test_cholesky_reports_the_first_bad_minor_of_each_matrix():
    a = torch.stack([torch.tensor(d).diag() for d in ([1.0, 2, 3], [1, 0, -1], [1, 1, math.nan])])
    assert linalg.cholesky_ex(a)[1].tolist() == [0, 2, 3]
    with pytest.raises(linalg.LinAlgError, match=r"Batch element 1.*order 2"):
        linalg.cholesky(a)


@pytest.mark.parametrize(
    "function",
    [
        linalg.cholesky,
        linalg.eigvalsh,
        torch.cholesky_inverse,
        lambda a: linalg.solve_triangular(a, torch.ones(4, 2, dtype=F64), upper=False),
    ],
)
def test_the_other_triangle_is_not_read(function):
    a = positive(matrices(4, 4, 4))
    assert_same_bits(function(a + torch.full_like(a, math.nan).triu(1)), function(a))


def hard_matrices(n):
    random, ones = matrices(5, n, n), torch.ones(n, dtype=F64)
    grades = 10.0 ** torch.linspace(-140, 0, n, dtype=F64)
    return {
        "random": random,
        "zero": random * 0,
        "ones": torch.outer(ones, ones),
        "rank 2": random[:, :2] @ random[:2],
        "cycle": ones.diag().roll(1, 0),
        "nilpotent": ones[1:].diag(-1),
        "wilkinson": (torch.arange(n) - n // 2).abs().diag() + ones[1:].diag(1),
        "graded up": random * grades * grades[:, None],
        "graded down": random * grades.flip(0) * grades.flip(0)[:, None],
        "graded band": grades.diag() + grades[1:].diag(1),
        "huge": random * 2.0**1015,
        "tiny": random * 2.0**-1000,
    }


HARD = hard_matrices(23)


@pytest.mark.parametrize("name", HARD)
def test_hard_qr(name):
    q, r = linalg.qr(HARD[name])
    assert_orthonormal(q)
    assert_near(q @ r, HARD[name], 30)


@pytest.mark.parametrize("name", HARD)
def test_hard_eigh(name):
    a = indefinite(HARD[name])
    values, vectors = linalg.eigh(a)
    assert_orthonormal(vectors)
    assert_near(vectors * values @ vectors.mT, a, 60)
    assert (values.diff() >= 0).all()
    assert (vectors.gather(0, vectors.abs().argmax(0, keepdim=True)) > 0).all()
    assert_same_bits(linalg.eigvalsh(a), values)


@pytest.mark.parametrize("name", HARD)
def test_hard_svd(name):
    u, values, vh = linalg.svd(HARD[name])
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_near(u * values @ vh, HARD[name], 60)
    assert (values.diff() <= 0).all() and not values.signbit().any()
    assert (vh.gather(1, vh.abs().argmax(1, keepdim=True)) > 0).all()
    assert_same_bits(linalg.svdvals(HARD[name]), values)


@pytest.mark.parametrize("dtype", [F64, C128])
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (9, 2), (4, 6), (37, 35)])
def test_full_svd_of_any_shape(shape, dtype):
    a, size = matrices(6, *shape, dtype=dtype), min(shape)
    u, values, vh = linalg.svd(a)
    assert (len(u), len(vh)) == shape
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_near(u[:, :size] * values @ vh[:size], a, 60)


def test_complex_eigh_across_panels():
    a = indefinite(matrices(7, 35, 35, dtype=C128))
    values, vectors = linalg.eigh(a, "U")
    assert_orthonormal(vectors)
    assert_near(vectors * values @ vectors.mH, a, 60)


@pytest.mark.parametrize("dtype", [F64, C128])
@pytest.mark.parametrize("name", HARD)
def test_hard_eig(name, dtype):
    a = hard_matrices(7)[name] * (1 - 0.5j if dtype is C128 else 1)
    values, vectors = linalg.eig(a)
    assert (a.to(C128) @ vectors - vectors * values).abs().max() <= 2.0**-46 * a.abs().max()
    assert_near(linalg.vector_norm(vectors, dim=0), torch.ones(7), 4)
    assert_same_bits(linalg.eigvals(a), values)
    if dtype is F64:
        first = (values.imag > 0).nonzero()[:, 0]
        assert 2 * len(first) == values.imag.count_nonzero()
        assert torch.equal(values[first + 1], values[first].conj())
        assert torch.equal(vectors[:, first + 1], vectors[:, first].conj())


def test_eig_balances_and_reads_off_triangles():
    scales = 2.0 ** (30 * torch.arange(5, dtype=F64))
    a = indefinite(matrices(8, 5, 5))
    values = linalg.eigvals(a * scales / scales[:, None])
    with samebits.stock():
        assert_near(values.real.sort()[0], linalg.eigvalsh(a), 100)
    assert linalg.eigvals(torch.ones(5, 5).tril()).tolist() == [1] * 5


@pytest.mark.parametrize("smallest", [1e-3, 1e-11])
@pytest.mark.parametrize("factor", [0.05, 0.2, 0.99, 1.01, 3, 999])
def test_every_driver_finds_one_rank_and_one_solution(smallest, factor):
    values = torch.ones(60, dtype=F64)
    values[-1] = smallest
    a, b = linalg.qr(matrices(17, 70, 60)).Q * values, matrices(18, 70, 2)
    a = a @ linalg.qr(matrices(19, 60, 60)).Q
    quick, slow = (linalg.lstsq(a, b, smallest * factor, driver=d) for d in ("gelsy", "gelsd"))
    assert quick.rank == slow.rank == 60 - (factor > 1)
    assert_same_bits(quick.solution, slow.solution)


def test_least_squares_gives_the_shortest_solution():
    solution, _, rank, _ = linalg.lstsq(torch.ones(3, 2), torch.tensor([1.0, 2, 9]))
    assert (solution.tolist(), rank) == ([2, 2], 1)


@pytest.mark.parametrize("function", [linalg.svd, linalg.eigh, linalg.eig, linalg.pinv])
def test_nan_raises(function):
    a = torch.ones(3, 3)
    a[2, 0] = math.nan
    with pytest.raises(RuntimeError, match=r"converge|NaN"):
        function(a)


@pytest.mark.parametrize("function", [linalg.svdvals, linalg.matrix_exp])
def test_an_infinity_spoils_only_its_own_matrix(function):
    a = matrices(9, 2, 3, 3)
    a[0, 1, 2] = math.inf
    result = function(a)
    assert result[0].isnan().all()
    assert_same_bits(result[1], function(a[1]))


@pytest.mark.parametrize("dtype", [F32, C128])
@pytest.mark.parametrize("special", [math.nan, math.inf])
@pytest.mark.parametrize("name", [*FUNCTIONS, "eigvals"])
def test_a_matrix_that_is_not_finite_raises_or_leaves_the_others_alone(name, special, dtype):
    function, prepare = FUNCTIONS.get(name, (linalg.eigvals, torch.clone))
    a = prepare(matrices(12, 2, 19, 19, dtype=dtype))
    a[0, 2, 1] = a[0, 1, 2] = special
    try:
        results = as_tuple(function(a))
    except RuntimeError:
        assert name in ("cholesky", "eigvalsh", "svdvals", "lstsq", "ldl", "ldl_solve")
        return
    for got, want in zip(results, as_tuple(function(a[1])), strict=True):
        if got.numel():
            assert_same_bits(got[1], want)


def _with_factors(factor, solve):
    return lambda a, b: solve(*factor(a), b)


SYSTEMS = {
    "solve": linalg.solve,
    "solve_ex": lambda a, b: torch.ops.aten._linalg_solve_ex(a, b),
    "triangular": lambda a, b: linalg.solve_triangular(a, b, upper=True),
    "triangular_solve": lambda a, b: torch.ops.aten.triangular_solve(b, a, False, True),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a, True),
    "lu_solve": _with_factors(linalg.lu_factor, linalg.lu_solve),
    "lstsq": lambda a, b: linalg.lstsq(a[..., :2], b, driver="gelsd"),
}


@pytest.mark.parametrize("batches", [((2, 1), (1, 3)), ((1,), (3,)), ((3,), (1,))])
@pytest.mark.parametrize("name", SYSTEMS)
def test_batches_broadcast(name, batches):
    a = positive(matrices(13, *batches[0], 4, 4, dtype=F32))
    b = matrices(14, *batches[1], 4, 2, dtype=F32)
    got, batch = as_tuple(SYSTEMS[name](a, b)), torch.broadcast_shapes(*batches)
    with samebits.stock():
        assert [x.shape for x in got] == [x.shape for x in as_tuple(SYSTEMS[name](a, b))]
    whole = SYSTEMS[name](a.expand(*batch, 4, 4).clone(), b.expand(*batch, 4, 2).clone())
    assert_same_bits(got[0], as_tuple(whole)[0])


@pytest.mark.parametrize("name", SYSTEMS)
def test_lazy_signs_are_read(name):
    a, b = positive(matrices(15, 20, 20, dtype=C64)), matrices(16, 20, 2, dtype=C64)
    for lazy in ((a.conj(), b.conj()), (a.conj().imag + 9 * torch.eye(20), b.conj().imag)):
        plain = (x.resolve_conj().resolve_neg() for x in lazy)
        assert_same_bits(as_tuple(SYSTEMS[name](*lazy))[0], as_tuple(SYSTEMS[name](*plain))[0])


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (3, 0), (2, 0, 3)])
def test_empty_matrices_give_stock_s_results(shape):
    a = torch.zeros(shape)
    functions = [linalg.lu, linalg.qr, torch.geqrf, linalg.svd, linalg.svdvals, linalg.pinv]
    functions.append(lambda a: linalg.qr(a, "complete"))
    if shape[-1] == shape[-2]:
        functions += [linalg.inv, linalg.det, linalg.slogdet, linalg.cholesky, linalg.matrix_exp]
        functions += [linalg.eigh, linalg.eig, linalg.ldl_factor, torch.cholesky_inverse]
        functions += [lambda a, solve=SYSTEMS[name]: solve(a, a) for name in ("solve", "lu_solve")]
    for function in functions:
        with samebits.stock():
            wanted = as_tuple(function(a))
        for got, want in zip(as_tuple(function(a)), wanted, strict=True):
            assert_same_bits(got, want)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.inv(a[:2]),
        lambda a: linalg.qr(a.half()),
        lambda a: linalg.qr(a, "economic"),
        lambda a: linalg.solve(a, a[:2]),
        lambda a: linalg.eigh(a, "X"),
        lambda a: linalg.lu_solve(a, torch.tensor([1, 4, 3], dtype=torch.int32), a),
        lambda a: linalg.solve(a.expand(2, 3, 3), a.expand(4, 3, 3)),
        lambda a: linalg.inv(torch.stack((a, a * 0))),
        lambda a: linalg.solve(a, a.double()),
        lambda a: linalg.solve(a, a.double().expand(2, 2, 3, 3)),
        lambda a: torch.cholesky_solve(a.double(), a),
        lambda a: linalg.lu_solve(a.double(), torch.tensor([1, 2, 3], dtype=torch.int32), a),
        lambda a: linalg.cholesky(a[0]),
        lambda a: linalg.det(a.long()),
        lambda a: linalg.eigh(a.bfloat16()),
        lambda a: linalg.householder_product(a, a[0].double()),
        lambda a: linalg.lstsq(a, a, driver="fast"),
        lambda a: linalg.cross(a[:, :2], a[:, :2]),
    ],
)
def test_bad_input_raises_what_stock_raises(call):
    with samebits.stock(), pytest.raises(RuntimeError) as stock:
        call(torch.eye(3))
    with pytest.raises(RuntimeError) as ours:
        call(torch.eye(3))
    assert str(ours.value).splitlines()[0] == str(stock.value).splitlines()[0]


def test_cross_product_is_rounded_once():
    x = data(10, 20, 3)
    y = x * 3 + data(11, 20, 3, exp=-20)
    want = [
        [
            rounded(
                Fraction(p[i - 2]) * Fraction(q[i - 1]) - Fraction(p[i - 1]) * Fraction(q[i - 2]),
                F32,
            )
            for i in range(3)
        ]
        for p, q in zip(x.tolist(), y.tolist(), strict=True)
    ]
    assert_same_bits(linalg.cross(x.T, y.T, dim=0).T, torch.tensor(want))


def test_cross_product_breaks_a_float32_tie_by_the_smaller_term():
    near, tiny = 1 + 2.0**-12, 2.0**-50  # near * near is half way between two float32s
    x = torch.tensor([[0, near, side * tiny] for side in (-1, 0, 1)])
    got = linalg.cross(x, torch.tensor([[0, tiny, near]]))[:, 0]
    assert got.tolist() == [1 + 2.0**-11 + 2.0**-23, 1 + 2.0**-11, 1 + 2.0**-11]
