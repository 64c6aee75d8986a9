"""Activation functions and their gradients."""

import functools
import math

import pytest
import torch
from torch.nn import functional as F

import samebits
from support.oracles.function_oracle import reference
from support.oracles.oracle import BF16, F16, F32, F64, FLOATS, assert_same_bits, data, scattered

pytestmark = pytest.mark.usefixtures("on")

IN_PLACE = {
    name: getattr(F, name)
    for name in (
        *("relu", "relu6", "elu", "selu", "celu", "silu", "mish"),
        *("leaky_relu", "hardtanh", "hardswish", "hardsigmoid"),
    )
}
ACTIVATIONS = IN_PLACE | {
    **{name: getattr(F, name) for name in ("gelu", "softplus", "logsigmoid", "softshrink")},
    "hardshrink": F.hardshrink,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "glu": F.glu,
    "logit": functools.partial(torch.logit, eps=0.0625),
    "prelu": lambda x: F.prelu(x, x.new_tensor([0.375])),
}


def value_and_gradient(function, x, **options):
    x = x.detach().requires_grad_()
    y = function(x)
    with samebits.stock():
        upstream = data(9, *y.shape, dtype=BF16, spread=3).to(y.dtype)
    return y.detach(), torch.autograd.grad(y, x, upstream, **options)[0].detach()


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_no_less_accurate_than_stock(name, dtype):
    x = data(1, 20, 200, dtype=dtype, exp=3, spread=4)
    ours = value_and_gradient(ACTIVATIONS[name], x)
    wide = value_and_gradient(ACTIVATIONS[name], x.double())
    with samebits.stock():
        stock = value_and_gradient(ACTIVATIONS[name], x)
        # Stock's float64 kernels have some float32 constants, so they are only a check on ours.
        torch.testing.assert_close(wide, value_and_gradient(ACTIVATIONS[name], x.double()))
        for a, b, want in zip(ours, stock, wide, strict=True):
            assert (a - want).abs().mean() <= 1.05 * (b - want).abs().mean()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_one_route_for_any_grad_mode_and_layout(name, dtype):
    x, function = data(2, 6, 50, dtype=dtype, exp=3, spread=5), ACTIVATIONS[name]
    value, gradient = value_and_gradient(function, x)
    assert_same_bits(function(x), value)
    others = [
        value_and_gradient(function, x, create_graph=True),
        value_and_gradient(function, scattered(x)),
    ]
    if name in IN_PLACE:
        others.append(value_and_gradient(lambda t: function(t.clone(), inplace=True), x))
    for other_value, other_gradient in others:
        assert_same_bits(other_value, value)
        assert_same_bits(other_gradient, gradient)


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("name", ["silu", "mish", "logit", "gelu"])
def test_forward_mode_and_torch_func_take_that_route(name, dtype):
    x, function = data(3, 3, 40, dtype=dtype, exp=2, spread=3), ACTIVATIONS[name]
    upstream = data(9, 3, 40, dtype=BF16, spread=3).to(dtype)
    value, gradient = value_and_gradient(function, x)

    def pull(x, upstream):
        return torch.func.vjp(function, x)[1](upstream)[0]

    assert_same_bits(torch.func.vmap(pull)(x, upstream), gradient)
    for mode in (torch.enable_grad, torch.no_grad):
        with mode():
            primal, tangent = torch.func.jvp(function, (x,), (upstream,))
        assert_same_bits(primal, value)
        assert_same_bits(tangent + 0, gradient + 0)


def test_a_differentiated_silu_still_rounds_once():
    x = torch.arange(1, 40, dtype=torch.int16).view(BF16)  # halving these subnormals nearly ties
    assert_same_bits(F.silu(x.clone().requires_grad_()), reference("silu", x))


@pytest.mark.parametrize("name", ["silu", "mish", "gelu", "gelu_tanh", "glu", "elu", "logsigmoid"])
def test_higher_derivatives(name):
    x = data(4, 2, 4, dtype=F64, exp=2).requires_grad_()
    assert torch.autograd.gradcheck(ACTIVATIONS[name], x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ACTIVATIONS[name], x, check_fwd_over_rev=True)


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh", "softplus", "hardswish", "elu"])
def test_huge_inputs_do_not_overflow(name):
    x = torch.tensor([-3e38, 3e38], requires_grad=True)
    y = ACTIVATIONS[name](x)
    assert y.tolist() == [-1 if name == "elu" else 0, x[1].item()]
    assert torch.autograd.grad(y, x, torch.ones(2))[0].tolist() == [0, 1]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_comes_through(name):
    assert ACTIVATIONS[name](torch.full((2,), math.nan)).isnan().all()


@pytest.mark.parametrize("name", ["elu", "selu", "celu"])
def test_the_slope_at_nan_is_nan(name):
    assert value_and_gradient(ACTIVATIONS[name], torch.full((2,), math.nan))[1].isnan().all()


def test_a_gate_that_is_nearly_shut_keeps_its_gradient_finite():
    x, grad = torch.tensor([2.0**127, -20.0]), torch.tensor([4.0])
    slope = math.exp(-20) / (1 + math.exp(-20)) ** 2
    assert torch.ops.aten.glu_backward(grad, x, 0)[1].item() == pytest.approx(2.0**129 * slope)


def test_integers_keep_their_dtype():
    n = torch.tensor([-1, 2, 9])
    assert_same_bits(F.relu6(n), torch.tensor([0, 2, 6]))
    assert_same_bits(F.threshold(n, 0.5, 7.0), torch.tensor([7, 2, 9]))


def test_bad_arguments():
    x = torch.ones(3)
    for call in (
        lambda: F.gelu(x, approximate="cubic"),
        lambda: F.glu(x),
        lambda: F.softshrink(x, -1),
        lambda: F.celu(x, 0),
        lambda: F.silu(x.long()),
        lambda: F.relu(x.bool()),
    ):
        with pytest.raises(RuntimeError):
            call()
