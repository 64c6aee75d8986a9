"""The special functions, against mpmath and SciPy."""

import math

import mpmath
import pytest
import scipy.special
import torch
from torch import special

from support.oracles.oracle import F32, F64, assert_same_bits, data, rounded, scattered

pytestmark = pytest.mark.usefixtures("on")
INF, NAN = math.inf, math.nan


def doubles(*values):
    return torch.tensor(values, dtype=F64)


def spread(seed, low, high, count=40):
    """Positive values, with binary exponents from low to high."""
    return data(seed, count, dtype=F64, exp=high, spread=high - low).abs()


def signed(seed, low, high, count=40):
    return data(seed, count, dtype=F64, exp=high, spread=high - low)


def errors(function, reference, *arguments):
    """Relative errors, in epsilons; below the normal range, in steps of the subnormals."""
    got = function(*arguments).tolist()
    with mpmath.workprec(120):
        rows = zip(*(x.tolist() for x in arguments), strict=True)
        want = [reference(*map(mpmath.mpf, row)) for row in rows]
        return [
            float(abs(g - w) / max(abs(w), 2.0**-1022) * 2**52)
            for g, w in zip(got, want, strict=True)
        ]


def ndtri(p):
    q = min(p, 1 - p)
    x = mpmath.mpf(scipy.special.ndtri(float(q)))
    for _ in range(2):
        x -= (mpmath.ncdf(x) - q) / mpmath.npdf(x)
    return x if p < 0.5 else -x


def log_ndtr(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


def bessel(function, order, scale=0):
    return lambda x: function(order, x) * mpmath.exp(scale * abs(x))


UNARY = {
    "erfcx": (lambda x: mpmath.exp(x * x) * mpmath.erfc(x), lambda: spread(1, -4, 9, 80) - 3, 2),
    "log_ndtr": (log_ndtr, lambda: 2 - spread(2, -3, 9), 4),
    "ndtri": (ndtri, lambda: torch.cat([spread(3, low, 0) for low in (-1, -40, -1000)]), 2),
    "i0": (bessel(mpmath.besseli, 0), lambda: signed(4, 0, 7, 80), 3),
    "i1": (bessel(mpmath.besseli, 1), lambda: signed(5, 0, 7, 80), 3),
    "i0e": (bessel(mpmath.besseli, 0, -1), lambda: signed(6, 0, 9, 80), 3),
    "i1e": (bessel(mpmath.besseli, 1, -1), lambda: signed(7, -5, 9, 80), 3),
    "modified_bessel_k0": (bessel(mpmath.besselk, 0), lambda: spread(8, -5, 9, 8), 0.5),
    "modified_bessel_k1": (bessel(mpmath.besselk, 1), lambda: spread(9, -5, 9, 8), 0.5),
    "scaled_modified_bessel_k0": (bessel(mpmath.besselk, 0, 1), lambda: spread(8, 2, 9, 8), 0.5),
    "scaled_modified_bessel_k1": (bessel(mpmath.besselk, 1, 1), lambda: spread(9, 2, 9, 8), 0.5),
    "airy_ai": (mpmath.airyai, lambda: signed(10, 0, 11), 0.5),
    "spherical_bessel_j0": (mpmath.sinc, lambda: signed(11, -5, 9), 1),
    "sinc": (mpmath.sincpi, lambda: signed(12, -5, 30), 2),
    "entr": (lambda x: -x * mpmath.log(x), lambda: spread(13, -20, 4), 1),
    "logit": (lambda x: mpmath.log(x / (1 - x)), lambda: spread(14, -3, 0), 2),
}


@pytest.mark.parametrize("name", UNARY)
def test_float64_error(name):
    reference, arguments, bound = UNARY[name]
    assert max(errors(getattr(special, name), reference, arguments())) <= bound


@pytest.mark.parametrize("name", [name for name in UNARY if name not in ("entr", "logit")])
def test_float32_is_the_rounded_float64(name):
    x = UNARY[name][1]().float()
    function = getattr(special, name)
    assert_same_bits(function(x), function(x.double()).float())


@pytest.mark.parametrize("n", [1, 2, 3, 12])
def test_polygamma(n):
    def reference(x):
        steps = max(int(1 - x), 0)
        head = sum((x + k) ** -(n + 1) for k in range(steps))
        return mpmath.psi(n, x + steps) - (-1) ** n * math.factorial(n) * head

    x = torch.cat([spread(n, -8, 12, 20), doubles(-0.1, -1e-20, -2.875, -40.25)])
    assert max(errors(lambda x: special.polygamma(n, x), reference, x)) <= 2 + n
    assert_same_bits(x.clone().polygamma_(n), x.polygamma(n))


def test_ndtr_keeps_its_lower_tail():
    got = special.ndtr(torch.tensor([-10, 0, 1]))
    assert got.tolist() == pytest.approx([float(mpmath.ncdf(x)) for x in (-10, 0, 1)], 1e-5, abs=0)


def test_zeta():
    def reference(s, q):
        with mpmath.workprec(600):  # mpmath's error is absolute here
            return mpmath.zeta(s, q)

    s, q = 1 + spread(1, -8, 5, 25), spread(2, -4, 8, 25).float().double()
    assert max(errors(special.zeta, reference, s, q)) <= 3


def test_multigammaln():
    def reference(x):
        return sum(mpmath.loggamma(x - j / 2) for j in range(5)) + 5 * mpmath.log(mpmath.pi)

    assert max(errors(lambda x: special.multigammaln(x, 5), reference, 2 + spread(3, -3, 8))) <= 2


@pytest.mark.parametrize("upper", [False, True])
def test_incomplete_gamma(upper):
    def reference(a, x):
        return mpmath.gammainc(a, *((x, mpmath.inf) if upper else (0, x)), regularized=True)

    shapes = [1e-12, 0.3, 0.999, 1, 2.5, 11.99, 12, 40, 900]
    ratios = [1e-3, 0.3, 0.32, 0.9, 1, 1.02, 2.3, 2.4]
    points = [(a, a * r) for a in shapes for r in ratios]
    points += [(a, x) for a in shapes[:5] for x in (0.999, 1, 30, 720)]
    function = special.gammaincc if upper else special.gammainc
    a, x = torch.tensor(points, dtype=F64).unbind(1)
    for point, value, error in zip(
        points, function(a, x).tolist(), errors(function, reference, a, x), strict=True
    ):
        # A value exp(-t) inherits the absolute error of t.
        assert error <= 8 - 3 * math.log(max(value, 1e-308)), point


def test_incomplete_gamma_of_huge_shapes():
    a = doubles(1e8, 1e15, 1e300)
    want = [0.5 + 1 / (3 * math.sqrt(2 * math.pi * v)) for v in a.tolist()]
    assert special.gammainc(a, a).tolist() == pytest.approx(want, abs=1e-14)
    assert special.gammainc(a, a * 3).tolist() == [1, 1, 1]
    assert special.gammainc(a, a / 5).tolist() == [0, 0, 0]


def chebyshev_v(n, x):
    return mpmath.chebyu(n, x) - (mpmath.chebyu(n - 1, x) if n else 0)


def chebyshev_w(n, x):
    return mpmath.chebyu(n, x) + (mpmath.chebyu(n - 1, x) if n else 0)


POLYNOMIALS = {
    "chebyshev_polynomial_t": mpmath.chebyt,
    "chebyshev_polynomial_u": mpmath.chebyu,
    "chebyshev_polynomial_v": chebyshev_v,
    "chebyshev_polynomial_w": chebyshev_w,
    "shifted_chebyshev_polynomial_t": lambda n, x: mpmath.chebyt(n, 2 * x - 1),
    "shifted_chebyshev_polynomial_w": lambda n, x: chebyshev_w(n, 2 * x - 1),
    "hermite_polynomial_h": mpmath.hermite,
    "hermite_polynomial_he": lambda n, x: mpmath.hermite(n, x / math.sqrt(2)) / 2 ** (n / 2),
    "laguerre_polynomial_l": lambda n, x: scipy.special.eval_laguerre(n, x),
    "legendre_polynomial_p": mpmath.legendre,
}


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials(name):
    points, degrees = [-1.25, -1, -0.71, 0.13, 0.93, 1, 1.5], [0, 1, 2, 7, 16, 17, 32, 33, 50]
    function = getattr(special, name)
    got = function(doubles(*points)[:, None], torch.tensor(degrees))
    want = [float(POLYNOMIALS[name](n, x)) for x in points for n in degrees]
    assert got.flatten().tolist() == pytest.approx(want, rel=1e-12, abs=1e-14)
    assert_same_bits(function(doubles(*points), 7.9), got[:, 3])
    assert_same_bits(function(doubles(*points), -1), torch.zeros(7, dtype=F64))


def test_polynomials_of_huge_degree_end():
    assert special.chebyshev_polynomial_u(doubles(1, -1), 10**15 + 1).tolist() == [
        10**15 + 2,
        -(10**15 + 2),
    ]
    assert special.hermite_polynomial_h(doubles(0, 0.5), 10**15).isnan().all()


@pytest.mark.parametrize(
    ("function", "cases"),
    [
        (special.erfcx, {INF: 0, -INF: INF, -30: INF, 0: 1}),
        (special.log_ndtr, {-INF: -INF, INF: -0.0}),
        (special.ndtri, {0: -INF, 1: INF, 0.5: 0, -0.1: NAN, 1.1: NAN}),
        (special.i0, {0: 1, -INF: INF, 800: INF}),
        (special.i1, {-0.0: -0.0, -INF: -INF}),
        (special.i0e, {0: 1, INF: 0}),
        (special.modified_bessel_k0, {0: INF, -1: NAN, INF: 0}),
        (special.sinc, {0: 1, 3: 0, -2: 0, 1e300: 0, 5e-324: 1, INF: NAN}),
        (special.entr, {0: 0, -1: -INF}),
        (lambda x: special.polygamma(1, x), {0: INF, -3: INF, INF: 0}),
        (lambda x: special.polygamma(2, x), {0: -INF, -3: -INF, INF: -0.0}),
        (lambda s: special.zeta(s, 1), {1: INF, 0.5: NAN, 1e300: 1, INF: 1}),
        (lambda q: special.zeta(2.5, q), {0: INF, -0.5: NAN, INF: 0}),
        (lambda x: special.gammainc(doubles(2), x), {0: 0, INF: 1, -1: NAN}),
        (lambda a: special.gammaincc(a, doubles(2)), {0: 0, INF: 1, -1: NAN}),
    ],
)
def test_special_values(function, cases):
    assert_same_bits(function(doubles(*cases, NAN)), doubles(*cases.values(), NAN))


@pytest.mark.parametrize("name", ["zeta", "gammainc", "chebyshev_polynomial_v"])
def test_an_element_depends_on_no_other(name):
    """These choose their passes by what the tensor holds."""
    a = data(1, 4, 5, exp=3, spread=3).abs().ceil() + 1
    b = data(2, 4, 5, exp=6, spread=7)
    function = getattr(special, name)
    alone = [function(p, q) for p, q in zip(a.flatten(), b.flatten(), strict=True)]
    assert_same_bits(function(scattered(a), scattered(b, 1)).flatten(), torch.stack(alone))


def test_integers_give_the_default_dtype():
    want = rounded(float(mpmath.besseli(0, 3)), F32)
    assert_same_bits(special.i0(torch.tensor([3])), torch.tensor([want]))


def test_bad_arguments():
    x = torch.ones(2)
    for call in (
        lambda: torch.polygamma(-1, x),
        lambda: torch.mvlgamma(x, 0),
        lambda: torch.igamma(x, torch.ones(3)),
        lambda: torch.igamma(x.long(), x.long()),
        lambda: special.i0(x.cfloat()),
    ):
        with pytest.raises(RuntimeError):
            call()
