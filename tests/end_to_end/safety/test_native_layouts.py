"""Every native entry point gives the bits of contiguous copies, and touches only its tensors."""

import contextlib
import ctypes
import os
import re

import numpy as np
import pytest
import torch

from samebits.ops.fft.roots import roots
from samebits.primitives import (
    accumulator,
    cpu,
    fourier,
    linalg,
    products,
    random,
    recurrence,
    sums,
    twister,
)
from samebits.primitives import expression as e
from samebits.primitives.cpu import geometry, indices
from samebits.primitives.elementwise import Formula, cast
from support.inputs.layouts import Source, allocate, assert_same_results, batches
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits

ROUNDS = 20
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FUNCTIONS = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh erf erfc erfinv rsqrt sigmoid silu gelu gelu_tanh lgamma digamma cbrt j0"""


def factor(t):
    return t.pick(1.0, 1.0, 0.0, -0.3, 1e300)


def divisor(t, shape):
    return t.index(9, *t.part_of(shape)) if t.chance(0.3) else t.pick(1, 1, 0, 3, 2**60)


def total(t):
    shape = t.shape(room=t.pick(3000, 3000, 70000))
    dims = t.dims(shape)
    kept = [1 if d in dims else n for d, n in enumerate(shape)]
    options = {"keepdim": True, "dtype": t.maybe(t.pick(*FLOATS)), "divisor": divisor(t, kept)}
    return sums.total(t(*shape), dims, **options)


def dot(t):
    shape = t.shape(room=t.pick(3000, 70000))
    dims, a, b = t.dims(shape), t(*shape), t(*t.part_of(shape), dtype=t.maybe(t.pick(*FLOATS)))
    kept = [n for d, n in enumerate(shape) if d not in dims]
    options = {"alpha": factor(t), "beta": factor(t), "divisor": divisor(t, kept)}
    bias, out = t.maybe(t(*t.part_of(kept))), t.maybe(destination(t, kept))
    return sums.dot(a, a if t.chance(0.1) else b, dims, bias=bias, out=out, **options)


def destination(t, shape):
    return allocate(shape, t.strides(shape, distinct=True), t.dtype)[0]


def matmul(t):
    m, n, k = t.pick((70, 70, 70), (8, 260, 520), (520, 20, 9), (3, 520, 70), (130, 130, 9))
    m, n, k, batch = t.size(m), t.size(n), t.size(k), t.shape(0, 2, room=3)
    a, b, bias = t(*batch, m, k), t(*t.part_of(batch), k, n), t.maybe(t(*t.part_of([m, n])))
    out = t.maybe(destination(t, [*batch, m, n]))
    return sums.matmul(a, b, bias=bias, alpha=factor(t), beta=factor(t), out=out)


def masked_matmul(t):
    m, n, k = t.size(), t.size(), t.size(70)
    present = t.mask(*t.part_of([m, k]))
    return sums.matmul(torch.where(present, t(m, k), 0), t(k, n), present=present)


def norm(t):
    shape = t.shape()
    return sums.norm(t(*shape), t.dims(shape), t.pick(1, 2), keepdim=t.chance(0.5))


def variance(t):
    shape = t.shape()
    return sums.variance(t(*shape), t.dims(shape), t.pick(0, 1, 2.5, 1e30), root=t.chance(0.5))


def running_total(t):
    shape = t.shape()
    return sums.running_total(t(*shape), t.dim(shape), dtype=t.maybe(t.pick(*FLOATS)))


def scatter_total(t):
    shape = t.shape(0, 2, room=70)
    dim, places, count = t.random.randint(0, len(shape)), t.pick(1, 5, 33, 8200), t.size(130)
    shape = shape if places < 100 else [min(n, 2) for n in shape]
    length = t.size(least=1)
    rows = t.maybe(t.index(length, count))
    base = t(*shape[:dim], places, *shape[dim:])
    source = t(*shape[:dim], count if rows is None else length, *shape[dim:])
    options = {"weights": t.maybe(t(count)), "divisor": t.maybe(t.index(9, places))}
    options |= {"rows": rows, "alpha": factor(t), "dtype": t.maybe(t.pick(*FLOATS))}
    return sums.scatter_total(base, dim, t.index(places, count), source, **options)


def add_at(t):
    lines, places, count = t.size(20, least=1), t.pick(1, 33, 8200), t.size(30)
    own = t.index(places, lines * count).view(lines, count)
    target = t(lines, places).clone()
    assert sums.add_at(target, 1, t.pick(own, own[0]), t(lines, count), alpha=factor(t))
    return target


def segment_total(t):
    length, count = t.size(least=1), t.size(130)
    starts = t.index(count + 1, t.size(20, least=1)).sort().values
    source, rows = t(length, *t.shape(0, 2, room=70)), t.index(length, count)
    return sums.segment_total(source, starts, rows, t.maybe(t(count)), mean=t.chance(0.5))


def index_questions(t):
    index = t.index(t.pick(3, 900), t.size(40, least=1))
    values, found = index.tolist(), indices.last_equal(index, 900)
    want = [len(values) - 1 - values[::-1].index(i) for i in values]
    assert want == (list(range(len(values))) if found is None else found.tolist())
    assert indices.extremes(index.expand(2, -1)) == (min(values), max(values))
    return index


def sampled_grid(t):
    cpu.native.set_first_tier(1)  # it has no other
    dims, batch, channels, count = (
        t.pick(2, 3),
        t.pick(1, 2),
        t.size(20, least=1),
        t.size(70, least=1),
    )
    x = t(batch, channels, *[t.size(5, least=1) for _ in range(dims)], dtype=F32)
    points, grad = t(batch, count, dims, dtype=F32), t(batch, channels, count, dtype=F32)
    mode = t.pick(*range(5 - dims)), t.pick(0, 1, 2), t.chance(0.5)
    found = [geometry.sample_gradient(grad, x, points, mode, of_points=p) for p in (False, True)]
    return [y for y in (geometry.sample(x, points, mode), *found) if y is not None]


def distances(t):
    batch, rows, columns, width = t.pick(1, 2), *(t.size(n, least=1) for n in (270, 140, 20))
    x, y = t(batch, rows, width, dtype=F32), t(batch, columns, width, dtype=F32)
    pulls = geometry.pulls(x, y, t(batch, rows, columns, dtype=F32))
    return pulls[0], geometry.distances(x, y)[0], geometry.distances(x[:1], None)[0]


@Formula
def every_step(x, y, z):
    a = e.where(x < y, e.fma(x, y, z), e.fmod(x, y)) + e.copysign(e.sqrt(abs(z)), -y)
    b = e.minimum(e.floor(x), e.nearest(y)) / e.maximum(e.narrow(a), z) - (x <= z) * (x == y)
    return a, b, e.fma(a, b, x != z)


@Formula
def every_row_step(x, y):
    peak = e.row_max(x)
    return (x - peak) / e.row_sum(x, y) + e.row_mean(y), e.row_sum(x - peak) + e.row_mean(x, x)


def formula(t):
    shape = t.shape(room=t.pick(3000, 3000, 40000))
    last = t.pick(0.1, 3, True, t(*t.part_of(shape)), t.mask(*t.part_of(shape)))
    return every_step(t(*t.part_of(shape)), t(*shape), last)


def row_formula(t):
    shape = t.shape(room=t.pick(3000, 3000, 40000))
    return every_row_step(t(*shape), t(*t.part_of(shape)), dim=t.dim(shape))


def last_dimensions(t):
    shape = t.shape(2, 4, room=3000)
    return every_row_step(t(*shape), t(*t.part_of(shape)), dim=(-2, -1))


def function(t):
    shape, name = t.shape(room=60), t.pick(*FUNCTIONS.split(), *["pow", "atan2", "hypot"] * 3)
    count = 2 if name in ("pow", "atan2", "hypot") else 1
    operands = [t(*shape) for _ in range(count)]
    wide = [cast(x, t.dtype if t.dtype is F64 else F32).flatten() for x in operands]
    alone = cpu.native.evaluate_function(name, t.dtype, *(x.clone().contiguous() for x in wide))
    return Formula(lambda *values: e.function(name, *values))(*operands), alone


def casts(t):
    shape = t.shape()
    to = t.pick(*FLOATS, *INTEGERS, torch.bool)
    out = t.tensor(shape, to, lambda n: np.zeros(n * to.itemsize, np.uint8), distinct=True)
    result = cast(t(*shape), to, out=t.maybe(out))
    return result, cast(result, t.pick(*FLOATS)), cast(t.index(2**62, *shape), t.dtype)


def draws(t):
    distribution, key, shape = (
        t.pick(*random.Distribution),
        t.random.getrandbits(64),
        t.shape(room=40000),
    )
    out = t(*shape, distinct=True)
    coins = random.fill(out, key, random.Distribution.BERNOULLI, 0.25).clone()
    rows, length = t.size(least=1), t.size(520)
    starts = t.index(2**62, rows).clone().contiguous()
    placed = t.tensor((rows, length), torch.float64, lambda n: np.zeros(n), distinct=True)
    random.fill(placed, key, distribution, 0.25, stream=7, starts=starts)
    state = torch.Generator().manual_seed(key).get_state()
    twister.skip(state, t.size(700))
    drawn = [torch.empty(t.size(2100), dtype=t.dtype) for _ in range(4)]
    twister.uniform(state, drawn[0], 0.25, t.pick(1.0, 1e3))
    twister.normal(state, drawn[1], 0.25, 2.0, t.pick(False, True))
    twister.normal(state, drawn[2], 0.0, 1.0, t.pick(False, True))
    twister.exponential(state, drawn[3])
    integers = torch.empty(t.size(2100), dtype=t.pick(*INTEGERS, *FLOATS))
    twister.integers(state, integers, 3, t.pick(4, 100), t.pick(False, True))
    order, chosen = (
        torch.empty(t.size(2100), dtype=torch.int64),
        torch.empty(2, 9, dtype=torch.int64),
    )
    twister.permutation(state, order)
    weights = torch.empty(2, t.size(300, least=1), dtype=t.dtype)
    twister.integers(state, weights, 1, 5, False)
    twister.categories(state, chosen, weights)
    ranks = twister.ranking(weights, t.random.randint(1, weights.shape[1]))
    twister.key(state, [])
    blocks = random.blocks(t.index(2**62, t.size(5), 2).clone(), t.size(600))
    return coins, placed, blocks, *drawn, integers, order, chosen, ranks, state


def accumulate(t):
    length = t.size(520, least=1)
    totals = accumulator.Accumulator(length)
    for _ in range(4):
        first = t.random.randrange(length)
        totals.add(t(t.size(length - first)), first)
    planes = torch.stack(totals.planes)
    result = accumulator.rounded(planes, *totals.leftovers(), 3, t.dtype)
    return result, accumulator.column_totals(t(t.size(5, least=1), t.size(520)), 3)


def factorisations(t):
    dtype, size, batch = t.pick(F32, F64), t.size(20), t.shape(most=2, room=12)
    a, b = t(*batch, size, size, dtype=dtype), t(*batch, size, t.size(9), dtype=dtype)
    routines = (
        lambda: linalg.solve(a, b, True),
        lambda: linalg.solve_triangular(a, b, t.chance(0.5), True, t.chance(0.5)),
        lambda: linalg.cholesky(a, t.chance(0.5)),
        lambda: linalg.qr(b, True, t.chance(0.5)),
        lambda: linalg.svd(b, t.chance(0.5), True),
        lambda: linalg.eigh(a, t.chance(0.5), True),
    )
    try:
        return t.pick(*routines)()
    except torch.linalg.LinAlgError:  # of values that are not finite
        return ()


def transform(t):
    dtype, lines, length = t.pick(F32, F64), t.size(9, least=1), t.size(70, least=1)
    real, pairs = t(lines, length, dtype=dtype), t(length, lines, 2, dtype=dtype).contiguous()
    return (
        fourier.transform(real, [1], fourier.FROM_REAL, length // 2 + 1, 1.0, roots),
        fourier.transform(pairs, [0], fourier.FORWARD, length, 3.0, roots),
    )


def running_product(t):
    shape = t.shape(least=1)
    x, grad, dim = t(*shape), t(*shape), t.dim(shape) % len(shape)
    return products.running(x, dim, t.dtype), products.gradient(grad, x, dim)


def recurrent_layer(t):
    cell, gates = t.pick(("rnn_tanh", 1), ("lstm", 4), ("gru", 3))
    width, batch, dtype = t.size(20, least=1), t.size(5, least=1), t.pick(F32, F64)
    steps = cell, [batch] * 3, t.chance(0.5)
    weights = t(width, gates * width, dtype=dtype), None, None
    inputs, h = t(3 * batch, gates * width, dtype=dtype), t(batch, width, dtype=dtype)
    c = t(batch, width, dtype=dtype) if cell == "lstm" else None
    *results, kept = recurrence.run(*steps, *weights, inputs, h, c, True)
    grad = t(3 * batch, width, dtype=dtype)
    return results, recurrence.gradient(*steps, dtype, *weights, kept, grad, None, None, True)


CASES = (total, dot, matmul, masked_matmul, norm, variance, running_total, scatter_total)
CASES += (add_at, formula, row_formula, function, casts, draws, accumulate)
CASES += (index_questions, segment_total, sampled_grid, distances, last_dimensions)
CASES += (factorisations, transform, running_product, recurrent_layer)


@pytest.fixture
def tight(kernels):
    """Results too lie in allocations of just their size."""
    cpu.native.set_allocator(lambda sizes, strides, dtype: allocate(sizes, strides, dtype)[0])
    yield
    cpu.native.set_first_tier(1)


@batches
@pytest.mark.parametrize("case", CASES)
def test_no_layout_or_tier_changes_a_bit(tight, case, batch):
    for seed in range(batch * 10 * ROUNDS, batch * 10 * ROUNDS + ROUNDS * (3 if batch else 1)):
        print("seed", seed)
        cpu.native.set_first_tier(1)
        cpu.native.use_matrix_unit("", False)
        want = case(Source(seed, plain=True))
        cpu.native.use_matrix_unit("model" if seed % 5 == 1 else "", True)
        cpu.native.set_first_tier((1, 1, 2, 1, 3)[seed % 5])
        assert_same_results(case(Source(seed)), want)


def test_the_cases_reach_every_entry_point_that_takes_a_tensor(monkeypatch):
    class Noting:
        def __getattr__(self, name):
            reached.add(name)
            return getattr(module, name)

    module, reached = cpu.native, set()
    monkeypatch.setattr(cpu, "native", Noting())
    for case in CASES:
        case(Source(1, ordinary=True, dtypes=()))
    signatures = {name: getattr(module, name).__doc__ or "" for name in dir(module)}
    takers = {name for name, text in signatures.items() if text.startswith(f"{name}(")}
    takers = {name for name in takers if "object" in signatures[name].partition("->")[0]}
    # Plans touch no element, and revisions take Python's functions and numbers.
    takers = {name for name in takers if not re.match("plan_|revise_|unrevised|mend_numbers", name)}
    # Those that take NumPy's arrays and functions have tests of their own.
    for_numpy = r"\w+_(numpy|loop|call)$|sum_array_|sliding_products|unreplaced"
    takers = {name for name in takers if not re.match(for_numpy, name)}
    assert takers - reached == {"dtype_code", "set_declined"}


@batches
def test_a_destination_on_its_operands_is_refused_or_written_after_they_are_read(tight, batch):
    kernel, written = Formula(lambda x, y: x * 3 - y), 0
    for seed in range(batch * 1000, batch * 1000 + 150):
        t = Source(seed)
        shape = t.shape(room=t.pick(300, 300, 40000))
        layouts = [(t.strides(shape, distinct=i == 0), t.pick(0, 0, 1, 7)) for i in range(3)]
        layouts[1] = t.pick(layouts[0], layouts[1])
        reach = [at + sum(max(n - 1, 0) * s for n, s in zip(shape, strides, strict=True))
                 for strides, at in layouts]  # fmt: skip
        memory, raw = allocate([max(reach) + 1], [1], t.dtype, t.pick(0, 0, 0, 1))
        raw[:] = t.floats(len(memory), t.dtype).view(np.uint8)
        out, x, y = (memory.as_strided(shape, *layout) for layout in layouts)
        want = memory.clone()
        result = kernel(x.clone(), y.clone())
        with contextlib.suppress(RuntimeError):
            assert kernel(x, y, out=out) is out
            want.as_strided(shape, *layouts[0]).copy_(result)
            written += 1
        assert_same_bits(memory, want)
    assert written > 75


@pytest.mark.parametrize("dtype", [F32, F64, BF16, F16])
def test_sixty_four_dimensions(tight, dtype):
    shape = [2 if d % 9 == 0 else 1 for d in range(64)]
    x = Source(0, ordinary=True)(*[2] * 8, dtype=dtype).permute(*range(7, -1, -1))
    spread = x[tuple(slice(None) if n == 2 else None for n in shape)]
    assert_same_bits(sums.total(spread, [0, 63]).flatten(), sums.total(x, [0, 7]).flatten())
    assert_same_bits(sums.running_total(spread, -1).flatten(), sums.running_total(x, -1).flatten())
    assert_same_bits(
        every_row_step(spread, 2, dim=9)[0].flatten(), every_row_step(x, 2, dim=1)[0].flatten()
    )
    with pytest.raises(RuntimeError, match="64 dimensions"):
        sums.total(spread[None], [0])


def test_sizes_whose_product_overflows_before_a_zero(tight):
    x = torch.empty(1, 1, 0).expand(2**31, 2**31, 0).permute(2, 0, 1)
    assert sums.total(x, [0, 1, 2]).item() == 0
    assert sums.total(x, [1, 2]).shape == (0,)
    a, b = torch.empty(2**40, 1, 0), torch.empty(1, 2**40, 0)
    assert sums.dot(a, b, [0, 1, 2]).item() == 0
    with pytest.raises(RuntimeError, match="too many"):
        sums.dot(torch.ones(1).expand(2**40, 1), torch.ones(1).expand(1, 2**40), [0, 1])


def one_too_long(length, dtype, allocator):
    """A tensor that claims an element more than was allocated, and whatever owns the memory."""
    owner = allocator(length, dtype)
    claim = (ctypes.c_char * ((length + 1) * dtype.itemsize)).from_address(owner.data_ptr())
    return torch.frombuffer(claim, dtype=dtype), owner


@pytest.mark.skipif("SAMEBITS_SANITIZED" not in os.environ, reason="needs `make sanitize`")
@pytest.mark.parametrize(
    "allocator",
    [lambda n, dtype: allocate([n], [1], dtype)[0], lambda n, dtype: torch.zeros(n, dtype=dtype)],
    ids=["ours", "PyTorch's"],
)
@pytest.mark.parametrize(("length", "dtype"), [(15, BF16), (1000, F32)])
@pytest.mark.parametrize("access", ["READ", "WRITE"])
def test_the_sanitizer_sees_an_overrun_by_one_element(kernels, allocator, length, dtype, access):
    x, _owner = one_too_long(length, dtype, allocator)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.dup2(writing, 2)
            sums.total(x, [0]) if access == "READ" else random.fill(
                x, 1, random.Distribution.BERNOULLI
            )
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        report = pipe.read()
    assert os.waitpid(child, 0)[1] != 0
    assert "AddressSanitizer" in report and f"{access} of size" in report
