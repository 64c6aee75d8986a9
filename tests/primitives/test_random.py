import math

import mpmath
import numpy as np
import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.random import Distribution, fill, fill_integers, keep_mask, permutation
from support.oracles import random_oracle
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits, scattered, tensor
from support.oracles.random_oracle import Variates, philox, words

KEY = 0x9A3F_17C2_55E0_B86D
CPU = torch.device("cpu")
COUNT = 1102  # crosses a chunk of either width, and fills no vector


def drawn(dtype, distribution, a=0.0, b=1.0, count=COUNT, **options):
    return fill(torch.empty(count, dtype=dtype), KEY, distribution, a, b, **options)


@pytest.mark.parametrize(
    ("counter", "key", "block"),
    [  # Random123's known answers, written with the most significant word first
        (0, 0, 0x9B00DBD8_BC57AC4C_E169C58D_6627E8D5),
        (2**128 - 1, 2**64 - 1, 0x6D5451FD_A20BC7C6_41C83B0E_408F276D),
        (
            0x03707344_13198A2E_85A308D3_243F6A88,
            0x299F31D0_A4093822,
            0x24126EA1_5001E420_94FDCCEB_D16CFE09,
        ),
    ],
)
def test_the_oracle_gives_the_published_answers(counter, key, block):
    assert philox(counter, key) == block


def test_the_first_block_is_the_published_one(kernels):
    block = fill_integers(torch.empty(2, dtype=torch.uint64), 0, 0, 2**64)
    assert block.tolist() == [0xE169C58D_6627E8D5, 0x9B00DBD8_BC57AC4C]


@pytest.mark.parametrize(("stream", "start"), [(0, 0), (1, 3), (2**64 - 1, 2**34 - 9), (7, 2**61)])
def test_words_at_any_counter(kernels, stream, start):
    got = drawn(F64, Distribution.THRESHOLD, stream=stream, starts=torch.tensor([start]))
    assert (got * 2**32 - 0.5).tolist() == words(KEY, 32, COUNT, stream, start)


@pytest.mark.parametrize("dtype", FLOATS)
def test_variates_are_their_definitions(kernels, dtype):
    own, wide = Variates(dtype), Variates(F64)
    ws, long = words(KEY, own.bits, COUNT), words(KEY, 64, COUNT)
    low, high = own.real(-0.3), own.real(1.7)
    uniform = tensor((own.uniform(ws) * (high - low) + low).tolist(), dtype)
    ceiling = torch.nextafter(tensor([1.7], dtype), tensor([0], dtype))
    assert_same_bits(drawn(dtype, Distribution.UNIFORM, -0.3, 1.7), torch.minimum(uniform, ceiling))
    x, y = wide.circle(long)
    for distribution, a, want in [
        (Distribution.NORMAL, -0.3, own.normal(ws) * high + low),
        (Distribution.EXPONENTIAL, 0.3, wide.exponential(long) / 0.3),
        (Distribution.CAUCHY, -0.3, y / x * 1.7 - 0.3),
    ]:
        assert_same_bits(drawn(dtype, distribution, a, 1.7), tensor(want.tolist(), dtype))


@pytest.mark.parametrize("dtype", [F32, F64])
def test_the_definitions_are_accurate_into_the_tails(dtype):
    own = Variates(dtype)
    n, eps = own.bits, np.finfo(own.real).eps
    ends = [(sign * 2**i + d) % 2**n for i in range(n) for sign in (1, -1) for d in (-1, 0)]
    ws = ends + words(KEY, n, 500)
    with mpmath.workprec(200):
        for w, e, x, y in zip(ws, own.exponential(ws), *own.circle(ws), strict=True):
            assert abs(float(e) / -mpmath.log(mpmath.ldexp(2 * w + 1, -n - 1)) - 1) < 3 * eps
            angle = mpmath.ldexp((4 * w + 2 + 2 ** (n - 1)) % 2**n - 2 ** (n - 1), -n - 1)
            want = sorted([mpmath.cospi(angle), abs(mpmath.sinpi(angle))])
            for got, value in zip(sorted([abs(float(x)), abs(float(y))]), want, strict=True):
                assert abs(got / value - 1) < 2 * eps
    assert own.normal([0, 0])[0] > (9.49 if dtype is F64 else 6.76)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("high", [1.0, 1.5, -1.0, -3.0, 0.0])
def test_uniform_reaches_every_number_below_its_upper_end(kernels, dtype, high):
    ends = [torch.tensor(high, dtype=dtype)]
    for _ in range(3):
        ends.append(torch.nextafter(ends[-1], torch.tensor(-math.inf, dtype=dtype)))
    values = drawn(dtype, Distribution.UNIFORM, ends[-1].item(), high)
    assert set(values.tolist()) == {x.item() for x in ends[1:]}
    assert set(drawn(dtype, Distribution.UNIFORM, high, high).tolist()) == {high}


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, *FLOATS])
def test_bernoulli_compares_exactly(kernels, dtype):
    threshold = (words(KEY, 32, 1)[0] + 0.5) / 2**32
    for p in [0, 1e-300, 0.3, threshold, math.nextafter(threshold, 1), 1]:
        want = random_oracle.coins(KEY, p, 70).to(dtype)
        assert_same_bits(drawn(dtype, Distribution.BERNOULLI, p, count=70), want)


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
def test_integers(kernels, dtype, low, high):
    got = fill_integers(torch.empty(600, dtype=dtype), KEY, low, high)
    assert got.tolist() == [random_oracle.integer(KEY, i, low, high) for i in range(600)]


@pytest.mark.parametrize("count", [0, 1, 2, COUNT])
def test_permutation_sorts_the_words(kernels, count):
    want = sorted(range(count), key=words(KEY, 64, count).__getitem__)
    assert permutation(count, KEY, CPU).tolist() == want


@pytest.mark.parametrize("distribution", list(Distribution))
@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_value_depends_on_its_position_alone(kernels, dtype, distribution):
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        whole = drawn(dtype, distribution, 0.4, count=100_003)
        torch.set_num_threads(3)
        assert_same_bits(drawn(dtype, distribution, 0.4, count=100_003), whole)
    finally:
        torch.set_num_threads(threads)
    for count in (0, 1, 7, 1025):
        assert_same_bits(drawn(dtype, distribution, 0.4, count=count), whole[:count])
    strided = scattered(torch.zeros(3, 5, 7, dtype=dtype), seed=1)
    assert_same_bits(fill(strided, KEY, distribution, 0.4), whole[:105].view(3, 5, 7))
    starts = torch.tensor([99_001, 0, 5, 1022, 5])
    rows = torch.stack([whole[start : start + 9] for start in starts])
    assert_same_bits(drawn(dtype, distribution, 0.4, count=(5, 9), starts=starts), rows)


@pytest.mark.parametrize(
    "index",
    [np.s_[:,], np.s_[1:,], np.s_[:, 1:3], np.s_[1:2, :, 3:99, 5:18], np.s_[:, 2:2], ()],
    ids=str,
)
def test_keep_mask_is_a_slice_of_the_whole(kernels, index):
    whole = random_oracle.coins(KEY, 1 - 0.3, 2 * 3 * 7 * 19).view(2, 3, 7, 19)
    assert_same_bits(keep_mask(KEY, 0.3, whole.shape, index, CPU), whole[index])


def test_bad_input():
    x = torch.zeros(6)
    for starts in ([-1], [2**62], [0] * 4, [], [0.0]):
        with pytest.raises(RuntimeError, match=r"position|start"):
            fill(x, KEY, Distribution.NORMAL, starts=torch.tensor(starts))
    with pytest.raises(RuntimeError, match="floating-point"):
        fill(x.long(), KEY, Distribution.NORMAL)
    with pytest.raises(RuntimeError, match="integer"):
        fill_integers(x, KEY, 0, 5)
    with pytest.raises(RuntimeError, match="probability"):
        fill(x, KEY, Distribution.BERNOULLI, math.nan)
    with pytest.raises(RuntimeError, match="contiguous"):
        cpu.native.draw(x[::2], KEY, 0, Distribution.NORMAL, 0.0, 1.0, None)
    with pytest.raises(ValueError, match="step 1"):
        keep_mask(KEY, 0.5, (4,), np.s_[::2,], CPU)
    assert not x.any()
