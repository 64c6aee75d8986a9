"""The CUDA kernels of products from residues, run on the host."""

import math

import pytest
import torch

from primitives.cuda.test_sums import Device, borrowed
from primitives.residues import test_products as shared
from primitives.residues.test_products import normal, operands
from samebits.primitives import cuda, sums
from samebits.primitives.cuda import gate, runtime
from samebits.primitives.cuda.sums import calls, plan, residues
from samebits.primitives.cuda.sums.residues import Steering
from support.cuda import cuda_host
from support.oracles import exact_sums
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits

slow = pytest.mark.cuda_host
CONSUMER, SERVER = runtime.Properties(128, (8, 9), 64), runtime.Properties(132, (9, 0), 2)


class Unit(Device):
    """As the CPU's, for the tests that both share."""

    def force(self, moduli=0, memory=0):
        calls.tiers.residues = Steering(moduli, memory or Steering().memory)

    def matmul(self, a, b, **options):
        attempts, make = [], residues.Attempt
        self.tally.zero_()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(residues, "Attempt", lambda *x: attempts.append(make(*x)) or attempts[0])
            got = sums.matmul(a, b, **options)
        is_left, self.moduli = attempts[0]._memory[:16].view(torch.int64).tolist()
        self.share, self.undecided = 1 - is_left, self.tally[0].item()
        return got


@pytest.fixture
def device(host_driver, monkeypatch):
    monkeypatch.setattr(gate, "residue_obstacles", {})
    device = Unit(host_driver, monkeypatch)
    device.use(in_tiles=True)
    yield device
    device.forget_plans()


@pytest.fixture
def unit(device):
    device.force()
    return device


test_any_values_in_any_layout = borrowed(shared.test_any_values_in_any_layout, slow)
test_results_next_to_a_boundary = borrowed(shared.test_results_next_to_a_boundary, slow)
test_all_that_is_dropped = borrowed(shared.test_all_that_is_dropped_points_one_way, slow)
test_scaling_down = borrowed(shared.test_what_scaling_down_loses_to_underflow, slow)
test_parallel_lines = borrowed(
    shared.test_parallel_lines_of_every_norm_stay_within_the_moduli, slow
)
test_the_ends_of_the_range = borrowed(shared.test_float64_at_the_ends_of_the_range, slow)
test_the_largest_sums_of_bytes = borrowed(shared.test_the_largest_sums_of_bytes, slow)
test_ordinary_operands = borrowed(shared.test_ordinary_operands_are_decided_by_few_moduli, slow)


@slow
@pytest.mark.parametrize("memory", [1, 200_000, 0])
@pytest.mark.parametrize("size", [(1, 300, 37, 150), (3, 70, 33, 20)])
def test_edges_of_panels(unit, size, memory):
    batches, rows, length, columns = size
    a = (normal(0, batches, rows, length, dtype=F32) * 100).round()
    b = (normal(1, batches, length, columns, dtype=F32) * 100).round()
    unit.force(5, memory)
    for x in a, a.mT.contiguous().mT:
        assert_same_bits(unit.matmul(x, b), (a.long() @ b.long()).float())
        assert (unit.share, unit.undecided) == (1, 0)


@slow
@pytest.mark.parametrize("name", ["opposite scales", "cancellation"])
def test_operands_that_would_not_pay_are_left_to_float64(unit, name):
    a, b = operands(name, F32)
    shared.assert_exact(unit.matmul(a, b), a, b)
    assert (unit.share, unit.moduli) == (0, 0)


@slow
def test_what_the_sample_cannot_see_is_left_to_float64(unit):
    a, b = normal(0, 40, 30, dtype=F32), normal(1, 30, 40, dtype=F32)
    a[:, 0], b[0] = a[:, 0] * 2.0**-40, b[0] * 2.0**-40
    options = {"bias": exact_sums.matmul(a, b, dtype=F64), "beta": -1.0}
    shared.assert_exact(unit.matmul(a, b, **options), a, b, **options)
    assert unit.moduli > 0 == unit.share


@pytest.mark.parametrize("dtype", [F32, *(pytest.param(x, marks=slow) for x in (F64, BF16, F16))])
def test_a_few_lines_that_are_not_finite_are_settled_alone(unit, dtype):
    a, b = normal(0, 40, 35, dtype=dtype), normal(1, 35, 30, dtype=dtype)
    a[39, 3], b[5, 29] = math.inf, math.nan
    assert_same_bits(unit.matmul(a, b), exact_sums.matmul(a, b))
    assert unit.share == 1 and 69 <= unit.undecided < 90


@slow
def test_a_convolution(unit):
    image = normal(0, 2, 1, 3, 9, 9, dtype=F32).unfold(3, 3, 1).unfold(4, 3, 1)
    kernel, bias = normal(1, 5, 3, 1, 1, 3, 3, dtype=F32), normal(2, 5, 1, 1, dtype=F32)
    kernels, undecided, _ = unit.check("dot", image, kernel, [2, 5, 6], bias=bias)
    assert "multiply_residues" in kernels and undecided < 10


def panels_for(device, batches, rows, columns, length, dtype=F32):
    spans = [4 * batches * x for x in (rows * length, columns * length, rows * columns)]
    matrices = plan.Matrices(batches, rows, columns, length)
    return residues.panels(plan.Plan(((), (), dtype), [], spans, matrices=matrices), device, None)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_large_products_are_taken_in_bounded_memory_where_float64_is_slow(dtype):
    for size in (
        (1, 1024, 1024, 1024),
        (1, 4096, 4096, 4096),
        (1, 256, 50257, 768),
        (99, *[512] * 3),
    ):
        found = panels_for(CONSUMER, *size, dtype)
        batches, rows, columns, length = found.each
        assert found.most_moduli * batches * (rows + columns) * length <= 128 << 20
        assert panels_for(SERVER, *size, dtype) is None
    for size in (1, 8, 4096, 4096), (1, 4096, 4096, 64), (1, 128, 128, 2**16), (1, *[2**17] * 3):
        assert panels_for(CONSUMER, *size, dtype) is None


@pytest.mark.parametrize("is_faulty", [False, True])
@slow
def test_the_self_test_comes_first(device, monkeypatch, recwarn, is_faulty):
    monkeypatch.setattr(runtime, "properties", lambda _: CONSUMER._replace(processors=2))
    monkeypatch.setattr(residues, "_FEWEST_TERMS", 0)
    if is_faulty:  # another layout of fragments
        swap = "#define multiply_bytes(c, a, b0, b1) multiply_bytes(c, a, b1, b0)\n"
        monkeypatch.setattr(residues, "MODULE", runtime.Module(swap + residues.MODULE.source))
    a, b = normal(0, 64, 256, dtype=BF16), normal(1, 256, 64, dtype=BF16)
    device.check("matmul", a, b)
    assert ("multiply_residues" in device.check("matmul", a, b)[0]) != is_faulty
    assert ["failed its self-test" in str(x.message) for x in recwarn] == [True] * is_faulty
    assert cuda.report()["cpu"]["residues"].startswith("not used" if is_faulty else "on the device")


@slow
@pytest.mark.parametrize(("architecture", "shape"), [(75, "m8n8k16"), (89, "m16n8k32")])
def test_the_real_compiler(architecture, shape):
    compiler = pytest.importorskip("samebits.primitives.cuda.compiler")
    ptx = pytest.importorskip(f"{cuda_host.__name__}.ptx")
    with compiler.compiled(residues.MODULE.source, f"sm_{architecture}") as fetch:
        assert fetch("CUBIN").startswith(b"\x7fELF")
        text = fetch("PTX").decode()
    assert ptx.faults(text) == set() and f"mma.sync.aligned.{shape}.row.col.s32.s8.s8.s32" in text
