"""Flex attention has the bits of `scaled_dot_product_attention`."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import samebits
from support.oracles.accuracy import value_and_gradients
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")
attend = F.scaled_dot_product_attention

ROWS, COLUMNS = torch.arange(7)[:, None], torch.arange(9)
LENGTHS = torch.tensor([9, 0])


def qkv(dtype=F32, key_heads=4):
    shapes = (4, 7, 6), (key_heads, 9, 6), (key_heads, 9, 5)
    return [data(i, 2, *shape, dtype=dtype) for i, shape in enumerate(shapes)]


def blocks(mask_mod, batch=None):
    return create_block_mask(mask_mod, batch, None, 7, 9, device="cpu", BLOCK_SIZE=2)


def assert_same_function(got, want, *inputs):
    for pair in zip(*(value_and_gradients(f, *inputs) for f in (got, want)), strict=True):
        assert_same_bits(*pair)


@pytest.mark.parametrize("dtype", [F32, F64, BF16])
def test_masks_and_groups(dtype):
    assert_same_function(flex_attention, attend, *qkv(dtype))
    options = {"scale": 0.3, "enable_gqa": True}
    causal = partial(flex_attention, block_mask=blocks(lambda b, h, i, j: j <= i), **options)
    want = partial(attend, is_causal=True, **options)
    assert_same_function(torch.compile(causal, backend="eager"), want, *qkv(dtype, key_heads=2))
    padded = partial(flex_attention, block_mask=blocks(lambda b, h, i, j: j < LENGTHS[b], 2))
    want = partial(attend, attn_mask=LENGTHS.view(2, 1, 1, 1) > COLUMNS)
    assert_same_function(padded, want, *qkv(dtype))


def test_blocks_that_are_not_listed_are_hidden():
    counts, columns = torch.tensor([[[1, 2]]]), torch.tensor([[[[1, 0, 2], [2, 0, 1]]]])
    mask = BlockMask.from_kv_blocks(counts, columns, BLOCK_SIZE=4, seq_lengths=(7, 9))
    want = attend(*qkv(), (ROWS < 4) == (COLUMNS // 4 == 1))
    assert_same_bits(flex_attention(*qkv(), block_mask=mask), want)


# Each gets a score, the bias at its position, and whether that is in the past.
BIASES = {
    "sum": (lambda s, x, past: s + x, lambda x, past: x),
    "reversed": (lambda s, x, past: x + s, lambda x, past: x),
    "difference": (lambda s, x, past: torch.sub(s, x), lambda x, past: -x),
    "partly": (lambda s, x, past: torch.where(past, s, s + x), lambda x, past: x.where(~past, 0)),
    "hidden": (
        lambda s, x, past: torch.where(~past, -math.inf, s + x),
        lambda x, past: x.where(past, -math.inf),
    ),
    "filled": (
        lambda s, x, past: (s + x).masked_fill(~past, torch.full_like(s, -math.inf)),
        lambda x, past: x.where(past, -math.inf),
    ),
}


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize(("modify", "mask_of"), BIASES.values(), ids=BIASES)
def test_a_bias_is_a_mask(modify, mask_of, dtype):
    def flexible(q, k, v, bias):
        return flex_attention(q, k, v, lambda s, b, h, i, j: modify(s, bias[0, h, i][j], j <= i))

    def masked(q, k, v, bias):
        return attend(q, k, v, mask_of(bias, COLUMNS <= ROWS))

    assert_same_function(flexible, masked, *qkv(dtype), data(5, 1, 4, 7, 9, dtype=dtype))


def test_a_bias_of_positions_and_a_large_number_in_place_of_a_mask():
    got = flex_attention(*qkv(), lambda s, b, h, i, j: s + (j - i) + 0.1)
    assert_same_bits(got, attend(*qkv(), (COLUMNS - ROWS) + 0.1))
    got = flex_attention(*qkv(), lambda s, b, h, i, j: torch.where(j <= i, s, -1e9))
    assert_same_bits(got, attend(*qkv(), is_causal=True))


@pytest.mark.parametrize("modify", [lambda s: 0.5 * (s / 0.5).tanh(), lambda s: s + 1])
def test_any_score_mod_and_the_statistics(modify):
    def flexible(q, k, v):
        mask = blocks(lambda b, h, i, j: j <= i)
        options = {"enable_gqa": True, "return_aux": AuxRequest(lse=True)}
        k = k.masked_fill(COLUMNS[:, None] == 8, math.nan)
        out, aux = flex_attention(q, k, v, lambda s, *_: modify(s), mask, **options)
        return out + aux.lse[..., None]

    def written_out(q, k, v):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        s = modify(q @ k.mT / math.sqrt(6)).masked_fill(COLUMNS > ROWS, -math.inf)
        return s.softmax(-1) @ v + s.logsumexp(-1, keepdim=True)

    with samebits.stock():
        want = value_and_gradients(written_out, *qkv(F64, 2))
    torch.testing.assert_close(value_and_gradients(flexible, *qkv(F64, 2)), want)


def test_an_exported_program_has_the_same_output_and_refuses_the_gradient():
    class Model(torch.nn.Module):
        def forward(self, q, k, v, bias):
            return flex_attention(
                q, k, v, lambda s, b, h, i, j: torch.where(j <= i, s + bias[i, j], -math.inf)
            )

    # PyTorch cannot export it for inputs that are views.
    q, *rest = inputs = tuple(x.clone() for x in (*qkv(), data(5, 7, 9)))
    exported = torch.export.export(Model(), inputs).module()
    assert_same_bits(exported(*inputs), Model()(*inputs))
    with pytest.raises(samebits.UnsupportedOpError, match="exported flex_attention"):
        exported(q.requires_grad_(), *rest).sum().backward()


def test_autocast_and_errors():
    with torch.autocast("cpu"):
        assert_same_bits(flex_attention(*qkv()), attend(*qkv()))
    with pytest.raises(ZeroDivisionError):
        flex_attention(*qkv(), lambda s, b, h, i, j: s + 1 // 0)
