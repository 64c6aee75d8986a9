import math
import operator
from fractions import Fraction

import pytest
import torch

import samebits
from support.oracles.oracle import (
    BF16,
    F16,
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

pytestmark = pytest.mark.usefixtures("kernels", "on")
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", OPERATORS)
def test_the_four_operations_round_once(op, dtype):
    x, y = data(0, 9, 13, dtype=dtype, exp=4, spread=25), data(1, 9, 13, dtype=dtype, spread=9)
    x, y = x.masked_fill(x == 0, 3), y.masked_fill(y == 0, 5)
    want = tensor(map(op, fractions(x), fractions(y)), dtype, x.shape)
    assert_same_bits(op(x, y), want)
    assert_same_bits(op(scattered(x), scattered(y, 1)), want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", [*OPERATORS, torch.fmod])
def test_special_values_follow_ieee(op, dtype):
    x = special_values(dtype)
    with samebits.stock():
        want = op(x.double()[:, None], x.double()) if op is not torch.fmod else _fmod(x)
    assert_same_bits(op(x[:, None], x), tensor(want.flatten().tolist(), dtype, want.shape))


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("bits", [0, 3, 20, 22, 23, 49, 51, 52])
def test_remainders_beside_multiples(kernels, bits, dtype):
    y = data(0, 300, dtype=dtype, spread=0).abs().add(1) * torch.tensor([1, -1, 2.0**-140]).repeat(
        100
    )
    x = y * (data(1, 300, dtype=dtype, spread=0) * 2.0**bits).round()
    for near in (x, x.nextafter(y), x.nextafter(2 * x), x + y / 2):
        want = tensor(map(math.fmod, near.tolist(), y.tolist()), dtype, x.shape)
        assert_same_bits(near.fmod(y), want)


def _fmod(x):
    def one(a, b):
        return math.nan if math.isinf(a) or b == 0 else math.fmod(a, b)

    return torch.tensor([[one(a, b) for b in x.tolist()] for a in x.tolist()], dtype=F64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("number", [0.7, 11, 2**24 + 1])
def test_a_scalar_is_rounded_first_in_either_position(op, number, dtype):
    x = data(2, 70, dtype=dtype, exp=3).abs() + 0.25
    work = F64 if dtype is F64 else F32
    scalar = Fraction(rounded(number, work))
    right = tensor([rounded(op(v, scalar), work) for v in fractions(x)], dtype)
    left = tensor([rounded(op(scalar, v), work) for v in fractions(x)], dtype)
    for spelled in (number, torch.tensor(number, dtype=F64)):
        assert_same_bits(op(x, spelled), right)
        assert_same_bits(op(spelled, x), left)


def test_add_with_alpha_at_every_offset_and_length():
    for offset in range(17):
        for length in (1, 2, 7, 8, 9, 31, 33, 600):
            x, y = (
                torch.full((640,), v)[offset:][:length] for v in (-0.0723949819803, 0.0309681110084)
            )
            assert set(torch.add(x, y, alpha=-0.7).tolist()) == {-0.09407266229391098}
            assert set(x.add_(y, alpha=-0.7).tolist()) == {-0.09407266229391098}


@pytest.mark.parametrize("dtype", FLOATS)
def test_alpha_adds_no_rounding(dtype):
    x, y = data(3, 400, dtype=dtype, spread=4), data(4, 400, dtype=dtype, spread=4)
    alpha = Fraction(rounded(0.7, F64 if dtype is F64 else F32))
    want = tensor([a - alpha * b for a, b in zip(fractions(x), fractions(y), strict=True)], dtype)
    assert_same_bits(torch.sub(x, y, alpha=0.7), want)
    assert_same_bits(torch.rsub(y, x, alpha=0.7), want)


def test_a_tiny_term_decides_a_16_bit_tie():
    x = torch.tensor([2.0**-100, -(2.0**-100)] * 9, dtype=BF16)
    got = torch.add(x, torch.ones_like(x), alpha=1 + 2.0**-8)
    assert got.tolist() == [1 + 2.0**-7, 1] * 9


@pytest.mark.parametrize("op", [operator.floordiv, operator.mod])
def test_floor_division_is_pythons(op):
    x, y = data(5, 300, dtype=F64, exp=6, spread=9), data(6, 300, dtype=F64, spread=9)
    assert op(x, y).tolist() == list(map(op, x.tolist(), y.tolist()))


@pytest.mark.parametrize("other", [F16, BF16, F32, F64, torch.int64, torch.uint8, torch.bool])
@pytest.mark.parametrize("shapes", [((3,), (3,)), ((3,), ()), ((), (3,)), ((), ()), ((0, 1), (2,))])
def test_promotion_is_pytorchs(other, shapes):
    for dtype in (F16, F32, torch.int32):
        x, y = torch.ones(shapes[0], dtype=dtype), torch.ones(shapes[1], dtype=other)
        for op in (torch.mul, torch.div, lambda a, b: a * 2.5 + b):
            with samebits.stock():
                want = op(x, y)
            assert_same_bits(op(x, y), want)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 1, 0, 2)])
def test_results_have_pytorchs_strides(order):
    x = torch.ones(2, 3, 4, 5).permute(order)
    for a, b in [(x, 2), (x, x.contiguous()), (x[0, :, :1], x), (x[..., ::2], x[:1, ..., ::2])]:
        with samebits.stock():
            want = (a * b).stride()
        assert (a * b).stride() == want


def test_inputs_are_read_before_outputs_are_written():
    x = data(7, 40, 900)
    want = x + x[:, :1]
    assert_same_bits(x.add_(x[:, :1]), want)
    want = x[:-1, 1:].clone()
    assert_same_bits(x[1:, 1:].copy_(x[:-1, 1:]), want)
    counts = torch.ones(2, 900, dtype=torch.int64)
    assert counts.add_(counts[:, :1]).unique().tolist() == [2]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + torch.ones(4),
        lambda x: x[0].add_(x),
        lambda x: x[1:].mul_(x[:-1]),
        lambda x: x.add_(x.t()),
        lambda x: x[0].expand(3, 3).add_(1),
        lambda x: x.long().add_(x),
        lambda x: torch.add(x, x, out=torch.empty(3, 3, dtype=torch.int64)),
        lambda x: x - (x > 0),
        lambda x: torch.add(x, x, alpha=1j),
        lambda x: torch.div(x, x, rounding_mode="up"),
        lambda x: x.lerp(x.double(), 0.5),
        lambda x: x.long() // 0,
    ],
)
def test_bad_input_raises_what_stock_raises_and_writes_nothing(call):
    x = data(8, 3, 3)
    with samebits.stock(), pytest.raises(RuntimeError) as expected:
        call(x)
    with pytest.raises(RuntimeError) as raised:
        call(x)
    assert raised.type is expected.type
    assert_same_bits(x, data(8, 3, 3))


def test_out_is_resized_and_cast():
    x, out = data(9, 2, 3), torch.empty(0, dtype=F64)
    assert torch.mul(x, x, out=out) is out
    assert_same_bits(out, (x * x).double())
