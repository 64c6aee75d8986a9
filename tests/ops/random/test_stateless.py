import math
from fractions import Fraction

import gmpy2
import pytest
import torch

import samebits
from support.oracles.oracle import (
    F32,
    F64,
    FLOATS,
    FORMATS,
    assert_same_bits,
    rounded,
    scattered,
    tensor,
)
from support.oracles.random_oracle import philox

stateless = pytest.importorskip("torch.func._random")
pytestmark = pytest.mark.usefixtures("on")

SEED, OFFSET = 2**63 + 12345, 2**64 - 3  # the counter wraps
KEY = torch.tensor([SEED, OFFSET], dtype=torch.uint64)
HAS_CPU_KERNELS = torch._C._dispatch_has_kernel_for_dispatch_key("aten::_philox_normal_", "CPU")


def block(i):
    return philox((OFFSET + i) % 2**64, SEED)


def words(blocks):
    return [block(i) >> shift & 2**32 - 1 for i in range(blocks) for shift in (0, 32, 64, 96)]


def test_new_keys_are_blocks(kernels):
    want = [[block(i) % 2**64, block(i) >> 64] for i in range(301)]
    assert stateless.split(KEY, 301).tolist() == want
    assert stateless.fold_in(KEY, 7).tolist() == want[7]
    keys = stateless.split(KEY, 3)
    assert stateless.split(keys, 2)[1].tolist() == stateless.fold_in(keys, 1).tolist()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_draws(dtype):
    bits, working, drawn = FORMATS[dtype][0], F64 if dtype is F64 else F32, words(20)
    if dtype is F64:
        drawn = [high << 32 | low for high, low in zip(drawn[::2], drawn[1::2], strict=True)]
    low = Fraction(rounded(-0.3, dtype))
    span = Fraction(rounded(Fraction(rounded(1.7, dtype)) - low, dtype))
    want = [rounded(Fraction(n % 2**bits, 2**bits) * span + low, working) for n in drawn[:35]]
    got = stateless.uniform_(KEY, scattered(torch.zeros(5, 7, dtype=dtype)), low=-0.3, high=1.7)
    assert_same_bits(got, tensor(want, dtype, (5, 7)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_normal_draws(dtype):
    working, drawn, want = F64 if dtype is F64 else F32, words(20), []
    with gmpy2.ieee(64 if dtype is F64 else 32):
        real = gmpy2.mpfr
        if dtype is F64:
            pairs = zip(drawn[::2], drawn[1::2], strict=True)
            units = [real(a) / 2**32 + (real(b) + 0.5) / 2**64 for a, b in pairs]
        else:
            units = [(real(n) + 0.5) / 2**32 for n in drawn]
        for u, v in zip(units[::2], units[1::2], strict=True):
            radius, angle = gmpy2.sqrt(-2 * gmpy2.log(u)), real(math.tau) * v
            for z in radius * gmpy2.cos(angle), radius * gmpy2.sin(angle):
                want.append(float(gmpy2.fma(z, *(real(rounded(x, working)) for x in (1.7, -0.3)))))
    got = stateless.normal(KEY, 5, 7, mean=-0.3, std=1.7, dtype=dtype)
    assert_same_bits(got, tensor(want[:35], dtype, (5, 7)))


@pytest.mark.parametrize("draw", [stateless.uniform, stateless.normal])
def test_each_key_of_a_batch_draws_what_it_does_alone_and_no_generator_moves(draw):
    keys, before = stateless.split(KEY, 3), torch.get_rng_state()
    alone = torch.stack([draw(key, 5) for key in keys])
    assert_same_bits(draw(keys.view(1, 3, 1, 2), 2, 3, 5), alone.expand(2, 3, 5))
    assert_same_bits(draw(keys, 3), alone[:, 0])
    assert draw(keys.view(3, 1, 2), 3, 0).shape == (3, 0)
    assert torch.get_rng_state().equal(before)


@pytest.mark.skipif(not HAS_CPU_KERNELS, reason="this PyTorch draws only on a GPU")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_draws_are_stocks(dtype):
    def draws():
        keys = stateless.split(KEY, 3).view(3, 1, 2)
        return [f(keys, 3, 99, dtype=dtype) for f in (stateless.uniform, stateless.normal)]

    with samebits.stock():
        uniform, normal = draws()
    assert_same_bits(draws()[0], uniform)
    torch.testing.assert_close(draws()[1], normal)


@pytest.mark.skipif(not hasattr(stateless, "randint"), reason="this PyTorch has no such draw")
def test_integers_are_stocks():
    with samebits.stock():
        want = stateless.randint(KEY, 9, high=100)
    assert stateless.randint(KEY, 9, high=100).equal(want)


@pytest.mark.skipif(not hasattr(torch.ops.aten._philox_uniform_, "Tensor"), reason="only numbers")
def test_bounds_may_be_tensors():
    low = torch.tensor([-0.3, 0.1], dtype=F64, requires_grad=True)
    got = stateless.uniform(KEY, 9, 2, low=low, high=1.7)
    for i, bound in enumerate(low.tolist()):
        assert_same_bits(got[:, i], stateless.uniform(KEY, 9, 2, low=bound, high=1.7)[:, i])
    slopes = (1 - stateless.uniform(KEY, 9, 2)).sum(0).double()
    torch.testing.assert_close(torch.autograd.grad(got.sum(), low)[0], slopes, rtol=1e-6, atol=0)


def test_a_bad_key_is_rejected():
    with pytest.raises(RuntimeError, match="uint64"):
        stateless.normal(torch.tensor([1, 0]), 3)
    with pytest.raises(RuntimeError, match="key"):
        stateless.uniform(stateless.split(KEY, 3), 3, 4)
