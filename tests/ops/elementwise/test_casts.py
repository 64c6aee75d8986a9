import math

import pytest
import torch

from support.oracles.oracle import (
    BF16,
    F16,
    F32,
    F64,
    FLOATS,
    FORMATS,
    assert_same_bits,
    special_values,
    tensor,
)

pytestmark = pytest.mark.usefixtures("kernels", "on")
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def near_ties(dtype):
    """Doubles on and beside the midpoints of `dtype`, from its subnormals to its overflow."""
    bits, tiniest, overflow = FORMATS[dtype]
    steps = [(s, tiniest) for s in (0, 1, 2)]
    steps += [(2**bits - s, e) for s in (1, 2, 3) for e in (tiniest, -bits, overflow - bits)]
    ties = [math.ldexp(s + 0.5, e) for s, e in steps]
    return [sign * t * f for t in ties for f in (1, 1 - 2**-40, 1 + 2**-40) for sign in (1, -1)]


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
def test_float64_is_rounded_once(dtype):
    values = near_ties(dtype) + special_values(F64).tolist()
    x, want = torch.tensor(values, dtype=F64), tensor(values, dtype)
    assert_same_bits(x.to(dtype), want)
    assert_same_bits(torch.stack([v.to(dtype) for v in x]), want)
    assert_same_bits(torch.cat([x[:0], x], out=torch.empty(0, dtype=dtype)), want)


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_every_16_bit_value_widens_and_returns(dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype)
    for wide in (F32, F64):
        assert_same_bits(x.to(wide), torch.tensor(x.tolist(), dtype=wide))
        assert_same_bits(x.to(wide).to(dtype), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_integers_are_rounded_once(dtype):
    bits = FORMATS[dtype][0]
    values = [
        s * (((2**bits + 1) << k) + d)
        for k in (1, 9, 20, 61 - bits)
        for d in (-1, 0, 1)
        for s in (1, -1)
    ]
    values = [v for v in values if abs(v) < 2**63] + [0, -(2**63), 2**63 - 1]
    assert_same_bits(torch.tensor(values).to(dtype), tensor(values, dtype))
    short = [v for v in values if abs(v) < 2**31]
    assert_same_bits(torch.tensor(short, dtype=torch.int32).to(dtype), tensor(short, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("integer", [torch.int64, torch.uint64])
def test_integers_beside_ties_in_every_binade(dtype, integer):
    bits, limits = FORMATS[dtype][0], torch.iinfo(integer)
    ties = [s * (2**bits + odd) << k for s in (1, -1) for odd in (1, 3) for k in range(64 - bits)]
    values = [t + d for t in ties for d in (-1, 0, 1) if limits.min <= t + d <= limits.max]
    values += [limits.min, limits.max]
    assert_same_bits(torch.tensor(values, dtype=integer).to(dtype), tensor(values, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("integer", INTEGERS)
def test_casts_to_integers_saturate(dtype, integer):
    edges = tensor(
        [s * v for v in (1.5, 127, 128, 255, 256, 2**15, 2**31, 2**63) for s in (1, -1)], dtype
    )
    x, limits = torch.cat([special_values(dtype), edges]), torch.iinfo(integer)
    want = [0 if math.isnan(v) else int(max(limits.min, min(limits.max, v))) for v in x.tolist()]
    assert x.to(integer).tolist() == want


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_fills_and_comparisons_round_a_scalar_once(dtype):
    bits = FORMATS[dtype][0]
    number, want = 1 + 2.0**-bits + 2.0**-40, torch.tensor([1 + 2.0 ** (1 - bits)], dtype=dtype)
    zero, yes = torch.zeros(1, dtype=dtype), torch.tensor([True])
    assigned = zero.clone()
    assigned[0] = number
    for got in (
        torch.full((1,), number, dtype=dtype),
        torch.scalar_tensor(number, dtype=dtype)[None],
        zero.clone().fill_(number),
        zero.clone().fill_(torch.tensor(number, dtype=F64)),
        zero.masked_fill(yes, number),
        zero.masked_fill(yes, torch.tensor(number, dtype=F64)),
        torch.where(yes, number, zero),
        torch.nn.functional.pad(zero[:0], (1, 0), value=number),
        assigned,
    ):
        assert_same_bits(got, want)
    assert (want == number).item() and (want == torch.tensor(number, dtype=F64)).item()


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_scalar_just_short_of_overflow_stays_finite(dtype, sign):
    bits, _, overflow = FORMATS[dtype]
    number = sign * math.ldexp(1 - 2.0 ** -(bits + 1) - 2.0**-40, overflow)
    assigned = torch.zeros(1, dtype=dtype)
    assigned[0] = number
    for got in torch.full((1,), number, dtype=dtype), torch.scalar_tensor(number, dtype=dtype):
        assert got.item() == assigned.item() == sign * torch.finfo(dtype).max
    with pytest.raises(RuntimeError, match="overflow"):
        torch.full((2,), number, dtype=dtype)


def test_complex_casts_round_each_part():
    z = torch.tensor([complex(1 + 2**-11 + 2**-40, 1 / 3)], dtype=torch.complex128)
    assert z.conj().to(torch.complex64).tolist() == [
        complex(1 + 2**-11, -tensor([1 / 3], F32).item())
    ]
    assert z.to(F16).item() == 1 + 2**-10
    assert z.conj().imag.float().item() == -tensor([1 / 3], F32).item()


def test_a_fill_with_the_float_of_the_largest_integer_saturates():
    largest = torch.iinfo(torch.int64).max
    number, zero = float(largest), torch.zeros(1, dtype=torch.int64)
    assigned = zero.clone()
    assigned[0] = number
    for got in (
        torch.full((1,), number, dtype=torch.int64),
        torch.scalar_tensor(number, dtype=torch.int64),
        zero.masked_fill(zero == 0, number),
        zero.index_fill(0, zero, number),
        zero.scatter(0, zero, number),
        assigned,
    ):
        assert got.item() == largest
