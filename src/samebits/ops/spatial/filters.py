"""The weights of interpolation, worked out in float64.

A sample is the weighted mean sum(w * x) / sum(w), exact and rounded once, so a flat image stays
flat whatever rounding does to the weights. They are scaled to whole numbers, which makes the
denominator an integer.
"""

import math

import torch

from samebits.primitives.expression import Value, narrow, nearest, sin, where


def unit(dtype: torch.dtype) -> int:
    """The whole number for a weight of 1. Sums of weights stay below 2^53."""
    return 2**52 if dtype is torch.float64 else 2**40


def whole(weight: Value, one: Value) -> Value:
    """The weight times `one`, rounded to the result's dtype and to a whole number."""
    return nearest(narrow(weight * one))


def triangle(x: Value) -> Value:
    return where(abs(x) < 1, 1 - abs(x), 0)


def cubic(x: Value, a: float) -> Value:
    """Keys's cubic, in factors that vanish exactly at 1 and 2."""
    t = abs(x)
    near = (t - 1) * (((a + 2) * t - 1) * t - 1)
    return where(t < 1, near, where(t < 2, a * (t - 1) * (t - 2) * (t - 2), 0))


def cubic_slope(x: Value, a: float) -> Value:
    t = abs(x)
    near = (3 * (a + 2) * t - 2 * (a + 3)) * t
    slope = where(t < 1, near, where(t < 2, a * (t - 2) * (3 * t - 4), 0))
    return where(x < 0, -slope, slope)


def lanczos(x: Value) -> Value:
    """sinc(x) * sinc(x / 3), within three lobes."""
    angle = math.pi * x
    lobe = 3 * sin(angle) * sin(angle / 3) / (angle * angle)
    return where(x == 0, 1, where((abs(x) < 3) & (x != nearest(x)), lobe, 0))
