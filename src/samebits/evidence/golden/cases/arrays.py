"""NumPy and `math`. Every version of NumPy has these functions, and must give the same values."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from samebits.evidence.golden.case import case, names
from samebits.evidence.golden.recipes import ELEMENTS, FEW, rows, spiked, ties, uniform

_REALS, _COMPLEXES = ("float32", "float64", "float16"), ("complex64", "complex128")


def _case(name: str, function: Callable[..., Any], *args: Any, dtypes: Any = _REALS) -> None:
    def call(*tensors: Tensor) -> Any:
        with np.errstate(all="ignore"):
            return function(*(x.cpu().numpy() for x in tensors))

    case(f"numpy/{name}", *args, call=call, dtypes=dtypes)


for _name in names(
    """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh
    arccosh arctanh cbrt power float_power arctan2 hypot logaddexp logaddexp2"""
):
    _case(_name, getattr(np, _name), *[ELEMENTS] * getattr(np, _name).nin)
_case("power/scalars", lambda x, y: np.array(list(map(operator.pow, x, y))), FEW, FEW)
_case("logaddexp/accumulate", np.logaddexp.accumulate, uniform(40))
for _name in "maximum", "minimum", "fmax", "fmin":
    _case(_name, getattr(np, _name), ELEMENTS, ELEMENTS, dtypes=_REALS[:2])
    _case(f"{_name}/reduce", getattr(np, _name).reduce, rows(70), dtypes=_REALS[:2])
for _name in "multiply", "square", "divide", "reciprocal", "absolute", "exp":
    _ufunc = getattr(np, _name)
    _case(f"{_name}/complex", _ufunc, *[ELEMENTS] * _ufunc.nin, dtypes=_COMPLEXES)

_in_all_dtypes = functools.partial(_case, dtypes=_REALS + _COMPLEXES)
_in_all_dtypes("matmul", np.matmul, rows(70), uniform(2, 70, 9))
_in_all_dtypes("dot", np.dot, rows(70), uniform(70, 9))
_in_all_dtypes("dot/method", lambda a, b: a[::-1].dot(b), uniform(20, 70), uniform(70))
_in_all_dtypes("inner", np.inner, uniform(5, 70), uniform(2, 3, 70))
_in_all_dtypes("vdot", np.vdot, uniform(9, 70), uniform(70, 9))
_in_all_dtypes("tensordot", np.tensordot, uniform(3, 9, 8), uniform(9, 8, 4))
_in_all_dtypes(
    "einsum", lambda *x: np.einsum("bij,jk,k", *x), uniform(2, 4, 30), uniform(30, 8), uniform(8)
)
_in_all_dtypes("convolve", np.convolve, spiked(90), uniform(30))
_in_all_dtypes("correlate", functools.partial(np.correlate, mode="same"), uniform(6), uniform(90))
_in_all_dtypes("norm", lambda x: [np.linalg.norm(x, order, 1) for order in (1, 2)], rows(70))
_in_all_dtypes("norm/frobenius", np.linalg.norm, uniform(9, 70))

_in_all_dtypes("arange", lambda x: np.arange(0.1, 9, 0.013, dtype=x.dtype), uniform(1))
_in_all_dtypes("interp", lambda x, y: np.interp(x.real, np.sort(y.real), y), ELEMENTS, uniform(40))

_case("sort", np.sort, ties(3, 400))
_case("argsort", np.argsort, ELEMENTS)
_case("partition", lambda x: [np.partition(x, 9), np.argpartition(x, 9)], ties(700))


def _of_floats(name: str, *tensors: Tensor) -> list[float | None]:
    """None where it raises."""
    results: list[float | None] = []
    for args in zip(*(x.tolist() for x in tensors), strict=True):
        # Python 3.10 raises for this power, which later versions give as IEEE 754 does.
        results.append(math.inf if (name, *args) == ("pow", 0, -math.inf) else None)
        with contextlib.suppress(ValueError, OverflowError):
            results[-1] = getattr(math, name)(*args)
    return results


for _name in names(
    """exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh
    erf erfc gamma lgamma pow atan2 hypot"""
):
    _operands = [ELEMENTS] * (1 + (_name in ("pow", "atan2", "hypot")))
    case(f"math/{_name}", *_operands, call=functools.partial(_of_floats, _name), dtypes=["float64"])
