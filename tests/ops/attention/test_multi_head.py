"""`nn.MultiheadAttention` has one output, whatever else it is asked for."""

import inspect
import math

import pytest
import torch
from torch import nn
from torch.nn.functional import multi_head_attention_forward as imported_earlier

import samebits
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")

FUTURE = torch.ones(5, 5).triu(1).bool()
PADDING = torch.arange(5) >= torch.tensor([[5], [3], [1]])
CASES = {
    "plain": ({}, {}),
    "no bias": ({"bias": False, "batch_first": False}, {"average_attn_weights": False}),
    "padding": ({}, {"key_padding_mask": PADDING}),
    "causal": ({}, {"attn_mask": FUTURE, "is_causal": True}),
    "both": ({}, {"attn_mask": FUTURE, "key_padding_mask": PADDING, "is_causal": True}),
    "bias by head": ({}, {"attn_mask": data(7, 6, 5, 5), "key_padding_mask": data(8, 3, 5)}),
    "other widths": ({"kdim": 3, "vdim": 7}, {"attn_mask": data(7, 5, 5)}),
    "added keys": (
        {"add_bias_kv": True, "add_zero_attn": True},
        {"attn_mask": FUTURE, "is_causal": True},
    ),
    "dropout": ({"dropout": 0.3, "add_bias_kv": True}, {"key_padding_mask": PADDING}),
}


def layer_of(dtype=F32, **options):
    layer = nn.MultiheadAttention(12, 2, **{"batch_first": True} | options, dtype=dtype)
    for i, parameter in enumerate(layer.parameters()):
        parameter.data = data(i, *parameter.shape, dtype=dtype, exp=-1)
    return layer


def results(layer, x, copies=False, **options):
    """The output and the gradients, and then the weights."""
    dtype = layer.out_proj.weight.dtype
    x = x.to(dtype).detach().requires_grad_()
    masks = {
        name: mask.to(dtype).detach().requires_grad_()
        for name, mask in options.items()
        if torch.is_tensor(mask) and mask.is_floating_point()
    }
    inputs = [x if n == 12 and not copies else x[..., :n] for n in (12, layer.kdim, layer.vdim)]
    torch.manual_seed(0)
    out, weights = layer(*inputs, **options | masks)
    leaves = [x, *layer.parameters(), *masks.values()]
    return [out, *torch.autograd.grad(out, leaves, out.detach())], weights


def assert_all_same(got, want):
    for ours, wanted in zip(got, want, strict=True):
        assert_same_bits(ours, wanted)


@pytest.mark.parametrize("dtype", [F32, BF16, "autocast"])
@pytest.mark.parametrize("name", CASES)
def test_asking_for_the_weights_changes_nothing(name, dtype):
    settings, options = CASES[name]
    layer, x = layer_of(F32 if dtype == "autocast" else dtype, **settings), data(9, 3, 5, 12)
    with torch.autocast("cpu", enabled=dtype == "autocast"):
        want, nothing = results(layer, x, need_weights=False, **options)
        assert_all_same(results(layer, x, **options)[0], want)
    assert nothing is None


@pytest.mark.parametrize("name", [name for name in CASES if name != "dropout"])
def test_it_is_pytorchs_function(name):
    settings, options = CASES[name]
    layer, x = layer_of(F64, **settings), data(9, 3, 5, 12)
    with samebits.stock():
        want = results(layer, x, **options)
    torch.testing.assert_close(results(layer, x, **options), want)


def test_the_weights_are_those_that_dropout_left():
    layer, x = layer_of(F64, dropout=0.5, bias=False), data(9, 5, 12, dtype=F64)
    out, weights = layer(x, x, x, average_attn_weights=False)
    values = (x @ layer.in_proj_weight[24:].T).view(5, 2, 6).transpose(0, 1)
    assert not weights.all()
    torch.testing.assert_close(out, layer.out_proj((weights @ values).transpose(0, 1).flatten(1)))


def test_a_query_without_keys_gets_zero():
    padding = torch.ones(3, 5, dtype=torch.bool)
    got, weights = results(layer_of(bias=False), data(9, 3, 5, 12), key_padding_mask=padding)
    assert_all_same([*got, weights], map(torch.zeros_like, [*got, weights]))


def test_a_sample_is_the_same_alone_and_from_copies():
    layer, x = layer_of(), data(9, 5, 12)
    (out, dx, *rest), weights = results(layer, x[None])
    alone, own_weights = results(layer, x)
    assert_all_same([*alone, own_weights], [out[0], dx[0], *rest, weights[0]])
    # Three tensors get three gradients, which autograd adds.
    copied, _, *parameters = results(layer, x, copies=True)[0]
    assert_all_same([copied, *parameters], [out[0], *rest])


def test_static_keys_and_a_name_imported_earlier():
    layer, x, static = layer_of(), data(9, 5, 3, 12), data(10, 6, 4, 6)
    weights = layer.in_proj_weight, layer.in_proj_bias, None, None, True, 0.0
    arguments = x, x, x, 12, 2, *weights, *layer.out_proj.parameters()
    options = {"static_k": static, "static_v": -static, "key_padding_mask": PADDING[:, :4]}
    got = imported_earlier(*arguments, **options)
    assert_same_bits(got[0], imported_earlier(*arguments, need_weights=False, **options)[0])
    signature = inspect.signature(imported_earlier)
    samebits.disable()
    torch.testing.assert_close(got, imported_earlier(*arguments, **options))
    assert inspect.signature(imported_earlier) == signature
    assert imported_earlier.__code__.co_name == "multi_head_attention_forward"


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripts_traces_and_modes_keep_the_bits():
    layer, x = layer_of(add_zero_attn=True), data(9, 3, 5, 12)
    inputs = x, x, x, PADDING.float().masked_fill(PADDING, -math.inf)
    want = layer(*inputs)
    assert_all_same(torch.jit.script(layer)(*inputs), want)
    short = [x[:2, :4] for x in inputs]
    assert_all_same(torch.jit.trace(layer, short, check_trace=False)(*inputs), want)
    with torch.device("cpu"):
        assert_all_same(layer(*inputs), want)


@pytest.mark.parametrize(
    "call",
    [
        lambda layer, x: layer(x[..., :6], x, x),
        lambda layer, x: layer(x, x[:1], x[:1]),
        lambda layer, x: layer(x, x, x[:, :4]),
        lambda layer, x: layer(x, x, x, is_causal=True),
        lambda layer, x: layer(x, x, x, attn_mask=FUTURE[:1]),
        lambda layer, x: layer(x, x, x, attn_mask=FUTURE[None]),
        lambda layer, x: layer(x, x, x, key_padding_mask=PADDING[:1]),
        lambda layer, x: layer(x, x, x, key_padding_mask=PADDING.long()),
    ],
)
def test_bad_input_raises_as_stock(call):
    layer, x = layer_of(), data(9, 3, 5, 12)
    with samebits.stock(), pytest.raises((AssertionError, RuntimeError)) as expected:
        call(layer, x)
    with pytest.raises(expected.type):
        call(layer, x)
