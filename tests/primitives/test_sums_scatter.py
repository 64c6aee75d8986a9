import functools
import math

import pytest
import torch

from samebits.primitives import sums
from support.oracles import exact_sums, oracle
from support.oracles.exact_sums import KINDS, threads, values
from support.oracles.oracle import BF16, F32, FLOATS, assert_same_bits


def integers(seed, limit, count):
    return torch.randint(limit, (count,), generator=torch.Generator().manual_seed(seed))


def scatter_total(base, dim, index, source, *, rows=None, weights=None, divisor=None, **options):
    dtype = options.pop("dtype", base.dtype)
    result = oracle.tensor(base.flatten().tolist(), dtype, base.shape)
    rows = torch.arange(len(index)) if rows is None else rows
    weights = torch.ones(len(index)) if weights is None else weights
    for d in set(index.tolist()):
        terms = source.movedim(dim, -1)[..., rows[index == d]]
        options |= {"bias": base.select(dim, d), "divisor": 1 if divisor is None else divisor[d]}
        slice_ = exact_sums.dot(terms, weights[index == d], [-1], dtype=dtype, **options)
        result.select(dim, d).copy_(slice_)
    return result


@functools.cache
def cases(kind, dtype):
    found = []
    for seed, (shape, dim) in enumerate([((23,), 0), ((9, 3), 0), ((7, 21), 0), ((2, 5, 8), -1)]):
        base = values(kind, seed, *shape, dtype=dtype)
        sizes = list(shape)
        sizes[dim] = 40
        source = values(kind, seed + 10, *sizes, dtype=dtype)
        index = integers(seed, shape[dim] - 1, 40) ** 2 % (shape[dim] - 1)
        everything = {
            "rows": integers(seed, 40, 40),
            "weights": values(kind, seed + 20, 40, dtype=dtype),
            "alpha": -0.7,
            "divisor": integers(seed, 5, shape[dim]),
            "dtype": FLOATS[seed],
        }
        for options in ({}, {"weights": values("plain", seed, 40, dtype=BF16)}, everything):
            want = scatter_total(base, dim, index, source, **options)
            found.append((base, dim, index, source, options, want))
    return found


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_scatter_is_exact_in_any_layout(tier, kind, dtype):
    for base, dim, index, source, options, want in cases(kind, dtype):
        assert_same_bits(sums.scatter_total(base, dim, index, source, **options), want)
        base, index, source = map(oracle.scattered, (base, index, source))
        options = {k: oracle.scattered(v) if torch.is_tensor(v) else v for k, v in options.items()}
        assert_same_bits(sums.scatter_total(base, dim, index, source, **options), want)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("slices", "width", "entries"), [(10_000, 1, 40_000), (50, 600, 300)])
def test_many_entries(tier, slices, width, entries, count):
    source = oracle.data(0, entries, width, exp=24).long()
    index = integers(0, slices, entries)
    want = torch.zeros(slices, width).long().index_add(0, index, source).double().float()
    with threads(count):
        got = sums.scatter_total(torch.zeros(()).expand(slices, width), 0, index, source.float())
    assert_same_bits(got, want)


@pytest.mark.parametrize("width", [1, 9])
def test_slices_that_no_index_names_keep_their_bits(kernels, width):
    base = torch.full((3, width), -0.0)
    got = sums.scatter_total(base, 0, torch.tensor([1]), base[:1], divisor=torch.tensor([0, 1, 0]))
    assert_same_bits(got, torch.tensor([[-0.0], [0.0], [-0.0]]).expand(3, width))
    nothing = torch.tensor([], dtype=torch.int64)
    assert_same_bits(sums.scatter_total(base, 0, nothing, base[:0], alpha=math.nan), base)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_adding_in_place_is_exact(tier, kind, dtype):
    for base, dim, index, source, options, want in cases(kind, dtype)[::3]:
        assert not options
        for target in (base.clone(), oracle.scattered(base)):
            assert sums.add_at(target, dim, index, source)
            assert_same_bits(target, want)


@functools.cache
def lines(kind):
    base, source = values(kind, 1, 4, 6, dtype=F32), values(kind, 2, 3, 20, dtype=F32)
    index, want = integers(3, 5, 60).view(3, 20), base.clone()
    for i in range(3):
        want[i] = scatter_total(base[i], 0, index[i], source[i], alpha=-0.7)
    return base, index, source, want


@pytest.mark.parametrize("kind", KINDS)
def test_each_element_may_have_an_index_of_its_own(tier, kind):
    base, index, source, want = lines(kind)
    target, turned = base.clone(), base.T.contiguous()
    assert sums.add_at(target, 1, index, source, alpha=-0.7)
    assert sums.add_at(turned, 0, index.T, source.T, alpha=-0.7)
    assert_same_bits(target, want)
    assert_same_bits(turned.T, want)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("dim", "shape"), [(0, (300, 9)), (1, (40, 900))])
def test_few_entries_among_many_places(kernels, dim, shape, count):
    source, sizes = oracle.data(0, *shape, exp=24).long(), list(shape)
    sizes[dim] = 20_000
    index = integers(0, 141, source.numel()).view(shape) ** 2
    index = index if dim else index[:, :1].expand(shape)
    target = torch.ones(sizes)
    want = target.long().scatter_add(dim, index, source).double().float()
    with threads(count):
        assert sums.add_at(target, dim, index, source.float())
    assert torch.equal(target, want)


@pytest.mark.parametrize(("lines", "crowd"), [(1, 0), (1, 150_000), (2, 0)])
def test_a_long_index_is_sorted_in_parts(kernels, lines, crowd):
    index = integers(0, 50_000, lines * 300_000).view(lines, -1)
    index[:, :crowd] = 20_000
    source, target = integers(1, 2**20, index.numel()).view(index.shape), torch.ones(lines, 70_000)
    want = target.long().scatter_add(1, index, source).double().float()
    with threads(2):
        assert sums.add_at(target, 1, index, source.float())
    assert torch.equal(target, want)


def test_adding_in_place_writes_nothing_if_it_fails():
    x, index = torch.ones(3, 2), torch.tensor([[0, 1], [2, 0]])
    assert not sums.add_at(x, 0, index, x[1:])
    assert not sums.add_at(x[:1].expand(3, 2), 0, index, torch.ones(2, 2))
    for bad in (index + 1, index - 1, index - 2**63):
        with pytest.raises(IndexError):
            sums.add_at(x, 0, bad, torch.ones(2, 2))
    for bad, source in [(index, (2, 1)), (index[0], (2, 3)), (index[0], (3, 2)), (index[0], (2,))]:
        with pytest.raises(RuntimeError):
            sums.add_at(x, 0, bad, torch.ones(source))
    assert (x == 1).all()


def test_a_tensor_without_dimensions():
    got = sums.scatter_total(torch.tensor(1.0), -1, torch.tensor([0]), torch.tensor(2.0))
    assert_same_bits(got, torch.tensor(3.0))


@pytest.mark.parametrize(
    ("error", "change"),
    [
        (IndexError, {"dim": 2}),
        (IndexError, {"index": torch.tensor([0, 3])}),
        (IndexError, {"index": torch.tensor([-1, 0])}),
        (IndexError, {"rows": torch.tensor([0, 2])}),
        (RuntimeError, {"index": torch.tensor([0])}),
        (RuntimeError, {"index": torch.tensor([[0, 1]])}),
        (RuntimeError, {"index": torch.tensor([0, 1], dtype=torch.int32)}),
        (RuntimeError, {"rows": torch.tensor([0])}),
        (RuntimeError, {"source": torch.ones(2, 5)}),
        (RuntimeError, {"source": torch.ones(2)}),
        (RuntimeError, {"weights": torch.ones(3)}),
        (RuntimeError, {"divisor": torch.tensor([1, 1])}),
        (RuntimeError, {"divisor": torch.tensor([1, -1, 1])}),
    ],
)
def test_bad_input(error, change):
    good = {"dim": 0, "index": torch.tensor([0, 1]), "source": torch.ones(2, 4)}
    with pytest.raises(error):
        sums.scatter_total(torch.zeros(3, 4), **(good | change))


@functools.cache
def segments(kind, dtype):
    found, starts = [], torch.tensor([2, 2, 3, 5, 12, 12, 80, 81, 85])
    rows, sizes = integers(1, 9, 90), starts.diff()
    index = torch.arange(len(sizes)).repeat_interleave(sizes)
    for width, is_weighted, mean in [(1, True, False), (3, False, True), (19, True, True)]:
        source = values(kind, width, 9, width, dtype=dtype)
        weights = values(kind, 5, 90, dtype=dtype) if is_weighted else None
        want = scatter_total(
            torch.zeros(len(sizes), width, dtype=dtype),
            0,
            index,
            source,
            rows=rows[2:85],
            weights=weights[2:85] if is_weighted else None,
            divisor=sizes if mean else None,
        )
        found.append(((source, starts, rows, weights), mean, want))
    return found


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_segments_are_exact(tier, kind, dtype):
    for arguments, mean, want in segments(kind, dtype):
        assert_same_bits(sums.segment_total(*arguments, mean=mean), want)


@pytest.mark.parametrize(
    ("starts", "rows"),
    [([0, 3], [0, 1]), ([2, 1], [0, 1]), ([-1, 1], [0]), ([0, 1], [2]), ([], [])],
)
def test_bad_segments(starts, rows):
    starts, rows = (torch.tensor(x, dtype=torch.int64) for x in (starts, rows))
    with pytest.raises((IndexError, RuntimeError)):
        sums.segment_total(torch.ones(2, 3), starts, rows, None)
