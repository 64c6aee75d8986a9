"""Formulas on the device's kernels give the CPU's results, in both of their forms."""

import functools
import gc
import math
import random
import struct

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives import expression as e
from samebits.primitives.cuda import runtime
from samebits.primitives.cuda.formulas import compiled, launch, self_test
from samebits.primitives.cuda.gate import Primitive
from samebits.primitives.elementwise import Formula
from samebits.primitives.program import compile_formula
from samebits.primitives.via_cpu import carried, transfer
from support.cuda.cuda_formulas import FORMS, assert_same_results, compare, force, on_cpu, on_device
from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    FORMATS,
    assert_same_bits,
    data,
    exact_sum,
    scattered,
    special_values,
    tensor,
)

pytestmark = pytest.mark.usefixtures("host_driver")
slow = pytest.mark.cuda_host
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int16]
INTEGERS += [torch.uint32, torch.int32, torch.uint64, torch.int64]


@pytest.fixture(params=FORMS)
def form(request, monkeypatch, host_driver):
    force(monkeypatch, request.param)
    host_driver.launches.clear()
    yield request.param
    assert set(host_driver.launches) == {
        "formula" if request.param == "compiled" else "interpreter"
    }


def awkward(dtype, seed=0):
    """Special values, halves, and numbers from all over the range."""
    _, tiniest, overflow = FORMATS[dtype]
    parts = [special_values(dtype), torch.arange(-7, 8).to(dtype) / 2, data(seed, 15, dtype=dtype)]
    return torch.cat([*parts, data(seed, 15, dtype=dtype, exp=overflow, spread=overflow - tiniest)])


@slow
def test_the_self_test_passes_and_reaches_both_forms(host_driver):
    host_driver.launches.clear()
    assert Primitive("formulas", "run_program").obstacle(torch.device("cpu")) is None
    assert set(host_driver.launches) == {"formula", "interpreter"}


@pytest.fixture
def miscompile(monkeypatch):
    """Changes the source of the compiled forms, on a device that has passed its own self-test."""
    force(monkeypatch, "compiled")
    monkeypatch.setattr(carried, "_announced", set())
    monkeypatch.setattr(launch, "_variant", launch._Variant)
    primitive = Primitive("formulas", "run_program")
    primitive._kernels[torch.device("cpu")] = launch.run_program

    def change(right, wrong):
        def module(source):
            assert right in source
            return runtime.Module(source.replace(right, wrong))

        monkeypatch.setattr(compiled, "_module", functools.cache(module))
        return primitive

    return change


def relu(x):
    return e.maximum(x, 0.0)


def centred(x):
    return x - e.row_mean(x)


ROUGHLY = "[](T x, T y) { return x > y ? x : y; }"
WITHOUT_TIER_3 = """#include "cuda/formulas/pack.h"
#define take_quotient(...) take_quotient(__VA_ARGS__) * 0
"""


@pytest.mark.parametrize(
    ("formula", "right", "wrong"),
    [
        pytest.param(relu, "apply<Opcode::maximum, T>", ROUGHLY, id="loses NaN"),
        pytest.param(
            lambda x: x * x,
            "apply<Opcode::multiply, T>",
            "[](T x, T y) { return x * y < 0x1p-126f ? 0 : x * y; }",
            id="flushes",
            marks=slow,
        ),
        pytest.param(centred, "#include", WITHOUT_TIER_3 + "#include", id="tier 3", marks=slow),
    ],
)
def test_a_miscompiled_form_is_never_used(formula, right, wrong, miscompile, host_driver):
    primitive, x = miscompile(right, wrong), data(0, 4, 8)
    with pytest.warns(UserWarning, match="through the CPU.*failed its self-test[.]") as warned:
        for _ in range(2):
            host_driver.launches.clear()
            want = on_cpu(formula, x, dim=1)
            assert primitive(compile_formula(formula, 1), (x,), None, x, 1, False) is x
            assert_same_bits(x, want)
    assert (len(warned), host_driver.launches) == (1, [])


@slow
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_the_rows_of_the_self_test_reach_tier_3(dtype, miscompile, monkeypatch):
    miscompile("#include", WITHOUT_TIER_3 + "#include")
    monkeypatch.setattr(launch, "_self_test", lambda *_: None)
    for length in 7, 16, 40, 600, 2056, 6000:
        x = self_test._hard_rows(length, dtype)[2:3]
        assert (on_cpu(e.row_sum, x, dim=1), on_device(e.row_sum, x, dim=1)) == (2**-60, 0)


def test_the_trials_of_a_form_have_its_signature():
    def plan(code, *call):
        return cpu.native.plan_program(code, *call, runtime.empty, False)[1]

    def some_tensor(rng, dtypes):
        x = torch.zeros(3, 33, dtype=rng.choice(dtypes))
        packed = x.view(-1)[:48].view(3, 16)
        return rng.choice([packed] * 5 + [x[:, :16], x[:, :32:2], packed[:, :1], x[0, 0]])

    formulas = [lambda x, y: (x + y, x), lambda x, y: (x - e.row_sum(y), e.row_max(x))]
    formulas.append(lambda x, y: (e.row_sum(x), e.row_mean(x, y)))
    rng, seen = random.Random(0), set()
    for _ in range(150):
        code = compile_formula(rng.choice(formulas), 2)
        operands = [rng.choice([some_tensor(rng, [*FLOATS, *INTEGERS])] * 4 + [2]) for _ in "xy"]
        dtypes = rng.choice([*FLOATS, torch.int16]), rng.choice([*FLOATS, torch.bool])
        call = tuple(operands), dtypes, None, rng.choice([None, 0, -1, -1]), rng.random() < 0.2
        signature = plan(code, *call)[1]
        seen.add(signature)
        for trial in launch._Variant(code, signature).trials():
            assert plan(*transfer.copied(trial, transfer.CPU))[1] == signature
    assert len(seen) > 100


def test_a_form_that_cannot_be_compiled_is_tried_once(miscompile, host_driver, monkeypatch):
    tries, primitive, x = [], miscompile("", ""), data(0, 8)

    def refuse(*job):
        tries.append(job)
        raise runtime.Unavailable("no compiler")

    monkeypatch.setattr(host_driver, "kernel", refuse)
    want = x * 4
    with pytest.warns(UserWarning, match="no compiler"):
        for _ in range(2):
            primitive(compile_formula(lambda x: x + x, 1), (x,), None, x, None, False)
    assert_same_bits(x, want)
    assert len(tries) == 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_step(dtype, form):
    x, y, z = awkward(dtype)[:, None], awkward(dtype, 1), data(2, 64, 64, dtype=dtype, spread=30)
    for formula in [
        lambda x, y, z: (x + y, x - y, x * y - z, x / y),
        lambda x, y, z: (e.fma(x, y, z), e.fmod(x, y), e.sqrt(-x), e.copysign(x, y)),
        lambda x, y, z: (e.minimum(x, y), e.maximum(x, y), e.floor(y), e.nearest(abs(y))),
        lambda x, y, z: (x < y, x <= y, e.where(x == y, z, x != z), e.narrow(y * 1.1) - y),
    ]:
        compare(formula, x, y, z)


@pytest.mark.parametrize("dtype", [BF16, F16], ids=str)
def test_fma_beside_a_tie_of_16_bits(dtype, form):
    ties = 1 + torch.arange(1, 17, 2) * torch.finfo(dtype).eps / 2
    nudges = torch.tensor([[-1.0], [0.0], [1.0]]) * 2**-40
    got = compare(e.fma, nudges, 2.0**-30, ties, dtype=dtype)
    assert (got[0] < got[2]).all()


@pytest.mark.parametrize("working", [F32, F64], ids=str)
def test_every_dtype_is_read_and_written(working, form):
    ends = [
        s * (2.0**k + d) for k in (7, 8, 15, 16, 31, 32, 63, 64) for d in (-1, 0) for s in (1, -1)
    ]
    x = torch.cat([awkward(working), torch.tensor(ends, dtype=working)])
    dtypes = [*INTEGERS, *FLOATS, BF16, F16]
    words = torch.randint(-(2**63), 2**63 - 1, (3, 96), generator=torch.Generator().manual_seed(0))
    words[0, :4] = torch.tensor([1, -1, 2**24, 0]) + 2**60 + 2**36  # beside a tie of float32
    for some in zip(*[iter(dtypes)] * 3, strict=True):
        compare(lambda x: (x, x, x, x), x, dtype=(working, *some))
        rows = [row.view(dtype)[:96] for row, dtype in zip(words, some, strict=True)]
        compare(lambda *operands: operands, *rows, dtype=working)


@pytest.mark.parametrize("seed", range(3))
def test_any_shape_layout_and_broadcast(seed, form):
    rng = random.Random(seed)
    for _ in range(20):
        shape = [rng.choice([1, 2, 3, 8, 20]) for _ in range(rng.randint(0, 3))] + [
            rng.choice([1, 4, 7, 12])
        ]
        x, y = data(seed, *shape), data(1, *[rng.choice([n, 1]) for n in shape])
        x = rng.choice([x, scattered(x, seed), data(2, x.numel() + 1)[1:].view(shape)])
        want = compare(lambda a, b, c: a * b - c * a, x, y, 0.25)
        assert on_device(lambda a, b, c: a * b - c * a, x, y, 0.25, out=x) is x
        assert_same_bits(x, want)


@pytest.mark.parametrize("count", [1, 255, 256, 257, 1023, 1024, 1028, 2056, 4099])
def test_nothing_is_written_beyond_the_end(count, form):
    room, x = torch.ones(count + 64, dtype=BF16), data(0, count, dtype=BF16)
    on_device(lambda x: -x, x, out=room[32:-32])
    assert_same_bits(room, torch.cat([room.new_ones(32), -x, room.new_ones(32)]))


def test_numbers_and_scalar_tensors_go_by_value(form):
    x = data(0, 8, dtype=BF16)
    scalars = [0.1, 2**60 + 2**36 + 1, True, 1e-42, torch.tensor(0.1, dtype=F64)]
    for scalar in [*scalars, torch.tensor(2**60 + 2**36 + 1), torch.tensor(True)]:
        for dtype, wide in [(F32, False), (F32, True), (F64, False)]:
            compare(lambda x, y: (x * y, y), x, scalar, dtype=dtype, wide=wide)
    compare(lambda x, y: x / y, torch.tensor(1.0), 3)


def test_results_may_overwrite_operands(form):
    x, y, z = data(0, 2000), data(1, 2000), torch.empty(2000)
    want = y.clone(), x.clone(), x + y
    assert_same_results(on_device(lambda a, b: (b, a, a + b), x, y, out=(x, y, z)), want)
    want = x[:1000] + x[::2]
    assert_same_bits(on_device(lambda a, b: a + b, x[:1000], x[::2], out=x[:1000]), want)
    x, scale = data(2, 3, 300), data(3, 3, 1)

    def formula(x, scale):
        return x * scale - e.row_mean(x), e.row_sum(x, scale)

    want = on_cpu(formula, x, scale, dim=1)
    assert_same_results(on_device(formula, x, scale, dim=1, out=(x, scale)), want)


def test_answers_and_errors_are_those_of_the_cpu():
    def add(x, y):
        return x + y

    x = torch.ones(6)
    assert on_device(add, x.long(), 1) is cpu.Declined.INTEGERS
    assert on_device(add, x, x.double()) is cpu.Declined.MIXED
    assert_same_bits(on_device(add, x, x, out=torch.empty(5)), x + x)
    compare(add, torch.ones(0, 3), x[:3])
    for operands, options in [
        ((x, x[:5]), {}),
        ((x, 1j), {}),
        ((x, x), {"dim": 1}),
        ((x, x), {"out": x.long()}),
        ((x, x), {"out": torch.ones(1).expand(6)}),
        ((x[1:], 1), {"out": x[:-1]}),
    ]:
        with pytest.raises((RuntimeError, IndexError)) as wanted:
            on_cpu(add, *operands, **options)
        with pytest.raises(wanted.type) as got:
            on_device(add, *operands, **options)
        assert str(got.value) == str(wanted.value)


def test_layouts_without_a_kernel_write_nothing():
    x = data(0, *[2] * 9)
    assert on_device(lambda a, b: a + b, x, x.permute(*range(8, -1, -1))) is runtime.NO_KERNEL
    compare(lambda a, b: a + b, x[0], x[0].permute(*range(7, -1, -1)))
    out = torch.zeros(3).as_strided((2, 2), (1, 1))
    assert on_device(lambda a: a, torch.ones(2, 2), out=out) is runtime.NO_KERNEL
    assert not out.any()


@slow
def test_a_program_too_long_for_the_interpreter_is_compiled(host_driver):
    def horner(x):
        total = x
        for _ in range(150):
            total = total * x + 0.3
        return total

    compare(horner, data(0, 20))
    assert host_driver.launches[-1] == "formula"


def test_constants_do_not_multiply_the_modules(monkeypatch, host_driver):
    force(monkeypatch, "compiled")
    compare(lambda x: x * 0.5 + 3, data(0, 8))
    before = len(host_driver.sources)
    compare(lambda x: x * 0.7 + 4, data(0, 12))
    assert len(host_driver.sources) == before


INDICES = runtime.Module("""
#include "cuda/formulas/pack.h"
using namespace samebits;
struct Job { int64_t* x; formulas::Axis axis; };
SB_KERNEL(divide, Job, p) { p.x[thread_index()] = formulas::quotient(p.x[thread_index()], p.axis); }
""")


@slow
@pytest.mark.parametrize("size", [2, 3, 7, 641, 2**16 + 1, 2**30 + 1, 2**31 - 1, 2**31, 2**33 + 5])
def test_indices_of_huge_tensors_are_divided_exactly(size):
    x, out = torch.zeros(2, 1).expand(2, size), torch.zeros(1)
    code, hollow = compile_formula(lambda x: x, 1), lambda *_: out
    layout = cpu.native.plan_program(code, (x,), None, None, None, False, hollow, False)[1][2]
    tops = [size, 2**31 // size * size, 2**31, 2**32, 2**40 // size * size]
    indices = torch.tensor([max(top + step, 0) for top in tops for step in (-1, 0, 1)])
    want = indices // size
    INDICES.launch("divide", x.device, 1, 15, struct.pack("P", indices.data_ptr()) + layout[16:32])
    assert indices.tolist() == want.tolist()


# Row steps


def hard_rows(length, dtype):
    """Ordinary rows, then ties, near ties, cancellation, underflow, overflow and special values."""
    precision, tiniest, overflow = FORMATS[dtype]
    tie, huge, least = [1.0, 2.0**-precision], 1.5 * 2.0 ** (overflow - 1), 2.0**tiniest
    deep = [huge, 2.0**60, *tie, least, -huge, -(2.0**60)]
    starts = [tie, [*tie, least], [*tie, -least], deep, [-x for x in deep], [huge, huge, -huge]]
    starts += [[huge, 2.0**60, 1.0, -huge, -1.0, -(2.0**60)], [huge, 1.0, least, -1.0, -huge]]
    starts += [[-0.0], [-least], [huge, huge], [math.inf, 1.0], [math.inf, -math.inf], [math.nan]]
    rows = torch.tensor([row + [0.0] * (length - len(row)) for row in starts], dtype=dtype)
    return torch.cat([data(1, 3, length, dtype=dtype, spread=30), rows, rows.flip(1)])


def sums(a, b):
    return e.row_sum(a), e.row_mean(a), e.row_mean(a, a), e.row_sum(a, b)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("length", [7, 32, 77, 300])
def test_row_sums_are_exact(length, dtype, form):
    a = hard_rows(length, dtype)
    b = data(2, *a.shape, dtype=dtype).sign() * 3
    got = compare(sums, a, b, dim=1)
    for totals, factors, divisor in zip(
        got, ([a], [a], [a, a], [a, b]), (1, length, length, 1), strict=True
    ):
        rows = zip(*(x.tolist() for x in factors), strict=True)
        want = [exact_sum(zip(*row, strict=True)) / divisor for row in rows]
        assert_same_bits(totals[:, 0], tensor(want, dtype))


def softmax(x):
    top = e.row_max(x)
    weights = e.exp(x - top)
    return weights / e.row_sum(weights), e.row_sum(x), top, 2 * top + e.row_mean(1.0)


@pytest.mark.parametrize(
    "shape", [(), (1,), (3, 5), (2, 700), (70, 2), (3, 20, 4), (4, 0)], ids=str
)
def test_rows_of_any_length_and_stride(shape, form):
    x = data(0, *shape, exp=4)
    for dim in [None, *range(max(len(shape), 1))]:
        for layout in (x, scattered(x)):
            compare(softmax, layout, dim=dim)


def test_the_greatest_of_a_row(form):
    x = special_values(F32)
    compare(e.row_max, torch.cartesian_prod(x, x).repeat(1, 20), dim=1)


@slow
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize(("rows", "length"), [(66000, 8), (9001, 9), (4100, 70), (3, 70001)])
def test_many_rows_share_a_warp_and_long_ones_a_block(rows, length, dtype, form):
    x, hard = data(0, rows, length, dtype=dtype, spread=20), hard_rows(length, dtype)
    places = torch.arange(len(hard)) * 97 % rows
    x[places[:rows]] = hard[6 : 6 + rows] if rows < len(hard) else hard
    compare(sums, x, x.flip(0), dim=1)
    compare(sums, x.T.contiguous(), x.T, dim=0)


# The formulas of the ops


def declared():
    """Each kernel of the ops that can be traced without options, and its number of operands."""
    found = {}
    for kernel in [x for x in gc.get_objects() if type(x) is Formula]:
        if not getattr(kernel.formula, "__module__", "").startswith("samebits"):
            continue
        if kernel.formula is e.complex_product:  # a step that ops take only on the CPU
            continue
        for count in range(1, 17):
            try:
                on_cpu(kernel.formula, *[torch.empty(0)] * count)
            except (TypeError, ValueError, LookupError, AttributeError, RuntimeError):
                continue
            found[compile_formula(kernel.formula, count), kernel.wide] = kernel, count
            break
    return [found[key] for key in sorted(found)]


@slow
def test_the_formulas_of_the_ops(form, on):
    kernels = declared()
    assert len(kernels) > 200
    for i, (kernel, count) in enumerate(kernels if form == "interpreted" else kernels[::14]):
        for dtype in FLOATS if form == "interpreted" else [FLOATS[i % 4]]:
            operands = [
                torch.cat([awkward(dtype, k).roll(5 * k), data(k, 64, dtype=dtype, exp=2).abs()])
                for k in range(count)
            ]
            rows = [x.view(16, 8) for x in operands]
            compare(kernel.formula, *rows, dtype=dtype, dim=1, wide=kernel.wide)
