"""Every sort is stable, and a partition is a whole sort. NumPy's functions call these methods."""

from typing import Any

import numpy as np

from samebits.dispatch.patches.numpy import audit
from samebits.dispatch.patches.numpy.rows import VERSION, replaces
from samebits.dispatch.patches.numpy.sums import Array

_REASON = "Where it puts equal elements depends on the processor's vectors."
_STABLE: dict[str, Any] = {"stable": True} if VERSION >= (2, 0) else {"kind": "stable"}
_FEW = 512  # elements, which a stable sort orders sooner than we could mend another's result


def _stably(stock: Any, x: Array, axis: Any, kind: Any, order: Any, options: dict[str, Any]) -> Any:
    if kind is not None or options:
        stock(np.empty(0), -1, kind, **options)  # for its errors
    return stock(x, axis, order=order, **options | _STABLE)


def _order_ties(lines: Array, indices: Array) -> None:
    """Sorts the indices of each run of equal values. NaNs come last, and are one run."""
    values = np.take_along_axis(lines, indices, -1)
    before, after = values[..., :-1], values[..., 1:]
    rises = (before != after) & (before == before)
    if not rises.all():
        offsets = np.cumsum(rises, -1) * lines.shape[-1]
        indices[..., 1:] += offsets
        indices.sort()
        indices[..., 1:] -= offsets


@replaces("ndarray.argsort", _REASON)
def argsort(
    stock: Any, x: Array, /, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any
) -> Array:
    has_vector_sort = x.dtype.kind in "fiu" and x.itemsize >= 4 and type(x) is np.ndarray
    is_default = kind is None and not any(options.values())
    if has_vector_sort and is_default and _FEW < x.size < 2**31:
        indices = stock(x, axis, kind, order, **options)
        lines, along = (x.ravel(), 0) if axis is None else (x, axis)
        _order_ties(lines.swapaxes(along, -1), indices.swapaxes(along, -1))
    else:
        indices = _stably(stock, x, axis, kind, order, options)
    if audit.is_undecided() and not np.array_equal(indices, stock(x, axis, kind, order, **options)):
        audit.note_difference()
    return indices


@replaces("ndarray.sort", _REASON)
def sort(
    stock: Any, x: Array, /, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any
) -> None:
    """Of equal reals only zeros and NaNs can be told apart, so they get their old order back."""
    if x.dtype.kind in "biu":
        return stock(x, axis, kind, order, **options)
    if x.dtype.kind != "f" or x.size <= _FEW:
        return _stably(stock, x, axis, kind, order, options)
    lines = np.asarray(x).swapaxes(axis, -1)
    zeros, nans = lines[lines == 0], lines[lines != lines]
    stock(x, axis, kind, order, **options)
    if zeros.size:
        lines[lines == 0] = zeros
    if nans.size:
        lines[lines != lines] = nans
    return None


@replaces("ndarray.argpartition", _REASON)
def argpartition(
    stock: Any, x: Array, /, kth: Any, axis: Any = -1, *args: Any, **options: Any
) -> Array:
    theirs = stock(x, kth, axis, *args, **options)  # for its errors
    indices = np.ndarray.argsort(x, axis, **_of_sort(*args, **options))
    if audit.is_undecided() and not np.array_equal(indices, theirs):
        audit.note_difference()
    return indices


@replaces("ndarray.partition", _REASON)
def partition(
    stock: Any, x: Array, /, kth: Any, axis: Any = -1, *args: Any, **options: Any
) -> None:
    stock(np.array(x), kth, axis, *args, **options)  # for its errors
    np.ndarray.sort(x, axis, **_of_sort(*args, **options))


def _of_sort(kind: Any = None, order: Any = None, **options: Any) -> dict[str, Any]:
    """A partition's options that are a sort's too."""
    return {"order": order, **options}
