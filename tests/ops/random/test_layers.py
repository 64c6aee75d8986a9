import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import samebits
from support.oracles import random_oracle
from support.oracles.oracle import (
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    rounded,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")
KEY = random_oracle.keys(7, 1)[0]
SHAPE = (3, 8, 2, 5)
DROPOUTS = [
    functional.dropout,
    functional.dropout2d,
    functional.alpha_dropout,
    functional.feature_alpha_dropout,
]


def dropped(layer, x, p=0.3, **options):
    torch.manual_seed(7)
    return layer(x, p, True, **options)


def mask_of(layer, p=0.3):
    shape = SHAPE if layer in (functional.dropout, functional.alpha_dropout) else (3, 8, 1, 1)
    return random_oracle.coins(KEY, 1 - p, math.prod(shape)).view(shape).expand(SHAPE)


def scaled(x, mask):
    working = F64 if x.dtype is F64 else F32
    pairs = zip(x.flatten().tolist(), mask.flatten().tolist(), strict=True)
    scale = rounded(1 / (1 - 0.3), working)
    return tensor([rounded(v * kept * scale, working) for v, kept in pairs], x.dtype, x.shape)


@pytest.mark.parametrize("layer", DROPOUTS[:2])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("create_graph", [False, True])
def test_dropout_and_its_gradient(layer, dtype, create_graph):
    x, grad = data(0, *SHAPE, dtype=dtype).requires_grad_(), data(1, *SHAPE, dtype=dtype)
    y = dropped(layer, x)
    assert_same_bits(y, scaled(x, mask_of(layer)))
    (got,) = torch.autograd.grad(y, x, grad, create_graph=create_graph)
    assert_same_bits(got, scaled(grad, mask_of(layer)))


@pytest.mark.parametrize("layer", DROPOUTS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_one_result_in_any_layout_and_mode(layer, dtype):
    x = data(2, *SHAPE, dtype=dtype)
    want, channels_last = dropped(layer, x), x.contiguous(memory_format=torch.channels_last)
    assert dropped(layer, channels_last).stride() == channels_last.stride()
    for other in (x.clone(), scattered(x, seed=1), channels_last, x.clone().requires_grad_() * 1):
        assert_same_bits(dropped(layer, other), want)
        assert dropped(layer, other, inplace=True) is other
        assert_same_bits(other, want)
    with torch.inference_mode():
        assert_same_bits(dropped(layer, x), want)


@pytest.mark.parametrize("layer", DROPOUTS)
def test_probabilities_of_zero_and_one(layer):
    x, state = data(3, *SHAPE), torch.get_rng_state()
    assert layer(x, 0.0, True) is x
    assert layer(x, 0.5, False) is x
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_bits(layer(x, 1.0, True), x * 0)


@pytest.mark.parametrize("layer", DROPOUTS[2:])
def test_alpha_dropout_has_stocks_values(layer):
    x, copies = data(4, *SHAPE, dtype=F64), torch.ones(60, 60, dtype=F64)
    with samebits.stock():
        lowest, shift = dropped(layer, copies * 0).unique().tolist()
        gain = dropped(layer, copies).max() - shift
    want = torch.where(mask_of(layer), x * gain + shift, lowest)
    torch.testing.assert_close(dropped(layer, x), want, rtol=0, atol=1e-15)


@pytest.mark.parametrize("layer", DROPOUTS)
@pytest.mark.parametrize("dtype", [F32, torch.bfloat16])
def test_vmap_keeps_its_randomness_modes(layer, dtype):
    x = data(5, *SHAPE, dtype=dtype)
    batch = x.expand(2, *SHAPE)
    for function in (lambda x: dropped(layer, x), lambda _: dropped(layer, x)):
        same = torch.func.vmap(function, randomness="same")(batch)
        assert_same_bits(same, dropped(layer, x).expand_as(batch))
        different = torch.func.vmap(function, randomness="different")(batch)
        assert_same_bits(different, dropped(layer, batch.flatten(0, 1)).view_as(batch))
        with pytest.raises(RuntimeError, match="randomness"):
            torch.func.vmap(function)(batch)


@pytest.mark.parametrize("layer", [*DROPOUTS, lambda x, p, on: functional.rrelu(x, p, 0.5, on)])
def test_derivatives_of_every_order_and_mode(layer):
    x = data(6, 2, 3, 1, 2, dtype=F64).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: dropped(layer, x), x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: dropped(layer, x), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_rrelu(dtype):
    x = data(7, 50, dtype=dtype)
    working = F64 if dtype is F64 else F32
    u = torch.from_numpy(random_oracle.uniforms(7, int((x <= 0).sum()), np.float64))
    drawn = (u * (float(rounded(1 / 3, working)) - 1 / 8) + 1 / 8).to(working)
    slopes = torch.ones(50, dtype=working).masked_scatter(x <= 0, drawn)
    for inplace in (False, True):
        leaf = x.clone().requires_grad_()
        torch.manual_seed(7)
        y = functional.rrelu(leaf * 1, training=True, inplace=inplace)
        assert_same_bits(y, (x * slopes).to(dtype))
        assert_same_bits(torch.autograd.grad(y.sum(), leaf)[0], slopes.to(dtype))
    assert_same_bits(functional.rrelu(x, 0.25, 0.5), functional.leaky_relu(x, 0.375))
