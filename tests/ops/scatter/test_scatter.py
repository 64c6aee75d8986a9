import itertools
import math
import random
from fractions import Fraction

import pytest
import torch

import samebits
from samebits.ops.scatter.overwrite import agreeing_elements
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    rounded,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")


def integers(seed, limit, *shape):
    rng = random.Random(seed)
    return torch.tensor(rng.choices(range(limit), k=math.prod(shape))).view(shape)


def combined(base, places, values, combine):
    """combine(old value, values sent) at each offset into base that `places` names."""
    sent = [[] for _ in range(base.numel())]
    values = values.expand(places.shape).flatten().tolist()
    for place, value in zip(places.flatten().tolist(), values, strict=True):
        sent[place].append(value)
    old = base.flatten().tolist()
    new = [combine(o, s) if s else o for o, s in zip(old, sent, strict=True)]
    return tensor(new, base.dtype, base.shape)


def offsets(x):
    return torch.arange(x.numel()).view(x.shape)


def total(old, sent):
    return sum(map(Fraction, [old, *sent]))


def last(old, sent):
    return sent[-1]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_index_add(dtype, dim):
    x, index = data(0, 4, 4, 4, dtype=dtype), integers(1, 3, 25)
    places = offsets(x).index_select(dim, index)
    source = data(2, *places.shape, dtype=dtype, spread=10)
    alpha = Fraction(rounded(0.3, F64 if dtype is F64 else F32))
    want = combined(x, places, source, lambda old, sent: Fraction(old) + alpha * total(0, sent))
    assert_same_bits(x.index_add(dim, index.int(), source, alpha=0.3), want)
    assert_same_bits(scattered(x).index_add_(dim, index, scattered(source), alpha=0.3), want)
    assert_same_bits(x.index_copy(dim, index, source), combined(x, places, source, last))


SUBSCRIPTS = [
    (integers(0, 4, 30),),
    (integers(1, 8, 5, 6) - 4, integers(2, 5, 6)),
    (slice(None), integers(3, 5, 9), integers(4, 3, 4, 1)),
    (integers(5, 4, 20), slice(None), integers(6, 3, 20).int()),
    (torch.tensor([True, False, True, True]), integers(7, 2, 7, 3)),
    (..., integers(8, 3, 300)),
    (integers(9, 2, 4, 5).bool(),),
    (torch.tensor([3, -1]),),
    (torch.tensor([1, 2, 1]), torch.tensor([0, 0, 4])),
    (torch.tensor([1, 2, 1]), torch.tensor([4])),
    (torch.tensor([], dtype=torch.int64),),
]


@pytest.mark.parametrize("subscripts", SUBSCRIPTS)
@pytest.mark.parametrize("broadcast", [False, True])
def test_index_put(subscripts, broadcast):
    x = data(3, 4, 5, 3)
    places = offsets(x)[subscripts]
    values = data(4, *places.shape[broadcast:], spread=10)
    got = scattered(x)
    got[subscripts] = values
    assert_same_bits(got, combined(x, places, values, last))
    leaf = x.clone().requires_grad_()
    (grad,) = torch.autograd.grad(leaf[subscripts], leaf, values.expand(places.shape))
    assert_same_bits(grad, combined(torch.zeros_like(x), places, values, total))
    indices = [None, None, subscripts[1]] if subscripts[0] is ... else list(subscripts)
    indices = [i if isinstance(i, torch.Tensor) else None for i in indices]
    got = torch.ops.aten.index_put_(scattered(x), indices, values, True)
    assert_same_bits(got, combined(x, places, values, total))


@pytest.mark.parametrize("dtype", [F32, torch.int32])
@pytest.mark.parametrize("size", [50, 5_000_000])
def test_the_last_of_many_writes_wins_across_threads(dtype, size):
    count = 100_000
    index, values = torch.arange(count) % 50 * (size // 50), torch.arange(count).to(dtype)
    x = torch.zeros(size, dtype=dtype)
    for got in (
        x.index_put((index,), values),
        x.index_copy(0, index, values),
        x.put(index, values),
        x.scatter(0, index, values),
    ):
        assert_same_bits(got[:: size // 50], values[-50:])


def test_a_few_writes_into_a_big_tensor_copy_none_of_it():
    x, index, source = torch.ones(3000, 400), integers(10, 5, 12) * 500, data(5, 12, 400)
    spread = index[:, None].expand_as(source)
    writes = [
        lambda x: x.index_add_(0, index, source),
        lambda x: x.index_put_((index,), source, accumulate=True),
        lambda x: x.scatter_add_(0, spread, source),
        lambda x: x.scatter_add_(0, spread.contiguous(), source),
    ]
    want = combined(x[:5], offsets(x[:5])[index // 500], source, total)
    for write in writes:
        got = x.T.contiguous().T
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            write(got)
        assert max(event.self_cpu_memory_usage for event in profile.function_events) < x.nbytes / 10
        assert_same_bits(got[:2500:500], want)
        assert (got != 1).any(1).sum() == len(index.unique())


def first_extreme(pick):
    return lambda values: next((v for v in values if v != v), None) or pick(values)


REDUCTIONS = {
    "sum": lambda values: total(0, values),
    "mean": lambda values: total(0, values) / len(values),
    "prod": lambda values: math.prod(values, start=1.0),
    "amax": first_extreme(max),
    "amin": first_extreme(min),
}


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("include_self", [True, False])
def test_scatter_reduce(dtype, reduce, include_self):
    def combine(old, sent):
        return REDUCTIONS[reduce]([old] * include_self + sent)

    x, source = data(6, 5, 17, dtype=dtype, exp=1), data(7, 24, 17, dtype=dtype, exp=1)
    if reduce in ("amax", "amin"):
        x, source = ((v * 0.51).trunc() for v in (x, source))  # mostly zeros, of both signs
        source[3, 3] = math.nan
    line = integers(11, 4, 20)
    for index in (integers(12, 4, 20, 11), line[:, None].expand(20, 17)):
        used = source[:20, : index.shape[1]]
        want = combined(x, offsets(x).gather(0, index), used, combine)
        assert_same_bits(
            x.scatter_reduce(0, index, source, reduce, include_self=include_self), want
        )
        got = scattered(x).T.scatter_reduce_(
            1, index.T, source.T, reduce, include_self=include_self
        )
        assert_same_bits(got.T, want)
    if reduce != "sum":
        assert_same_bits(x.index_reduce(0, line, used, reduce, include_self=include_self), want)


@pytest.mark.filterwarnings("ignore:The reduce argument")
def test_scatter_and_put():
    x, index, source = data(8, 3, 4, 5), integers(13, 4, 2, 30, 5), data(9, 2, 30, 5, spread=10)
    places = offsets(x).gather(1, index)
    added, replaced = combined(x, places, source, total), combined(x, places, source, last)
    assert_same_bits(x.scatter_add(1, index, source), added)
    assert_same_bits(x.scatter(1, index, source, reduce="add"), added)
    assert_same_bits(scattered(x).put_(places - 60, source, accumulate=True), added)
    assert_same_bits(scattered(x).scatter_(1, index, scattered(source)), replaced)
    assert_same_bits(x.put(places, source), replaced)
    agreeing = agreeing_elements(x, 1, index, source)
    assert_same_bits(x.scatter(1, index.flip(1), agreeing.flip(1)), replaced)
    z, w = torch.complex(x, x), torch.complex(source, source)
    assert_same_bits(z.scatter_add(1, index, w), torch.complex(added, added))


def test_scalars_are_rounded_once():
    value, x, index = 1 + 2**-8 + 2**-40, torch.zeros(2, dtype=BF16), torch.tensor([1])
    for got in (
        x.scatter(0, index, value),
        x.index_fill(0, index, value),
        x.index_fill(0, index, torch.tensor(value, dtype=F64)),
        x.scatter(0, index, value, reduce="add"),
    ):
        assert got.tolist() == [0, 1 + 2**-7]


def test_overlapping_views():
    x = data(10, 3, 40).requires_grad_()
    for view in (
        lambda v: v.unfold(1, 17, 2),
        lambda v: v.repeat_interleave(integers(14, 9, 40), 1),
    ):
        places = view(offsets(x))
        grad = data(11, *places.shape, spread=10)
        want = combined(torch.zeros_like(x), places, grad, total)
        assert_same_bits(torch.autograd.grad(view(x), x, grad)[0], want)
    geometry = (30, 20), (1, 3), 2
    places, source = offsets(x).as_strided(*geometry), data(12, 30, 20, spread=10)
    want = combined(torch.zeros_like(x), places, source, total)
    assert_same_bits(torch.autograd.grad(x.as_strided(*geometry), x, source)[0], want)
    got = x.as_strided_scatter(source.T.contiguous().T, *geometry)
    assert_same_bits(got, combined(x, places, source, last))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_segment_reduce(reduce):
    name = reduce.removeprefix("a")
    x, lengths = data(13, 2, 12, dtype=F64, exp=1), torch.tensor([[5, 1, 6], [2, 7, 3]])
    bounds = torch.nn.functional.pad(lengths.cumsum(1), (1, 0))
    rows = zip(x.tolist(), bounds.tolist(), strict=True)
    parts = [row[a:b] for row, ends in rows for a, b in itertools.pairwise(ends)]
    want = tensor(map(REDUCTIONS[reduce], parts), F64, (2, 3))
    assert_same_bits(torch.segment_reduce(x, name, lengths=lengths, axis=1), want)
    assert_same_bits(torch.segment_reduce(x, name, offsets=bounds, axis=1), want)
    x[0, 1] = x[1, 3] = x[1, 4] = 0
    x[1, 5:7] = torch.tensor([-3, 3])
    assert torch.autograd.gradcheck(
        lambda v: torch.segment_reduce(v, name, lengths=lengths, axis=1),
        x.requires_grad_(),
        fast_mode=True,
    )
    with pytest.raises(RuntimeError, match="outside the data"):
        torch.segment_reduce(x, name, offsets=bounds * 10**8, axis=1)


GOOD, BAD = torch.tensor([0, 1, 1]), torch.tensor([0, 1, 3])


@pytest.mark.parametrize(
    "write",
    [
        lambda x, v: x.index_add_(0, BAD, v),
        lambda x, v: x.index_add_(0, -GOOD, v),
        lambda x, v: x.index_add_(0, GOOD, v.double()),
        lambda x, v: x.index_add_(0, GOOD, x),
        lambda x, v: x[:1].expand(3, 3).index_add_(0, GOOD, v),
        lambda x, v: x.index_copy_(0, BAD, v),
        lambda x, v: x.index_fill_(0, BAD, 1),
        lambda x, v: x.index_put_((BAD,), v),
        lambda x, v: x.index_put_((BAD,), v, accumulate=True),
        lambda x, v: x.index_put_((GOOD,), v[:2], accumulate=True),
        lambda x, v: x.index_put_((GOOD, GOOD, GOOD), v[0]),
        lambda x, v: x.put_(BAD * 3, v[0]),
        lambda x, v: x.scatter_(0, BAD[None], v),
        lambda x, v: x.scatter_(0, BAD[None], 1),
        lambda x, v: x.scatter_add_(0, BAD[None], v),
        lambda x, v: x.scatter_add_(0, GOOD, v),
        lambda x, v: x.scatter_reduce_(0, GOOD[None], v, "median"),
    ],
)
def test_bad_input_raises_what_pytorch_raises_and_writes_nothing(write):
    x, values = torch.zeros(3, 3), torch.ones(3, 3)
    with samebits.stock(), pytest.raises((RuntimeError, IndexError)) as wanted:
        write(x.clone(), values)
    with pytest.raises(wanted.type) as raised:
        write(x, values)
    assert raised.type is wanted.type
    assert not x.any()
