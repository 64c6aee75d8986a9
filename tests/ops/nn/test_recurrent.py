import math

import pytest
import torch
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from samebits.ops.nn import recurrent
from support.oracles.accuracy import assert_near_float64, value_and_gradients
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")
KINDS = {
    "tanh": (nn.RNN, nn.RNNCell, {}),
    "relu": (nn.RNN, nn.RNNCell, {"nonlinearity": "relu"}),
    "gru": (nn.GRU, nn.GRUCell, {}),
    "lstm": (nn.LSTM, nn.LSTMCell, {}),
    "unbiased": (nn.LSTM, nn.LSTMCell, {"bias": False}),
    "projected": (nn.LSTM, None, {"proj_size": 2}),
}
LENGTHS = [3, 5, 1, 3]


def make(kind, dtype=F32, **options):
    layer_type, _, own = KINDS[kind]
    layer = layer_type(3, 4, dtype=dtype, **own, **options)
    with torch.no_grad():
        for i, p in enumerate(layer.parameters()):
            p.copy_(data(i, *p.shape, exp=-1, dtype=dtype))
    return layer


def joined(y, state):
    """The outputs and the last states of each sample, along dimension 0 as for (time, batch)."""
    state = state if isinstance(state, tuple) else (state,)
    return torch.cat([x.transpose(0, 1).flatten(1) for x in (y, *state)], 1)


def over_packed(layer, x, lengths):
    y, state = layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
    return pad_packed_sequence(y)[0], state


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("kind", KINDS)
def test_accuracy(kind, dtype):
    layer = make(kind, dtype, num_layers=2, bidirectional=True)
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def run(x, *weights):
        def call(x):
            return functional_call(layer, dict(zip(names, weights, strict=True)), (x,))

        return torch.cat([joined(*call(x)), joined(*over_packed(call, x, LENGTHS))], 1)

    assert_near_float64(run, data(50, 5, 4, 3, dtype=dtype), *parameters, epsilons=8)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_ignores_its_batch_padding_and_grad_mode(kind):
    layer, x = make(kind, num_layers=2, bidirectional=True), data(51, 5, 4, 3)
    x[3:, 0] = math.nan

    def first_sample(x):
        y, state = over_packed(layer, x, LENGTHS)
        return joined(y[:3], state)[:1]

    y, grad = value_and_gradients(first_sample, x, create_graph=True)
    want, want_grad = value_and_gradients(lambda x: joined(*layer(x)), x[:3, :1])
    assert_same_bits(y, want)
    assert_same_bits(grad[:3, :1], want_grad)
    with torch.inference_mode():
        assert_same_bits(joined(*layer.eval()(x[:3, :1])), want)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("kind", [k for k in KINDS if KINDS[k][1]])
def test_a_layer_repeats_its_cell(kind, dtype):
    layer, x = make(kind, dtype, batch_first=True), data(52, 2, 4, 3, dtype=dtype)
    cell = KINDS[kind][1](3, 4, dtype=dtype, **KINDS[kind][2])
    cell.load_state_dict({name.removesuffix("_l0"): p for name, p in layer.state_dict().items()})
    state = None
    for step, want in zip(x.unbind(1), layer(x)[0].unbind(1), strict=True):
        state = cell(step, state)
        assert_same_bits(state[0] if isinstance(state, tuple) else state, want)


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
@pytest.mark.parametrize("kind", KINDS)
def test_fused_steps_have_the_bits_of_single_steps(kind, dtype, monkeypatch):
    layer, x = make(kind, dtype, bidirectional=True), data(56, 5, 4, 3, dtype=dtype)
    widths = [layer.proj_size or 4, 4] if isinstance(layer, nn.LSTM) else [4]
    start = [data(57 + i, 2, 4, width, dtype=dtype) for i, width in enumerate(widths)]
    variables = [t.requires_grad_() for t in (x, *start, *layer.parameters())]

    def results(used, **options):
        packed = pack_padded_sequence(x, [5, 3, 3, 1])
        y, state = layer(packed, tuple(start) if len(start) > 1 else start[0])
        outputs = [y.data, *(state if isinstance(state, tuple) else [state])][used]
        # Zeros of both signs among the gradients show where a +0 is added.
        grads = [data(60, *y.shape, dtype=dtype) for y in outputs]
        for grad in grads:
            grad[..., -1, :] *= 0
        return *outputs, *torch.autograd.grad(outputs, variables, grads, **options)

    parts = slice(None), slice(1), slice(-1, None)
    fused = [*map(results, parts), results(parts[0], create_graph=True)]
    monkeypatch.setattr(recurrent, "can_fuse", lambda _: False)
    single = list(map(results, parts))
    for got, want in zip(fused, [*single, single[0]], strict=True):
        for a, b in zip(got, want, strict=True):
            assert_same_bits(a, b)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_transforms_give_the_gradient_of_backward(kind):
    layer, x = make(kind), data(61, 3, 1, 3)
    want = torch.autograd.functional.jacobian(lambda x: layer(x)[0], x)
    assert_same_bits(torch.func.jacrev(lambda x: layer(x)[0])(x), want)
    batched = torch.autograd.functional.jacobian(lambda x: layer(x)[0], x, vectorize=True)
    assert_same_bits(batched, want)


def test_a_state_that_came_from_the_same_weights():
    layer, x = make("lstm"), data(62, 4, 2, 3)

    def gradients(**options):
        y, _ = layer(x[2:], layer(x[:2])[1])
        return torch.autograd.grad(y.sum(), list(layer.parameters()), **options)

    for got, want in zip(gradients(create_graph=True), gradients(), strict=True):
        assert_same_bits(got, want)


def test_an_empty_batch():
    layer, x = make("lstm"), torch.zeros(2, 0, 3)
    y, _ = layer(x)
    y.sum().backward()
    assert y.shape == (2, 0, 4) and not layer.weight_hh_l0.grad.any()


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_second_derivatives_and_forward_mode(kind):
    layer, x = make(kind, F64), data(53, 3, 2, 3, dtype=F64).requires_grad_()
    assert gradcheck(lambda x: layer(x)[0], [x], fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(lambda x: layer(x)[0], [x], fast_mode=True)


def test_dropout_lies_between_layers():
    x, layer = data(54, 4, 2, 3), make("gru", num_layers=2, dropout=1.0)
    assert_same_bits(layer(x)[0], layer(-x)[0])
    assert layer(x)[0].all()
    assert not torch.equal(layer.eval()(x)[0], layer(-x)[0])


def test_autocast_lowers_the_layer():
    x, layer = data(55, 4, 2, 3), make("lstm")
    with torch.autocast("cpu"):
        got = layer(x)[0]
    assert_same_bits(got, layer.to(BF16)(x.to(BF16))[0])


def test_a_backward_pass_inside_autocast_is_that_of_the_single_steps(monkeypatch):
    x, layer = data(63, 4, 2, 3), make("lstm")
    with torch.autocast("cpu"):
        got = value_and_gradients(lambda x: layer(x)[0], x)[1]
        monkeypatch.setattr(recurrent, "can_fuse", lambda _: False)
        assert_same_bits(got, value_and_gradients(lambda x: layer(x)[0], x)[1])


def test_bad_input():
    with pytest.raises(RuntimeError, match="batch size"):
        nn.GRUCell(3, 4)(torch.zeros(2, 3), torch.zeros(1, 4))
    with pytest.raises(RuntimeError, match="sequence length"):
        nn.GRU(3, 4)(torch.zeros(0, 2, 3))


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.RNN, torch.nn.LSTMCell])
def test_each_bias_has_a_gradient_of_its_own(layer):
    model, x = layer(2, 3), torch.ones(4, 2)
    model(x)[0].sum().backward()
    once = [p.grad.clone() for p in model.parameters()]
    model(x)[0].sum().backward()
    for p, grad in zip(model.parameters(), once, strict=True):
        assert torch.equal(p.grad, 2 * grad)
