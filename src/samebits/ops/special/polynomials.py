"""Orthogonal polynomials. A degree is truncated to an integer; a negative one gives 0."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.special.series import in_float64
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, floor, fma, function, isnan, trunc, where

Recurrence = Callable[[Value, Value, Value, Value], Value]
"""From x, k and the polynomials of degrees k - 1 and k, that of degree k + 1."""

_BATCH = 8  # degrees for each pass over the data
_LONGEST_CHEBYSHEV = 32

_degree = Formula(lambda n: where(abs(n) < math.inf, trunc(n), -1))


@Formula
def _advance(
    x: Value, n: Value, first: Value, before: Value, value: Value, *, recurrence: Recurrence
) -> tuple[Value, Value, Value]:
    for step in range(_BATCH):
        k = first + step
        before, value = value, where(k < n, recurrence(x, k, before, value), value)
    return before, value, (first + _BATCH < n) & ~isnan(value)


def _recur(recurrence: Recurrence, x: Tensor, n: Tensor) -> Tensor:
    """Starts from 0 at degree -1 and 1 at degree 0."""
    advance, dtypes = _advance.given(recurrence=recurrence), (x.dtype, x.dtype, torch.bool)
    before, value, unfinished = advance(x, n, 0, 0, n >= 0, dtype=dtypes)
    first = _BATCH
    while unfinished.any():
        before, value, unfinished = advance(x, n, first, before, value, dtype=dtypes)
        first += _BATCH
    return value


def _overloads(name: str) -> list[str]:
    return [f"special_{name}", f"special_{name}.x_scalar", f"special_{name}.n_scalar"]


def _declare(name: str, recurrence: Recurrence, definition: str) -> None:
    def polynomial(x: Any, n: Any) -> Tensor:
        (x, n), dtype = in_float64(x, n)
        return cast(_recur(recurrence, x, _degree(n)), dtype)

    polynomial.__doc__ = f"{definition}, in float64."
    formula(*_overloads(name))(polynomial)


_declare(
    "hermite_polynomial_h",
    lambda x, k, p, q: 2 * fma(x, q, -k * p),
    "H[k+1] = 2 (x H[k] - k H[k-1])",
)
_declare(
    "hermite_polynomial_he",
    lambda x, k, p, q: fma(x, q, -k * p),
    "He[k+1] = x He[k] - k He[k-1]",
)
_declare(
    "laguerre_polynomial_l",
    lambda x, k, p, q: fma(2 * k + 1 - x, q, -k * p) / (k + 1),
    "L[k+1] = ((2k + 1 - x) L[k] - k L[k-1]) / (k + 1)",
)
_declare(
    "legendre_polynomial_p",
    lambda x, k, p, q: fma((2 * k + 1) * x, q, -k * p) / (k + 1),
    "P[k+1] = ((2k + 1) x P[k] - k P[k-1]) / (k + 1)",
)


# Each kind of Chebyshev polynomial is f((n + c) t) / f(c t), where x = cos(t).
_KINDS = {"t": ("cos", 0.0), "u": ("sin", 1.0), "v": ("cos", 0.5), "w": ("sin", 0.5)}
_MIRRORED = {"t": "t", "u": "u", "v": "w", "w": "v"}


def _chebyshev_step(kind: str, x: Value, k: Value, before: Value, value: Value) -> Value:
    linear = {"t": x, "u": 2 * x, "v": 2 * x - 1, "w": 2 * x + 1}[kind]
    return where(k == 0, linear, fma(2 * x, value, -before))


def _ratio_of_waves(kind: str, x: Value, n: Value) -> Value:
    """For x >= 0."""
    wave, shift = _KINDS[kind]
    circular, hyperbolic = (
        function(name, (n + shift) * t) / function(name, shift * t)
        for name, t in ((wave, function("acos", x)), (f"{wave}h", function("acosh", x)))
    )
    at_one = 1 + n / shift if wave == "sin" else 1
    return where(x < 1, circular, where(x == 1, at_one, where(x == math.inf, x, hyperbolic)))


@Formula
def _closed_form(x: Value, n: Value, *, kind: str) -> Value:
    mirrored = _ratio_of_waves(_MIRRORED[kind], abs(x), n)
    mirrored = where(floor(0.5 * n) * 2 == n, mirrored, -mirrored)
    return where(x < 0, mirrored, _ratio_of_waves(kind, abs(x), n))


_unshift = Formula(lambda x: fma(2, x, -1))


def _declare_chebyshev(kind: str, *, shifted: bool) -> None:
    recurrence = functools.partial(_chebyshev_step, kind)

    def polynomial(x: Any, n: Any) -> Tensor:
        (x, n), dtype = in_float64(x, n)
        x, n = _unshift(x) if shifted else x, _degree(n)
        result = _recur(recurrence, x, n.clamp(max=_LONGEST_CHEBYSHEV))
        is_long = n > _LONGEST_CHEBYSHEV
        if is_long.any():
            result = torch.where(is_long, _closed_form.given(kind=kind)(x, n), result)
        return cast(result, dtype)

    polynomial.__doc__ = (
        f"In float64{', at 2x - 1' * shifted}: the recurrence up to degree {_LONGEST_CHEBYSHEV}, "
        "and then the trigonometric or hyperbolic form."
    )
    formula(*_overloads(f"{'shifted_' * shifted}chebyshev_polynomial_{kind}"))(polynomial)


for _kind in _KINDS:
    _declare_chebyshev(_kind, shifted=False)
    _declare_chebyshev(_kind, shifted=True)
