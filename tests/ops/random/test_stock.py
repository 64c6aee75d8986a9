"""A seed gives stock PyTorch's numbers, and leaves the generator where stock leaves it."""

import functools
import math
import platform
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import RandomSampler, WeightedRandomSampler, random_split

import samebits
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits, data

_IS_REFERENCE = (
    torch.__version__.startswith("2.13.")
    and (sys.platform, platform.machine()) == ("linux", "x86_64")
    and torch.backends.cpu.get_cpu_capability() != "DEFAULT"
)
pytestmark = [
    pytest.mark.usefixtures("on"),
    pytest.mark.filterwarnings("ignore:.*out of bounds"),
    pytest.mark.skipif(not _IS_REFERENCE, reason="the reference is 2.13 on x86 Linux with AVX2"),
]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
WAITING_NORMAL = slice(5024, 5032)


def layouts(dtype):
    """Sizes around a block of normals and around a chunk, and every kind of layout."""
    for count in (0, 1, 2, 15, 16, 17, 31, 32, 33, 623, 1024, 1025, 2077):
        yield torch.zeros(count, dtype=dtype)
    x = torch.zeros(4, 5, 3, 6, dtype=dtype)
    yield from (x[0, 0, 0, 0], x, x.permute(2, 0, 3, 1), x[:, 1:, :, ::2], x[1:2, :, 1:2].mT)
    yield x.contiguous(memory_format=torch.channels_last)
    yield x.permute(3, 1, 2, 0)[::2, 1:]


@functools.cache
def starts():
    """A fresh state, and one in the middle of a twist with a normal waiting."""
    generator = torch.Generator().manual_seed(11)
    fresh = generator.get_state()
    torch.randn(3, generator=generator)
    return fresh, generator.get_state()


def check(draw, compare=assert_same_bits):
    for start in starts():

        def run(start=start):
            torch.set_rng_state(start)
            return draw().clone(), torch.get_rng_state()

        got, state = run()
        with samebits.stock():
            want, wanted_state = run()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        compare(got, want)
        normals = [s[WAITING_NORMAL].view(F64).item() for s in (state, wanted_state)]
        assert math.isclose(*normals, rel_tol=1e-15)
        state[WAITING_NORMAL] = wanted_state[WAITING_NORMAL]
        assert torch.equal(state, wanted_state)


def to_rounding(got, want):
    """Within a few ulps of the value, or of 1 where terms of that size cancel."""
    eps = torch.finfo(got.dtype).eps * (1 if got.dtype in (BF16, F16) else 4)
    torch.testing.assert_close(got, want, rtol=eps, atol=eps)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.complex64, torch.complex128], ids=str)
def test_uniform_and_normal(kernels, dtype):
    for x in layouts(dtype):
        check(x.uniform_)
        check(lambda x=x: x.uniform_(-0.3, 1.71))
        check(lambda x=x: x.normal_(0.3, 0.7), to_rounding)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_other_continuous_distributions(dtype):
    compare = to_rounding if dtype is F64 else assert_same_bits
    for x in layouts(dtype):
        check(lambda x=x: x.exponential_(0.37), compare)
        check(lambda x=x: x.cauchy_(0.3, 1.7), compare)
        check(lambda x=x: x.log_normal_(0.1, 0.3), compare)
    check(lambda: torch.empty(99, dtype=dtype).exponential_(math.inf))
    check(lambda: torch.empty(99, dtype=dtype).exponential_(1e9), compare)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_at_its_ends(dtype):
    x, gap = torch.empty(3000, dtype=dtype), torch.finfo(dtype).eps
    for ends in [(1, 1 + 3 * gap), (-1 - 3 * gap, -1), (0.1, 0.1), (-1e-7, 0), (-3e4, 3e4)]:
        check(lambda ends=ends: x.uniform_(*ends))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_factories_and_their_spellings(dtype):
    like = torch.zeros(3, 7, 5, dtype=dtype).permute(1, 2, 0)
    for name, args, compare in [
        ("rand", (), assert_same_bits),
        ("randn", (), to_rounding),
        ("randint", (-3, 100), assert_same_bits),
    ]:
        make, make_like = getattr(torch, name), getattr(torch, f"{name}_like")
        for draw in [
            lambda: make(*args, (3, 37), dtype=dtype),  # noqa: B023
            lambda: make(*args, (3, 37), dtype=dtype, generator=torch.default_generator),  # noqa: B023
            lambda: make(*args, like.shape, out=like),  # noqa: B023
            lambda: make(*args, (3, 37), out=like.new_empty(0)),  # noqa: B023
            lambda: make_like(like, *args),  # noqa: B023
            lambda: make_like(like[::2], *args),  # noqa: B023
            lambda: make_like(like, *args, memory_format=torch.contiguous_format),  # noqa: B023
        ]:
            check(draw, compare)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_normal_with_tensors(dtype):
    mean, std = data(0, 9, 5, dtype=dtype).T, data(1, 5, 9, dtype=dtype).abs()
    for a, b in [(mean, std), (mean[0], std[:, :1]), (0.3, std), (mean, 0.7), (mean[0], 0.7)]:
        check(lambda a=a, b=b: torch.normal(a, b), to_rounding)
    for a, b in [(mean, std), (0.3, std), (mean, 0.7)]:
        check(lambda a=a, b=b: torch.normal(a, b, out=torch.zeros_like(mean)), to_rounding)
    check(lambda: torch.normal(0.3, 0.7, (5, 9), dtype=dtype), to_rounding)


@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS, *FLOATS], ids=str)
def test_integers_and_coins(dtype):
    for x in layouts(dtype):
        check(x.random_)
        check(lambda x=x: x.random_(0, None))
        if dtype is not torch.bool:
            check(lambda x=x: x.geometric_(0.2))
    for p_dtype in FLOATS:
        p = data(2, 6, 5, dtype=p_dtype).abs()
        for x in (
            torch.zeros(4, 6, 5, dtype=dtype),
            torch.zeros(5, 4, 6, dtype=dtype).movedim(0, 2),
        ):
            check(lambda x=x, p=p: x.bernoulli_(p))
        check(lambda p=p: torch.bernoulli(p.T))
        check(lambda p=p: torch.bernoulli(p.T, out=torch.zeros(6, 5, dtype=dtype).T))


@pytest.mark.parametrize(
    "dtype", [torch.bool, *INTEGERS, *FLOATS, torch.uint16, torch.uint32], ids=str
)
def test_ranges_of_integers(dtype):
    ends = [0, 1, 2, 127, 257, 263, 2049, 2051, 65504, 65519, 2**24 + 3, 2**28 - 1, 2**28, 2**31]
    ends += [2**32, 2**40 + 1, 2**53 + 3, 2**62 + 2**38 + 1, 2**63 - 1]
    ranges = [(0, n) for n in ends] + [(-n, 1) for n in ends] + [(-n, n) for n in ends]
    ranges += [(n - 9, n) for n in ends[:-1]] + [(-n, None) for n in (*ends, 2**63)]
    x, accepted = torch.zeros(40, dtype=dtype), 0
    for low, high in ranges:
        try:
            with samebits.stock():
                x.random_(low, high)
        except RuntimeError:
            continue
        accepted += 1
        check(lambda low=low, high=high: x.random_(low, high))
    assert accepted


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=str)
def test_randperm(dtype):
    for n in (0, 1, 2, 128, *([1025, 2049] if dtype.itemsize > 1 else [])):
        check(lambda n=n: torch.randperm(n, dtype=dtype))
    check(lambda: torch.randperm(50, out=torch.zeros(100, dtype=dtype)[::2]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial(dtype, replacement):
    """Weights are few and some are zero, so that scores tie."""
    for rows, length in [(0, 3), (40, 1), (40, 5), (20, 70), (6, 3000)]:
        p = (torch.arange(rows * length) % 7 * 0.3).view(rows, length).to(dtype)
        p[:, -1] = 0.7
        for count in {1, 2, 3, 4, 18, length // 64, length // 64 + 1, length // 2, length}:
            if 0 < count <= length:
                for weights in (p, p.T.contiguous().T, *p[:1]):
                    check(lambda w=weights, n=count: torch.multinomial(w, n, replacement))
    for size in (torch.finfo(dtype).tiny / 8, torch.finfo(dtype).max):
        p = torch.tensor([0, size, 0, size, size, 0], dtype=dtype).expand(50, 6)
        check(lambda p=p: torch.multinomial(p, 3, replacement))


@pytest.mark.parametrize("dtype", [F32, F64, BF16], ids=str)
def test_rrelu(dtype):
    x = data(3, 7, 30, dtype=dtype)
    for y in (x, x.T, x.abs() + 1, x * 0):
        check(lambda y=y: functional.rrelu(y, 0.1, 0.37, True))


def test_what_python_builds_on_them():
    weights = data(4, 300).abs()
    check(lambda: torch.tensor(random_split(range(100), [0.8, 0.2])[1].indices))
    check(lambda: torch.tensor(list(RandomSampler(range(90), True, 70))))
    check(lambda: torch.tensor(list(WeightedRandomSampler(weights, 200))))
    check(lambda: torch.distributions.Categorical(torch.ones(5, 8)).sample((9,)))
    check(lambda: functional.gumbel_softmax(weights.view(30, 10), hard=True).argmax(-1))
    check(lambda: nn.Conv2d(3, 8, 3).weight.detach())
    check(lambda: nn.init.sparse_(torch.empty(20, 9), 0.4), to_rounding)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "args", [(0.0, 0.02, -2.0, 2.0), (0.1, 1.0, -1.0, 0.7), (0.0, 1.0, 1.0, 1.5)]
)
def test_trunc_normal(dtype, args):
    for x in (torch.empty(20, 9, dtype=dtype), torch.empty(20, 9, dtype=dtype).T[::2]):
        check(lambda x=x: nn.init.trunc_normal_(x, *args), to_rounding)


@pytest.mark.parametrize(
    ("p", "training", "words"), [(0.5, True, 2), (0, True, 0), (0.5, False, 0)]
)
def test_a_draw_after_a_dropout_is_stocks_after_the_documented_words(p, training, words):
    torch.manual_seed(1)
    before, _, after = torch.rand(3), functional.dropout(torch.ones(99), p, training), torch.rand(3)
    with samebits.stock():
        torch.manual_seed(1)
        want = torch.rand(6 + words)
    assert_same_bits(torch.cat([before, after]), torch.cat([want[:3], want[-3:]]))


def test_draws_alternate_between_stock_and_samebits():
    def run(is_ours):
        torch.manual_seed(5)
        for step in range(12):
            with samebits.enabled() if is_ours(step) else samebits.stock():
                yield torch.cat([torch.randn(step), torch.rand(100 * step)])

    to_rounding(*(torch.cat(list(run(f))) for f in (lambda step: step % 3, lambda step: False)))
