"""Products from residues, on the model of the matrix unit, and on the real one if there is one."""

import functools
import itertools
import math
import random

import pytest
import torch
import torch.nn.functional as F

import samebits
from primitives import test_sums_bounds as bounds
from primitives import test_sums_products as products
from primitives import test_sums_tiles as tiles
from samebits.primitives import cpu, sums
from support.oracles import exact_sums, oracle
from support.oracles.exact_sums import KINDS, threads, values
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits


class Unit:
    """Steers the tier, and tells what it did."""

    def force(self, moduli=0, memory=0):
        cpu.native.force_residues(moduli, memory)

    def matmul(self, a, b, **options):
        """The product. Sets the share that the tier took, its moduli, and its undecided outputs."""
        cpu.native.take_residue_counts(), cpu.native.take_tier_counts()
        got = sums.matmul(a, b, **options)
        taken, self.moduli = cpu.native.take_residue_counts()
        outputs, self.undecided, _ = cpu.native.take_tier_counts()
        assert outputs == got.numel()
        self.share = taken / outputs
        return got


def using(name):
    cpu.native.use_matrix_unit(name, True)
    yield Unit()
    cpu.native.force_residues(0, 0)
    cpu.select()


@pytest.fixture(params=["model", "amx"] if "amx" in cpu.available() else ["model"])
def unit(request):
    yield from using(request.param)


@pytest.fixture
def model(kernels):
    """With each instruction set."""
    yield from using("model")


def normal(seed, *shape, dtype):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=F64).to(dtype)


def assert_exact(got, a, b, **options):
    """Some outputs against fractions, and all against the integer accumulator."""
    rng = random.Random(0)
    for i, j in [(rng.randrange(len(a)), rng.randrange(b.shape[1])) for _ in range(6)]:
        bias = {"bias": options["bias"].expand(got.shape)[i, j]} if "bias" in options else {}
        assert_same_bits(got[i, j], exact_sums.dot(a[i], b[:, j], [0], **options | bias))
    cpu.native.set_first_tier(3)
    try:
        assert_same_bits(got, cpu.native.matmul(a, b, *_arguments(**options)))
    finally:
        cpu.native.set_first_tier(1)


def _arguments(dtype=None, bias=None, alpha=1.0, beta=1.0):
    return dtype, bias, alpha, beta, None, None


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_count_of_moduli(model, dtype):
    a, b = normal(0, 5, 70, dtype=dtype), normal(1, 70, 33, dtype=dtype)
    a = a.repeat(2, 1)
    for to in {dtype, F64}:
        want = exact_sums.matmul(a[:5], b, dtype=to).repeat(2, 1)
        for moduli in range(4, 21):
            model.force(moduli)
            assert_same_bits(model.matmul(*tiles.transposes(a, b)[moduli % 4], dtype=to), want)
            assert model.share == 1
        assert model.undecided < want.numel() / 10  # the ties


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_any_values_in_any_layout(unit, kind, dtype):
    a, b = values(kind, 0, 13, 9, dtype=dtype), values(kind, 1, 9, 19, dtype=dtype)
    bias = values(kind, 2, 13, 19, dtype=dtype)
    for moduli, options in [
        (0, {}),
        (6, {"bias": bias[0]}),
        (11, {"bias": bias[:, :1], "alpha": 0.1, "beta": -3.0}),
        (12, {"bias": bias, "dtype": F32}),
        (20, {"bias": bias.T.contiguous().T, "alpha": -1.0}),
    ]:
        unit.force(moduli)
        want = exact_sums.matmul(a, b, **options)
        for x, y in itertools.product(products.layouts(a), products.layouts(b)):
            assert_same_bits(unit.matmul(x, y, **options), want)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("size", "memory"),
    [
        ((101, 301, 137), 0),
        ((290, 65, 70), 1),
        ((70, 1100, 45), 1),
        ((33, 4200, 40), 0),
        ((9, 3, 16500), 0),
        ((1100, 1030, 9), 1),
    ],
)
def test_edges_of_blocks_panels_and_spans(unit, size, memory, count):
    a, b, bias, want = tiles.integer_product(*size)
    a, b, want, bias = (
        a.float(),
        b.float(),
        (want - bias + bias.float().long()).float(),
        bias.float(),
    )
    unit.force(8, memory)
    with threads(count):
        for x, y in tiles.transposes(a, b)[count // 2 :: 2]:
            assert_same_bits(unit.matmul(x, y, bias=bias), want)
            assert (unit.share, unit.undecided) == (1, 0)


def test_the_largest_sums_of_bytes(unit):
    """Scaled to 128 times an odd number, a whole block of terms has the residue -128."""
    unit.force(4)
    a = torch.full((9, 4096), 3.0)
    assert (unit.matmul(a, a.T) == 9 * 4096).all()
    assert (unit.matmul(a, -a.T) == -9 * 4096).all()


@pytest.mark.parametrize("batches", [2, 3, 7])
def test_each_matrix_of_a_batch_has_its_own_count(unit, batches):
    a, b = normal(0, batches, 10, 12, dtype=F32), normal(1, 12, 11, dtype=F32).repeat(batches, 1, 1)
    a[0], a[1, 3, 3] = a[0].round(), math.nan
    bias = normal(2, batches, 1, 11, dtype=F32)
    with threads(3):
        assert_same_bits(unit.matmul(a, b, bias=bias), exact_sums.matmul(a, b, bias=bias))
    assert unit.share == (batches - 1) / batches


def operands(name, dtype):
    a, b = normal(0, 48, 400, dtype=dtype), normal(1, 400, 70, dtype=dtype)
    if name == "outlier columns":
        a[:, ::97] *= 200
    elif name == "scales of lines":
        span = 4 if dtype == F16 else 40
        a *= 2.0 ** torch.linspace(-span, span, 48).round().to(dtype)[:, None]
        b *= 2.0 ** torch.linspace(span, -span, 70).round().to(dtype)
    elif name == "zeros":
        a[::3], b[:, 5:30], a[1::3] = 0, -0.0, a[1::3].relu()
    elif name == "mask":
        a = (a > 0).to(dtype)
    elif name == "disjoint":
        a, b = (a * 8).round().tril(), (b * 8).round().tril()
    elif name == "opposite scales":
        a[:, ::2] *= 2.0**-100
        b[1::2] *= 2.0**-100
    elif name == "cancellation":
        a[:, 200:], b[200:] = -a[:, :200], b[:200]
        a[:, 0], a[:, 200] = 2.0**-120, 0
    elif name in ("nan", "inf"):
        a[47, 399] = float(name)
    return a, b


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "name", ["plain", "outlier columns", "scales of lines", "zeros", "mask", "disjoint"]
)
def test_ordinary_operands_are_decided_by_few_moduli(unit, name, dtype):
    a, b = operands(name, dtype)
    got = unit.matmul(a, b)
    assert unit.share == 1 and unit.undecided < got.numel() / 50
    assert unit.moduli <= {F32: 11, F64: 18, BF16: 7, F16: 8}[dtype] + (name == "outlier columns")
    assert_exact(got, a, b)


def test_terms_that_are_slow_to_read_again_get_one_more_modulus(unit):
    a, b = normal(0, 32, 600, dtype=BF16), normal(1, 600, 64, dtype=BF16)
    for y, moduli in (b.T.contiguous().T, 6), (b, 7):
        unit.matmul(a, y)
        assert unit.moduli == moduli


@pytest.mark.parametrize("dtype", [F32, F64, BF16], ids=str)
@pytest.mark.parametrize("name", ["opposite scales", "cancellation", "nan", "inf"])
def test_operands_that_would_not_pay_are_left_to_doubles(unit, name, dtype):
    a, b = operands(name, dtype)
    got = unit.matmul(a, b)
    assert unit.share == 0 and (unit.moduli == 0 or name in ("nan", "inf"))
    assert_exact(got, a, b)


@pytest.mark.parametrize("length", [20, 1100])
def test_only_the_panel_with_an_infinity_is_left_to_doubles(unit, length):
    a, b = normal(0, 9, length, dtype=F32), normal(1, length, 200, dtype=F32)
    b[-1, 199] = math.inf
    unit.force(memory=1)
    assert_exact(unit.matmul(a, b), a, b)
    assert 0.5 < unit.share < 1


def test_the_tier_gives_up_on_what_the_sample_cannot_see(unit):
    """The bias cancels all that the tier can resolve."""
    a, b = normal(0, 70, 300, dtype=F32), normal(1, 300, 260, dtype=F32)
    a[:, 0], b[0] = a[:, 0] * 2.0**-30, b[0] * 2.0**-30
    options = {"bias": sums.matmul(a, b, dtype=F64), "beta": -1.0}
    unit.force(memory=1)
    got = unit.matmul(a, b, **options)
    assert unit.moduli > 0 and unit.share == 0
    assert_exact(got, a, b, **options)


@pytest.mark.parametrize(
    ("size", "pays"),
    [((256, 576, 512), True), ((16, 576, 512), False), ((512, 32, 512), False), ((64,) * 3, False)],
)
def test_only_large_products_are_taken(unit, size, pays):
    cpu.native.use_matrix_unit("model", False)
    rows, length, columns = size
    with threads(1):
        unit.matmul(normal(0, rows, length, dtype=BF16), normal(1, length, columns, dtype=BF16))
    assert unit.share == pays


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_layers_and_their_gradients(on, monkeypatch, dtype):
    layers = [
        (F.linear, (2, 9, 20), (17, 20), (17,)),
        (torch.bmm, (2, 12, 10), (2, 10, 14)),
        (functools.partial(F.conv2d, padding=1), (2, 3, 5, 18), (10, 3, 3, 3), (10,)),
        (functools.partial(F.scaled_dot_product_attention, is_causal=True), *[(1, 2, 12, 16)] * 3),
    ]

    def run(name, layer, *shapes):
        monkeypatch.setenv("SAMEBITS_KERNELS", name)
        cpu.select()
        assert samebits.info()["kernels"] == name
        with samebits.stock():
            inputs = [normal(i, *x, dtype=dtype).requires_grad_() for i, x in enumerate(shapes)]
        cpu.native.take_residue_counts()
        y = layer(*inputs)
        forward = cpu.native.take_residue_counts()[0]
        gradients = torch.autograd.grad(y, inputs, y.detach().flip(-1))
        return [y.detach(), *gradients], min(forward, cpu.native.take_residue_counts()[0])

    try:
        for layer in layers:
            (want, none), (got, taken) = run("baseline", *layer), run("amx-model", *layer)
            assert none == 0 < taken
            for x, y in zip(got, want, strict=True):
                assert_same_bits(x, y)
    finally:
        monkeypatch.undo()
        cpu.select()


@pytest.mark.parametrize(("dtype", "to"), bounds.DTYPES, ids=str)
def test_results_next_to_a_boundary(unit, dtype, to):
    for moduli in (5, 11, 14, 20):
        unit.force(moduli)
        for a, column, want, options in bounds.products(dtype, to):
            b = column[:, None].repeat(1, 33)
            got = sums.dot(a[:, :, None], b, [1], dtype=to, **options)
            assert_same_bits(got, want[:, None].expand(-1, 33))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_windows_with_absent_terms_and_a_divisor(unit, dtype):
    """An infinite weight meets the padding, which is absent and so gives no NaN."""
    present = F.pad(torch.ones(20, dtype=torch.bool), (2, 2)).unfold(0, 5, 1)[:, :, None]
    windows = F.pad(normal(0, 20, dtype=dtype), (2, 2)).unfold(0, 5, 1)[:, :, None]
    weights = normal(1, 5, 17, dtype=dtype)
    unit.force(12)
    for weight, taken in (1.0, 20 * 17), (math.inf, 0):
        weights[0, 3] = weight
        cpu.native.take_residue_counts()
        got = sums.dot(windows, weights, [1], divisor=7, present=present)
        assert cpu.native.take_residue_counts()[0] == taken
        for i, kept in enumerate(present[:, :, 0]):
            want = exact_sums.dot(windows[i][kept], weights[kept], [0], divisor=7)
            assert_same_bits(got[i], want)


def assert_both_ways(unit, row, column, dtype=F32):
    a, b = (torch.tensor([x] * 32, dtype=dtype) for x in (row, column))
    want = exact_sums.dot(a[0], b[0], [0]).expand(32, 32)
    assert_same_bits(unit.matmul(a, b.T), want)
    assert_same_bits(unit.matmul(b, a.T), want)
    assert unit.share == 1


@pytest.mark.parametrize(("length", "zeros"), [(1, 0), (64, 0), (60, 4200)])
def test_all_that_is_dropped_points_one_way(unit, length, zeros):
    """Hölder's bounds are both attained, and what is dropped carries the sum past a boundary."""
    unit.force(8)  # which scales a norm of 1 by 2^31
    small = 0.49 * 2.0**-31
    for eighths in (1, 7):
        row = [1.0, 2.0**-24, -round(length * 0.49 * eighths / 8 - 0.5) * 2.0**-31]
        end = [0.0] * zeros  # which takes another block of terms
        assert_both_ways(unit, row + [small] * length + end, [1.0] * (length + 3) + end)


def test_what_scaling_down_loses_to_underflow(unit):
    unit.force(8)
    assert_both_ways(unit, [2.0**100, 2.0**76, 2.0**-140], [1.0, 1.0, 1.0])


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_parallel_lines_of_every_norm_stay_within_the_moduli(unit, dtype):
    """One element holds the whole norm, which is also the hardest to reduce."""
    a = torch.zeros(40, 2, dtype=dtype)
    a[:, 0] = 2 ** (torch.arange(40, dtype=F64) / 40) * (-1) ** torch.arange(40)
    want = (a[:, :1] * a[:, 0]) + 0
    for moduli in range(4, 21):
        unit.force(moduli)
        assert_same_bits(unit.matmul(a, a.T), want)


@pytest.mark.parametrize("exponent", [-1060, -530, -300, 299, 505])
def test_float64_at_the_ends_of_the_range(unit, exponent):
    unit.force(20)
    a = oracle.data(0, 9, 8, dtype=F64, exp=2, spread=2) * 2.0**exponent
    for b in a.T, oracle.data(1, 8, 9, dtype=F64):
        assert_same_bits(unit.matmul(a, b), exact_sums.matmul(a, b))
