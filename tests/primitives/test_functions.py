"""The elementary functions give the correctly rounded bits, from every tier."""

import functools
import math

import gmpy2
import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.cpu import mpfr
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import function
from support.oracles.function_oracle import (
    BINARY,
    NATIVE,
    UNARY,
    arguments,
    bulk_reference,
    precise,
    reference,
    screened,
)
from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    FORMATS,
    assert_same_bits,
    data,
    rounded,
)

INF, NAN = math.inf, math.nan


def evaluate(name, *tensors, dtype=None):
    dtype = dtype or tensors[0].dtype
    held = [t.to(F64 if t.dtype == F64 else F32) for t in torch.broadcast_tensors(*tensors)]
    result = cpu.native.evaluate_function(name, dtype, *(t.flatten().contiguous() for t in held))
    assert_same_bits(result.to(dtype).to(result.dtype), result)
    return result.to(dtype).reshape(held[0].shape)


def check(name, *tensors, dtype=None):
    """Compares with the oracle, and gives the counts of outputs that left tier 1 and tier 2."""
    cpu.native.take_tier_counts()
    assert_same_bits(evaluate(name, *tensors, dtype=dtype), reference(name, *tensors, dtype=dtype))
    return cpu.native.take_tier_counts()[1:]


@functools.cache
def sample(name, source, dtype):
    tensors = arguments(name, source, 12)
    return tensors, reference(name, *tensors, dtype=dtype)


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_every_dtype_from_every_tier(name, tier):
    for source, dtype in [*zip(FLOATS, FLOATS, strict=True), (F32, BF16), (F64, F16)]:
        tensors, want = sample(name, source, dtype)
        assert_same_bits(evaluate(name, *tensors, dtype=dtype), want)


@functools.cache
def every_input(name, dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    return x, bulk_reference(name, x.float(), dtype).to(dtype)


@pytest.mark.parametrize("name", NATIVE)
def test_every_16_bit_input_without_mpfr(name, kernels):
    for dtype in (BF16, F16):
        x, want = every_input(name, dtype)
        cpu.native.take_tier_counts()
        assert_same_bits(evaluate(name, x), want)
        assert cpu.native.take_tier_counts()[2] == 0


@pytest.mark.parametrize("name", ["exp", "log", "silu", "digamma"])
def test_a_16_bit_function_from_its_table(name, kernels):
    kernel = Formula(lambda x: function(name, x))
    for dtype in (BF16, F16):
        x, want = every_input(name, dtype)
        assert_same_bits(kernel(x), want)
        assert_same_bits(kernel(x.view(256, 256)[:, 1::3]), want.view(256, 256)[:, 1::3])
        assert_same_bits(kernel(y := x.clone()[::2], out=y), want[::2])
        assert_same_bits(kernel(x, dtype=F32), evaluate(name, x, dtype=F32))


@functools.cache
def hard_float32(name):
    x = data(1, 2**9, exp=0 if name in ("asin", "acos", "atanh", "erfinv") else 2, spread=3)
    x = x.abs() + 1 if name == "acosh" else x if name[:3] not in ("log", "rsq") else x.abs()
    x = (x.view(torch.int32)[:, None] + torch.arange(2**9, dtype=torch.int32)).view(F32).flatten()
    return x[screened(name, x, F32)[1]][:40]


@pytest.mark.parametrize("name", NATIVE)
def test_float32_arguments_next_to_a_tie(name, kernels):
    to_second, to_third = check(name, hard_float32(name))
    assert to_second > 0
    assert to_third == 0


@functools.cache
def straddling(name, dtype):
    """Two neighbouring doubles whose results round differently, found by bisection."""
    lower, upper = (1.1, 1.2) if name == "acosh" else (0.3, 0.4)
    first = rounded(precise(name, lower), dtype)
    while (middle := (lower + upper) / 2) not in (lower, upper):
        same = rounded(precise(name, middle), dtype) == first
        lower, upper = (middle, upper) if same else (lower, middle)
    return torch.tensor([lower, upper], dtype=F64)


@pytest.mark.parametrize("name", NATIVE)
def test_a_narrow_result_of_a_double_is_rounded_once(name, kernels):
    for dtype in (F32, BF16, F16):
        check(name, straddling(name, dtype), dtype=dtype)


@pytest.mark.parametrize("name", NATIVE)
def test_arguments_that_are_ties_of_the_result(name, tier):
    ties = [sign * m * 2.0**e for sign in (1, -1) for m in (257, 259) for e in (-108, -30, 0, 90)]
    check(name, torch.tensor(ties), dtype=BF16)
    check(name, torch.tensor(ties, dtype=F64), dtype=BF16)


@pytest.mark.parametrize(
    ("name", "inverse", "limit", "ulp"),
    [
        ("exp", gmpy2.log, 1, 2.0**-52),
        ("exp2", gmpy2.log2, 1, -(2.0**-53)),
        ("cos", gmpy2.acos, 1, -(2.0**-53)),
        ("cosh", gmpy2.acosh, 1, 2.0**-52),
        ("tanh", gmpy2.atanh, 1, -(2.0**-53)),
        ("sigmoid", lambda p: gmpy2.log(p / (1 - p)), 0.5, 2.0**-53),
    ],
)
def test_float64_arguments_next_to_a_tie(name, inverse, limit, ulp, kernels):
    """Where a function is flat, the inverse of a tie is an argument that nearly hits it."""
    with gmpy2.context(precision=200):
        x = [float(inverse(limit + gmpy2.mpfr(3**k // 2 + 0.5) * ulp)) for k in range(30)]
    assert 0 < check(name, torch.tensor(x, dtype=F64))[1] < len(x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_subnormal_results(dtype, kernels):
    precision, tiniest, _ = FORMATS[dtype]
    steps = torch.linspace(tiniest - 2, tiniest + precision + 1, 300, dtype=F64)
    check("exp2", steps.to(dtype))
    check("exp", (steps * math.log(2)).to(dtype))
    subnormals = (torch.arange(-40, 40, dtype=F64) * 2.0**tiniest).to(dtype)
    for name in ("silu", "gelu", "gelu_tanh", "erf", "erfinv", "sin", "expm1", "log1p"):
        assert check(name, subnormals)[1] == 0


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_powers_and_their_ties_stay_native(dtype, kernels):
    precision, tiniest, overflow = FORMATS[dtype]

    def of(*values):
        return torch.tensor(values, dtype=dtype)

    bases = of(*range(-12, 13), 0.25, 1.5, 81, 10000)[:, None]
    exponents = of(*range(-3, 36), 0.5, -0.5, 1.5, 0.25, 1.25, 8.5)
    assert check("pow", bases, exponents)[1] == 0
    for n in (2, 3, 5):
        odd = int(2 ** ((precision + 1) / n)) - 1 | 1  # its n-th power is about one bit too long
        assert check("pow", of(odd - 2, odd, -odd), of(n))[1] == 0
        assert check("pow", of(odd * odd), of(n / 2))[1] == 0
    whole = of(*range(tiniest - 2, tiniest + 3), *range(-3, 4), overflow - 1, overflow)
    assert check("pow", of(2, 0.5, -2)[:, None], whole)[1] == 0
    assert check("exp2", whole)[1] == 0
    assert check("pow", of(3 * 2.0 ** ((tiniest - 1) // 5)), of(5))[1] == 0
    assert check("rsqrt", of(*(4.0**k for k in range(-7, 8))))[1] == 0


@pytest.mark.parametrize("n", [2, 3, 4, 7, 13, 32, 33, -2, -3, -32])
def test_whole_powers_of_doubles(n, kernels):
    (x,) = arguments("exp", F64, 6)
    edges = [
        sign * 2.0 ** (k / n) for sign in (1, -1) for k in (-1074.5, -1022, -890, 1023.9, 1024)
    ]
    check("pow", torch.cat([x, torch.tensor(edges, dtype=F64)]), torch.tensor(n, dtype=F64))


def test_exact_hypotenuses_stay_native(kernels):
    legs = torch.tensor([[3, 4], [32, 255], [161, 240], [1029, 1980], [0, 0], [0, -7]])
    for dtype in FLOATS:
        assert check("hypot", *legs.to(dtype).T)[1] == 0


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_multiples_of_pi_and_huge_angles_stay_native(name, dtype, kernels):
    turns = torch.arange(-50, 50, dtype=F64) * (math.pi / 2)
    overflow = FORMATS[dtype][2]
    worst = math.ldexp(6381956970095103, 797) if dtype == F64 else math.ldexp(16367173, 72)
    huge = [1.2345 * 2.0**k for k in range(20, overflow, 7)]
    x = torch.cat([turns, turns * 1e7, torch.tensor([worst, *huge], dtype=F64)])
    assert check(name, x.to(dtype))[1] == 0


@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "silu", "erf", "gelu", "gelu_tanh"])
def test_masks_and_saturation_stay_in_the_first_native_tier(name, kernels):
    for dtype in FLOATS:
        x = [0.0, -0.0, INF, -INF, NAN, torch.finfo(dtype).min, -1e4, 1e4, -200, 200, -50, 50]
        assert check(name, torch.tensor(x, dtype=dtype)) == (0, 0)


@pytest.mark.parametrize(
    ("names", "outside"),
    [
        (["log", "log2", "log10", "rsqrt"], [-1e-45, -1, -INF]),
        (["asin", "acos", "atanh", "erfinv"], [1 + 2**-23, -1 - 2**-23, INF, -INF]),
        (["log1p"], [-1 - 2**-23, -INF]),
        (["acosh"], [1 - 2**-24, 0, -1, -2, -INF]),
    ],
)
def test_arguments_outside_the_domain_stay_in_the_first_tier(names, outside, kernels):
    for name in names:
        assert check(name, torch.tensor(outside, dtype=F32)) == (0, 0)


@pytest.mark.parametrize("name", NATIVE + BINARY)
def test_few_ordinary_arguments_leave_a_tier(name, kernels):
    for dtype in (F32, F64):
        x = data(2, 4000, dtype=dtype).abs() + (name in ("acosh", "lgamma", "digamma")) * 2
        cpu.native.take_tier_counts()
        evaluate(name, *([x, x.flip(0)] if name in BINARY else [x]))
        outputs, to_second, to_third = cpu.native.take_tier_counts()
        assert outputs == len(x)
        assert to_second <= (200 if "gamma" in name or dtype == F64 else 10)
        assert to_third <= 1


@pytest.mark.parametrize(
    ("name", "x", "want"),
    [
        ("rsqrt", [-0.0, 0.0, INF, -1], [-INF, INF, 0.0, NAN]),
        ("silu", [-INF, -1e4, -0.0, 0.0, INF], [-0.0, -0.0, -0.0, 0.0, INF]),
        ("gelu", [-INF, -1e4, -0.0, 0.0, INF], [-0.0, -0.0, -0.0, 0.0, INF]),
        ("gelu_tanh", [-INF, -1e4, -0.0, 0.0, INF], [-0.0, -0.0, -0.0, 0.0, INF]),
        ("erfinv", [-1, -0.0, 1, 2], [-INF, -0.0, INF, NAN]),
        ("lgamma", [-INF, -1, -0.0, 1, 2], [INF, INF, INF, 0.0, 0.0]),
        ("digamma", [-INF, -1, -0.0, 0.0, INF], [NAN, NAN, INF, -INF, INF]),
    ],
)
def test_conventions(name, x, want, tier):
    for dtype in FLOATS:
        got = evaluate(name, torch.tensor(x, dtype=dtype))
        assert_same_bits(got, torch.tensor(want, dtype=dtype))


def test_activations_follow_their_definitions():
    x = data(3, 100, dtype=F64, exp=2)
    functional = torch.nn.functional
    for name, want in [
        ("sigmoid", x.sigmoid()),
        ("silu", functional.silu(x)),
        ("gelu", functional.gelu(x)),
        ("gelu_tanh", functional.gelu(x, approximate="tanh")),
    ]:
        torch.testing.assert_close(evaluate(name, x), want, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_any_length_and_offset(dtype, tier):
    (x, y), want = sample("pow", dtype, dtype)
    x, y, want = (t.repeat(3) for t in (x, y, want))
    for start, length in [(0, 0), (300, 1), (301, 7), (303, 33), (1, 511), (2, 513), (5, 1100)]:
        part = slice(start, start + length)
        assert_same_bits(evaluate("pow", x[part], y[part]), want[part])


@pytest.fixture
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


def test_worker_threads_reach_mpfr(three_threads):
    x = data(4, 50, exp=3)
    assert_same_bits(evaluate("cbrt", x.repeat(100)), reference("cbrt", x).repeat(100))


def test_an_interrupt_in_mpfr_reaches_the_caller(three_threads):
    def interrupt(*_):
        raise KeyboardInterrupt

    cpu.native.set_last_resort(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            evaluate("cbrt", data(5, 5000))
    finally:
        cpu.native.set_last_resort(mpfr.evaluate)


@pytest.mark.parametrize(
    ("name", "centre"), [("sigmoid", 0), ("expm1", 0), ("log", 1), ("rsqrt", 1), ("lgamma", 1)]
)
def test_rounding_errors_do_not_each_call_mpfr(name, centre, kernels, request):
    calls = []
    request.addfinalizer(lambda: cpu.native.set_last_resort(mpfr.evaluate))
    cpu.native.set_last_resort(lambda *call: calls.append(call) or mpfr.evaluate(*call))
    x = centre + torch.arange(-6, 7, dtype=F64) * 2.0**-53
    cpu.native.take_tier_counts()
    assert_same_bits(evaluate(name, x.repeat(200)), reference(name, x).repeat(200))
    assert cpu.native.take_tier_counts()[2] >= 200
    assert len(calls) <= len(x)


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_mpfr_neither_reads_nor_changes_the_callers_context(name):
    tensors, want = sample(name, F64, F64)
    traps = {f"trap_{flag}": True for flag in ("inexact", "invalid", "erange", "overflow")}
    with gmpy2.context(precision=3, emin=-5, emax=5, round=gmpy2.RoundUp, **traps):
        before = repr(gmpy2.get_context())
        rows = zip(tensors[0][::3].tolist(), tensors[-1][::3].tolist(), strict=True)
        got = [mpfr.evaluate(name, x, y, cpu.native.dtype_code(F64)) for x, y in rows]
        assert repr(gmpy2.get_context()) == before
    assert_same_bits(torch.tensor(got, dtype=F64), want[::3])


def test_bad_arguments_are_named():
    x = torch.ones(4)
    with pytest.raises(ValueError, match="no function is named expo"):
        cpu.native.function_code("expo")
    for call, message in [
        (("pow", F32, x), "number of arguments"),
        (("exp", F32, x, x), "number of arguments"),
        (("pow", F32, x, x[:2]), "one kind"),
        (("exp", F64, x), "no wider"),
        (("exp", F32, x[::2]), "contiguous"),
        (("exp", F16, x.half()), "float32 or float64"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            cpu.native.evaluate_function(*call)
