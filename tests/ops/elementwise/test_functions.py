"""The elementary functions and powers, as PyTorch's ops."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
import torch
from torch.nn import functional

from support.oracles.function_oracle import UNARY, reference
from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    rounded,
    rounded_root,
    scattered,
    special_values,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")

SPELLINGS = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    **{name: getattr(torch.special, f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
}


def sample(dtype, seed=0):
    return torch.cat([data(seed, 30, dtype=dtype, exp=3, spread=7), special_values(dtype)])


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


@pytest.mark.parametrize("name", [name for name in UNARY if name != "cbrt"])
def test_unary_functions_are_exact(name):
    function = SPELLINGS.get(name) or getattr(torch, name)
    for dtype in FLOATS:
        x = data(1, 20, dtype=dtype, exp=2, spread=5)
        assert_same_bits(function(scattered(x)), reference(name, x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_sqrt_is_exact(dtype):
    x = sample(dtype).abs()
    assert_same_bits(x.sqrt(), tensor([rounded_root(v, dtype) for v in x.tolist()], dtype))
    assert_same_bits(x.new_tensor([-0.0, -1]).sqrt(), x.new_tensor([-0.0, math.nan]))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot"])
def test_binary_functions_are_exact(name, dtype):
    x, y = sample(dtype)[25:, None], sample(dtype, 1)[25:]
    assert_same_bits(getattr(torch, name)(x, y), reference(name, x, y))


def test_integers_give_the_default_dtype():
    n = torch.tensor([1, 2, 2**24 + 1])
    assert_same_bits(n.log(), reference("log", n.float()))
    assert_same_bits(n**0.3, reference("pow", n.float(), torch.tensor(0.3)))
    assert_same_bits(n**2, torch.tensor([1, 4, (2**24 + 1) ** 2]))
    with pytest.raises(RuntimeError):
        n.exp_()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("y", [0, 1, 2, 2.0, 3, 4, -1, -2, 0.5, -0.5, 1.7, 257, math.inf, math.nan])
def test_scalar_powers_are_exact(y, dtype):
    x, scalar = sample(dtype), torch.tensor(y, dtype=F64 if dtype is F64 else F32)
    assert_same_bits(x**y, reference("pow", x, scalar))
    assert_same_bits(x.clone().pow_(y), x**y)
    assert_same_bits(torch.pow(y, x), reference("pow", scalar, x, dtype=dtype))


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("y", [2, 3, 4, -1, -2, 0.5, -0.5])
def test_shortcuts_give_the_bits_of_the_general_power(y, dtype):
    x = every_value(dtype)
    assert_same_bits(x**y, x ** torch.tensor(y, dtype=dtype))


@pytest.mark.parametrize("y", [3, 4, -2])
def test_float64_powers_of_a_float32_land_on_25_bits_only_when_exact(y):
    x = np.arange(2**23, 2**24, dtype=np.float64)
    square = x * x
    wide = square * x if y == 3 else square * square if y == 4 else 1 / square
    short = wide.view(np.uint64) % 2**28 == 0
    assert short.any()
    for base, value in zip(x[short], wide[short], strict=True):
        assert Fraction(base) ** y == Fraction(value)


def exact_power(x, n, dtype):
    with gmpy2.context(precision=300):
        return rounded(Fraction(*map(int, (gmpy2.mpfr(x) ** n).as_integer_ratio())), dtype)


@pytest.mark.parametrize(
    ("x", "n", "dtype"),
    [
        (-1 - 2.0**-7, 257, BF16),
        (-1 - 2.0**-10, 2049, F16),
        (-1 - 2.0**-23, 2**24 + 1, F32),
        (-1.0, 2**62 + 1, F32),
        (-1 - 2.0**-52, 2**53 + 1, F64),
        (1 - 2.0**-53, -(2**60) - 77, F64),
    ],
)
def test_integer_exponents_are_used_exactly(x, n, dtype):
    base, want = torch.tensor([x], dtype=dtype), tensor([exact_power(x, n, dtype)], dtype)
    for exponent in (n, torch.tensor(n), torch.tensor([n])):
        assert_same_bits(base**exponent, want)


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_exponents_keep_the_signs_of_zero_and_infinity(dtype):
    exponents = [sign * n for sign in (1, -1) for n in (3, 4, 2**53 + 1, 2**53 + 2, 2**63 - 1)]
    for x in (0.0, -0.0, math.inf, -math.inf):
        sizes = [math.inf if (n > 0) == (x != 0) else 0.0 for n in exponents]
        want = [math.copysign(s, x) if n % 2 else s for s, n in zip(sizes, exponents, strict=True)]
        assert_same_bits(tensor([x], dtype) ** torch.tensor(exponents), tensor(want, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_ldexp_rounds_once(dtype):
    x = torch.cat([data(2, 6, dtype=dtype, exp=2), special_values(dtype)])
    shifts = [-5000, -2097, -1075, -1060, -277, -140, -130, -20, 0, 39, 276, 1030, 2097, 2**31 - 1]
    want = [
        Fraction(v) * Fraction(2) ** min(n, 5000) if v and math.isfinite(v) else v
        for v in x.tolist()
        for n in shifts
    ]
    assert_same_bits(torch.ldexp(x[:, None], torch.tensor(shifts)).flatten(), tensor(want, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [torch.ldexp, lambda x, n: x.clone().ldexp_(n)])
def test_the_gradient_of_ldexp_is_the_power_of_two(dtype, scale):
    x = torch.ones(4, dtype=dtype, requires_grad=True)
    scale(x, torch.tensor([-20, -1, 0, 9])).sum().backward()
    assert_same_bits(x.grad, tensor([2**-20, 0.5, 1, 512], dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_frexp(dtype):
    x = sample(dtype)
    mantissas, exponents = zip(*map(math.frexp, x.tolist()), strict=True)
    assert_same_bits(x.frexp().mantissa, tensor(mantissas, dtype))
    assert x.frexp().exponent.tolist() == list(exponents)


def test_logarithm_formulas_at_their_edges():
    inf, nan = math.inf, math.nan
    x, y = torch.tensor([0, 0, 0, 2.0]), torch.tensor([0, -1, nan, 0])
    assert_same_bits(torch.xlogy(x, y), torch.tensor([0, 0, nan, -inf]))
    x, y = torch.tensor([inf, -inf, -inf, 1e30, nan]), torch.tensor([inf, -inf, 2, 1e30, 0])
    for function in (torch.logaddexp, torch.logaddexp2):
        assert_same_bits(function(x, y), torch.tensor([inf, -inf, 2, 1e30, nan]))
        assert_same_bits(function(y, x), function(x, y))
