"""The samplers as ops: their values, their spellings, and their edges."""

import itertools
import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
import torch

import samebits
from support.oracles import random_oracle
from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")
KEY = random_oracle.keys(7, 1)[0]
NAN, INF = math.nan, math.inf


def through_float32(values, dtype):
    wide = torch.tensor([float(value) for value in values], dtype=F64)
    return wide if dtype is F64 else wide.float().to(dtype)


def seeded(sample, *args, **kwargs):
    torch.manual_seed(7)
    return sample(*args, **kwargs)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_spelling_of_normal(dtype):
    z = random_oracle.normals_in_pairs(random_oracle.uniforms(7, 12, np.float64))
    standard = through_float32(z, dtype).view(3, 4)
    empty, mean, std = (torch.full((3, 4), value, dtype=dtype) for value in (0, 0.75, 2.5))
    assert_same_bits(seeded(torch.randn, 3, 4, dtype=dtype), standard)
    assert_same_bits(seeded(torch.randn, 3, 4, out=empty[:0].clone()), standard)
    assert_same_bits(seeded(torch.randn_like, empty.view(4, 3).T), standard.view(4, 3).T)
    want = through_float32([Fraction(v) * Fraction(2.5) + Fraction(0.75) for v in z], dtype)
    assert_same_bits(seeded(empty.normal_, 0.75, 2.5), want.view(3, 4))
    assert_same_bits(seeded(torch.normal, 0.75, 2.5, (3, 4), dtype=dtype), want.view(3, 4))
    for a, b in [(mean, std), (mean[0], std[:, :1]), (0.75, std), (mean, 2.5)]:
        scaled = (
            through_float32(z * 2.5, dtype).view(3, 4) if isinstance(b, float) else standard * std
        )
        assert_same_bits(seeded(torch.normal, a, b), scaled + mean)
        assert_same_bits(seeded(torch.normal, a, b, out=torch.zeros_like(mean)), scaled + mean)
    want = standard * std + mean
    assert_same_bits(seeded(torch.normal, mean, std, out=mean), want)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_complex_draws_are_their_parts(dtype):
    x = torch.zeros(5, dtype=dtype.to_complex())
    parts = seeded(torch.normal, 0, 1 / math.sqrt(2), (5, 2), dtype=dtype)
    assert_same_bits(seeded(torch.randn_like, x), torch.view_as_complex(parts))
    assert_same_bits(seeded(torch.normal, x, 1.0), torch.view_as_complex(parts))
    parts = seeded(torch.rand, 5, 2, dtype=dtype)
    assert_same_bits(seeded(torch.rand_like, x), torch.view_as_complex(parts))


@pytest.mark.parametrize("dtype", FLOATS)
def test_log_normal_cauchy_and_geometric(dtype):
    u, x, exact = (
        random_oracle.uniforms(7, 50, np.float64),
        torch.empty(50, dtype=dtype),
        gmpy2.ieee(64),
    )
    want = [exact.exp(z * 2 + 1) for z in random_oracle.normals_in_pairs(u).tolist()]
    assert_same_bits(seeded(x.log_normal_), through_float32(want, dtype))
    want = [exact.fma(exact.tan(math.pi * (v - 0.5)), 1.7, 0.3) for v in u.tolist()]
    assert_same_bits(seeded(x.cauchy_, 0.3, 1.7), through_float32(want, dtype))
    want = [math.ceil(exact.div(exact.log(v), exact.log1p(-0.01))) for v in u.tolist()]
    assert_same_bits(seeded(x.geometric_, 0.01), through_float32(want, dtype))


@pytest.mark.parametrize(
    ("dtype", "high"),
    [
        (torch.bool, 2),
        (torch.uint8, 2**8),
        (torch.int8, 2**7),
        (torch.int32, 2**31),
        (torch.int64, 2**63),
        (BF16, 2**8 + 1),
        (F16, 2**11 + 1),
        (F32, 2**24 + 1),
        (F64, 2**53 + 1),
    ],
)
def test_default_ranges_of_random(dtype, high):
    x = torch.empty(40, dtype=dtype)
    short, long = random_oracle.twister(7, 40), random_oracle.keys(7, 40)
    assert seeded(x.random_).tolist() == [
        w % high for w in (long if dtype.itemsize == 8 else short)
    ]
    want = [1 + w % (high - 1) for w in (long if high > 2**28 else short)]
    assert seeded(x.random_, 1, None).tolist() == want


def test_integers_in_a_float_dtype_stay_in_their_range():
    assert set(seeded(torch.randint, 258, 264, (99,), dtype=BF16).tolist()) == {258, 260}
    assert set(seeded(torch.randint, -262, -256, (99,), dtype=BF16).tolist()) == {-260, -262}


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, BF16, F64])
def test_randperm(dtype):
    want = list(range(256))
    for i, word in enumerate(random_oracle.twister(7, 255)):
        j = i + word % (256 - i)
        want[i], want[j] = want[j], want[i]
    assert seeded(torch.randperm, 256, dtype=dtype).tolist() == want
    assert seeded(torch.randperm, 256, out=torch.zeros(512, dtype=dtype)[::2]).tolist() == want


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_spelling_of_bernoulli(dtype):
    want, p = random_oracle.coins(KEY, 0.375, 60), torch.full((60,), 0.375, dtype=dtype)
    assert_same_bits(seeded(torch.bernoulli, p, 0.375), want.to(dtype))
    assert_same_bits(seeded(torch.zeros(60).bool().bernoulli_, 0.375), want)
    u = random_oracle.uniforms(7, 60, np.float64 if dtype is F64 else np.float32)
    want = torch.from_numpy(u < 0.375)
    assert_same_bits(seeded(torch.bernoulli, p), want.to(dtype))
    assert_same_bits(seeded(torch.bernoulli, p, out=torch.zeros(0).long()), want.long())
    assert_same_bits(seeded(torch.zeros(60).bool().bernoulli_, p[:1]), want)
    assert_same_bits(seeded(p.bernoulli_, p), want.to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_multinomial_is_its_definition(dtype):
    p, u = data(3, 20, dtype=dtype, spread=4).relu(), random_oracle.uniforms(7, 200, np.float64)
    sums = list(itertools.accumulate((p if dtype is F64 else p.float()).numpy()))
    want = [next(i for i, s in enumerate(sums) if v <= float(s / sums[-1])) for v in u.tolist()]
    assert seeded(torch.multinomial, p, 200, True).tolist() == want
    scores = (p / through_float32(random_oracle.minus_log(u[:20]), dtype)).tolist()
    for count in (1, 2, 20):
        chosen = seeded(torch.multinomial, p, count).tolist()
        assert [scores[i] for i in chosen] == sorted(scores, reverse=True)[:count]
        assert len(set(chosen)) == count


@pytest.mark.parametrize("size", [1e-300, 1.0, 1e300])
@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_no_impossible_category(size, replacement):
    p = torch.tensor([0, size, 0, size, 1e-310, 0], dtype=F64).expand(300, 6)
    drawn = set(seeded(torch.multinomial, p, 3, replacement).view(-1).tolist())
    assert {1, 3} <= drawn <= {1, 3, 4}


def test_degenerate_parameters():
    assert torch.poisson(torch.tensor([0, 1e-40, INF])).tolist() == [0, 0, INF]
    counts = torch.tensor([0, -3, 50, 50, 50, 50, 50, 0, NAN])
    p = torch.tensor([0.5, 0.5, 0, 1, -1, 2, NAN, NAN, 0.5])
    assert_same_bits(torch.binomial(counts, p), tensor([0, 0, 0, 50, 0, 50, NAN, 0, NAN], F32))
    tiny = torch.finfo(F32).tiny
    draws = torch._standard_gamma(torch.tensor([0, 1e-30, INF, NAN, -1]))
    assert_same_bits(draws, tensor([tiny, tiny, INF, NAN, NAN], F32))
    shares = torch._sample_dirichlet(torch.full((50, 3), 1e-30))
    assert shares.sort().values.tolist() == [[tiny, tiny, 1 - 2**-24]] * 50


def test_binomial_broadcasts():
    assert torch.binomial(torch.tensor([[3.0], [50]]), torch.ones(3)).tolist() == [
        [3] * 3,
        [50] * 3,
    ]


def test_rejections_of_one_element_change_no_other():
    rates = data(4, 400, exp=6).abs()
    others = torch.where(torch.arange(400) % 2 == 0, rates, 0.5)
    for sample in (torch.poisson, torch._standard_gamma, lambda n: torch.binomial(n, n / 99)):
        assert_same_bits(seeded(sample, others)[::2], seeded(sample, rates)[::2])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.uniform_(1, 0),
        lambda x: x.uniform_(-3e38, 3e38),
        lambda x: x.uniform_(0, NAN),
        lambda x: x.long().uniform_(),
        lambda x: x[:1].expand(3).normal_(),
        lambda x: x.normal_(0, -1),
        lambda x: torch.normal(x, -x),
        lambda x: torch.normal(x, x[:2]),
        lambda x: x.log_normal_(0, 0),
        lambda x: x.exponential_(0),
        lambda x: x.cauchy_(0, 0),
        lambda x: x.geometric_(1),
        lambda x: x.random_(3, 3),
        lambda x: x.byte().random_(257),
        lambda x: x.half().random_(70000),
        lambda x: torch.randperm(-1),
        lambda x: torch.randperm(2050, dtype=F16),
        lambda x: x.bernoulli_(1.5),
        lambda x: x.bernoulli_(x * NAN),
        lambda x: x.bernoulli_(x[:2]),
        lambda x: torch.multinomial(x * 0, 1),
        lambda x: torch.multinomial(x - 0.3, 2, True),
        lambda x: torch.multinomial(x * INF, 1),
        lambda x: torch.multinomial(x * NAN, 2, True),
        lambda x: torch.multinomial(x, 4),
        lambda x: torch.multinomial(x, 0),
        lambda x: torch.multinomial(x[None, None], 1),
        lambda x: torch.poisson(-x),
        lambda x: torch.binomial(x.long(), x),
        lambda x: torch._standard_gamma(x.long()),
        lambda x: torch.dropout(x, 1.5, False),
        lambda x: torch.feature_dropout(x, 0.5, True),
    ],
)
def test_bad_input_raises_as_in_stock(call):
    x = torch.tensor([0.25, 0.5, 0.75])
    with samebits.stock(), pytest.raises(Exception) as stock:
        call(x.clone())
    with pytest.raises(stock.type) as ours:
        call(x)
    assert ours.type is stock.type
    assert x.tolist() == [0.25, 0.5, 0.75]
