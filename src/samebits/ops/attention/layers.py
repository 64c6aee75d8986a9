"""The fused layers of PyTorch's inference fast path, which scripted modules cannot switch off.

Each takes the very steps of its module's ordinary path.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.ops.define.declare import formula

_KEY_PADDING = 1  # the mask type of a (batch, keys) mask


@formula("_native_multi_head_attention")
def multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """As `nn.MultiheadAttention` computes it in training, without dropout."""
    padding = None
    if mask_type == _KEY_PADDING:
        mask, padding = None, mask
    elif mask is not None and mask.ndim == 4:
        mask = mask.flatten(0, 1)
    q, k, v = (x.transpose(0, 1) for x in (q, k, v))
    y, weights = F.multi_head_attention_forward(
        q,
        k,
        v,
        features,
        heads,
        in_weight,
        in_bias,
        bias_k=None,
        bias_v=None,
        add_zero_attn=False,
        dropout_p=0.0,
        out_proj_weight=out_weight,
        out_proj_bias=out_bias,
        key_padding_mask=padding,
        need_weights=need_weights,
        attn_mask=mask,
        average_attn_weights=average_weights,
    )
    return y.transpose(0, 1).contiguous(), weights


@formula("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Tensor,
    features: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """As `nn.TransformerEncoderLayer` computes it in training, without dropout."""

    def attend(x: Tensor) -> Tensor:
        projections = in_weight, in_bias, out_weight, out_bias
        options = mask, False, False, mask_type
        return multi_head_attention(x, x, x, features, heads, *projections, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = F.linear(x, up_weight, up_bias)
        return F.linear(F.gelu(x) if use_gelu else F.relu(x), down_weight, down_bias)

    blocks = (attend, first_gain, first_shift), (feed_forward, second_gain, second_shift)
    for block, gain, shift in blocks:
        if norm_first:
            x = x + block(torch.layer_norm(x, (features,), gain, shift, eps))
        else:
            x = torch.layer_norm(x + block(x), (features,), gain, shift, eps)
    return x
