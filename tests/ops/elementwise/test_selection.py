"""Signs, bounds and rounding to integers."""

import math

import pytest
import torch

import samebits
from support.oracles.oracle import (
    BF16,
    FLOATS,
    FORMATS,
    assert_same_bits,
    data,
    special_values,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")
NAN = math.nan


def order(v):
    return v, math.copysign(1, v)


def sign_of(v):
    return 1.0 if math.isnan(v) else math.copysign(1, v)


def whole(function):
    return lambda v: math.copysign(function(v), v) if math.isfinite(v) else v


def nan_wins(pick):
    return lambda a, b: NAN if math.isnan(a) or math.isnan(b) else pick(a, b, key=order)


def nan_loses(pick):
    return lambda a, b: b if math.isnan(a) else a if math.isnan(b) else pick(a, b, key=order)


UNARY = {
    torch.abs: abs,
    torch.sign: lambda v: float((v > 0) - (v < 0)),
    torch.floor: whole(math.floor),
    torch.ceil: whole(math.ceil),
    torch.trunc: whole(math.trunc),
    torch.round: whole(round),
    torch.frac: lambda v: v - whole(math.trunc)(v),
    torch.relu: lambda v: nan_wins(max)(v, 0.0),
}
BINARY = {
    torch.maximum: nan_wins(max),
    torch.minimum: nan_wins(min),
    torch.clamp_min: nan_wins(max),
    torch.clamp_max: nan_wins(min),
    torch.fmax: nan_loses(max),
    torch.fmin: nan_loses(min),
    torch.copysign: lambda a, b: math.copysign(a, sign_of(b)),
    torch.heaviside: lambda a, b: b if a == 0 else float(a > 0),
}


def sample(dtype):
    halves = torch.tensor([1.5, 2.5, -2.5, -NAN], dtype=dtype)
    return torch.cat([special_values(dtype), halves, data(0, 12, dtype=dtype, exp=12, spread=14)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", UNARY)
def test_unary(function, dtype):
    x = sample(dtype)
    assert_same_bits(function(x), tensor(map(UNARY[function], x.tolist()), dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", BINARY)
def test_binary(function, dtype):
    x = sample(dtype)
    want = [BINARY[function](a, b) for a in x.tolist() for b in x.tolist()]
    assert_same_bits(function(x[:, None], x).flatten(), tensor(want, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter_takes_one_step(dtype):
    x = sample(dtype)
    tiny, words = 2.0 ** FORMATS[dtype][1], {2: torch.int16, 4: torch.int32, 8: torch.int64}
    outward, inward = ((x.view(words[x.itemsize]) + k).view(dtype).tolist() for k in (1, -1))

    def step(i, a, b):
        if math.isnan(a) or math.isnan(b) or a == b:
            return b if a == b else NAN
        return math.copysign(tiny, b) if a == 0 else (outward if (b > a) == (a > 0) else inward)[i]

    want = [step(i, a, b) for i, a in enumerate(x.tolist()) for b in x.tolist()]
    for repeats in (1, len(x)):  # PyTorch has one kernel for contiguous operands, one for others
        got = torch.nextafter(x[:, None].repeat(1, repeats), x.repeat(repeats, 1))
        assert_same_bits(got.flatten(), tensor(want, dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_signbit_reads_nan_as_positive(dtype):
    x = sample(dtype)
    assert x.signbit().tolist() == [sign_of(v) < 0 for v in x.tolist()]


def test_the_gradient_of_sgn_is_an_ordinary_zero():
    """PyTorch gives it no memory."""
    x = torch.ones(3, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn(), x, torch.ones(3))
    assert samebits.fingerprint(zeros) == samebits.fingerprint(torch.zeros(3))
    assert_same_bits(torch.ops.aten.add.Scalar(zeros, 2), torch.full((3,), 2.0))


def test_clamp():
    x = torch.tensor([-1, -0.0, 0.0, 2, NAN])
    assert_same_bits(x.clamp(0.0, 1), torch.tensor([0, 0, 0, 1, NAN]))
    assert_same_bits(x.clamp(max=-0.0), torch.tensor([-1, -0.0, -0.0, -0.0, NAN]))
    assert_same_bits(x.clamp(3, 1), torch.tensor([1, 1, 1, 1, NAN]))
    assert x.clamp(NAN, 1).isnan().all()
    assert_same_bits(torch.tensor([1, 5]).clamp(2, 4), torch.tensor([2, 4]))
    assert_same_bits(torch.tensor([1, 5]).clamp(1.5), torch.tensor([1.5, 5]))
    with pytest.raises(RuntimeError):
        x.clamp()


def test_nan_to_num_rounds_its_fills_once():
    x, largest = torch.tensor([NAN, math.inf, -math.inf, -0.0], dtype=BF16), torch.finfo(BF16).max
    want = tensor([1 + 2**-7, largest, -largest, -0.0], BF16)
    assert_same_bits(x.nan_to_num(1 + 2**-8 + 2**-40), want)


def test_round_to_decimals():
    x = torch.tensor([0.125, -0.004, 1250, 3e38, math.inf])
    assert_same_bits(x.round(decimals=2), torch.tensor([0.12, -0.0, 1250, 3e38, math.inf]))
    assert_same_bits(x[:3].round(decimals=-2), torch.tensor([0, -0.0, 1200]))
    assert_same_bits(x.round(decimals=400), x)
    assert_same_bits(x[:3].round(decimals=-400), torch.tensor([0, -0.0, 0]))
