"""`math`'s elementary functions, and `**` on floats, are correctly rounded.

Optimisers, schedulers, distributions and models all work out scalars with them. Python's own run
first, so errors and types stay theirs.
"""

import operator
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.numpy import audit
from samebits.dispatch.patches.table import PowerRevision, Revision, add
from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu import mpfr

_REASON = "Its last bit depends on the C library and the processor."
_FUNCTIONS = (
    """acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 hypot lgamma
    log1p pow sin sinh tan tanh"""
    + " cbrt exp2" * (sys.version_info >= (3, 11))
)


def _number(x: Any) -> float:
    """Python has read x once already: a tensor must not warn, or show in a receipt, again."""
    if isinstance(x, float):  # Python reads the value, whatever a subclass's `__float__` says
        return float.__float__(x)
    if not isinstance(x, torch.Tensor):
        return float(x)
    with bypass():
        return float(x.detach())


def _rounded(name: str, x: Any, y: Any = 0) -> float:
    return cpu.native.evaluate_number(name, _number(x), _number(y))


def _function(name: str, result: float, *args: Any) -> float:
    # Python takes a hypotenuse of more dimensions without the C library.
    return _rounded(name, *args) if is_active() and (name != "hypot" or len(args) == 2) else result


def _logarithm_of(name: str, x: Any) -> float:
    if isinstance(x, int) and x.bit_length() >= sys.float_info.max_exp:
        return mpfr.evaluate(name, operator.index(x), 0, mpfr.FLOAT64)
    return _rounded(name, x)


def _logarithm(name: str, result: float, x: Any, base: Any = None) -> float:
    """With a base, it is the quotient of two rounded logarithms, as in Python."""
    if not is_active():
        return result
    return _logarithm_of(name, x) / (1 if base is None else _logarithm_of(name, base))


def _gamma(result: float, x: Any) -> float:
    return mpfr.evaluate("gamma", _number(x), 0, mpfr.FLOAT64) if is_active() else result


def _power(result: Any, x: Any, y: Any) -> Any:
    # NumPy hands any other operand the power to work out.
    if not (isinstance(x, Real) and isinstance(y, Real) and is_active()):
        return result
    if isinstance(result, float):
        return type(result)(_rounded("pow", x, y))
    with np.errstate(all="ignore"):  # NumPy has warned already
        return np.power(type(result)(x), type(result)(y))


def _audited(revise: Callable[..., Any], *leading: str) -> Callable[..., Any]:
    def revised(result: Any, *args: Any) -> Any:
        rounded = revise(*leading, result, *args)
        if rounded != result and result == result:
            audit.note_difference()
        return rounded

    return revised


for _name in _FUNCTIONS.split():
    add(Revision(f"math:{_name}", _REASON, _audited(_function, _name), _name))
for _name in "log", "log2", "log10":
    add(Revision(f"math:{_name}", _REASON, _audited(_logarithm, _name), _name))
add(Revision("math:gamma", _REASON, _audited(_gamma)))
# NumPy's scalars call the C library themselves. Its integers pass floats on to these or to `power`.
for _type in "builtins:float", "numpy:float64", "numpy:float32", "numpy:float16":
    add(PowerRevision(f"{_type}.__pow__", _REASON, _audited(_power)))
