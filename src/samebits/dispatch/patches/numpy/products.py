"""The products that reach BLAS without a ufunc. `tensordot`, `cov` and `convolve` call these.

The extension multiplies plain vectors and matrices by itself. For all else NumPy's function runs
first, so errors, warnings, dtypes and classes stay its own.
"""

from typing import Any

import numpy as np

from samebits.dispatch.patches.numpy.rows import native, replaces
from samebits.dispatch.patches.numpy.sums import (
    Array,
    apart_from,
    is_covered,
    overwritten,
    readable,
    sum_of_products,
)

_REASON = "BLAS adds in an order that depends on the processor and the threads."


def _paired(result: Any, a: Array, b: Array, axis: int) -> Any:
    """The last axis of `a` runs with one of `b`, counted from the end. A scalar multiplies."""
    if not is_covered(result):
        return result
    labels = bytearray(range(a.ndim + b.ndim))
    kept = bytes(labels)
    if a.ndim and b.ndim:
        labels[max(axis, -b.ndim)] = summed = a.ndim - 1
        kept = bytes(label for label in labels if label != summed)
    a, b = readable(a, result.dtype), readable(b, result.dtype)
    exact = sum_of_products(a, bytes(labels[: a.ndim]), b, bytes(labels[a.ndim :]), kept)
    return overwritten(result, exact)


@replaces("dot", _REASON)
@replaces("ndarray.dot", _REASON)
def dot(stock: Any, /, a: Any, b: Any, out: Any = None) -> Any:
    a, b = np.asanyarray(a), np.asanyarray(b)
    left, right = apart_from(out, [a, b])
    return _paired(stock(a, b, out), left, right, -2)


@replaces("inner", _REASON)
def inner(stock: Any, a: Any, b: Any, /) -> Any:
    a, b = np.asanyarray(a), np.asanyarray(b)
    return _paired(stock(a, b), a, b, -1)


@replaces("vdot", _REASON)
def vdot(stock: Any, a: Any, b: Any, /) -> Any:
    a, b = np.asanyarray(a), np.asanyarray(b)
    result = stock(a, b)
    if not is_covered(result):
        return result
    a, b = (readable(x, result.dtype).reshape(-1) for x in (a, b))
    return overwritten(result, sum_of_products(a, b"k", b, b"k", b"", conjugate=True))


def _slide(stock: Any, a: Any, v: Any, mode: Any, *, is_correlation: bool) -> Any:
    """NumPy's function tells the dtype from one term, and the mode from how long a result is."""
    a, v = np.asanyarray(a), np.asanyarray(v)
    if not (a.ndim == v.ndim == 1 and is_covered(first := stock(a[:1], v[:1], mode))):
        return stock(a, v, mode)
    if first.dtype.kind == "c" and is_correlation:
        v = np.conjugate(np.asarray(v, first.dtype))
    longer, shorter = (v, a) if len(a) < len(v) else (a, v)
    width = len(shorter)
    valid_same_full = (0, 0), (width // 2, (width - 1) // 2), (width - 1, width - 1)
    before, after = valid_same_full[len(stock(_THREE, _THREE[:2], mode)) - 2]
    longer, shorter = (np.ascontiguousarray(readable(x, first.dtype)) for x in (longer, shorter))
    exact = native().sliding_products(longer, shorter, before, after)
    exact = exact[::-1].copy() if is_correlation and len(a) < len(v) else exact
    return exact if type(first) is np.ndarray else exact.view(type(first))


_THREE = np.zeros(3, int)


@replaces("correlate", _REASON)
def correlate(stock: Any, /, a: Any, v: Any, mode: Any = 0) -> Any:
    """What `convolve` calls, with the shorter operand reversed."""
    return _slide(stock, a, v, mode, is_correlation=False)


@replaces("correlate2", _REASON)
def correlate2(stock: Any, /, a: Any, v: Any, mode: Any = 0) -> Any:
    return _slide(stock, a, v, mode, is_correlation=True)
