"""`arange` and `interp` give points on lines: a product and a sum, each rounded.

NumPy's builds for Apple's processors fuse the two. A build that does not is left alone.
"""

from typing import Any

import numpy as np

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.numpy.rows import CORE, NativeCall
from samebits.dispatch.patches.numpy.sums import Array, is_covered, parts_of
from samebits.dispatch.patches.table import Revision, Row, add

_REASON = "This build of NumPy fuses its product and its sum."


def _columns(x: Array) -> Array:
    """A view with a column for each part of the numbers."""
    return parts_of(x) if x.dtype.kind == "c" else x[:, None]


def _respace(x: Array) -> Array:
    """From the third on, the elements are the first plus a multiple of the first step."""
    parts = _columns(x)
    first, second = parts[:2].astype(np.promote_types(parts.dtype, np.float32))
    with np.errstate(all="ignore"):
        parts[2:] = first + np.arange(2, len(x))[:, None].astype(first.dtype) * (second - first)
    return x


def _arange(result: Any, /, *args: Any, **options: Any) -> Any:
    is_spaced = type(result) is np.ndarray and is_covered(result) and len(result) > 2
    return _respace(result) if is_spaced and is_active() else result


def _interp(stock: Any, /, x: Any, xp: Any, fp: Any, *args: Any, **options: Any) -> Any:
    """NumPy's own values stay at the knots, beyond the ends, and where this formula gives NaN."""
    result = np.array(stock(x, xp, fp, *args, **options), order="C")
    x, xp = np.asarray(x, float).ravel(), np.asarray(xp, float)
    if np.all(xp[:-1] <= xp[1:]):
        left = np.searchsorted(xp, x, "right") - 1
        between = np.flatnonzero((left >= 0) & (left < len(xp) - 1) & (x != xp[left]))
        left, heights = left[between], _columns(np.asarray(fp, result.dtype))
        parts = _columns(result.reshape(-1))
        with np.errstate(all="ignore"):
            rise, run = heights[left + 1] - heights[left], (xp[left + 1] - xp[left])[:, None]
            slope = rise * (1 / run) if result.dtype.kind == "c" else rise / run
            values = slope * (x[between] - xp[left])[:, None] + heights[left]
        parts[between] = np.where(np.isnan(values), parts[between], values)
    return result[()]


def _is_fused() -> bool:
    x, ends = np.arange(0.1, 1, 0.013), ([0, 1], [0.3, 1.4])
    unfused = _respace(x.copy()), _interp(np.interp, x, *ends)
    return not np.array_equal(unfused, (x, np.interp(x, *ends)))


ROWS: tuple[Row, ...] = (
    Revision("numpy:arange", _REASON, _arange),
    NativeCall(f"{CORE}:interp", _REASON, _interp),
    NativeCall(f"{CORE}:interp_complex", _REASON, _interp),
)
for _row in ROWS if _is_fused() else ():
    add(_row)
