"""Checks a unary function on whole binades of float32, at about a nanosecond an input.

Each result is compared with an interval around the true value, and where the two ends do not both
round to it, MPFR decides. So a poor interval costs time, and hides an error only by being wrong in
the same way as the result. The intervals are themselves checked, wherever MPFR is asked and at a
few other arguments in every binade. Shares no code with samebits.
"""

import collections
import ctypes
import functools
import os
import platform
import subprocess
import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch

import samebits
from support.oracles.function_oracle import NATIVE, allowance, in_float64, precise, screened
from support.oracles.oracle import F32, rounded

SWEPT = (*NATIVE, "sqrt", "reciprocal")
BINADES = 512  # a sign and an exponent: the top nine bits
BLOCK, BLOCKS = 2**11, 2**12  # consecutive floats that share a polynomial; blocks in a binade
CHUNK = 32  # blocks that go through the function in one call

# The 17 extremes of T_16 on a block, moved to the nearest floats. The odd ones are the zeros of
# T_8, where a polynomial of degree 7 interpolates; its error then peaks at the even ones.
_NODES = np.rint((BLOCK - 1) * (1 - np.cos(np.arange(17) * np.pi / 16)) / 2).astype(int)
_VARIABLE = np.linspace(-1, 1, BLOCK)
_POWERS = np.vander(_VARIABLE[_NODES], 8, increasing=True).T
_TINY, _HUGE = 2.0**-160, 2.0**130  # float32 tells no two sizes beyond these apart


@functools.cache
def _scans():
    tuning = ["-march=native"] if platform.machine() == "x86_64" else []
    compiler = [os.environ.get("CXX", "c++"), "-O3", *tuning, "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/scans.so"
        subprocess.run([*compiler, Path(__file__).with_suffix(".cpp"), "-o", library], check=True)
        return ctypes.CDLL(library)


def _floats(binade, offsets):
    words = np.asarray((binade << 23) + offsets).astype(np.uint32)
    return words.view(np.float32).astype(np.float64)


def _stands_in(name, x):
    """Whether the value is x/2 plus a positive trifle. x/2 can be a tie, at millions of inputs."""
    return name in ("silu", "gelu", "gelu_tanh") and np.all(abs(x) < 2.0**-100)


def _interpolants(name, binade):
    """A polynomial for each block, where it errs by less than 1/64 of the allowance."""
    x = _floats(binade, np.arange(BLOCKS)[:, None] * BLOCK + _NODES)
    samples = x / 2 + abs(x) * 2.0**-36 if _stands_in(name, x) else in_float64(name, x)
    samples = np.copysign(np.clip(abs(samples), _TINY, _HUGE), samples)
    middle, size = samples[:, 8:9], abs(samples).max(1)
    coefficients = (samples[:, 1::2] - middle) @ np.linalg.inv(_POWERS[:, 1::2])
    coefficients[:, :1] += middle
    error = abs(coefficients @ _POWERS - samples).max(1)
    smooth = (error <= size * 2.0**-46) | np.isnan(samples).all(1)
    rows = np.column_stack([coefficients, np.where(smooth, allowance(name, size), -1)])
    return _scans().polynomial, rows, _VARIABLE


def _rotations(name, binade):
    """A block's first angle plus an exact offset, by the addition theorems, to a few 2^-53."""
    firsts = _floats(binade, np.arange(BLOCKS) * BLOCK)
    offsets = _floats(binade, np.arange(BLOCK)) - firsts[0]
    sin, cos = [np.sin(firsts), np.cos(firsts)], [np.cos(firsts), -np.sin(firsts)]
    rows = np.full((BLOCKS, 9), 2.0**-44)
    rows[:, :4] = np.column_stack(cos + sin if name == "cos" else sin + cos)
    scan = _scans().quotient if name == "tan" else _scans().rotation
    return scan, rows, np.concatenate([np.cos(offsets), np.sin(offsets)])


def _doubts_by_value(name, x, got, blocks):
    """Positions in these blocks where a float64 evaluation does not confirm the result."""
    positions = (blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()
    want, close = (t.numpy() for t in screened(name, torch.from_numpy(x[positions]), F32))
    got = got[positions]
    differs = (got.view(np.int32) != want.view(np.int32)) & ~(np.isnan(got) & np.isnan(want))
    differs[close] = True
    return positions[differs].tolist()


def _check_interval(name, x, true, centre, margin):
    if isinstance(true, Fraction) and _TINY < abs(true) < _HUGE and not _stands_in(name, x):
        error = abs(float(true) - centre)
        assert error <= margin / 4, f"the reference for {name}({x.hex()}) errs by {error}"


def _address(array):
    return ctypes.c_void_p(array.ctypes.data)


def sweep(name, function, binade, chunks=range(BLOCKS // CHUNK)):
    """Calls `function` on every float32 of a binade, or of some of its chunks.

    Gives the counts of inputs and of those decided by MPFR, and (input, result, right result)
    where it is wrong. It gives up after ten of those.
    """
    is_wide_angle = name in ("sin", "cos", "tan") and 127 <= binade % 256 < 255
    with samebits.stock(), np.errstate(all="ignore"):
        scan, rows, table = (_rotations if is_wide_angle else _interpolants)(name, binade)
    rows = rows.reshape(-1, CHUNK, 9)
    rough, size = rows[..., 8] < 0, CHUNK * BLOCK
    offsets, found = np.arange(size, dtype=np.uint32), np.empty((size, 3))
    counts, wrong = collections.Counter(), []
    for chunk in chunks:
        x = (offsets + np.uint32((binade << 23) + chunk * size)).view(np.float32)
        got = function(torch.from_numpy(x)).numpy()
        assert (got.dtype, got.shape, got.strides) == (x.dtype, x.shape, x.strides)
        # Conventions differ at zeros and infinities, which start their binades.
        probe = -1 if chunk % 32 else chunk and (binade * 128 + chunk) * 40503 % size
        count = scan(*map(_address, (got, rows[chunk], table)), CHUNK, probe, _address(found))
        doubts = {int(i): interval for i, *interval in found[:count].tolist()}
        if rough[chunk].any():
            doubts |= dict.fromkeys(_doubts_by_value(name, x, got, np.flatnonzero(rough[chunk])))
        counts["inputs"] += size
        counts["checked by MPFR"] += len(doubts)
        for i, interval in doubts.items():
            argument, result = float(x[i]), float(got[i])
            true = precise(name, argument)
            if interval:
                _check_interval(name, argument, true, *interval)
            if result.hex() != (want := rounded(true, F32)).hex():
                wrong.append((argument, result, want))
                if len(wrong) == 10:
                    return counts, wrong
    return counts, wrong
