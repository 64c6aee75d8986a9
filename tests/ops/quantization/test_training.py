"""Quantisation-aware training. The oracles take each step in NumPy's scalars."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization._learnable_fake_quantize import _LearnableFakeQuantize

import samebits
from support.oracles.oracle import F32, assert_same_bits, data, exact_sum, scattered, tensor

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore")]

single = np.float32


def grid_for(least, most, low, high, symmetric):
    steps, centred = high - low, symmetric and least < 0 < most
    if centred:
        step = max(least / single(-(steps // 2) - 1), most / single(steps // 2))
        least, most = step * single(-(steps // 2) - 1), step * single(steps // 2)
    least, most = min(least, single(0)), max(most, single(0))
    scale, floor = single((float(most) - float(least)) / steps), single(6.1e-5)
    if scale == 0 or np.isinf(1 / scale):
        scale = single(0.1)
    if scale < floor:
        if least and most:
            least, most = least * (floor / scale), most * (floor / scale)
        else:
            least, most = (-floor * single(steps), 0) if least else (0, floor * single(steps))
        scale = floor
    ends = [(high, float(most) / float(scale)), (low, float(least) / float(scale))]
    level, offset = min(ends, key=lambda end: abs(end[0]) + abs(end[1]))
    return scale, round((low + high) / 2 if centred else min(max(level - offset, low), high))


def observed(batches, low, high, symmetric, per_channel):
    """The last batch's result and gradient, and the state."""
    state = [torch.tensor(x) for x in ([math.inf], [-math.inf], [1.0])] + [torch.zeros(1).int()]
    if per_channel:
        state[:2] = torch.empty(0), torch.empty(0)
    on, options = torch.ones(1, dtype=torch.int64), (0.3, low, high, 0, per_channel, symmetric)
    for x in batches:
        x = x.detach().requires_grad_()
        y = torch.fused_moving_avg_obs_fake_quant(x, on, on, *state, *options)
    return y, torch.autograd.grad(y.sum(), x)[0], *state


def batches_of_all_sizes():
    exponents = torch.tensor([0, 9, -9, -14, -130, 3, 3, -16, -16, -200])[:, None]
    batches = [data(seed, 10, 7).double().ldexp(exponents).float() for seed in range(3)]
    for x in batches:
        x[5::2], x[6::2] = x[5::2].abs(), -x[6::2].abs()
    return batches


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 255), (-128, 127), (-7, 7)])
def test_the_fused_observer_takes_its_steps(low, high, symmetric, per_channel):
    batches, want = batches_of_all_sizes(), [[] for _ in range(6)]
    lines = [x.numpy().reshape(10 if per_channel else 1, -1) for x in batches]
    for first, *later in zip(*lines, strict=True):
        least, most = first.min(), first.max()
        for x in later:
            least, most = (
                r + single(0.3) * (m - r) for r, m in ((least, x.min()), (most, x.max()))
            )
        scale, zero = grid_for(least, most, low, high, symmetric)
        level = np.rint(x * (1 / scale)) + single(zero)
        kept = level.clip(low, high)
        parts = (kept - single(zero)) * scale, single(kept == level), least, most, scale, zero
        for found, part in zip(want, parts, strict=True):
            found += np.ravel(part).tolist()
    got = observed(map(scattered, batches), low, high, symmetric, per_channel)
    for x, values in zip(got, want, strict=True):
        assert_same_bits(x.flatten(), torch.tensor(values, dtype=x.dtype))


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="no FBGEMM")
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_fused_observer_equals_stocks_on_x86(symmetric):
    options = batches_of_all_sizes(), -128, 127, symmetric, True
    with samebits.stock():
        want = observed(*options)
    for pair in zip(observed(*options), want, strict=True):
        assert torch.equal(*pair)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_learnable_grid_gets_exact_sums(per_channel):
    x, grad, count = data(0, 3, 40, exp=2), data(1, 3, 40), 3 if per_channel else 1
    scale, zero = torch.tensor([0.3, 0.11, 0.7])[:count], torch.tensor([1.4, -2.5, 9.0])[:count]
    want = [[] for _ in range(4)]
    lines = (t.numpy().reshape(count, -1) for t in (x, grad))
    for v, g, s, z in zip(*lines, scale.numpy(), zero.numpy().round().clip(-4, 3), strict=True):
        level = np.rint(v * (1 / s) + z)
        inside, n = (level >= -4) & (level <= 3), level.clip(-4, 3) - z
        want[0] += (((np.rint(v * (1 / s)) + z).clip(-4, 3) - z) * s).tolist()
        want[1] += (g * inside).tolist()
        terms = np.where(inside, g * (n * s - v) * (1 / s), g * n), np.where(inside, 0, -g * s)
        for found, part in zip(want[2:], terms, strict=True):
            found.append(exact_sum(zip((part * single(0.1)).tolist(), strict=True)))
    inputs = [t.requires_grad_() for t in (scattered(x), scale, zero)]
    if per_channel:
        y = torch._fake_quantize_learnable_per_channel_affine(*inputs, 0, -4, 3, 0.1)
    else:
        y = torch._fake_quantize_learnable_per_tensor_affine(*inputs, -4, 3, 0.1)
    for got, values in zip((y, *torch.autograd.grad(y, inputs, grad)), want, strict=True):
        assert_same_bits(got.flatten(), tensor(values, F32))


def test_a_zero_point_that_is_a_float_is_added_before_rounding():
    x, scale, zero = torch.tensor([[0.1, 0.2, 9]]), torch.tensor([0.5]), torch.tensor([1.25])
    assert torch.fake_quantize_per_channel_affine(x, scale, zero, 0, 0, 7).tolist() == [
        [-0.125, 0.375, 2.875]
    ]


def configurations():
    found = {
        f"{engine}-{version}": quantization.get_default_qat_qconfig(engine, version)
        for engine in ("x86", "qnnpack")
        for version in (0, 1)
    }
    learnable = _LearnableFakeQuantize.with_args
    by_channel = {"observer": quantization.PerChannelMinMaxObserver, "channel_len": 4}
    return found | {
        "histogram": quantization.get_default_qconfig("x86"),
        "learnable": quantization.QConfig(
            learnable(observer=quantization.MinMaxObserver),
            learnable(**by_channel, qscheme=torch.per_channel_affine),
        ),
    }


def prepared(name):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 4)
    model = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    model.qconfig = configurations()[name]
    return quantization.prepare_qat(quantization.fuse_modules_qat(model, [["1", "2", "3"]]))


def trained(name):
    model = prepared(name)
    for seed in range(3):
        if seed == 2 and name == "learnable":
            model.apply(lambda m: getattr(m, "enable_param_learning", int)())
        model(data(seed, 5, 2, 4, 4)).square().sum().backward()
    return model


@pytest.mark.parametrize("name", configurations())
def test_a_prepared_model_trains_as_on_stock_and_then_treats_a_sample_alone_as_in_a_batch(name):
    model = trained(name)
    with samebits.stock():
        reference = trained(name)
    for ours, stocks in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, stocks.grad, rtol=1e-3, atol=1e-3)
    x = data(3, 5, 2, 4, 4)
    model.eval().apply(quantization.disable_observer)
    assert_same_bits(model(x), torch.cat([model(row) for row in x.split(1)]))


def test_an_embedding_trains():
    model = nn.Sequential(nn.Embedding(5, 8))
    model.qconfig = quantization.default_embedding_qat_qconfig
    mapping = quantization.get_embedding_qat_module_mappings()
    model = quantization.prepare_qat(model, mapping)
    y = model(torch.arange(5))
    torch.testing.assert_close(y, model[0].weight, rtol=0, atol=0.02)
    assert torch.autograd.grad(y.sum(), model[0].weight)[0].eq(1).all()


@pytest.mark.skipif("x86" not in torch.backends.quantized.supported_engines, reason="no FBGEMM")
def test_a_converted_model_is_refused_by_name():
    model = trained("x86-1").eval()
    with pytest.raises(samebits.UnsupportedOpError, match="quantize"):
        quantization.convert(model)
    with samebits.stock():
        converted = quantization.convert(model)
        quantised = converted[0](data(0, 1, 2, 4, 4))
    with pytest.raises(samebits.UnsupportedOpError, match="aten::quantize_per_tensor"):
        converted(data(0, 1, 2, 4, 4))
    with pytest.raises(samebits.UnsupportedOpError, match="quantized::conv2d_relu"):
        converted[1](quantised)
