"""`F.multi_head_attention_forward`, with one route to the output whatever else is asked for.

TorchScript compiles this module too, so it keeps to that language.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.ops.attention.operators import attention_weights
from samebits.ops.define.derivatives import autocast_lower, without_autocast


def _with_weights(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, scale: float
) -> tuple[Tensor, Tensor]:
    if dropout > 0.0:  # this op drops the same weights in both results, but ONNX lacks it
        return torch._scaled_dot_product_attention_math(q, k, v, mask, dropout)
    out = F.scaled_dot_product_attention(q, k, v, mask)
    working = torch.float64 if q.dtype == torch.float64 else torch.float32
    return out, attention_weights(q.to(working), k.to(working), mask, False, scale).to(q.dtype)


@torch.jit.unused
def _with_weights_under_autocast(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, scale: float
) -> tuple[Tensor, Tensor]:
    """Autocast lowers the inputs, as it does without the weights, and nothing after that."""
    q, k, v, mask = map(autocast_lower, (q, k, v, mask))
    with without_autocast(q):
        return _with_weights(q, k, v, mask, dropout, scale)


def _heads(
    x: Tensor, static: Tensor | None, bias: Tensor | None, length: int, batch: int, heads: int
) -> Tensor:
    """From (length, batch, features) to (batch, heads, length, features of a head)."""
    features = x.size(2)
    if static is not None:
        assert bias is None, "a bias cannot be added to static keys or values"
        assert static.shape[::2] == (batch * heads, features // heads), "bad static keys or values"
        return static.reshape(batch, heads, static.size(1), static.size(2))
    if bias is not None:
        x, length = torch.cat([x, bias.expand(1, batch, -1)]), length + 1
    return x.reshape(length, batch, heads, features // heads).permute(1, 2, 0, 3)


def _check_masks(
    mask: Tensor | None, padding: Tensor | None, batch: int, heads: int, length: int, width: int
) -> None:
    if mask is not None:
        wanted = [length, width] if mask.dim() == 2 else [batch * heads, length, width]
        if list(mask.shape) != wanted:
            raise RuntimeError(f"The shape of attn_mask is {mask.shape}, but should be {wanted}.")
    if padding is not None and list(padding.shape) != [batch, width]:
        raise AssertionError(f"Expected key_padding_mask of shape {[batch, width]}.")


def _merged(
    mask: Tensor | None, padding: Tensor | None, batch: int, heads: int, added: int
) -> Tensor | None:
    """One mask of four dimensions, which hides none of the keys that were `added` at the end."""
    if mask is not None:
        lead = [1, 1] if mask.dim() == 2 else [batch, heads]
        mask = mask.reshape(lead[0], lead[1], mask.size(-2), mask.size(-1))
    if padding is not None:
        padding = padding.unsqueeze(1).unsqueeze(1).expand(-1, heads, -1, -1)
        mask = padding if mask is None else mask + padding
    if mask is not None and added > 0:
        mask = F.pad(mask, [0, added])
    return mask


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Projections around `scaled_dot_product_attention`. The weights are computed beside it."""
    is_batched = F._mha_shape_check(query, key, value, key_padding_mask, attn_mask, num_heads)  # type: ignore[attr-defined]
    # The tracer would warn of each look at a size.
    is_checked = not torch.jit.is_tracing()  # type: ignore[attr-defined]
    if is_causal and attn_mask is None:
        raise RuntimeError("Need attn_mask with is_causal, which is only a hint about that mask.")
    assert (bias_k is None) == (bias_v is None), "bias_k and bias_v must be given together"
    assert embed_dim_to_check % num_heads == 0, "embed_dim must be divisible by num_heads"
    if is_checked:
        assert query.size(-1) == embed_dim_to_check, "the queries do not have embed_dim features"
        assert key.shape[:-1] == value.shape[:-1], "the keys and the values differ in shape"

    # A single sample gets its batch dimension only afterwards. That would make three tensors of
    # one, and the gradient three rounded sums where a batch has one.
    if use_separate_proj_weight:
        assert q_proj_weight is not None and k_proj_weight is not None, "a weight is missing"
        assert v_proj_weight is not None, "a weight is missing"
        biases: list[Tensor | None] = [None, None, None]
        if in_proj_bias is not None:
            for i, part in enumerate(in_proj_bias.chunk(3)):
                biases[i] = part
        q, k, v = F._in_projection(  # type: ignore[attr-defined]
            query, key, value, q_proj_weight, k_proj_weight, v_proj_weight,
            biases[0], biases[1], biases[2],
        )  # fmt: skip
    else:
        assert in_proj_weight is not None, "in_proj_weight is missing"
        q, k, v = F._in_projection_packed(query, key, value, in_proj_weight, in_proj_bias)  # type: ignore[attr-defined]
    padding = F._canonical_mask(
        key_padding_mask, "key_padding_mask", F._none_or_dtype(attn_mask), "attn_mask", query.dtype
    )
    if not is_batched:
        q, k, v = q.unsqueeze(1), k.unsqueeze(1), v.unsqueeze(1)
        if padding is not None:
            padding = padding.unsqueeze(0)
    # The ONNX exporter that traces would take a projection's sizes for constants.
    length, batch, features = query.size(0), query.size(1) if is_batched else 1, q.size(2)
    if is_checked and (k.size(1) != batch and static_k is None):
        raise RuntimeError("The queries and the keys differ in batch size.")
    q = _heads(q, None, None, length, batch, num_heads)
    k = _heads(k, static_k, bias_k, key.size(0), batch, num_heads)
    v = _heads(v, static_v, bias_v, value.size(0), batch, num_heads)
    if add_zero_attn:
        k, v = F.pad(k, [0, 0, 0, 1]), F.pad(v, [0, 0, 0, 1])

    # The hint cannot stand for the mask if keys were added: causality would hide them.
    added = int(bias_k is not None) + int(add_zero_attn)
    causal = is_causal and padding is None and added == 0 and not need_weights
    mask = F._canonical_mask(None if causal else attn_mask, "attn_mask", None, "", query.dtype)
    if is_checked:
        _check_masks(mask, padding, batch, num_heads, length, k.size(2) - added)
    mask = _merged(mask, padding, batch, num_heads, added)

    dropout = dropout_p if training else 0.0
    weights: Tensor | None = None
    if need_weights:
        scale = 1 / math.sqrt(embed_dim_to_check // num_heads)
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            out, each = _with_weights(q, k, v, mask, dropout, scale)
        else:
            out, each = _with_weights_under_autocast(q, k, v, mask, dropout, scale)
        each = each.mean(1) if average_attn_weights else each
        weights = each if is_batched else each.squeeze(0)
    else:
        out = F.scaled_dot_product_attention(q, k, v, mask, dropout, causal)
    out = out.permute(2, 0, 1, 3).reshape(length * batch, features)
    out = F.linear(out, out_proj_weight, out_proj_bias)
    out = out.view(length, batch, out.size(1))
    return out if is_batched else out.squeeze(1), weights
