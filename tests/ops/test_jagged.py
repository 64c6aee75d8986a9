"""A sequence in a jagged tensor gets what it gets alone, whose bits other tests check."""

import math

import pytest
import torch
import torch.nn.functional as F

import samebits
from support.oracles.oracle import BF16, F32, assert_same_bits, data, fractions, tensor

pytestmark = pytest.mark.usefixtures("on")

LENGTHS = 5, 1, 11
attention = F.scaled_dot_product_attention


def heads(x, count=2):
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


def grouped(x, w):
    k, v = (heads(F.linear(x, part), 1) for part in w.split(4))
    return attention(heads(x), k, v, is_causal=True, scale=0.3, enable_gqa=True).transpose(1, 2)


LAYERS = {
    "linear": lambda x, w: F.linear(x, w, w[0]),
    "matmul": lambda x, w: x @ w,
    "matmul from the left": lambda x, w: (w @ x.transpose(1, 2)).transpose(1, 2),
    "layer_norm": lambda x, w: F.layer_norm(x, (8,), w[0], w[1]).relu_(),
    "layer_norm over a sequence": lambda x, w: F.layer_norm(x, x.shape[1:]),
    "rms_norm": lambda x, w: F.rms_norm(x, (8,), w[0]),
    "softmax": lambda x, w: x.softmax(-1),
    "softmax over a sequence": lambda x, w: x.softmax(1),
    "softmax over heads": lambda x, w: x.unflatten(-1, (2, 4)).softmax(2),
    "mish": lambda x, w: F.mish(x),
    "a number over it": lambda x, w: 3 / x,
    "a number to its power": lambda x, w: 0.7 ** x.double(),
    "ldexp": lambda x, w: torch.ldexp(x, x * w[0]),
    "selection": lambda x, w: torch.where(x > 0, x, torch.maximum(x * 0.3, x * w[0])),
    "attention": lambda x, w: attention(*[heads(x)] * 3).transpose(1, 2),
    "attention without heads": lambda x, w: attention(x, x * 2, x * 3),
    "attention within a token": lambda x, w: attention(*[x.unflatten(-1, (2, 4))] * 3),
    "grouped attention": grouped,
}


def jagged(values, lengths=LENGTHS):
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, *lengths]).cumsum(0))


@pytest.mark.parametrize("dtype", [F32, BF16], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients(name, dtype):
    layer, x = LAYERS[name], data(0, sum(LENGTHS), 8, dtype=dtype, exp=1).requires_grad_()
    w = data(1, 8, 8, dtype=dtype).requires_grad_()
    y = layer(jagged(x), w).values()
    alone = torch.cat([layer(sequence[None], w)[0] for sequence in x.split(LENGTHS)])
    grad = data(2, *y.shape, dtype=dtype)
    for_x, for_w = torch.autograd.grad(y, (x, w), grad, allow_unused=True)
    assert_same_bits(y, alone)
    assert_same_bits(for_x + 0, torch.autograd.grad(alone, x, grad)[0] + 0)
    if for_w is not None and "attention" not in name:  # one sum over all the tokens
        assert_same_bits(for_w, torch.autograd.grad(layer(x[None], w)[0], w, grad)[0])
    made_outside = jagged(x.detach())
    with torch.inference_mode():
        assert_same_bits(layer(jagged(x.clone()), w).values(), alone)
        if "norm" in name:
            assert_same_bits(layer(made_outside, w).values(), alone)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "amax", "amin", "argmax", "argmin"])
@pytest.mark.parametrize("keepdim", [False, True])
def test_a_reduction_over_each_sequence(name, keepdim):
    x = data(0, sum(LENGTHS), 8)
    x[:5, 0], x[:5, 1] = -math.inf, math.inf
    alone = [getattr(sequence[None], name)(1, keepdim) for sequence in x.split(LENGTHS)]
    assert_same_bits(getattr(jagged(x), name)(1, keepdim), torch.cat(alone))


def test_a_mean_rounds_once():
    x = data(0, sum(LENGTHS), 8, dtype=BF16)
    want = [sum(fractions(line)) / len(line) for part in x.split(LENGTHS) for line in part.t()]
    assert_same_bits(jagged(x).mean(1), tensor(want, BF16, (3, 8)))


def test_padding_rounds_once():
    padded = jagged(data(0, 3, 1, dtype=BF16), (1, 2)).to_padded_tensor(1 + 2**-8 + 2**-40)
    assert padded[0, 1].item() == 1 + 2**-7


def test_attention_to_other_sequences_that_have_holes_between_them():
    batch, memory, lengths = data(0, 3, 12, 8), data(1, 9, 8), torch.tensor(LENGTHS)
    queries = torch.nested.narrow(batch, 1, torch.tensor([2, 0, 1]), lengths, layout=torch.jagged)
    keys = jagged(memory, (2, 0, 7))
    got = attention(*(x.unsqueeze(2).transpose(1, 2) for x in (queries, keys, keys)))
    for y, q, k in zip(got.unbind(), queries.unbind(), keys.unbind(), strict=True):
        assert_same_bits(y[0], attention(q, k, k))


def test_bad_attention_is_rejected():
    x = heads(jagged(data(0, sum(LENGTHS), 8)))
    with pytest.raises(ValueError, match="masks"):
        attention(x, x, x, torch.ones(1, 1))
    with pytest.raises(ValueError, match="jagged"):
        attention(x, data(1, 3, 2, 4, 4), x)


def test_the_strided_layout_of_nested_tensors_is_refused():
    with pytest.raises(samebits.UnsupportedOpError, match="nested"):
        F.gelu(torch.nested.nested_tensor([data(0, 2), data(1, 3)]))
