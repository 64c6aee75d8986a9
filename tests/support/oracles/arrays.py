"""Comparisons of NumPy's arrays, with exact values and with what stock NumPy does."""

import warnings

import numpy as np
import torch

import samebits
from support.oracles.oracle import data

REALS, COMPLEXES = (np.float16, np.float32, np.float64), (np.complex64, np.complex128)


def format_of(dtype):
    """PyTorch's dtype of the numbers, or of their parts."""
    return getattr(torch, np.finfo(dtype).dtype.name)


def numbers(seed, *shape, dtype=np.float64):
    def part(seed):
        return data(seed, *shape, dtype=format_of(dtype), exp=1, spread=6).numpy().copy()

    if np.dtype(dtype).kind != "c":
        return part(seed)
    return np.stack([part(seed), part(seed + 1000)], -1).view(dtype)[..., 0]


def assert_same_bytes(got, want):
    """Even those of NaNs."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    pairs = enumerate(zip(got.flat, want.flat, strict=True))
    wrong = [(i, x, y) for i, (x, y) in pairs if x.tobytes() != y.tobytes()]
    assert not wrong, f"{len(wrong)} of {got.size} differ: {wrong[:3]}"


def outcome(call):
    """Its result or the type of its error, and its warnings."""
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn"):
        warnings.simplefilter("always")
        try:
            result = call()
        except Exception as error:
            result = type(error)
    return result, sorted(str(warning.message) for warning in caught)


def assert_like_stock(call):
    """All but the last bits: errors, warnings, class, dtype and shape."""
    with samebits.stock():
        want, wanted_warnings = outcome(call)
    got, found_warnings = outcome(call)
    assert (type(got), found_warnings) == (type(want), wanted_warnings), (got, want)
    if not isinstance(want, (np.ndarray, np.generic)):
        assert got == want
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.dtype.kind in "fc":
        tolerance = 64 * float(np.finfo(got.dtype).eps)
        np.testing.assert_allclose(np.asarray(got), np.asarray(want), tolerance, tolerance)
    else:
        np.testing.assert_array_equal(got, want)
