"""Correctly rounded functions, by MPFR. Shares no code with samebits."""

import functools
import math
from fractions import Fraction

import gmpy2
import numpy as np
import torch
from scipy import special

import samebits
from support.oracles.oracle import FORMATS, rounded, special_values

BINARY = ("pow", "atan2", "hypot")
ACTIVATIONS = ("sigmoid", "silu", "gelu", "gelu_tanh")
UNARY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "rsqrt", "cbrt", *ACTIVATIONS),
    *("erfinv", "lgamma", "digamma", "j0", "j1", "y0", "y1"),
)
NATIVE = tuple(name for name in UNARY if name not in ("cbrt", "j0", "j1", "y0", "y1"))
_FAR = 2.0**-200


def _fraction(value):
    """An MPFR number as a fraction, with sizes that no dtype holds pulled in; else as a float."""
    if not gmpy2.is_regular(value):
        return float(value)
    exponent = gmpy2.get_exp(value)
    if abs(exponent) > 1200:
        return gmpy2.sign(value) * Fraction(2) ** (1200 if exponent > 0 else -1200)
    return Fraction(*map(int, value.as_integer_ratio()))


def _elementary(name, arguments):
    if name == "reciprocal":
        return _elementary("pow", (*arguments, -1.0))
    if name == "rsqrt" and arguments[0] == 0:
        return math.copysign(math.inf, arguments[0])
    with gmpy2.context(precision=200):
        function = {"pow": pow, "rsqrt": gmpy2.rec_sqrt}.get(name) or getattr(gmpy2, name)
        value = function(*map(gmpy2.mpfr, arguments))
        value = value[0] if name == "lgamma" else value
        result = _fraction(value)
    if isinstance(result, float):
        return result
    return result - (value.rc > 0) * abs(result) / 2**210 + (value.rc < 0) * abs(result) / 2**210


def _activation(name, x):
    """Each is a gate in (0, 1), alone or times x."""
    if name == "sigmoid" and (x == 0 or math.isinf(x)):
        return 0.5 if x == 0 else float(x > 0)
    if x == 0 or not math.isfinite(x):
        return -0.0 if x == -math.inf else x
    with gmpy2.context(precision=300):
        # Far out the gate is within 2^-1200 of a limit, and near zero within 2^-199 of a half:
        # closer than any other rounding boundary, so only its side matters.
        t = gmpy2.mpfr(min(max(abs(x), _FAR), 2000.0))
        if name == "gelu":
            tail = gmpy2.erfc(t / gmpy2.sqrt(2)) / 2
        else:
            if name == "gelu_tanh":
                t = gmpy2.sqrt(8 / gmpy2.const_pi()) * (t + gmpy2.mpfr("0.044715") * t**3)
            tail = 1 / (1 + gmpy2.exp(min(t, 2000)))
        if name != "sigmoid" and x < 0:
            return _fraction(x * tail)
        tail = _fraction(tail)
    gate = tail if x < 0 else 1 - tail
    return gate if name == "sigmoid" else Fraction(x) * gate


def _erfinv(x):
    if x == 0 or not abs(x) < 1:
        return x if x == 0 else x * math.inf if abs(x) == 1 else math.nan
    with gmpy2.context(precision=320):
        root, scale = gmpy2.mpfr(special.erfinv(x)), gmpy2.sqrt(gmpy2.const_pi()) / 2
        step = root
        while abs(step) > abs(root) * 2.0**-120:  # Newton's error is about root * step^2
            step = (x - gmpy2.erf(root)) * scale * gmpy2.exp(root * root)
            root += step
        return _fraction(root)


def precise(name, *arguments):
    """The value to about 200 bits as a fraction, or as a float if it is zero or not finite."""
    if name in ACTIVATIONS:
        return _activation(name, *arguments)
    return _erfinv(*arguments) if name == "erfinv" else _elementary(name, arguments)


def reference(name, *tensors, dtype=None):
    """The function of broadcast tensors, rounded once to `dtype` (by default the first's)."""
    dtype = dtype or tensors[0].dtype
    tensors = torch.broadcast_tensors(*tensors)
    rows = zip(*(t.flatten().tolist() for t in tensors), strict=True)
    values = [rounded(precise(name, *row), dtype) for row in rows]
    return torch.tensor(values, dtype=dtype).reshape(tensors[0].shape)


_IN_FLOAT64 = {
    **{name: getattr(np, f"arc{name[1:]}") for name in UNARY if name.startswith("a")},
    **{name: getattr(special, name) for name in ("erf", "erfc", "digamma")},
    # SciPy takes microseconds over each argument outside the domain.
    "erfinv": lambda x: np.where(abs(x) <= 1, special.erfinv(np.where(abs(x) <= 1, x, 0)), np.nan),
    "lgamma": special.gammaln,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
}


def _round_array(x, dtype):
    if dtype == torch.float32:
        return x.astype(np.float32)
    precision, tiniest, overflow = FORMATS[dtype]
    unit = np.maximum(np.frexp(x)[1] - precision, tiniest)
    result = np.ldexp(np.rint(np.ldexp(x, -unit)), unit)
    return np.where(abs(result) >= 2.0**overflow, x * math.inf, result).astype(np.float32)


def in_float64(name, x):
    """A unary function of a float64 array, by stock NumPy or SciPy."""
    with samebits.stock(), np.errstate(all="ignore"):
        return (_IN_FLOAT64.get(name) or getattr(np, name))(x)


def allowance(name, value):
    """Far more than the error of `in_float64` at float32 arguments: thousands of ulps."""
    floor = 2.0**-44 if name in ("lgamma", "digamma") else 0  # at their zeros it is absolute
    return np.where(np.isfinite(value) & (value != 0), abs(value) * 2.0**-40 + floor, 0)


def screened(name, x, dtype):
    """A unary function of a float32 tensor by NumPy or SciPy, rounded to a narrow dtype.

    Also gives the positions where the allowance could change the rounding. Only those need
    `reference`, and zeros and infinities, where conventions differ.
    """
    with np.errstate(all="ignore"):
        wide = x.numpy().astype(np.float64)
        value = in_float64(name, wide)
        margin = allowance(name, value)
        lower, upper = _round_array(value - margin, dtype), _round_array(value + margin, dtype)
    close = ((lower != upper) & (value == value)) | np.isinf(wide) | (wide == 0)
    return torch.from_numpy(lower), torch.from_numpy(np.flatnonzero(close))


def as_called(name):
    """The function as users call it."""
    if name == "gelu_tanh":
        return functools.partial(torch.nn.functional.gelu, approximate="tanh")
    return getattr(torch.nn.functional if name in ("silu", "gelu") else torch, name)


def bulk_reference(name, x, dtype):
    """`reference` for many float32 arguments, with the results held in float32."""
    result, close = screened(name, x, dtype)
    result[close] = reference(name, x[close], dtype=dtype).float()
    return result


# Where some method changes its formula, or some dtype underflows or overflows.
_LANDMARKS = (
    *(
        2.0**k
        for k in (-1022, -900, -400, -200, -126, -54, -53, -45, -27, -24, -14, 30, 52, 60, 85)
    ),
    *(
        0.4142,
        0.5,
        0.7071067811865476,
        0.9908,
        1,
        1.4142135623730951,
        1.4616321449683623,
        2,
        7,
        8,
        9,
    ),
    *(10.05, 10.5, 11.09, 14.3, 14.75, 17.33, 21.5, 22, 24, 25, 27.2, 27.5, 30, 38.5, 39, 40, 50),
    *(87.3, 88.72, 89.4, 103.97, 108.6, 128, 134, 150, 200, 708.4, 709.78, 710.4, 745.13, 750, 760),
    *(1024, 1075, 2.0**200, math.pi / 4, math.pi / 2, math.pi, 1000 * math.pi),
)


def arguments(name, dtype, count, seed=0):
    """Seeded arguments: special values, landmarks, and `count` of each of several random kinds."""
    rng = np.random.default_rng(seed)
    precision, tiniest, overflow = FORMATS[dtype]

    def sizes(lower, upper, size=count):
        return np.ldexp(rng.uniform(1, 2, size), rng.integers(lower, upper, size))

    def signed(values):
        return values * rng.choice([-1, 1], len(values))

    def cast(*parts):
        return torch.from_numpy(np.concatenate(parts)).to(dtype)

    ends = special_values(dtype)
    nudges = 1 + signed(sizes(-precision - 1, -3))
    landmarks = signed(rng.choice(_LANDMARKS, count)) * nudges
    kinds = [sizes(tiniest, overflow), sizes(-60, 0), sizes(-3, 4), sizes(3, 11), nudges]
    x = cast(*map(signed, kinds), landmarks, rng.integers(-80, 80, count) / 2)
    if name not in BINARY:
        return (torch.cat([ends, cast(_LANDMARKS, np.negative(_LANDMARKS)), x]),)
    partner = x[rng.permutation(len(x))]
    if name == "pow":  # exponents that spread the results over the whole range
        reach = torch.from_numpy(rng.uniform(tiniest - 3, overflow + 3, len(x)))
        related = (reach / x.double().abs().log2()).to(dtype)
        related = torch.where(x < 0, related.round(), related)
    else:
        related = x * cast(signed(sizes(-precision, 2, len(x))))
    grid = torch.cartesian_prod(ends, ends)
    return torch.cat([grid[:, 0], x, x]), torch.cat([grid[:, 1], partner, related])
