"""Extremes, sorting, distinct values and histograms, against Python's stable `sorted`."""

import bisect
import collections
import math
import random

import pytest
import torch

from samebits.ops.reductions import extrema
from samebits.ops.reductions.order import sort_keys
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")

INF, NAN = math.inf, math.nan
POOLS = {
    "zeros": [0.0, -0.0],
    "below": [0.0, -0.0, -1.0],
    "few": [-INF, -2.0, -0.0, 0.0, 1.0, 3.0, INF],
    "many": [float(i) for i in range(-100, 100)],
    "nans": [NAN, -NAN, -1.0, 0.0, -0.0, 2.0, INF],
}
KINDS = [(pool, dtype) for pool in POOLS for dtype in (F32, F64, BF16)] + [("many", torch.int32)]


@pytest.fixture(params=KINDS, ids=str)
def x(request):
    pool, dtype = request.param
    rng = random.Random(pool)
    return torch.tensor([rng.choices(POOLS[pool], k=70) for _ in range(6)], dtype=dtype)


def key(value):
    return (1, 0) if value != value else (0, value)


def order(row, descending=False):
    return sorted(range(len(row)), key=lambda i: key(row[i]), reverse=descending)


def first_nan(row):
    return next((i for i, v in enumerate(row) if v != v), None)


def assert_selects(got, x, indices):
    indices = torch.tensor(indices)
    assert_same_bits(got[1], indices)
    assert_same_bits(got[0], x.gather(1, indices.view(len(x), -1)).view(indices.shape))


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("few", [0, 1000])
def test_extremes(x, name, few, monkeypatch):
    monkeypatch.setattr(extrema, "_FEW", few)

    def first(row):
        return order(row, name == "max")[0] if first_nan(row) is None else first_nan(row)

    want = [first(row) for row in x.tolist()]
    overall = x.flatten()[first(x.flatten().tolist())]
    for same in (x, scattered(x), x.T.contiguous().T):
        selected = getattr(same, name)(1)
        assert_selects(selected, x, want)
        assert getattr(same, "arg" + name)(1).tolist() == want
        assert getattr(same, "arg" + name)().item() == first(x.flatten().tolist())
        assert_same_bits(getattr(same, "a" + name)(1), selected.values)
        assert_same_bits(getattr(same.aminmax(dim=1), name), selected.values)
        assert_same_bits(getattr(same, name)(), overall)
        assert_same_bits(getattr(same.view(6, 7, 10), "a" + name)((2, 1)), selected.values)


@pytest.mark.parametrize("op", [torch.max, torch.min, torch.median, torch.nanmedian])
def test_ties_share_the_gradient_by_one_route(op):
    x = torch.tensor([0.1, 0.7, 0.3] * 3, requires_grad=True)
    assert_same_bits(op(x), op(x.detach()))
    with torch.autocast("cpu"):
        assert op(x.bfloat16()).dtype is BF16
    want = torch.where(x == op(x), -1 / 3, 0)
    assert_same_bits(torch.autograd.grad(-op(x), x)[0], want)
    batch = x.detach().expand(2, 9)
    grads, values = torch.func.vmap(torch.func.grad_and_value(lambda v: -op(v)))(batch)
    assert_same_bits(grads[1], want)
    assert_same_bits(values[1], -op(x))


def test_the_first_of_many_ties_wins_across_threads():
    x = torch.zeros(300_000)
    x[1000::1000] = 1
    assert x.argmax().item() == x.max(0).indices.item() == 1000
    assert x.topk(3).indices.tolist() == [1000, 2000, 3000]


@pytest.mark.parametrize("descending", [False, True])
def test_sort_and_topk(x, descending):
    want = [order(row, descending) for row in x.tolist()]
    assert_selects(scattered(x).sort(descending=descending, stable=False), x, want)
    assert sort_keys(x).argsort(descending=descending).tolist() == want
    for k in (1, 2, 9, 34, 35, 70):
        firsts = [row[:k] for row in want]
        assert_selects(x.topk(k, largest=descending, sorted=False), x, firsts)
        assert scattered(x).T.topk(k, 0, descending).indices.T.tolist() == firsts
        assert x[0].topk(k, largest=descending).indices.tolist() == firsts[0]


@pytest.mark.parametrize("levels", [3, 700, 3000])
def test_topk_of_a_long_row(levels):
    x = (data(3, 2, 5000) * levels).round()
    x[1, [7, 4000]] = NAN
    assert_selects(x.topk(10), x, [order(row, True)[:10] for row in x.tolist()])
    assert x[0].topk(10).indices.tolist() == order(x[0].tolist(), True)[:10]


def test_selection(x):
    rows = x.tolist()
    for k in (1, 20, 70):
        assert_selects(x.kthvalue(k), x, [order(row)[k - 1] for row in rows])
    middles = [order(row)[(sum(v == v for v in row) - 1) // 2] for row in rows]
    assert_selects(x.nanmedian(1), x, middles)
    assert_same_bits(x[0].view(7, 10).nanmedian(), x[0, middles[0]])
    middles = [
        m if first_nan(r) is None else first_nan(r) for m, r in zip(middles, rows, strict=True)
    ]
    assert_selects(scattered(x).median(1), x, middles)
    assert_same_bits(x[0].view(7, 10).median(), x[0, middles[0]])


def test_mode(x):
    def commonest(row):
        counts = collections.Counter(v for v in row if v == v)
        return row.index(min(counts, key=lambda v: (-counts[v], v)))

    assert_selects(x.mode(1), x, [commonest(row) for row in x.tolist()])


@pytest.mark.parametrize("interpolation", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles_read_a_stable_sort(interpolation):
    x = (data(0, 3, 400, exp=3)).round().requires_grad_()
    for q in (torch.tensor([0.3]), torch.linspace(0, 1, 200)):
        got = x.quantile(q, 1, interpolation=interpolation)
        want = x.sort().values.quantile(q, 1, interpolation=interpolation)
        assert_same_bits(got, want)
        assert_same_bits(*(torch.autograd.grad(v.sum(), x)[0] for v in (got, want)))


def groups(items):
    """The first index of each run of equal items, the run of each item, and the runs' lengths."""
    starts = [i for i, v in enumerate(items) if i == 0 or v != items[i - 1]]
    runs = [bisect.bisect(starts, i) - 1 for i in range(len(items))]
    return starts, runs, [runs.count(r) for r in range(len(starts))]


def test_unique(x):
    flat = x.flatten()
    values, inverse, counts = x.unique(sorted=False, return_inverse=True, return_counts=True)
    ranked = order(flat.tolist())
    starts, runs, lengths = groups(flat[ranked].tolist())
    assert_same_bits(values, flat[ranked][starts])
    assert (inverse.flatten()[ranked].tolist(), counts.tolist()) == (runs, lengths)
    values, inverse, counts = x.unique_consecutive(return_inverse=True, return_counts=True)
    starts, runs, lengths = groups(flat.tolist())
    assert_same_bits(values, flat[starts])
    assert (inverse.flatten().tolist(), counts.tolist()) == (runs, lengths)


def test_unique_slices(x):
    pairs = x[:2]
    ranked = sorted(range(70), key=lambda i: [key(v) for v in pairs[:, i].tolist()])
    starts, runs, lengths = groups(pairs.T[ranked].tolist())
    values, inverse, counts = pairs.unique(dim=1, return_inverse=True, return_counts=True)
    assert_same_bits(values, pairs[:, ranked][:, starts])
    assert (inverse[ranked].tolist(), counts.tolist()) == (runs, lengths)
    assert_same_bits(pairs.unique_consecutive(dim=1), pairs[:, groups(pairs.T.tolist())[0]])


@pytest.mark.parametrize("dtype", FLOATS)
def test_histc_counts_exactly(dtype):
    x = torch.tensor([0.0] * 3001 + [1, 3.5, 4, -1, 5, NAN], dtype=dtype)
    assert_same_bits(x.histc(4, 0, 4), tensor([3001, 1, 0, 2], dtype))


def test_histc_at_the_ends_of_the_range_of_floats():
    assert torch.tensor([-3e38, -1e38, 1e38, 3e38, 3e38]).histc(4).tolist() == [1, 1, 1, 2]
    assert torch.full((2,), 1e20).histc(3).tolist() == [0, 2, 0]
    with pytest.raises(RuntimeError, match="not finite"):
        torch.tensor([0, INF]).histc()


@pytest.mark.parametrize("dtype", [F32, F64])
def test_weights_add_exactly(dtype):
    x, weights = data(1, 500, dtype=dtype), data(2, 500, dtype=dtype, spread=20)
    hist, edges = torch.histogram(x, 7, weight=weights)
    bins = [min(bisect.bisect(edges.tolist(), v) - 1, 6) for v in x.tolist()]
    pairs = list(zip(bins, fractions(weights), strict=True))
    want = tensor([sum(w for b, w in pairs if b == i) for i in range(7)], dtype)
    assert_same_bits(hist, want)
    assert_same_bits(torch.histogram(x, edges, weight=weights).hist, want)
    assert_same_bits(torch.histogramdd(x.expand(2, -1).T, 7, weight=weights).hist, want.diag())
    assert_same_bits(torch.tensor(bins).bincount(weights), want)
