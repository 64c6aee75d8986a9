import math

import mpmath
import numpy as np
import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.random import Distribution, fill, keep_mask
from support.oracles import random_oracle
from support.oracles.oracle import F64, FLOATS, assert_same_bits, scattered
from support.oracles.random_oracle import Variates, philox, words

KEY = 0x9A3F_17C2_55E0_B86D
CPU = torch.device("cpu")
COUNT = 1102  # crosses a chunk of either width, and fills no vector


def drawn(dtype, distribution, p=0.5, count=COUNT, **options):
    return fill(torch.empty(count, dtype=dtype), KEY, distribution, p, **options)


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
    block = fill(torch.empty(2, dtype=F64), 0, Distribution.UNIFORM) * 2**53
    assert block.tolist() == [0xE169C58D_6627E8D5 >> 11, 0x9B00DBD8_BC57AC4C >> 11]


@pytest.mark.parametrize(("stream", "start"), [(0, 0), (1, 3), (2**64 - 1, 2**34 - 9), (7, 2**61)])
def test_words_at_any_counter(kernels, stream, start):
    got = drawn(F64, Distribution.UNIFORM, stream=stream, starts=torch.tensor([start]))
    assert (got * 2**53).tolist() == [w >> 11 for w in words(KEY, 64, COUNT, stream, start)]


def test_variates_are_their_definitions(kernels):
    ws = words(KEY, 64, COUNT)
    for distribution, want in [
        (Distribution.UNIFORM, Variates.uniform(ws)),
        (Distribution.NORMAL, Variates.normal(ws)),
        (Distribution.EXPONENTIAL, Variates.exponential(ws)),
    ]:
        assert_same_bits(drawn(F64, distribution), torch.from_numpy(want))


def test_the_definitions_are_accurate_into_the_tails():
    own, n, eps = Variates, 64, 2**-52
    ends = [(sign * 2**i + d) % 2**n for i in range(n) for sign in (1, -1) for d in (-1, 0)]
    ws = ends + words(KEY, n, 500)
    with mpmath.workprec(200):
        for w, e, x, y in zip(ws, own.exponential(ws), *own.circle(ws), strict=True):
            assert abs(float(e) / -mpmath.log(mpmath.ldexp(2 * w + 1, -n - 1)) - 1) < 3 * eps
            angle = mpmath.ldexp((4 * w + 2 + 2 ** (n - 1)) % 2**n - 2 ** (n - 1), -n - 1)
            want = sorted([mpmath.cospi(angle), abs(mpmath.sinpi(angle))])
            for got, value in zip(sorted([abs(float(x)), abs(float(y))]), want, strict=True):
                assert abs(got / value - 1) < 2 * eps
    assert own.normal([0, 0])[0] > 9.49


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64, *FLOATS])
def test_bernoulli_compares_exactly(kernels, dtype):
    threshold = (words(KEY, 32, 1)[0] + 0.5) / 2**32
    for p in [0, 1e-300, 0.3, threshold, math.nextafter(threshold, 1), 1]:
        want = random_oracle.coins(KEY, p, 70).to(dtype)
        assert_same_bits(drawn(dtype, Distribution.BERNOULLI, p, count=70), want)


@pytest.mark.parametrize("distribution", list(Distribution))
def test_a_value_depends_on_its_position_alone(kernels, distribution):
    dtype, threads = F64, torch.get_num_threads()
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
    assert_same_bits(keep_mask([KEY], 0.3, whole.shape, index, CPU), whole[index])
    for count in (2, 6):
        keys = range(KEY, KEY + count)
        shares = torch.cat(
            [random_oracle.coins(key, 1 - 0.3, whole.numel() // count) for key in keys]
        )
        assert_same_bits(
            keep_mask(keys, 0.3, whole.shape, index, CPU), shares.view_as(whole)[index]
        )


def test_bad_input():
    x = torch.zeros(6, dtype=F64)
    for starts in ([-1], [2**62], [0] * 4, [], [0.0]):
        with pytest.raises(RuntimeError, match=r"position|start"):
            fill(x, KEY, Distribution.NORMAL, starts=torch.tensor(starts))
    with pytest.raises(RuntimeError, match="float64"):
        fill(x.long(), KEY, Distribution.NORMAL)
    with pytest.raises(RuntimeError, match="probability"):
        fill(x, KEY, Distribution.BERNOULLI, math.nan)
    with pytest.raises(RuntimeError, match="contiguous"):
        cpu.native.draw(x[::2], KEY, 0, Distribution.NORMAL, 0.5, None)
    with pytest.raises(ValueError, match="step 1"):
        keep_mask([KEY], 0.5, (4,), np.s_[::2,], CPU)
    assert not x.any()
