"""Makes a default configuration tiny, by what the names of its fields suggest.

All widths become one number, which meets most constraints between them.
"""

import re
from typing import NamedTuple

from transformers import PreTrainedConfig

VOCABULARY = 320
_FIRST_SPECIAL = 260


class Size(NamedTuple):
    width: int | None  # None keeps all widths
    heads: int
    is_shallow: bool
    keeps_images: bool = False


SIZES = [
    Size(32, 2, True),
    Size(128, 1, True),  # rotary embeddings may have sections that add up to a head's width
    Size(64, 1, True),
    Size(32, 2, False),
    Size(96, 2, True, True),
    Size(None, 0, True),
    Size(None, 0, False, True),
]
"""In the order in which they are tried."""

_DEPTH = re.compile(r"((\w+_)?(num_\w*|n_)?layers|n_layer|depth|num_blocks)")
_NAMES_A_LAYER = re.compile(r".*(layer|block|hook|attn)s?_?(ids|idx|ind(ex|ices)).*|.*_layers?")
_HEADS = re.compile(r".*(heads|n_head)(_ipa|_per_stage|_per_layer)?")
_HEAD_WIDTH = re.compile(r".*(head_(dim|size)|dim_head|d_head|d_kv|kv_channels)")
_WIDTH = re.compile(
    r""".*(_dims?|_dimension|_channels?|_rank|_lowrank|_units|_width|_filters)
    |.*(hidden|intermediate|embedding|proj|bottleneck|forward|state|latent)_sizes?(_\w+)?
    |d_(model|ff|inner|embed|latents)|dim(_ff|_feedforward)?|n_(embd|inner)|dff|upsample_groups
    |.*_d_(ssm|state)""",
    re.VERBOSE,
)
_KEPT = re.compile(r"num_channels|input_(dim|channels)|feature_projection_input_dim|.*mel.*")
_CAPS = {
    r".*(experts_per_tok(en)?|moe_k|top_?k_experts|moe_top_?k)": 2,
    r".*(_experts|expert_num)": 4,
    r"(mamba_)?n_groups?|(num|num_expert|topk)_group|first_k_dense_replace|num_dense_layers": 1,
    r"num_queries|num_denoising|two_stage_num_proposals|num_query_tokens|num_parallel_samples": 4,
    r".*vocab_size.*|num_embeddings": VOCABULARY,
    r"(mamba_)?chunk_size|num_conv_pos_embedding(s|_groups)": 4,
    r"max_position_embeddings|n_positions|n_ctx|max_seq_len": 512,
}


def _capped(value, most):
    if isinstance(value, (list, tuple)):
        return type(value)(_capped(x, most) for x in value)
    return min(value, most) if type(value) is int else value


def _renumbered(value, tokens):
    if isinstance(value, (list, tuple)):
        return [_renumbered(x, tokens) for x in value]
    if type(value) is int and value >= _FIRST_SPECIAL:
        return tokens.setdefault(value, _FIRST_SPECIAL + len(tokens))
    return value


def _shrunk(name, value, size):
    for pattern, most in _CAPS.items():
        if re.fullmatch(pattern, name):
            return _capped(value, most)
    if size.width is None or _KEPT.fullmatch(name):
        return value
    if _HEADS.fullmatch(name):
        return _capped(value, size.heads)
    if _HEAD_WIDTH.fullmatch(name) or name == "rotary_dim":
        return _capped(value, size.width // size.heads)
    return _capped(value, size.width) if _WIDTH.fullmatch(name) else value


def _cut_depth(fields):
    """Keeps the first layer of each kind, and each layer that a field names."""
    depths = {k: v for k, v in fields.items() if _DEPTH.fullmatch(k) and type(v) is int and v > 2}
    lists = {k: v for k, v in fields.items() if isinstance(v, (list, tuple))}
    for name, depth in depths.items():
        each = {k: v for k, v in lists.items() if len(v) == depth and re.search("layer|types", k)}
        needed = [2 + 2 * any(re.search("period|interval|_freq|_step$", k) for k in fields)]
        for kinds in each.values():
            needed += [kinds.index(kind) + 1 for kind in kinds if isinstance(kind, (str, bool))]
        for other, value in fields.items():
            if _NAMES_A_LAYER.fullmatch(other) and other not in each and other not in depths:
                named = value if isinstance(value, (list, tuple)) else [value]
                needed += [i + 1 for i in named if type(i) is int and i <= depth]
        fields[name] = min(max(needed), depth)
        fields.update({k: v[: fields[name]] for k, v in each.items()})
    for name in lists.keys() & {"depths", "stage_num_blocks"}:
        fields[name] = _capped(fields[name], 2)


def shrink(config, size, tokens):
    """In place. `tokens` gathers the new numbers of special tokens."""
    fields = vars(config)
    if size.is_shallow:
        _cut_depth(fields)
    for name, value in fields.items():
        if isinstance(value, PreTrainedConfig):
            shrink(value, size, tokens)
        elif re.search(r"token_(ids?|index)$|^\w*(pad|bos|eos|mask)_(id|index)$", name):
            fields[name] = _renumbered(value, tokens)
        else:
            fields[name] = _shrunk(name, value, size)
    patch = fields.get("patch_size")
    if "image_size" in fields and not size.keeps_images:
        is_flat = type(patch) is int and "depths" not in fields and patch > 4
        fields["image_size"] = _capped(fields["image_size"], 4 * patch if is_flat else 64)
    if heads := fields.get("num_attention_heads"):  # some defaults leave these to the checkpoint
        if fields.get("num_key_value_heads", 1) is None:
            fields["num_key_value_heads"] = heads
        if fields.get("head_dim", 1) is None:
            fields["head_dim"] = fields["hidden_size"] // heads
    if "qk_head_dim" in fields and "qk_nope_head_dim" in fields:
        fields["qk_head_dim"] = fields["qk_nope_head_dim"] + fields["qk_rope_head_dim"]
    if fields.get("mamba_d_head") and fields.get("mamba_n_heads") and size.width:
        inner = fields.get("mamba_d_ssm") or fields["mamba_expand"] * fields["hidden_size"]
        fields["mamba_d_head"] = int(inner) // fields["mamba_n_heads"]
