import math

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import samebits
from support.oracles.accuracy import assert_near_float64, value_and_gradients
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")
aten = torch.ops.aten


def native_group_norm(x, w, b):
    return torch.native_group_norm(x.contiguous(), w, b, len(x), 4, x[0, 0].numel(), 2, 1e-5)[0]


def evaluated_batch_norm(x, w, b):
    mean, variance = (data(s, 4, dtype=BF16).to(x.dtype) for s in (7, 8))
    return F.batch_norm(x, mean, variance.abs(), w, b)


# Each takes (N, 4, H, 4) inputs, and two parameters of 4 elements.
CENTRING = {
    "layer": lambda x, w, b: F.layer_norm(x, (4,), w, b),
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
    "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
}
NORMS = CENTRING | {
    "plane": lambda x, w, b: F.layer_norm(x, x.shape[2:], w.expand(x.shape[2:])) + b,
    "evaluated": evaluated_batch_norm,
    "rms": lambda x, w, b: F.rms_norm(x, (4,), w, 1e-6) + b,
    "weight": lambda x, w, b: torch._weight_norm(x, w.view(4, 1, 1), 1) + b,
}
NATIVE = {
    "native_group": native_group_norm,
    "native_weight": lambda x, w, b: aten._weight_norm_interface(x, w.view(1, 1, 1, 4), 3)[0] + b,
    "with_update": lambda x, w, b: aten._batch_norm_with_update(
        x, w, b, torch.zeros_like(w), torch.ones_like(w), 0.1, 1e-5
    )[0],
}


def inputs(dtype, batch=3, height=5):
    return data(1, batch, 4, height, 4, dtype=dtype), *data(2, 2, 4, dtype=dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", NORMS | NATIVE)
def test_accuracy(name, dtype):
    is_rounded_twice = name in NATIVE and dtype not in (F32, F64)
    assert_near_float64(
        (NORMS | NATIVE)[name], *inputs(dtype), epsilons=8 if is_rounded_twice else 4
    )


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("name", NORMS)
def test_layout_and_grad_mode_change_nothing(name, dtype):
    x, w, b = inputs(dtype)
    want = value_and_gradients(NORMS[name], x, w, b)
    for run in (
        value_and_gradients(NORMS[name], scattered(x), scattered(w), b),
        value_and_gradients(NORMS[name], x.to(memory_format=torch.channels_last), w, b),
        value_and_gradients(NORMS[name], x, w, b, create_graph=True),
        [NORMS[name](x, w, b)],
    ):
        for got, wanted in zip(run, want, strict=False):
            assert_same_bits(got, wanted)


@pytest.mark.parametrize("name", ["layer", "group", "instance", "rms", "evaluated"])
def test_a_sample_ignores_its_batch(name):
    x, w, b = inputs(F32)
    x[1] += 1000
    assert_same_bits(NORMS[name](x, w, b)[:1], NORMS[name](x[:1], w, b))


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_row_ignores_whether_its_batch_is_large_or_far(offset):
    x = data(5, 300, 64)
    x[1] += offset

    def first_rows(x):
        return F.layer_norm(x, (64,))[:2]

    y, grad = value_and_gradients(first_rows, x)
    want, want_grad = value_and_gradients(first_rows, x[:2])
    assert_same_bits(y, want)
    assert_same_bits(grad[:2], want_grad)


def test_a_row_that_overflows_ignores_its_batch_too():
    x, weight = data(5, 6000, 3), torch.ones(3)
    x[0] = torch.tensor([3e38, 3e38, -3e38])  # its last distance from the mean is infinite

    def first_row(x, weight):
        return F.layer_norm(x, (3,), weight)[:1]

    y, _, grad = value_and_gradients(first_row, x, weight)
    want, _, want_grad = value_and_gradients(first_row, x[:1], weight)
    assert_same_bits(y, want)
    assert_same_bits(grad, want_grad)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_the_weight_norm_kernel_has_one_gradient(dtype):
    plain = value_and_gradients(NATIVE["native_weight"], *inputs(dtype))
    again = value_and_gradients(NATIVE["native_weight"], *inputs(dtype), create_graph=True)
    for got, want in zip(again, plain, strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("name", CENTRING)
def test_a_mean_that_dwarfs_the_spread(name):
    x, w, b = inputs(F32)
    assert_near_float64(CENTRING[name], x + 30000, w, b)


@pytest.mark.parametrize("name", CENTRING)
def test_constant_input_gives_zeros(name):
    x = torch.full((3, 4, 11, 4), 1234.567)
    assert not CENTRING[name](x, None, None).any()


@pytest.mark.parametrize("name", CENTRING)
def test_16_bit_input_rounds_once(name):
    x, (_, w, b) = inputs(BF16)[0], inputs(F32)
    got = value_and_gradients(CENTRING[name], x, w, b)
    y, dx, dw, db = value_and_gradients(CENTRING[name], x.float(), w, b)
    for ours, want in zip(got, (y.to(BF16), dx.to(BF16), dw, db), strict=True):
        assert_same_bits(ours, want)


@pytest.mark.parametrize("name", NORMS)
def test_second_derivatives_and_forward_mode(name):
    leaves = [x.clone().requires_grad_() for x in inputs(F64, 2, 1)]
    assert gradcheck(NORMS[name], leaves, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(NORMS[name], leaves, fast_mode=True)


def test_a_channel_has_its_scale_rounded_once():
    variance, weight = data(1, 300).abs(), data(2, 300)
    y = F.batch_norm(torch.ones(1, 300), torch.zeros(300), variance, weight, eps=2.0**-17)
    pairs = zip(variance.tolist(), weight.tolist(), strict=True)
    assert_same_bits(y[0], tensor([w / math.sqrt(v + 2.0**-17) for v, w in pairs], F32, [300]))


def test_running_statistics_are_the_exact_moments():
    x, mean, variance = data(3, 5, 2, 3, spread=10), torch.zeros(2), torch.ones(2)
    biased = torch.batch_norm_update_stats(x, None, None, 0.0)[1]
    F.batch_norm(x, mean, variance, training=True, momentum=1.0)
    channels = [fractions(x[:, c]) for c in range(2)]
    assert_same_bits(mean, tensor([sum(c) / 15 for c in channels], F32))
    squares = [sum((v - sum(c) / 15) ** 2 for v in c) for c in channels]
    assert_same_bits(biased, tensor([s / 15 for s in squares], F32))
    assert_same_bits(variance, tensor([v * 15 / 14 for v in fractions(biased)], F32))


def test_running_statistics_follow_pytorch():
    def run():
        layers = torch.nn.BatchNorm1d(2), torch.nn.InstanceNorm1d(2, track_running_stats=True)
        for layer in layers * 2:
            layer(data(4, 5, 2, 3))
        return [layer.state_dict() for layer in layers]

    with samebits.stock():
        want = run()
    torch.testing.assert_close(run(), want)


def test_channels_last_is_kept():
    x, w, b = inputs(F32)
    for name in ("group", "batch", "evaluated"):
        y = NORMS[name](x.to(memory_format=torch.channels_last), w, b)
        assert y.is_contiguous(memory_format=torch.channels_last)


def test_bad_input_writes_nothing():
    mean = torch.zeros(4)
    with pytest.raises(RuntimeError, match="one element per channel"):
        F.batch_norm(inputs(F32)[0], mean, torch.ones(3), training=True)
    assert not mean.any()
    with pytest.raises(RuntimeError, match="normalized_shape"):
        F.layer_norm(torch.ones(2, 3), (4,))


@pytest.mark.parametrize(
    ("dtype", "unit", "count"),
    [(torch.bfloat16, 2.0**-7, 128), (torch.float16, 2.0**-10, 1024), (torch.float16, 2.0**-24, 2)],
)
def test_a_16_bit_result_is_not_rounded_to_float32_first(on, dtype, unit, count):
    """Each input is 1 or -1 once standardised, and the bias lies on a boundary, or clear of one."""
    x = torch.tensor([1.0, -1.0] * 25, dtype=dtype)
    steps = torch.tensor([count + 0.5] * 20 + [count + 0.75] * 28 + [count + 1.5] * 2)
    got = torch.nn.functional.layer_norm(x, [50], torch.full((50,), 2.0**-60), steps * unit, 0.0)
    want = torch.tensor([1, 0] * 10 + [1] * 28 + [2, 1]) + count
    assert_same_bits(got, (want * unit).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("shape", "offset"), [((2, 6), 0), ((2, 6, 5, 7), 9), ((3, 6, 999), 9)])
def test_group_norm_has_the_same_bits_without_a_graph(dtype, shape, offset):
    x, weight, bias = (data(i, *s, dtype=dtype) for i, s in enumerate([shape, (6,), (6,)]))
    x[0] += offset
    for affine in [(weight, bias), (None, bias), (weight, None), (None, None)]:
        want = F.group_norm(x.clone().requires_grad_(), 2, *affine).detach()
        assert_same_bits(F.group_norm(x, 2, *affine), want)


def test_a_frozen_group_norms_result_can_be_trained_in_place():
    with torch.no_grad():
        y = F.group_norm(data(0, 2, 4, 3), 2, data(1, 4), data(2, 4))
    shift = torch.zeros(3, requires_grad=True)
    y.add_(shift).sum().backward()
    assert shift.grad.tolist() == [8, 8, 8]
