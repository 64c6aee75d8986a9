"""Evenly spaced values, and windows."""

import math
from fractions import Fraction

import mpmath
import pytest
import torch

import samebits
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits, tensor

pytestmark = pytest.mark.usefixtures("on")


@pytest.mark.parametrize("dtype", FLOATS)
def test_arange_hits_two(dtype):
    assert torch.arange(-5, 5, 1.4, dtype=dtype).floor().tolist() == [-5, -4, -3, -1, 0, 2, 3, 4]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32])
@pytest.mark.parametrize(
    "bounds",
    [(0, 1, 0.1), (7.3, -2, -0.07), (2**24, 2**24 + 9, 1), (1, 1, 0.5), (0.0, 3, math.inf)],
)
def test_arange_and_range_follow_the_formula(bounds, dtype):
    start, _, step = bounds
    with samebits.stock():
        count = len(torch.arange(*bounds, dtype=F64))
    want = [float(start + i * step) for i in range(count)]
    want = tensor(want, dtype) if dtype in FLOATS else torch.tensor([*map(int, want)], dtype=dtype)
    assert_same_bits(torch.arange(*bounds, dtype=dtype), want)
    assert_same_bits(torch.arange(*bounds, out=torch.empty(0, dtype=dtype)), want)
    assert_same_bits(torch.ops.aten.range.step(*bounds, dtype=dtype)[:count], want)


def test_integer_arange():
    assert torch.arange(2**62, 2**62 + 3).tolist() == [2**62, 2**62 + 1, 2**62 + 2]
    assert torch.arange(3.5, dtype=torch.int64).tolist() == [0, 1, 2]
    assert torch.arange(-5, 5, 1.4, dtype=torch.int64)[5] == 2
    assert torch.arange(4.0, out=torch.empty(2, 2)).tolist() == [[0, 1], [2, 3]]


def points(start, end, steps):
    start, end = Fraction(start), Fraction(end)
    return [start + (end - start) * i / max(steps - 1, 1) for i in range(steps)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "arguments",
    [
        (-3, 3, 21),
        (0.1, 0.7, 300),
        (2**24 - 3, 2**24 + 12.5, 94),
        (2.0**-24, -(2.0**-21), 37),
        (-1.7e308, 1.7e308, 9),
        (5e-324, -3e-323, 12),
        (1e-300, 2 + 2**-22, 5),
        (-(2**62) - 1, 2**62 + 3, 7),
        (1 + 2**-8 + 2**-40, 5, 1),
        (0, 1, 0),
    ],
)
def test_linspace_is_exact(arguments, dtype):
    assert_same_bits(torch.linspace(*arguments, dtype=dtype), tensor(points(*arguments), dtype))


@pytest.mark.parametrize("arguments", [(0, 49, 50), (-7, 100, 23), (-2, 4.9, 5), (1, 2**63 - 1, 9)])
def test_integer_linspace_truncates_the_exact_value(arguments):
    assert torch.linspace(*arguments, dtype=torch.int64).tolist() == [*map(int, points(*arguments))]


def test_linspace_of_tensors_and_complex_numbers():
    start, end = torch.tensor(0.1), torch.tensor(0.7, dtype=F64)
    want = tensor(points(start.item(), 0.7, 30), F32)
    for ends in ((start, end), (start, 0.7), (start.item(), end)):
        assert_same_bits(torch.linspace(*ends, 30), want)
    want = torch.complex(tensor(points(1, 0.1, 7), F32), tensor(points(2, 0, 7), F32))
    assert_same_bits(torch.linspace(1 + 2j, 0.1, 7), want)


def test_logspace_hits_whole_powers():
    assert_same_bits(
        torch.logspace(-3, 3, 7), tensor([Fraction(10) ** k for k in range(-3, 4)], F32)
    )
    assert torch.logspace(0, 10, 11, base=3, dtype=torch.int64).tolist() == [
        3**k for k in range(11)
    ]


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    ks = [*range((n + 1) // 2), *range(-(n // 2), 0)]
    assert_same_bits(torch.fft.fftfreq(n, 0.1), tensor([k / (n * 0.1) for k in ks], F32))
    assert_same_bits(torch.fft.rfftfreq(n), tensor([k / n for k in range(n // 2 + 1)], F32))


WINDOWS = {
    "bartlett": lambda t: 1 - abs(2 * t - 1),
    "hann": lambda t: (1 - mpmath.cospi(2 * t)) / 2,
    "hamming": lambda t: 0.54 - 0.46 * mpmath.cospi(2 * t),
    "blackman": lambda t: (21 - 25 * mpmath.cospi(2 * t) + 4 * mpmath.cospi(4 * t)) / 50,
    "kaiser": lambda t: mpmath.besseli(0, 24 * mpmath.sqrt(t - t * t)) / mpmath.besseli(0, 12),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name):
    window = getattr(torch, f"{name}_window")
    with mpmath.workprec(100):
        want = [float(WINDOWS[name](mpmath.mpf(i) / 37)) for i in range(38)]
    whole = window(38, False, dtype=F64)
    assert whole.tolist() == pytest.approx(want, rel=4e-15, abs=0)
    assert_same_bits(whole.flip(0), whole)
    assert_same_bits(window(37), whole[:-1].float())
    assert (window(0).tolist(), window(1).tolist()) == ([], [1])


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.arange(0, 1, 0.0),
        lambda: torch.arange(0, 1, -0.5),
        lambda: torch.arange(0, 2, 0.5, dtype=torch.int64),
        lambda: torch.arange(0, math.inf),
        lambda: torch.arange(0, 1e300, 1e-300),
        lambda: torch.arange(2.0, dtype=torch.bool),
        lambda: torch.linspace(0, 1, -1),
        lambda: torch.linspace(0, 1j, 3, dtype=F32),
        lambda: torch.linspace(torch.ones(2), 1, 3),
        lambda: torch.linspace(0, 300, 3, dtype=torch.int8),
        lambda: torch.hann_window(-1),
        lambda: torch.hann_window(3, dtype=torch.int64),
    ],
)
def test_bad_arguments_raise_as_in_stock(call):
    with samebits.stock(), pytest.raises(Exception) as expected:
        call()
    with pytest.raises(expected.type):
        call()


def test_an_integer_logspace_truncates_its_ends():
    assert torch.logspace(2.9, 0.5, 3, dtype=torch.int64).tolist() == [100, 10, 1]
