"""The kernels behind stock's draws give the bits of docs/random.md, with every instruction set."""

from fractions import Fraction

import gmpy2
import numpy as np
import pytest
import torch

from samebits.primitives import twister
from support.oracles import random_oracle
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits, tensor

SEED, COUNT = 9, 1312  # crosses a twist and a chunk


def drawn(kernel, dtype, *args, count=COUNT, state=None):
    out = torch.empty(count, dtype=dtype)
    kernel(torch.Generator().manual_seed(SEED).get_state() if state is None else state, out, *args)
    return out


def stored(values, dtype):
    wide = torch.from_numpy(np.asarray(values))
    return wide.to(dtype) if dtype is F64 else wide.float().to(dtype)


def real(dtype):
    return np.float64 if dtype is F64 else np.float32


def state_that_gives(words):
    """Undoes the tempering."""
    state = torch.Generator().manual_seed(0).get_state()
    y = np.array(words, dtype=np.uint32)
    for shift in (
        lambda x: x >> 18,
        lambda x: x << 15 & 0xEFC60000,
        lambda x: x << 7 & 0x9D2C5680,
        lambda x: x >> 11,
    ):
        x = y
        for _ in range(5):
            x = y ^ shift(x)
        y = x
    state.view(torch.int64)[3 : 3 + len(y)] = torch.from_numpy(y.astype(np.int64))
    state.view(torch.int32)[2] = 624
    return state


def test_words_are_the_mersenne_twisters(kernels):
    got = drawn(twister.integers, torch.int64, 0, 2**32, False)
    assert got.tolist() == random_oracle.twister(SEED, COUNT)
    got = drawn(twister.integers, torch.uint64, 0, 2**64, True)
    assert got.tolist() == random_oracle.keys(SEED, COUNT)
    state = torch.Generator().manual_seed(5489).get_state()
    assert twister.skip(state, 9999) == 9999
    got = drawn(twister.integers, torch.int64, 0, 2**32, False, count=1, state=state)
    assert got.item() == 4123659995  # the C++ standard's check of mt19937


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_draws_are_their_definitions(kernels, dtype):
    u, wide = (random_oracle.uniforms(SEED, COUNT, r) for r in (real(dtype), np.float64))
    want = random_oracle.normals_in_blocks(u)
    assert_same_bits(drawn(twister.normal, dtype, 0.0, 1.0, True), stored(want, dtype))
    want = random_oracle.normals_in_pairs(wide)
    assert_same_bits(drawn(twister.normal, dtype, 0.0, 1.0, False), stored(want, dtype))
    want = random_oracle.minus_log(wide) * (1 / 0.3)
    assert_same_bits(drawn(twister.exponential, dtype, 0.3), stored(want, dtype))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_the_last_step_is_fused(kernels, dtype):
    u = random_oracle.uniforms(SEED, 96, real(dtype))
    a, b = real(dtype)(-0.3), real(dtype)(1.71)
    for kernel, options, values, scale in [
        (twister.uniform, (), u, b - a),
        (twister.normal, (True,), random_oracle.normals_in_blocks(u), b),
    ]:
        want = [Fraction(v) * Fraction(float(scale)) + Fraction(float(a)) for v in values.tolist()]
        assert_same_bits(drawn(kernel, dtype, -0.3, 1.71, *options, count=96), tensor(want, dtype))


def awkward(bits):
    """Draws at the ends, at each eighth of a turn and where the logarithm changes its binade."""
    centres = [i << bits - 3 for i in range(8)] + [
        2**bits - (0x16A09E << bits - 21 >> i) for i in range(4)
    ]
    return [(c + d) % 2**bits for c in centres for d in (-2, -1, 0, 1)]


@pytest.mark.parametrize(("dtype", "bits"), [(F32, 24), (F64, 53)], ids=str)
def test_awkward_draws(kernels, dtype, bits):
    ws = awkward(bits)
    ws = [w for i in range(0, len(ws), 8) for w in ws[i : i + 8] + ws[::-1][i : i + 8]]
    state = state_that_gives(ws if dtype is F32 else [h for w in ws for h in divmod(w, 2**32)])
    want = random_oracle.normals_in_blocks(np.ldexp(np.array(ws, dtype=real(dtype)), -bits))
    got = drawn(twister.normal, dtype, 0.0, 1.0, True, count=len(ws), state=state)
    assert_same_bits(got, stored(want, dtype))


@pytest.mark.parametrize(("dtype", "bits", "ulps"), [(F32, 24, 1.6), (F64, 53, 0.56)], ids=str)
def test_the_definitions_are_accurate(dtype, bits, ulps):
    u = np.ldexp(np.array(awkward(bits), dtype=real(dtype)), -bits)
    u = np.concatenate([u, random_oracle.uniforms(SEED, 3000, real(dtype))])
    exact, angles = gmpy2.context(precision=200), u * real(dtype)(2 * np.pi)

    def error(got, function, arguments):
        pairs = zip(got, arguments.tolist(), strict=True)
        return max(
            abs(exact.sub(float(y), function(x))) / float(np.spacing(abs(y))) for y, x in pairs
        )

    assert error(-random_oracle.minus_log(u), exact.log1p, -u) < 1
    for got, function in zip(random_oracle.direction(u), (exact.cos, exact.sin), strict=True):
        assert error(got, function, angles) < ulps


def test_bad_input():
    state, x = torch.Generator().get_state(), torch.zeros(6)
    corrupt, indices = state.clone(), torch.zeros(2, 4, dtype=torch.int64)
    corrupt.view(torch.int32)[2], corrupt.view(torch.int64)[2] = 624, 600
    for message, call in [
        ("corrupt", lambda: twister.uniform(corrupt, x)),
        ("state of a CPU generator", lambda: twister.uniform(state[:-8], x)),
        ("contiguous", lambda: twister.uniform(state, x[::2])),
        ("floating-point", lambda: twister.exponential(state, indices)),
        ("int64", lambda: twister.permutation(state, x)),
        ("none empty", lambda: twister.categories(state, indices, x[:0])),
        ("a score for each", lambda: twister.ranking(x, 7)),
        ("go back", lambda: twister.skip(state, -1)),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    assert not x.any()
