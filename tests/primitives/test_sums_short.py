"""Sums of few terms, a vector of outputs at a time, and sums that expanded inputs only repeat."""

import functools

import pytest
import torch

from samebits.primitives import sums
from support.oracles import exact_sums
from support.oracles.exact_sums import KINDS, values
from support.oracles.oracle import BF16, F32, assert_same_bits


@functools.cache
def cases(kind, dtype):
    """Rows of 141 outputs fill several stretches of any vector, and end in part of one."""
    found = []
    for length, rows, width in [(1, 2, 9), (2, 1, 141), (5, 3, 19), (33, 1, 18)]:
        x = values(kind, length, rows, length, width, dtype=dtype)
        taps = values(kind, 7, length, 1, dtype=dtype)
        bias = values(kind, 8, rows, width, dtype=dtype)
        for divisor in (1, 3, torch.arange(width), 2**27 + 1):
            call = functools.partial(sums.total, x, [1], divisor=divisor)
            found.append((call, exact_sums.total(x, [1], divisor=divisor)))
        for options in ({"bias": bias}, {"bias": bias[:, :1], "alpha": 0.7, "beta": -2.0}):
            call = functools.partial(sums.dot, x, taps, [1], **options)
            found.append((call, exact_sums.dot(x, taps, [1], **options)))
    return found


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_short_sums_are_exact(kernels, kind, dtype):
    for call, want in cases(kind, dtype):
        assert_same_bits(call(), want)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
def test_a_term_that_float64_drops_breaks_a_tie(kernels, order):
    terms = torch.tensor([1.0, 2.0**-24, 2.0**-90])[list(order), None].repeat(1, 40)
    want = torch.full((40,), 1 + 2.0**-23)
    assert_same_bits(sums.total(terms, [0]), want)
    index = torch.zeros(2, dtype=torch.int64)
    assert_same_bits(sums.scatter_total(terms[2:], 0, index, terms[:2])[0], want)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 1), (1, 9, 1), (1, 1, 17), (3, 9, 1)])
def test_results_that_only_repeat(kernels, shape):
    a = values("plain", 1, *shape[:2], 5, dtype=F32).expand(3, 9, 5)
    b = values("plain", 2, 5, shape[2], dtype=F32).expand(3, 5, 17)
    for bias in (None, values("plain", 3, 17, dtype=F32)):
        want = exact_sums.dot(a[..., None], b[:, None], [2], bias=bias)
        assert_same_bits(sums.matmul(a, b, bias=bias), want)
        room = torch.zeros(17, 3, 10)
        sums.matmul(a, b, bias=bias, out=room.permute(1, 2, 0)[:, :9])
        assert_same_bits(room.permute(1, 2, 0)[:, :9], want)
        assert not room[..., 9].any()
