"""Exact sums of arrays. As in `einsum`, each axis has a label: here, a byte."""

from typing import Any

import numpy as np

from samebits.dispatch.patches.numpy.rows import native

Array = Any
PARTS = b"\xff"
"""The label of the axis that `parts_of` adds."""
_COVERED = frozenset(map(np.dtype, "efdFD"))


def is_covered(result: Any) -> bool:
    """Whether our kernels take its dtype. NumPy gives results in native byte order."""
    return isinstance(result, (np.ndarray, np.generic)) and result.dtype in _COVERED


def readable(x: Any, dtype: Any) -> Array:
    """As a plain, aligned array of the dtype."""
    x = np.asarray(x, dtype)
    return x if x.flags.aligned else x.copy()


def parts_of(z: Array) -> Array:
    """A view of complex numbers with one more axis, for their two parts."""
    return z[..., None].view(z.real.dtype)


def apart_from(out: Any, operands: list[Array]) -> list[Array]:
    """The operands, with copies of those that writing to `out` may change."""
    if not isinstance(out, np.ndarray):
        return operands
    return [
        x.copy() if np.may_share_memory(np.asarray(x), np.asarray(out)) else x for x in operands
    ]


def sum_of_products(
    a: Array, a_labels: bytes, b: Array, b_labels: bytes, labels: bytes, *, conjugate: bool = False
) -> Array:
    """Over the labels that the result lacks, with `a` conjugated if asked. It may be a scalar."""
    return native().sum_array_products(a, a_labels, b, b_labels, labels, conjugate)


def total(x: Array, x_labels: bytes, labels: bytes) -> Array:
    if x.dtype.kind != "c":
        return native().sum_array_powers(x, x_labels, labels, 0)[0]
    return total(parts_of(x), x_labels + PARTS, labels + PARTS).view(x.dtype)[..., 0]


def overwritten(result: Any, exact: Array) -> Any:
    """NumPy's result with our values. So its class and layout stay, and it may be `out`."""
    if not isinstance(result, np.ndarray):
        return result.dtype.type(exact)
    np.asarray(result)[...] = exact.reshape(result.shape)
    return result
