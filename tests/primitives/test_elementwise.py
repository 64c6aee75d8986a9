import functools
import math
import operator
import random
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits.primitives import expression as e
from samebits.primitives.dtypes import round_number
from samebits.primitives.elementwise import Formula, wide_formula
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    rounded,
    scattered,
    special_values,
    tensor,
)

pytestmark = pytest.mark.usefixtures("kernels")
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=60)
SIZES = st.lists(st.sampled_from([0, 1, 2, 3, 17, 130]), max_size=3).filter(
    lambda s: math.prod(s) < 1e5
)


@SEEDED
@given(SIZES, st.integers(0, 99), st.sampled_from([F32, F64]))
def test_any_shape_layout_and_broadcast(shape, seed, dtype):
    """PyTorch's own product and difference, one op at a time, are the reference."""
    x = scattered(data(seed, *shape, dtype=dtype), seed)
    y = data(seed + 1, *[n if seed >> d & 1 else 1 for d, n in enumerate(shape)], dtype=dtype)
    kernel, want = Formula(lambda a, b, c: a * b - c * a), x * y - 0.25 * x
    assert_same_bits(kernel(x, y, 0.25), want)
    assert kernel(x, y, 0.25, out=x) is x
    assert_same_bits(x, want)


@SEEDED
@given(st.floats() | st.integers(-(2**63), 2**63), st.sampled_from(FLOATS))
def test_numbers_are_rounded_once(number, dtype):
    assert repr(round_number(number, dtype)) == repr(rounded(number, dtype))


@pytest.mark.parametrize("threads", [1, 3])
def test_threads_share_a_large_job(threads, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(threads)
    x, y = data(0, 7, 101, 203), data(1, 101, 1)
    assert_same_bits(Formula(lambda a, b: a / b + a)(x, y), x / y + x)
    assert_same_bits(Formula(e.row_max)(x, dim=1), x.amax(1, keepdim=True))


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    ("step", "reference"),
    [(e.floor, math.floor), (e.ceil, math.ceil), (e.trunc, math.trunc), (e.nearest, round)],
)
def test_rounding_to_integers(step, reference, dtype):
    halves = [
        s * (2.0**k + d) for k in (0, 1, 22, 23, 51, 52) for d in (-0.5, 0.5, 1) for s in (1, -1)
    ]
    x = torch.cat([special_values(dtype), tensor(halves, dtype), data(0, 50, dtype=dtype, exp=2)])
    want = [math.copysign(reference(v), v) if math.isfinite(v) else v for v in x.tolist()]
    assert_same_bits(Formula(step)(x), torch.tensor(want, dtype=dtype))


@pytest.mark.parametrize(("step", "reference"), [(e.minimum, min), (e.maximum, max)])
def test_negative_zero_is_below_zero_and_nan_wins(step, reference):
    x = special_values(F32)

    def one(a, b):
        return (
            math.nan
            if a != a or b != b
            else reference(a, b, key=lambda v: (v, math.copysign(1, v)))
        )

    want = torch.tensor([[one(a, b) for b in x.tolist()] for a in x.tolist()])
    assert_same_bits(Formula(step)(x[:, None], x), want)


def test_the_sign_of_nan_is_positive():
    nans = torch.tensor([math.nan, -math.nan] * 9)
    assert Formula(e.copysign)(-2.0, nans).tolist() == [2] * 18


@pytest.mark.parametrize("shape", [(3, 5), (2, 700), (700, 2), (4, 0), (0, 4)])
@pytest.mark.parametrize("dim", [0, -1])
def test_row_steps_are_exact(shape, dim):
    x = data(0, *shape, spread=30)
    centred, squares = Formula(lambda a: (a - e.row_mean(a), e.row_sum(a, a)))(
        scattered(x), dim=dim
    )
    rows = [fractions(row) for row in x.movedim(dim, -1)]
    means = tensor([sum(row) / len(row) if row else math.nan for row in rows], F32).unsqueeze(dim)
    assert_same_bits(centred, x - means)
    assert_same_bits(squares, tensor([sum(v * v for v in row) for row in rows], F32).unsqueeze(dim))


def test_results_may_overwrite_each_others_operands():
    x, y = data(0, 2000), data(1, 2000)
    want = y.clone(), x.clone(), x + y
    Formula(lambda a, b, _: (b, a, a + b))(x, y, z := torch.empty(2000), out=(x, y, z))
    for pair in zip((x, y, z), want, strict=True):
        assert_same_bits(*pair)


def test_working_precision():
    x = torch.tensor([1 + 2.0**-7], dtype=BF16)
    assert Formula(lambda a: (a + 256) - 256)(x).item() == x.item()
    assert Formula(lambda a: e.narrow(a + 256) - 256)(x).item() == 2
    assert Formula(lambda a: (a + 2**30) - 2**30)(x).item() == 0
    assert wide_formula(lambda a: (a + 2**30) - 2**30)(x).item() == x.item()
    assert wide_formula(lambda a, b: (b - 0.1) * a)(torch.ones(1), 0.1).item() == rounded(
        Fraction(rounded(0.1, F32)) - Fraction(0.1), F32
    )


@pytest.mark.parametrize("length", range(1, 17))
def test_narrowing_a_double_rounds_it_at_every_length(length):
    x = data(0, length, dtype=F64)
    lost = wide_formula(lambda a: a - e.narrow(a))(x, dtype=F32)
    assert_same_bits(lost, tensor([v - rounded(v, F32) for v in x.tolist()], F32))


def test_what_cannot_be_read_never_reaches_a_kernel():
    x = torch.ones(2)
    for operand in (x.to("meta"), x.to_sparse(), x.cfloat(), x.cfloat().conj().imag, "2", None):
        with pytest.raises((RuntimeError, AttributeError)):
            Formula(lambda a, b: a + b)(x, operand)
    with pytest.raises(RuntimeError, match="malformed"):
        Formula(e.power)(x)
    with pytest.raises(TypeError, match="cannot branch"):
        Formula(lambda a: a if a > 0 else -a)(x)


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_two_results_as_the_parts_of_complex_numbers(dtype):
    x, y = data(1, 3, 701, 2, dtype=dtype).unbind(-1)
    for kind in Formula, wide_formula:
        kernel = kind(lambda a, b: (a * b, a - b))
        for parts in (
            torch.empty(3, 701, 2, dtype=dtype),
            torch.empty(3, 800, 2, dtype=dtype)[:, :701],
        ):
            kernel(x, y, out=parts.unbind(-1))
            assert_same_bits(parts, torch.stack([x * y, x - y], -1))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_horner_in_one_pass_has_the_bits_of_its_steps(dtype):
    x, step = data(2, 333, dtype=dtype), Formula(e.fma)

    def polynomials(x, fma=e.fma):
        inner = fma(fma(fma(x, x, 0.3), x, -1.7), x, 0.3)
        outer = fma(fma(fma(fma(inner, x, 0.1), x, 5.0), inner, 2.5), inner, x)
        return fma(fma(outer, outer, 0.7), outer, 1.0) - inner

    assert_same_bits(Formula(polynomials)(x), polynomials(x, step))


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_chains_of_sums_and_products_have_the_bits_of_their_steps(dtype):
    def chains(seed, x, y):
        """Links with a factor and without, whose inner values are sometimes read again."""
        rng, values, t, factor = random.Random(seed), [x, y], x * y, None
        for _ in range(rng.choice([3, 8, 24])):
            factor = rng.choice([None, None, *values]) if rng.random() < 0.2 else factor
            term = rng.choice([0.25, -0.0, -0.75])
            total = t + term if rng.random() < 0.5 else term + t
            pair = total, t if factor is None else factor
            t = operator.mul(*pair[:: rng.choice([1, -1])])
            values += [rng.choice([t, total])] * (rng.random() < 0.15)
        return functools.reduce(operator.sub, values[2:], t)

    x, y = (torch.linspace(low, 0.6, 701, dtype=dtype) for low in (-0.6, 0.1))
    for seed in range(100):
        formula = functools.partial(chains, seed)
        assert_same_bits(Formula(formula)(x, y), formula(x, y))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [199, 257, 1100])
def test_a_value_that_a_whole_block_repeats(dtype, length):
    x, y = data(1, 3, length, dtype=dtype), data(2, 3, 1, dtype=dtype)
    uses = (
        lambda x, y: y,
        lambda x, y: (y - x) * x,
        lambda x, y: e.fma(x, x, y),
        lambda x, y: e.sin(y) + x * y,
        lambda x, y: ((y + 1) * y + 2) * y + x,
        lambda x, y: ((x + 1) * y + 2) * y + y,
        lambda x, y: e.fma(e.fma(y, y, 2), y, 3) + x,
    )
    for use in uses:
        copies = y.repeat(1, length)
        assert_same_bits(Formula(use)(x, y), Formula(use)(x, copies))
        of_rows = Formula(lambda x, y, use=use: use(x, e.row_max(y) + 0 * e.row_sum(x, y)) + 0 * x)
        want = Formula(lambda x, y, use=use: use(x, y) + 0 * x)(x, copies)
        assert_same_bits(of_rows(x, y, dim=1), want)


def test_no_result_overwrites_an_operand_that_a_later_one_reads():
    for formula in (
        lambda x, y: (x + y, x - y),
        lambda x, y: (x + y, -(x - y)),
        lambda x, y: (y, x),
    ):
        x, y = data(1, 1500), data(2, 1500)
        expected = [result.clone() for result in formula(x, y)]
        Formula(formula)(x, y, out=(x, y))
        assert_same_bits(torch.stack([x, y]), torch.stack(expected))


def test_a_function_of_one_repeated_double():
    for first, last in (0.0, -0.0), (0.5, 0.5), (0.5, 0.75):
        x = torch.tensor([first] * 99 + [last], dtype=F64)
        for kernel in Formula(e.sin), Formula(lambda x: e.function("atan2", -1, x)):
            assert_same_bits(kernel(x), torch.cat([kernel(part) for part in x.split(1)]))


@pytest.mark.parametrize("period", [2, 3, 15, 16, 17])
def test_an_operand_that_repeats_a_short_run(period):
    x, y = data(1, 700, period), data(2, period, 2)[:, 0]
    assert_same_bits(Formula(lambda a, b: a - b)(x, y), x - y)
    sums = Formula(e.row_sum)
    assert_same_bits(sums(x, y, dim=1), sums(x, y.repeat(700, 1), dim=1))
