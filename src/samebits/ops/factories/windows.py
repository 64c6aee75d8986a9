"""Window functions. Each is exactly symmetric, since it reads only the distance from an end."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.factories.ranges import Options, doubles, indices
from samebits.ops.special.bessel import bessel_i
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, exp, fma, minimum, sin, sqrt

_position = Formula(lambda i, width: minimum(i, width - i) / width)


def _window(
    shape: Callable[..., Tensor], length: int, periodic: bool, options: Options, *parameters: float
) -> Tensor:
    """`shape` works in float64, on positions from 0 at the ends to 1/2 in the middle."""
    dtype = options.get("dtype") or torch.get_default_dtype()
    require(length >= 0 and dtype in FLOATS, "a window needs a length and a floating-point dtype")
    index = indices(length, options)
    if length <= 1:
        return torch.ones_like(index, dtype=dtype)
    position = _position(index, length if periodic else length - 1, dtype=torch.float64)
    return cast(shape(position, *doubles(index, *parameters)), dtype)


def _squared_sine(t: Value) -> Value:
    sine = sin(math.pi * t)
    return sine * sine


_bartlett = Formula(lambda t: 2 * t)
_hamming = Formula(lambda t, alpha, beta: fma(2 * beta, _squared_sine(t), alpha - beta))
_blackman = Formula(lambda t: _squared_sine(t) * fma(0.64, _squared_sine(t), 0.36))


@formula("bartlett_window", "bartlett_window.periodic")
def bartlett_window(length: int, periodic: bool = True, **options: Any) -> Tensor:
    """2t in float64, where t = min(i, N - i) / N."""
    return _window(_bartlett, length, periodic, options)


@formula("hann_window", "hann_window.periodic")
def hann_window(length: int, periodic: bool = True, **options: Any) -> Tensor:
    """sin(pi t)^2 in float64, where t = min(i, N - i) / N."""
    return _window(_hamming, length, periodic, options, 0.5, 0.5)


@formula(
    "hamming_window",
    "hamming_window.periodic",
    "hamming_window.periodic_alpha",
    "hamming_window.periodic_alpha_beta",
)
def hamming_window(
    length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """fma(2 beta, sin(pi t)^2, alpha - beta) in float64, where t = min(i, N - i) / N."""
    return _window(_hamming, length, periodic, options, alpha, beta)


@formula("blackman_window", "blackman_window.periodic")
def blackman_window(length: int, periodic: bool = True, **options: Any) -> Tensor:
    """s * fma(0.64, s, 0.36) in float64, where s = sin(pi t)^2 and t = min(i, N - i) / N."""
    return _window(_blackman, length, periodic, options)


_kaiser_argument = Formula(lambda t, beta: 2 * beta * sqrt(t * (1 - t)))
_kaiser_ratio = Formula(lambda x, beta, top, bottom: top / bottom * exp(abs(x) - abs(beta)))


def _kaiser(position: Tensor, given: Tensor | float) -> Tensor:
    beta = given if isinstance(given, Tensor) else position.new_full((), given)
    x = _kaiser_argument(position, beta)
    return _kaiser_ratio(x, beta, *(bessel_i(v, order=0, scaled=True) for v in (x, beta)))


@formula("kaiser_window", "kaiser_window.periodic", "kaiser_window.beta")
def kaiser_window(length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """i0e(x) / i0e(beta) * exp(x - beta) in float64, where x = 2 beta sqrt(t (1 - t)) and
    t = min(i, N - i) / N."""
    return _window(_kaiser, length, periodic, options, beta)
