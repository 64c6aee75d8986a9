"""Ufuncs against MPFR, however they are called."""

import functools
import itertools
import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
import torch
from numpy import exp, power

import samebits
from samebits.primitives.cpu import mpfr
from support.oracles import function_oracle
from support.oracles.arrays import (
    COMPLEXES,
    REALS,
    assert_like_stock,
    assert_same_bytes,
    format_of,
    numbers,
)
from support.oracles.oracle import rounded, special_values

UNARY = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arccosh arctanh cbrt""".split()  # noqa: SIM905
BINARY = ["power", "arctan2", "hypot", "logaddexp", "logaddexp2"]


def _log_add_exp(name, x, y):
    if not (math.isfinite(x) and math.isfinite(y)):
        return math.nan if math.isnan(x) or math.isnan(y) else max(x, y) + 0.0
    if abs(x - y) > 1200:
        return max(x, y) + 0.0
    up, down = (gmpy2.exp, gmpy2.log) if name == "logaddexp" else (gmpy2.exp2, gmpy2.log2)
    with gmpy2.context(precision=2400):
        rise = down(1 + up(gmpy2.mpfr(min(x, y)) - max(x, y)))
    return Fraction(max(x, y)) + Fraction(*map(int, rise.as_integer_ratio()))


def _in_mpfr(name):
    return {"power": "pow", "float_power": "pow"}.get(name, name.replace("arc", "a"))


def reference(name, *arrays):
    arrays = np.broadcast_arrays(*arrays)
    is_sum = name.startswith("logadd")
    precise = functools.partial(_log_add_exp if is_sum else function_oracle.precise, _in_mpfr(name))
    rows = zip(*(x.ravel().tolist() for x in arrays), strict=True)
    values = [rounded(precise(*row), format_of(arrays[0].dtype)) for row in rows]
    values = [math.nan if math.isnan(x) else x for x in values]
    return np.array(values, arrays[0].dtype).reshape(arrays[0].shape)


@functools.cache
def case(name, dtype):
    kind = "hypot" if name.startswith("logadd") else _in_mpfr(name)
    arrays = [x.numpy() for x in function_oracle.arguments(kind, format_of(dtype), 12)]
    return arrays, reference(name, *arrays)


@pytest.mark.parametrize("dtype", REALS)
def test_functions_are_correctly_rounded(kernels, dtype):
    cases = {name: case(name, dtype) for name in UNARY + BINARY}
    with samebits.enabled(), np.errstate(all="ignore"):
        for name, (arrays, want) in cases.items():
            assert_same_bytes(getattr(np, name)(*arrays), want)


@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2"])
@pytest.mark.parametrize("dtype", REALS)
def test_sums_of_exponentials_that_cancel_tie_or_underflow(on, name, dtype):
    log = np.log if name == "logaddexp" else np.log2
    chances, unit = np.linspace(0.02, 0.98, 25).astype(dtype), float(np.finfo(dtype).eps)
    x = np.concatenate([log(chances), [-1, unit / 2, 1.5 * unit, 0, 0, 0, -0.0, 0, 0]], dtype=dtype)
    far = [-1, unit / 2, 1.5 * unit, -600, -740, -745, -1060, -1074, -1075]
    y = np.concatenate([log(1 - chances), far], dtype=dtype)
    with np.errstate(all="ignore"):
        assert_same_bytes(getattr(np, name)(x, y), want := reference(name, x, y))
    code = {np.float32: 0, np.float64: 1, np.float16: 3}[dtype]
    last_tier = [mpfr.evaluate(name, *pair, code) for pair in np.stack([x, y], 1).tolist()]
    assert_same_bytes(np.array(last_tier, dtype), want)


def test_cube_roots_next_to_midpoints(on):
    """(1 + k u)^3 is 1 + 3 k u to first order, and u is half an ulp."""
    x = np.concatenate([1 + np.arange(200) * 2.0**-52, 8 - np.arange(200) * 2.0**-50])
    assert_same_bytes(np.cbrt(x), reference("cbrt", x))
    assert_same_bytes(np.cbrt(np.arange(-999.0, 999) ** 3), np.arange(-999.0, 999))


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("exponent", [2, 1, 0.5, -1, 0, 3, 1 / 3])
def test_one_exponent_for_all(on, dtype, exponent):
    (x,), _ = case("exp", dtype)
    with np.errstate(all="ignore"):
        assert_same_bytes(power(x, dtype(exponent)), reference("power", x, dtype(exponent)))


def _at(ufunc, x, *others):
    x = x.copy()
    ufunc.at(x, np.arange(len(x)), *others)
    return x


def _masked(ufunc, *arrays):
    out, mask = np.empty_like(arrays[0]), np.arange(len(arrays[0])) % 3 == 0
    return ufunc(*arrays, out=ufunc(*arrays, out=out, where=mask), where=~mask)


def _misaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1)


def _shifted(ufunc, x, *others):
    room = np.concatenate([x, x[:1]])
    return ufunc(room[:-1], *others, out=room[1:])


SPELLINGS = {
    "reversed": lambda f, *xs: f(*(x[::-1] for x in xs))[::-1],
    "strided": lambda f, *xs: f(*(x.repeat(3)[::3] for x in xs), out=xs[0].repeat(2)[::-2]),
    "in place": lambda f, x, *ys: f(z := x.copy(), *ys, out=z),
    "overlapping": _shifted,
    "where": _masked,
    "at": _at,
    "swapped": lambda f, *xs: f(*(x.astype(x.dtype.newbyteorder()) for x in xs)),
    "misaligned": lambda f, *xs: f(*map(_misaligned, xs)),
    "scalars": lambda f, *xs: np.array(list(map(f, *xs))),
    "tensors": lambda f, *xs: np.asarray(f(*map(torch.from_numpy, xs))),
    "dtype": lambda f, *xs: f(*(x.astype(float) for x in xs), dtype=xs[0].dtype),
}


@functools.cache
def long_case(name, dtype):
    """Longer than a block."""
    arrays = abs(numbers(1, 1100, dtype=dtype)) + dtype(0.25), numbers(2, 1100, dtype=dtype)
    arrays = arrays[: getattr(np, name).nin]
    return arrays, reference(name, *arrays)


@pytest.mark.filterwarnings("ignore:__array_wrap__")
@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_of_a_name_imported_earlier(on, spelling, dtype):
    for ufunc in exp, power:
        arrays, want = long_case(ufunc.__name__, dtype)
        assert_same_bytes(SPELLINGS[spelling](ufunc, *arrays), want)


@pytest.mark.parametrize("dtype", REALS)
def test_the_operator_on_arrays_and_scalars(on, dtype):
    (x, y), want = long_case("power", dtype)
    assert_same_bytes(x**y, want)
    assert_same_bytes([a**b for a, b in zip(x, y, strict=True)], want)
    assert_same_bytes(x[0] ** y, reference("power", x[:1], y))


def test_integers_become_the_floats_that_numpy_chooses(on):
    for integer, real in (np.int8, np.float16), (np.int16, np.float32), (np.int64, np.float64):
        n = np.arange(1, 120).astype(integer)
        assert_same_bytes(np.log(n), reference("log", n.astype(real)))
    want = reference("power", n.astype(float), np.float64(0.37))
    for got in n**0.37, np.float_power(n.astype(np.int8), 0.37), [np.uint8(k) ** 0.37 for k in n]:
        assert_same_bytes(got, want)


@pytest.mark.parametrize("name", ["hypot", "logaddexp", "arctan2"])
def test_reductions_round_each_step(on, name):
    ufunc, x = getattr(np, name), numbers(3, 12, 3)
    want = np.array(list(itertools.accumulate(x, functools.partial(reference, name))))
    assert_same_bytes(ufunc.accumulate(x), want)
    assert_same_bytes(ufunc.accumulate(x[:, 0]), want[:, 0])
    assert_same_bytes(ufunc.reduce(x), want[-1])
    assert_same_bytes(ufunc.reduce(x.T.copy(), 1), want[-1])
    assert_same_bytes(ufunc.reduceat(x[:, 0], [0, 7])[0], want[6, 0])
    assert_same_bytes(ufunc.outer(x[0], x[1]), reference(name, x[0, :, None], x[1]))


@pytest.mark.parametrize("dtype", REALS)
def test_warnings_are_numpys(on, dtype):
    values = np.array([0, 1, -1, 0.5, -3, 30000, -30000, np.inf, -np.inf, np.nan], dtype)
    for name, x in itertools.product(UNARY, values):
        assert_like_stock(functools.partial(getattr(np, name), np.array([0.75, x], dtype)))
    for x, y in itertools.product(values, repeat=2):
        assert_like_stock(functools.partial(power, np.full(2, x), np.full(2, y)))


def test_errstate_raises_for_any_block_and_for_nothing_else(on):
    x = np.linspace(0.5, 1, 5000)
    with np.errstate(all="raise"):
        for name in {*UNARY, *BINARY} - {"arccosh", "arctanh"}:
            getattr(np, name)(*[x] * getattr(np, name).nin)
        for place, (bad, word) in itertools.product((0, 4999), [(0, "divide"), (-1, "invalid")]):
            y = np.where(np.arange(5000) == place, bad, x)
            with pytest.raises(FloatingPointError, match=f"{word}.* in log"):
                np.log(y, out=y)


@pytest.mark.parametrize("dtype", REALS[1:])
@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_extremes_put_minus_zero_below_zero(kernels, name, dtype):
    def choose(*values):
        known = [x for x in values if x == x]
        if len(known) < (1 if name[0] == "f" else len(values)):
            return math.nan
        return (max if "max" in name else min)(known, key=lambda x: (x, math.copysign(1, x)))

    ufunc, values = getattr(np, name), np.append(special_values(format_of(dtype)), dtype(-np.nan))
    want = np.array([[choose(x, y) for y in values.tolist()] for x in values.tolist()], dtype)
    x, y = np.meshgrid(values, values)
    with samebits.enabled(), np.errstate(all="raise"):
        assert_same_bytes(ufunc(x, y), want)
        assert_same_bytes(ufunc(x[:, ::-1], y[:, ::-1])[:, ::-1], want)
        assert_same_bytes([ufunc(a, values) for a in values], want)
        for (a, b), place in itertools.product(itertools.permutations([0.0, -0.0]), (0, 9, 99)):
            line = np.where(np.arange(100) == place, a, b).astype(dtype)
            assert_same_bytes(ufunc.reduce(line), dtype(choose(a, b)))
            assert_same_bytes(ufunc.accumulate(line)[-1], dtype(choose(a, b)))
        assert_same_bytes(ufunc.reduce(values), dtype(choose(*values.tolist())))


def _complex_case(dtype):
    ends = special_values(format_of(dtype)).numpy()
    grid = np.stack(np.meshgrid(ends, ends), -1).view(dtype).ravel()
    return np.concatenate([grid, numbers(1, 600, dtype=dtype), np.array([709.9 + 1j], dtype)])


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_numbers_get_the_bits_of_tensors(kernels, dtype):
    def assert_as_tensor(got, want):
        parts = want.numpy().view(np.finfo(dtype).dtype)
        assert_same_bytes(got.view(parts.dtype), np.where(np.isnan(parts), np.nan, parts))

    x = _complex_case(dtype)
    y, is_finite = np.roll(x, 77), np.isfinite(x)
    with samebits.enabled(), np.errstate(all="ignore"):
        a, b = torch.from_numpy(x), torch.from_numpy(y)
        assert_as_tensor(x * y, a * b)
        assert_as_tensor(SPELLINGS["strided"](np.multiply, x, y).copy(), a * b)
        assert_as_tensor(np.square(x), a * a)
        assert_as_tensor(abs(x), a.abs())
        assert_as_tensor(exp(x[is_finite]), a[is_finite].exp())
        assert_like_stock(lambda: exp(x[~is_finite & ~(abs(x.real) > 9) & (x.imag == 0)]))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_a_complex_quotient_is_smiths(on, dtype):
    def quotient(x, y):
        x, y = (x, y) if abs(y.real) >= abs(y.imag) else (x * dtype(-1j), y * dtype(-1j))
        slope = y.imag / y.real
        scale = np.reciprocal(y.real + y.imag * slope)
        return complex((x.real + x.imag * slope) * scale, (x.imag - x.real * slope) * scale)

    x, y = numbers(1, 300, dtype=dtype), numbers(2, 300, dtype=dtype)
    assert_same_bytes(x / y, np.array(list(map(quotient, x, y)), dtype))
    assert_same_bytes(np.reciprocal(y), np.ones_like(y) / y)
    assert_like_stock(lambda: np.array([1, 0, 1j], dtype) / np.zeros(3, dtype))
