"""`linalg.norm`, which `vector_norm` and `matrix_norm` call too."""

from typing import Any

import numpy as np

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.numpy.rows import VERSION, native
from samebits.dispatch.patches.numpy.sums import PARTS, is_covered, parts_of, readable
from samebits.dispatch.patches.table import Redirection, add

# By the number of axes and `ord`, the power whose terms are summed.
_POWERS = {(1, 1): 1, (1, 2): 2, (1, None): 2, (2, None): 2, (2, "fro"): 2, (2, "f"): 2}


def _axes(axis: Any, ndim: int) -> set[int] | None:
    """None unless they are distinct and exist."""
    if axis is None:
        return set(range(ndim))
    try:
        given = [int(x) for x in axis] if isinstance(axis, tuple) else [int(axis)]
    except (TypeError, ValueError):
        return None
    axes = {x % ndim for x in given if -ndim <= x < ndim}
    return axes if len(axes) == len(given) else None


def _power(order: Any, axis: Any, count: int) -> int | None:
    if order is None and axis is None:
        return 2
    return next((p for (n, known), p in _POWERS.items() if n == count and order == known), None)


def _from_sums(stock: Any, x: Any, order: Any, axis: Any, keepdims: bool, count: int) -> Any:
    """NumPy's formula for another order, with an exact sum in it."""
    if count == 2 and order in (1, -1, np.inf, -np.inf):
        summed = (axis or (0, 1))[abs(order) != 1]
        return stock(_norm(stock, x, 1, summed, True), order, axis, keepdims)
    if count == 1 and not isinstance(order, str) and 0 < abs(order) < np.inf:
        terms = np.abs(x)
        terms **= order
        return _norm(stock, terms, 1, axis, keepdims) ** np.reciprocal(order, dtype=terms.dtype)
    return stock(x, order, axis, keepdims)


def _norm(stock: Any, /, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """The 1-norm of vectors, their 2-norm and Frobenius' are the exact result, rounded once."""
    if not is_active():
        return stock(x, ord, axis, keepdims)
    x = np.asarray(x)
    values = readable(x, float if x.dtype.kind in "biu" else x.dtype.type)
    axes = _axes(axis, x.ndim)
    if axes is None or not is_covered(values):
        return stock(x, ord, axis, keepdims)
    power = _power(ord, axis, len(axes))
    if power is None:
        return _from_sums(stock, values, ord, axis, keepdims, len(axes))
    labels = bytes(range(x.ndim))
    kept = b"" if axis is None else bytes([i for i in labels if i not in axes])
    if x.dtype.kind == "c" and power == 2:
        values, labels = parts_of(values), labels + PARTS
    elif x.dtype.kind == "c":
        values = np.abs(values)
    result, is_exceptional = native().sum_array_powers(values, labels, kept, power)
    if is_exceptional:
        stock(x, ord, axis, keepdims)  # for its warnings and errors
    if keepdims:
        return result.reshape([1 if i in axes else size for i, size in enumerate(x.shape)])
    return result


_MODULE = "numpy.linalg._linalg" if VERSION >= (2, 0) else "numpy.linalg.linalg"
add(Redirection(f"{_MODULE}:norm", "It adds with BLAS, and rounds the sum before its root.", _norm))
