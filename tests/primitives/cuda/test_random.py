"""The device's kernels draw the CPU's random numbers."""

import math

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.cuda import random
from samebits.primitives.cuda.gate import Primitive
from samebits.primitives.dtypes import HALVES
from samebits.primitives.random import Distribution
from support.oracles import random_oracle
from support.oracles.oracle import F32, F64, assert_same_bits

pytestmark = pytest.mark.usefixtures("host_driver")
KEY = 0x9A3F_17C2_55E0_B86D


def compare(name, count, dtype, *args, offset=0):
    """Both write into the middle of a longer tensor."""
    got, want = (torch.ones(count + 16, dtype=dtype) for _ in range(2))
    getattr(random, name)(got[offset : offset + count], *args)
    getattr(cpu.native, name)(want[offset : offset + count], *args)
    assert_same_bits(got, want)
    return got[offset : offset + count]


def test_the_self_test_passes():
    assert Primitive("random", "draw").obstacle(torch.device("cpu")) is None


@pytest.mark.parametrize(
    ("distribution", "dtype"),
    [*((d, F64) for d in Distribution), *((Distribution.BERNOULLI, d) for d in (F32, *HALVES))],
    ids=str,
)
def test_every_distribution(distribution, dtype):
    for count, offset in [(0, 0), (1, 0), (1102, 8), (515, 1)]:
        compare("draw", count, dtype, KEY, 2**64 - 1, distribution, 0.3, None, offset=offset)
    starts = torch.tensor([99_001, 0, 5, 2**34 - 2, 2**62 - 1, 3])
    for length in (1, 2, 3, 4, 9):
        compare("draw", 6 * length, dtype, KEY, 3, distribution, 0.4, starts)


def test_the_words_are_the_oracles_when_threads_take_several_blocks():
    got = compare("draw", 40_001, F64, KEY, 7, Distribution.UNIFORM, 0.0, None)
    assert (got[-90:] * 2**53).tolist() == [
        w >> 11 for w in random_oracle.words(KEY, 64, 90, 7, 39_911)
    ]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int64, F32], ids=str)
def test_bernoulli_compares_exactly(dtype):
    threshold = (random_oracle.words(KEY, 32, 1)[0] + 0.5) / 2**32
    for p in [0, 1e-300, 0.3, threshold, math.nextafter(threshold, 1), 1]:
        got = compare("draw", 70, dtype, KEY, 0, Distribution.BERNOULLI, p, None)
        assert_same_bits(got, random_oracle.coins(KEY, p, 70).to(dtype))


def test_bad_input_gets_the_errors_of_the_cpu():
    x, words = torch.zeros(6, dtype=F64), torch.zeros(6, dtype=torch.int64)
    for name, *args in [
        ("draw", x[::2], KEY, 0, Distribution.NORMAL, 0.0, None),
        ("draw", words, KEY, 0, Distribution.NORMAL, 0.0, None),
        ("draw", x, KEY, 0, 4, 0.0, None),
        ("draw", x, KEY, 0, Distribution.BERNOULLI, math.nan, None),
        ("draw", x, KEY, 0, Distribution.NORMAL, 0.0, words[:4]),
        ("draw", x, KEY, 0, Distribution.NORMAL, 0.0, torch.zeros(1)),
        ("draw", words, KEY, 0, Distribution.BERNOULLI, 0.0, words[:2]),
        ("draw", x.cfloat(), KEY, 0, Distribution.NORMAL, 0.0, None),
    ]:
        with pytest.raises(RuntimeError) as wanted:
            getattr(cpu.native, name)(*args)
        with pytest.raises(wanted.type) as got:
            getattr(random, name)(*args)
        assert str(got.value) == str(wanted.value)
    with pytest.raises(RuntimeError, match="trapped"):
        random.draw(x, KEY, 0, Distribution.NORMAL, 0.0, torch.tensor([-1]))
    assert not x.any()
