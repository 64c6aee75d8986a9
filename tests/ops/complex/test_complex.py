"""Complex elementwise ops, against fractions, mpmath and the special values of cmath."""

import cmath
import itertools
import math
from fractions import Fraction

import mpmath
import pytest
import torch

from support.oracles.function_oracle import reference
from support.oracles.oracle import F32, F64, assert_same_bits, data, scattered, tensor

pytestmark = pytest.mark.usefixtures("on")

IN_CMATH = (
    *("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
FUNCTIONS = {name: getattr(mpmath, name) for name in [*IN_CMATH, "log10", "log1p", "expm1"]} | {
    "reciprocal": lambda z: 1 / z,
    "rsqrt": lambda z: 1 / mpmath.sqrt(z),
    "sgn": lambda z: z / abs(z),
    "log2": lambda z: mpmath.log(z, 2),
}


def numbers(seed, count, dtype=F64, **options):
    return torch.view_as_complex(data(seed, count, 2, dtype=dtype, **options))


def worst_error(got, function, *arguments):
    """In epsilons of the modulus."""
    with mpmath.workprec(150):
        rows = zip(*(x.tolist() for x in arguments), strict=True)
        want = [function(*map(mpmath.mpc, row)) for row in rows]
        errors = [abs(g - w) / abs(w) for g, w in zip(got.tolist(), want, strict=True)]
    assert all(map(mpmath.isfinite, errors))
    return max(errors) / torch.finfo(got.dtype).eps


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error(name):
    for dtype, bound in ((F64, 3), (F32, 0.51)):
        z = numbers(1, 40, dtype, exp=3, spread=9)
        assert worst_error(getattr(torch, name)(scattered(z)), FUNCTIONS[name], z) <= bound


@pytest.mark.parametrize("name", IN_CMATH)
def test_special_values_branch_cuts_and_extremes(name):
    """Each part by itself, where C99 and cmath define one."""
    sizes = [0.0, 5e-324, 1e-200, 0.5, 1.0, 2.0, 710.0, 1e200, 1.7e308, math.inf]
    parts = [*sizes, *(-size for size in sizes), math.nan]
    points = [complex(*pair) for pair in itertools.product(parts, parts)]
    results = getattr(torch, name)(torch.tensor(points, dtype=torch.complex128)).tolist()
    for z, got in zip(points, results, strict=True):
        if name in ("tan", "tanh", "acosh") and cmath.isnan(z) and 0 in (z.real, z.imag):
            continue  # later editions of C give a part here that C99 has as NaN
        try:
            want = getattr(cmath, name)(z)
        except (ValueError, OverflowError):
            continue
        for a, b in ((got.real, want.real), (got.imag, want.imag)):
            if not cmath.isfinite(z) and (cmath.isnan(z) or b == 0):  # such signs are left open
                a, b = abs(a), abs(b)
            assert a == pytest.approx(b, rel=1e-14, abs=1e-322, nan_ok=True), (z, got, want)
            assert math.isnan(b) or math.copysign(1, a) == math.copysign(1, b), (z, got, want)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_products_commute_and_survive_cancellation(dtype):
    z, w = numbers(2, 200, dtype), numbers(3, 200, dtype)
    assert_same_bits(z * w, w * z)
    assert not (z * z.conj()).imag.any()
    w = torch.complex(z.imag.nextafter(z.real), z.real)
    want = [
        Fraction(a.real) * Fraction(b.real) - Fraction(a.imag) * Fraction(b.imag)
        for a, b in zip(z.tolist(), w.tolist(), strict=True)
    ]
    assert_same_bits((z * w).real, tensor(want, dtype))


@pytest.mark.parametrize("exponents", [(0, 0), (1023, 1023), (-1060, -1060), (500, -500), (0, 900)])
def test_quotients_do_not_overflow(exponents):
    z, w = (numbers(seed, 30, exp=e, spread=3) for seed, e in enumerate(exponents))
    assert worst_error(z / w, lambda a, b: a / b, z, w) <= 2


@pytest.mark.parametrize("dtype", [F32, F64])
def test_real_operands_act_on_each_part(dtype):
    z, x = numbers(4, 50, dtype), data(5, 50, dtype=dtype)
    for other in (x, 0.3, 7):
        assert_same_bits(z / other, torch.complex(z.real / other, z.imag / other))
        assert_same_bits(z * other, torch.complex(z.real * other, z.imag * other))
        assert_same_bits(other - z, torch.complex(other - z.real, -z.imag))


def test_sums_in_any_layout():
    z, w = numbers(11, 12).view(3, 1, 4), numbers(12, 8).view(2, 4)
    want = torch.complex(z.real + w.real, z.imag + w.imag)
    assert_same_bits(scattered(z) + scattered(w).expand(3, 2, 4), want)
    assert_same_bits(z + w.cfloat(), z + w.cfloat().cdouble())


def test_quotients_by_zero_and_infinity():
    z = torch.tensor([1 - 2j])
    assert (z / 0j).tolist() == [complex(math.inf, -math.inf)]
    assert (z / complex(math.inf, math.inf)).tolist() == [0]


@pytest.mark.parametrize("dtype", [F32, F64])
def test_abs_and_angle_are_exact(dtype):
    z = numbers(6, 50, dtype, exp=100, spread=8)
    assert_same_bits(z.abs(), reference("hypot", z.real, z.imag))
    assert_same_bits(z.angle(), reference("atan2", z.imag, z.real))
    assert_same_bits(torch.abs(z, out=torch.empty(0, dtype=dtype)), z.abs())


def test_powers():
    z, w = numbers(7, 30, exp=1), numbers(8, 30, exp=1)
    assert worst_error(z**w, mpmath.power, z, w) <= 8
    assert worst_error(z**-7, lambda a: a**-7, z) <= 8
    z = torch.tensor([1j, 1 + 1j, 0])
    assert (z**4).tolist() == [1, -4, 0]
    assert (z ** torch.zeros(3)).tolist() == [1, 1, 1]
    assert (torch.tensor([-4 + 0j]) ** 0.5).tolist() == [2j]


def test_spellings_and_lazy_conjugates():
    z, w = numbers(9, 9, F32), numbers(10, 9, F32)
    want = z.conj_physical() * w
    assert_same_bits(z.conj() * w, want)
    assert_same_bits(z.clone().conj().mul_(w), want)
    assert_same_bits(torch.mul(z.conj(), w, out=torch.empty_like(z)), want)
    with pytest.raises(RuntimeError):
        z.real.mul_(w)
    with pytest.raises(RuntimeError):
        z.abs_()
    with pytest.raises(RuntimeError):
        torch.add(z.real, w.real, alpha=1j)


def test_negation_flips_the_sign_of_zero_at_any_length():
    zeros = torch.zeros(37, dtype=torch.complex64)
    for result in (-zeros, zeros.clone().neg_(), torch.neg(zeros, out=torch.ones_like(zeros))):
        assert torch.view_as_real(result).signbit().all()


def test_logcumsumexp_of_a_single_number_is_principal():
    z = torch.tensor(1 + 7j)
    assert z.logcumsumexp(0) == z[None].logcumsumexp(0)[0] != z


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_the_layout_changes_no_product_or_quotient(dtype, kernels):
    """Contiguous operands have a kernel of their own, and a result that is written in place."""
    ends = torch.tensor([0.0, -0.0, 1.5, -math.inf, math.nan, 1e38, 1e-40], dtype=dtype)
    z = torch.cat([torch.view_as_complex(torch.cartesian_prod(ends, ends)), numbers(1, 52, dtype)])
    spaced = z.repeat_interleave(2)[::2]
    for number in 0.1, 0.1 - 0.7j, 1e300, -0.0:
        assert_same_bits(torch.view_as_real(z * number), torch.view_as_real(spaced * number))
    assert_same_bits(torch.view_as_real(z**2), torch.view_as_real(spaced * spaced))
    for op in torch.mul, torch.div:
        got, want = op(z[:, None].repeat(1, len(z)), z.conj()), op(spaced[:, None], spaced.conj())
        assert_same_bits(torch.view_as_real(got), torch.view_as_real(want))
