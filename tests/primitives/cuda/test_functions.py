"""The elementary functions on the device's kernels are correctly rounded."""

import math

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives import expression as e
from samebits.primitives.cuda.formulas import mpfr_queue, stages
from support.cuda.cuda_formulas import FORMS, compare, force, on_cpu, on_device
from support.inputs.hard_cases import BEYOND_THE_SWEEP, hard_cases
from support.oracles.function_oracle import BINARY, NATIVE, UNARY, arguments, reference
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits, data

pytestmark = pytest.mark.usefixtures("host_driver")
NEAR_TIE = torch.tensor([2.0**-53], dtype=F64)
"""Its exponential is 2^-107 above a tie."""


def named(name):
    steps = {"sqrt": e.sqrt, "reciprocal": lambda x: 1 / x}
    return steps.get(name, lambda *values: e.function(name, *values))


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_every_dtype(name):
    for source, dtype in [*zip(FLOATS, FLOATS, strict=True), (F32, BF16), (F64, F16)]:
        tensors = arguments(name, source, 3)
        got = on_device(named(name), *tensors, dtype=dtype, wide=source is F64)
        assert_same_bits(got, reference(name, *tensors, dtype=dtype))


@pytest.mark.cuda_host
@pytest.mark.parametrize(
    ("first", "dtype"),
    [*((i, F32) for i in range(0, 37, 4)), (0, F64), (32, F64), (24, F16)],
    ids=str,
)
def test_compiled_functions(first, dtype, monkeypatch):
    force(monkeypatch, "compiled")
    names = (UNARY + BINARY)[first : first + 4]
    x, y = (column[:880] for column in arguments("pow", dtype, 50))
    compare(lambda x, y: tuple(named(f)(x, y) if f in BINARY else named(f)(x) for f in names), x, y)


@pytest.mark.cuda_host
@pytest.mark.parametrize("name", NATIVE)
def test_every_16_bit_input(name):
    for dtype in (BF16, F16):
        compare(named(name), torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype))


@pytest.mark.cuda_host
@pytest.mark.parametrize("name", NATIVE)
def test_float32_inputs_from_every_binade(name):
    compare(named(name), torch.arange(-(2**31), 2**31, 16411).int().view(F32))


@pytest.mark.cuda_host
@pytest.mark.parametrize(("name", "dtype"), BEYOND_THE_SWEEP, ids=str)
def test_hard_cases(name, dtype):
    columns, want, _ = hard_cases(name, dtype, 140 if name in BINARY else 70)
    assert_same_bits(on_device(named(name), *columns), want)


@pytest.mark.parametrize("form", FORMS)
def test_answers_from_mpfr_reach_later_steps_and_in_place_results(form, monkeypatch, host_driver):
    force(monkeypatch, form)
    monkeypatch.setattr(mpfr_queue, "_FIRST_ROOM", 2)
    x = torch.cat([NEAR_TIE, data(0, 31, dtype=F64)]).repeat(2).view(4, 16)

    def formula(x):
        root = e.function("cbrt", e.exp(x) - 1)
        return e.function("j0", root + e.row_sum(root)) + root

    want = on_cpu(formula, x, dim=1)
    on_device(formula, x, dim=1)  # a compiled form has its self-test first
    host_driver.launches.clear()
    assert on_device(formula, x, dim=1, out=x) is x
    assert_same_bits(x, want)
    assert 2 < len(host_driver.launches) < 10


@pytest.mark.parametrize("form", FORMS)
def test_rsqrt_beside_a_tie_needs_no_mpfr(form, monkeypatch):
    force(monkeypatch, form)
    steps = torch.arange(-40, 40, dtype=F64)
    x = torch.cat([(1 + steps * 2.0**-53) * 4.0**k for k in (-511, -75, -64, 0, 12, 75, 511)])
    x = torch.cat([x, 4 * x, *(m**-2 * (1 + steps * 2.0**-53) for m in (1 + 2**-8, 1 + 2**-24))])
    x[0] = float.fromhex("0x1.a6a9cc15abccep+0")  # 2^-58 ulp below a tie; the others are above
    cpu.native.take_tier_counts()
    on_cpu(e.rsqrt, x)
    assert cpu.native.take_tier_counts()[2] > 20
    for dtype in FLOATS:
        got = on_device(e.rsqrt, x, dtype=dtype, wide=True)
        assert_same_bits(got, reference("rsqrt", x, dtype=dtype))


def test_a_repeated_question_is_answered_once(host_driver):
    x = NEAR_TIE.expand(5000)
    host_driver.launches.clear()
    assert on_device(e.exp, x).tolist() == [math.nextafter(1, 2)] * 5000
    assert len(host_driver.launches) == 2


@pytest.mark.parametrize(
    ("formula", "dtype", "waits"),
    [
        (lambda x: e.log(e.exp(x) + 1), F32, False),
        (lambda x: e.exp(x * x) * x, BF16, False),
        (e.tanh, F16, False),
        (lambda x: e.rsqrt(x + 1), BF16, False),
        (lambda x: e.function("hypot", x, x + 1), F16, False),
        (lambda x: e.sqrt(x) * e.rsqrt(x), F64, False),
        (lambda x: e.tanh(x + 1), F16, True),
        (lambda x: e.power(x, 1.5), F32, True),
        (e.exp, F64, True),
    ],
)
def test_the_host_waits_only_where_mpfr_may_be_needed(formula, dtype, waits, monkeypatch):
    calls, run = [], mpfr_queue.run_until_answered
    monkeypatch.setattr(mpfr_queue, "run_until_answered", lambda *args: calls.append(run(*args)))
    compare(formula, data(0, 9, dtype=dtype))
    assert bool(calls) == waits


def test_a_value_that_nobody_decides_stops_the_kernel(monkeypatch):
    monkeypatch.setattr(stages.Staged, "_may_need_mpfr", lambda *_: False)
    with pytest.raises(RuntimeError, match="trapped"):
        on_device(lambda x: e.exp(x) - 0.123, NEAR_TIE)
