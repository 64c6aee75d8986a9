"""The device's kernels draw the CPU's random numbers."""

import math

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.cuda import random
from samebits.primitives.cuda.gate import Primitive
from samebits.primitives.random import Distribution
from support.oracles import random_oracle
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits

pytestmark = pytest.mark.usefixtures("host_driver")
KEY = 0x9A3F_17C2_55E0_B86D


def compare(name, count, dtype, *args, offset=0):
    """Both write into the middle of a longer tensor."""
    got, want = (torch.ones(count + 16, dtype=dtype) for _ in range(2))
    getattr(random, name)(got[offset : offset + count], *args)
    getattr(cpu.native, name)(want[offset : offset + count], *args)
    assert_same_bits(got, want)
    return got[offset : offset + count]


@pytest.mark.parametrize("name", ["draw", "draw_integers", "draw_permutation"])
def test_the_self_test_passes(name):
    assert Primitive("random", name).obstacle(torch.device("cpu")) is None


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "distribution", list(Distribution), ids=lambda distribution: distribution.name
)
def test_every_distribution(distribution, dtype):
    for count, offset in [(0, 0), (1, 0), (1102, 8), (515, 1)]:
        compare("draw", count, dtype, KEY, 2**64 - 1, distribution, 0.3, 1.7, None, offset=offset)
    ends = [(0, 1), (1, 1), (1e-44, 1e-40), (-3e38, 3e38), (-1e308, 1e308), (math.inf, math.nan)]
    for a, b in ends[: 3 if distribution is Distribution.BERNOULLI else None]:
        compare("draw", 64, dtype, KEY, 0, distribution, a, b, None)
    starts = torch.tensor([99_001, 0, 5, 2**34 - 2, 2**62 - 1, 3])
    for length in (1, 2, 3, 4, 9):
        compare("draw", 6 * length, dtype, KEY, 3, distribution, 0.4, 1.0, starts)


def test_the_words_are_the_oracles_when_threads_take_several_blocks():
    got = compare("draw", 40_001, F64, KEY, 7, Distribution.THRESHOLD, 0.0, 1.0, None)
    assert (got[-90:] * 2**32 - 0.5).tolist() == random_oracle.words(KEY, 32, 90, 7, 40_001 - 90)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int64, F32], ids=str)
def test_bernoulli_compares_exactly(dtype):
    threshold = (random_oracle.words(KEY, 32, 1)[0] + 0.5) / 2**32
    for p in [0, 1e-300, 0.3, threshold, math.nextafter(threshold, 1), 1]:
        got = compare("draw", 70, dtype, KEY, 0, Distribution.BERNOULLI, p, 1.0, None)
        assert_same_bits(got, random_oracle.coins(KEY, p, 70).to(dtype))


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (torch.bool, 0, 2),
        (torch.int8, -128, 128),
        (torch.int16, -7, 1000),
        (torch.int32, 5, 6),
        (torch.int64, -(2**63), 2**63),
        (torch.int64, -(2**62), 2**62 + 1),  # nearly half of the words are rejected
    ],
)
def test_integers(dtype, low, high):
    got = compare("draw_integers", 201, dtype, KEY, low % 2**64, (high - low) % 2**64, offset=1)
    assert got.tolist() == [random_oracle.integer(KEY, i, low, high) for i in range(201)]


@pytest.mark.parametrize("count", [0, 1, 2, 1102])
def test_permutation(count):
    compare("draw_permutation", count, torch.int64, KEY)


def test_bad_input_gets_the_errors_of_the_cpu():
    x, words = torch.zeros(6), torch.zeros(6, dtype=torch.int64)
    for name, *args in [
        ("draw", x[::2], KEY, 0, Distribution.NORMAL, 0.0, 1.0, None),
        ("draw", words, KEY, 0, Distribution.NORMAL, 0.0, 1.0, None),
        ("draw", x, KEY, 0, 6, 0.0, 1.0, None),
        ("draw", x, KEY, 0, Distribution.BERNOULLI, math.nan, 1.0, None),
        ("draw", x, KEY, 0, Distribution.NORMAL, 0.0, 1.0, words[:4]),
        ("draw", x, KEY, 0, Distribution.NORMAL, 0.0, 1.0, torch.zeros(1)),
        ("draw", words, KEY, 0, Distribution.BERNOULLI, 0.0, 1.0, words[:2]),
        ("draw", x.cfloat(), KEY, 0, Distribution.NORMAL, 0.0, 1.0, None),
        ("draw_integers", x, KEY, 0, 5),
        ("draw_permutation", x, KEY),
    ]:
        with pytest.raises(RuntimeError) as wanted:
            getattr(cpu.native, name)(*args)
        with pytest.raises(wanted.type) as got:
            getattr(random, name)(*args)
        assert str(got.value) == str(wanted.value)
    with pytest.raises(RuntimeError, match="trapped"):
        random.draw(x, KEY, 0, Distribution.NORMAL, 0.0, 1.0, torch.tensor([-1]))
    assert not x.any()
