"""The CUDA kernels of the exact sums, run on the host against the oracle and the CPU."""

import math
import random
import struct
import types

import pytest
import torch

from primitives import test_sums_bounds as bounds
from primitives import test_sums_products as products
from primitives import test_sums_reductions as reductions
from primitives import test_sums_scan as scans
from primitives import test_sums_scatter as scatters
from primitives import test_sums_tiles as tiles
from samebits.primitives import backend, cpu, sums
from samebits.primitives.cuda import runtime
from samebits.primitives.cuda import sums as device_sums
from samebits.primitives.cuda.sums import calls, plan
from support.oracles import exact_sums
from support.oracles.exact_sums import KINDS, values
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits

slow = pytest.mark.cuda_host


class Device:
    """Chooses how calls are planned, and tells what they did."""

    def __init__(self, driver, patch):
        self.driver, self.patch = driver, patch
        self.tally = torch.zeros(2, dtype=torch.int64)
        patch.setattr(calls, "tiers", calls._Tiers(tally=self.tally.data_ptr()))
        patch.setattr(sums, "backend", types.SimpleNamespace(of=lambda x: device_sums))
        self.forget_plans()

    def forget_plans(self):
        calls.plans.clear()

    def use(self, *, processors=2, in_tiles=None):
        properties = runtime.Properties(processors, (9, 0))
        self.patch.setattr(runtime, "properties", lambda device: properties)
        if in_tiles is not None:
            self.patch.setattr(plan, "FEWEST_IN_TILE", 2 if in_tiles else math.inf)
            self.forget_plans()

    def check(self, name, *args, **options):
        """Compares a call with the CPU's. Returns its kernels, and its counts in tiers 2 and 3."""
        self.driver.launches.clear()
        self.tally.zero_()
        got = getattr(sums, name)(*args, **options)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sums, "backend", backend)
            want = getattr(sums, name)(*args, **options)
        assert_same_bits(got, want)
        assert got.stride() == want.stride()
        return list(self.driver.launches), *self.tally.tolist()


@pytest.fixture
def device(host_driver, monkeypatch):
    device = Device(host_driver, monkeypatch)
    yield device
    device.forget_plans()


@pytest.fixture(params=[False, True], ids=["general", "tiles"])
def kernels(request, device):
    device.use(in_tiles=request.param)


@pytest.fixture(params=[1, 2, 3], ids="tier{}".format)
def tier(request, device):
    calls.tiers.first = request.param
    return request.param


def borrowed(test, *marks):
    """A test of the CPU's kernels, for the fixtures of this module."""
    copy = types.FunctionType(test.__code__, test.__globals__, test.__name__)
    copy.pytestmark = [*getattr(test, "pytestmark", [])]
    for mark in (pytest.mark.usefixtures("device"), *marks):
        copy = mark(copy)
    return copy


either_kernel = pytest.mark.usefixtures("kernels")

test_steered_reductions = borrowed(bounds.test_reductions, slow)
test_steered_scans_and_scatters = borrowed(bounds.test_scans_and_scatters, slow)
test_steered_products = borrowed(bounds.test_products_with_every_finish, either_kernel, slow)
test_the_worst_case_of_tier_one = borrowed(bounds.test_the_worst_case_of_tier_one, slow)
test_the_worst_case_of_tier_two = borrowed(bounds.test_the_worst_case_of_tier_two_in_tiles)
test_the_low_word_of_a_long_sum = borrowed(bounds.test_the_low_word_of_a_long_sum, slow)
test_underflow = borrowed(bounds.test_words_of_products_that_underflow, either_kernel, slow)
test_a_quotient_is_not_rounded_twice = borrowed(bounds.test_a_quotient_is_not_rounded_twice)

test_reductions = borrowed(reductions.test_reductions_are_exact_in_any_layout, slow)
test_long_sums_that_cancel = borrowed(reductions.test_long_sums_that_cancel, slow)
test_the_ends_of_the_range = borrowed(reductions.test_zeros_and_the_ends_of_the_range)
test_a_root_on_a_tie = borrowed(reductions.test_a_root_on_a_tie_goes_to_even)
test_degenerate_variances = borrowed(reductions.test_variance_without_freedom_or_spread)
test_shapes_of_reductions = borrowed(reductions.test_shapes)
test_bad_reductions = borrowed(reductions.test_bad_input)

test_dot_of_rows = borrowed(products.test_dot_of_rows)
test_the_bias_in_the_bound = borrowed(products.test_the_bias_is_part_of_the_bound, either_kernel)
test_batches_broadcast = borrowed(products.test_batches_broadcast)
test_convolution = borrowed(
    products.test_convolution_over_windows_leaves_padding_out, either_kernel, slow
)
test_absent_keys = borrowed(products.test_absent_keys_may_hold_anything, either_kernel)
test_out_takes_any_strides = borrowed(products.test_out_takes_any_strides)
test_bad_products = borrowed(products.test_bad_input_raises_before_anything_is_written)
test_exact_sums = borrowed(tiles.test_a_sum_is_called_exact_only_if_its_last_bit_fits)
test_exact_low_words = borrowed(tiles.test_a_low_word_is_called_exact_only_if_its_last_bit_fits)
test_float64_next_to_a_tie = borrowed(tiles.test_float64_next_to_a_tie, slow)
test_float64_residuals = borrowed(tiles.test_float64_residuals, slow)
test_unbounded_factors = borrowed(tiles.test_lines_with_many_factors_that_are_not_finite, slow)

test_scans = borrowed(scans.test_every_partial_sum_is_exact, slow)
test_shapes_of_scans = borrowed(scans.test_shapes_and_bad_input)

test_scatters = borrowed(scatters.test_scatter_is_exact_in_any_layout, slow)
test_unnamed_slices = borrowed(scatters.test_slices_that_no_index_names_keep_their_bits)
test_a_scatter_without_dimensions = borrowed(scatters.test_a_tensor_without_dimensions)


@pytest.mark.parametrize(("error", "change"), scatters.test_bad_input.pytestmark[0].args[1])
def test_bad_scatters(device, error, change):
    """Only the device sees the values of the indices."""
    if error is IndexError and "dim" not in change:
        error = RuntimeError
    scatters.test_bad_input(error, change)


@pytest.mark.parametrize("processors", [2, pytest.param(132, marks=slow)])
def test_the_trials_agree_with_the_cpu_and_reach_every_tier(device, processors):
    device.use(processors=processors)
    tallies, launches = {}, {}
    for name, args in device_sums.trials():
        device.driver.launches.clear()
        device.tally.zero_()
        assert_same_bits(getattr(device_sums, name)(*args), getattr(cpu.native, name)(*args))
        tallies[name] = tallies.get(name, 0) + device.tally[1].item()
        launches.setdefault(name, set()).add(len(device.driver.launches))
    assert set(tallies) == set(device_sums.__all__) - {"trials"}
    assert all(tallies.values())
    assert all(len(counts) > 1 for counts in launches.values())
    assert launches["matmul"] == {1, 2, 4}


def test_the_trials_leave_the_generator_alone():
    before = torch.get_rng_state()
    device_sums.self_test._trials.__wrapped__()
    assert torch.equal(torch.get_rng_state(), before)


def random_view(rng, kind, sizes, dtype):
    """A tensor of these sizes, with its dimensions in any order in memory, and gaps."""
    order = rng.sample(range(len(sizes)), len(sizes))
    step = rng.choice([1, 1, 2])
    pool = values(kind, rng.randrange(4), 211, dtype=dtype)
    picks = torch.Generator().manual_seed(rng.randrange(1000))
    x = pool[torch.randint(211, (*(sizes[d] for d in order), step), generator=picks)][..., 0]
    return x.permute([order.index(d) for d in range(len(sizes))])


def random_sizes(rng, most):
    while True:
        sizes = [rng.choice([0, *[1, 2, 3, 7, 17, 33, 130, 600, 5000] * 4]) for _ in range(4)]
        sizes = sizes[: rng.randrange(5)]
        if math.prod(max(size, 1) for size in sizes) <= most:
            return sizes


def random_call(rng, device):
    kind = rng.choice([*KINDS, "plain", "plain"])
    dtype = rng.choice([*FLOATS, F32, F32])

    def view(sizes):
        return random_view(rng, kind, sizes, rng.choice([*[dtype] * 12, *FLOATS]))

    def some_of(sizes):
        return [rng.choice([size, size, 1]) for size in sizes]

    def integers(limit, count):
        return torch.tensor([rng.randrange(limit) for _ in range(2 * count)]).long()[::2]

    sizes = random_sizes(rng, 40_000)
    dims = [d for d in range(len(sizes)) if rng.random() < 0.5]
    dim = rng.randrange(max(len(sizes), 1))
    options = {"dtype": rng.choice([None, None, None, *FLOATS])}
    scales = {
        "alpha": rng.choice([1.0, 1.0, -0.3, 0.0, 1e300]),
        "beta": rng.choice([1.0, 0.0, 3.3]),
    }
    name = rng.choice(["total", "norm", "variance", "running_total", "scatter", "dot", "dot"])
    if name == "total":
        device.check(name, view(sizes), dims, divisor=rng.choice([1, 7]), **options)
    elif name == "norm":
        device.check(name, view(sizes), dims, rng.choice([1, 2]), keepdim=True, **options)
    elif name == "variance":
        device.check(name, view(sizes), dims, 1, root=rng.random() < 0.5, **options)
    elif name == "running_total":
        device.check(name, view([min(size, 600) for size in sizes]), dim, **options)
    elif name == "dot":
        a, b = view(some_of(sizes)), view(some_of(sizes))
        joint = torch.broadcast_shapes(a.shape, b.shape)
        if rng.random() < 0.5:
            options["bias"] = view(some_of([n for d, n in enumerate(joint) if d not in dims]))
        if rng.random() < 0.3:
            options["present"] = a != 0
        device.check(name, a, b, dims, divisor=rng.choice([1, 1, 3]), **scales, **options)
    elif sizes and sizes[dim]:
        slices, entries = rng.choice([1, 2, 9]), sizes[dim]
        base = view([slices if d == dim else size for d, size in enumerate(sizes)])
        extras = {
            "rows": integers(entries, entries),
            "weights": view([entries]),
            "divisor": integers(5, slices) + 1,
            "alpha": scales["alpha"],
        }
        options |= {key: value for key, value in extras.items() if rng.random() < 0.4}
        device.check("scatter_total", base, dim, integers(slices, entries), view(sizes), **options)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 13))])
def test_random_calls(device, seed):
    rng = random.Random(seed)
    device.use(processors=[132, 2][seed % 2], in_tiles=True if seed % 4 == 3 else None)
    for _ in range(60):
        random_call(rng, device)


@slow
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_matmul_against_the_oracle(device, tier, kind, dtype):
    for number, (a, b, options, want) in enumerate(products.cases(kind, dtype)):
        device.use(in_tiles=(number + tier) % 3 != 0)
        x, y = tiles.transposes(a, b)[(number + tier) % 4]
        assert_same_bits(sums.matmul(x, y, **options), want)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize(("processors", "length"), [(2, 40), (132, 700)])
def test_errors_in_tiles_that_all_point_one_way(device, dtype, processors, length):
    """Each addition in tier 1 loses almost half a unit, and the result is next to a boundary."""
    device.use(processors=processors)
    row = torch.tensor([1.0] + [2.0**-26.5 * 0.999] * length, dtype=dtype).tolist()
    column = row + [2.0**-12 if dtype == F32 else 2.0**-26] * bounds.SPARE
    a, want = bounds.steer([row] * 2, lambda x: exact_sums.sum_of_products(x, column), dtype, dtype)
    got = sums.matmul(a.repeat(9, 1), torch.tensor(column, dtype=dtype)[:, None].repeat(1, 17))
    assert_same_bits(got, want.repeat(9)[:, None].expand(18, 17))


def test_the_worst_case_of_a_stage_in_tier_two(device):
    """Sigma is 16. Each term goes whole into the low word, which loses almost half a unit of it."""
    stage = [2.0**-25 * (0.875 + lost * 2.0**-53) for lost in [0] * 4 + [3] * 5 + [7] * 7]
    first = [1.0] + [0.0] * 15
    bounds.assert_steered_products(first + stage * 7, first + [2.0**-24] * 112, F64)


@slow
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("size", "processors"),
    [((131, 17, 67), 2), ((65, 290, 129), 1), ((9, 530, 140), 132), ((257, 1, 64), 2)],
)
def test_edges_of_tiles_blocks_and_parts(device, dtype, size, processors):
    rng, (m, k, n) = random.Random(0), size
    device.use(processors=processors)
    a, b, bias = (random_view(rng, "plain", sizes, dtype) for sizes in ([m, k], [k, n], [m, n]))
    for x, y in tiles.transposes(a.contiguous(), b.contiguous()):
        assert device.check("matmul", x, y, bias=bias)[0][0] == "matmul"


@slow
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("length", [500, 4100])
def test_products_whose_terms_are_shared_among_blocks(device, kind, dtype, length):
    rng = random.Random(0)
    a, b = random_view(rng, kind, [18, length], dtype), random_view(rng, kind, [length, 17], dtype)
    if kind == "special":  # few enough to leave some results finite, and some infinite
        a[:, 20:-20], b[20:-20] = 1.5, -0.25
    bias = torch.tensor([-math.inf, *[0.5] * 16], dtype=dtype)
    device.use(processors=4)
    launches, _, _ = device.check("matmul", a, b, bias=bias, present=a != 0)
    assert len(launches) == (2 if length == 500 else 4)


@slow
@pytest.mark.parametrize("dtype", [F32, F64, BF16, F16], ids=str)
@pytest.mark.parametrize(
    "name", ["plain", "orthogonal", "mask", "identity", "disjoint", "infinite", "nan"]
)
def test_hard_but_ordinary_products_stay_in_their_tiles(device, name, dtype):
    a, b = tiles.hard_product(name, dtype)
    device.use(processors=1)
    launches, alone, exactly = device.check("matmul", *(torch.stack([x, x]) for x in (a, b)))
    assert launches == ["matmul"]
    if dtype != F64 or name not in ("orthogonal", "disjoint", "infinite"):
        assert alone <= 2 * 32
    assert exactly == 0 or (dtype, name) == (F64, "orthogonal")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ties_zeros_and_infinities_in_long_sums_need_no_second_look(device, dtype):
    x = values("plain", 0, 1000, dtype=dtype).repeat(10)
    infinite = torch.cat([x, x, torch.tensor([math.inf], dtype=dtype)])
    for terms in torch.cat([x, -x]), infinite, torch.ones(20_001, dtype=dtype):
        assert device.check("total", terms, [0]) == (["reduce", "reduce"], 0, 0)
    assert device.check("variance", x.repeat(2) + 1000, [0], 1)[1:] == (0, 0)


@pytest.mark.parametrize("processors", [2, 132])
@pytest.mark.parametrize("sizes", [[9001], [3, 4200], [300, 9]], ids=str)
@pytest.mark.parametrize("kind", ["plain", pytest.param("special", marks=slow)])
def test_scans_of_lines_that_are_cut_into_parts(device, processors, sizes, kind):
    device.use(processors=processors)
    for dtype in F32, F64:
        x = random_view(random.Random(0), kind, sizes, dtype)
        assert device.check("running_total", x, sizes.index(max(sizes)))[0] == ["reduce", "scan"]


def test_offsets_beyond_32_bits(device):
    """Pages that are never touched cost nothing."""
    try:
        memory = torch.empty((1 << 32) + 64, dtype=BF16)
    except RuntimeError:
        pytest.skip("the system does not lend 8 GiB of address space")
    x = memory.as_strided((17, 20), (1 << 28, 1))
    x.copy_(values("plain", 0, 17, 20, dtype=BF16))
    for view in x, x.T:
        assert_same_bits(sums.total(view, [0]), exact_sums.total(view, [0]))
        assert_same_bits(sums.matmul(view, view.T), exact_sums.matmul(view, view.T))
        device.check("running_total", view, 0)


def test_more_axes_than_a_kernel_takes(device):
    x = torch.ones(2 * plan.MOST_AXES + 2).as_strided([2] * 21, [1] * 21)
    assert device_sums.total(x, [0], False, None, 1) is runtime.NO_KERNEL
    assert device_sums.running_total(x, 0, None) is runtime.NO_KERNEL


FRAGMENTS = runtime.Module("""
#include "cuda/thread.h"
using namespace samebits;
struct Matrices { const double (*a)[4], (*b)[8]; double (*c)[8]; };

SB_KERNEL(multiply, Matrices, p) {
  const int g = thread_index() / 4, t = thread_index() % 4;
  double c[4];
  for (int i = 0; i < 4; ++i) c[i] = p.c[g + i / 2 * 8][2 * t + i % 2];
  multiply_by_shuffles(c, p.a[g][t], p.a[g + 8][t], p.b[t][g]);
  for (int i = 0; i < 4; ++i) p.c[g + i / 2 * 8][2 * t + i % 2] = c[i];
}
""")


def test_fragments_without_tensor_cores(host_driver):
    numbers = torch.Generator().manual_seed(0)
    a, b, c = (torch.randint(999, x, generator=numbers) for x in [(16, 4), (4, 8), (16, 8)])
    doubles = a.double(), b.double(), c.double()
    FRAGMENTS.launch(
        "multiply", a.device, 1, 32, struct.pack("3P", *(x.data_ptr() for x in doubles))
    )
    assert doubles[2].tolist() == (a @ b + c).tolist()


@slow
def test_the_product_without_tensor_cores_stays_small():
    """With 4096 shuffles in its inner loop, the assembler takes minutes."""
    pytest.importorskip("cuda.bindings", reason="the extra samebits[cuda] is not installed")
    from samebits.primitives.cuda import compiler
    from support.cuda.cuda_host import ptx

    text = compiler.compile_for(plan.MODULES["matmul"].source, "compute_75").decode()
    assert ptx.faults(text) == set()
    assert "mma.sync" not in text
    assert text.count("shfl.sync") < 1000
