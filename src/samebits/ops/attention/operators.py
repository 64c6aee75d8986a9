"""The attention ops: their checks, their broadcasting and their derivatives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.attention.tiles import Attention, batch_shape, kept_gain, keys_in
from samebits.ops.define.axes import broadcast_shape
from samebits.ops.define.declare import (
    Defer,
    above_transforms,
    formula,
    leave_alone,
    require,
    require_safe,
)
from samebits.ops.define.derivatives import Rule, Tensors, autocast_lower, without_autocast
from samebits.ops.random import samples
from samebits.ops.random.keys import next_key
from samebits.primitives import random
from samebits.primitives.backend import working_device
from samebits.primitives.dtypes import FLOATS, scalar, working_dtype

leave_alone("_fused_sdp_choice", "Reads or checks metadata.")
above_transforms("scaled_dot_product_attention _scaled_dot_product_attention_math")


def _output(q: Tensor, k: Tensor, v: Tensor, dropout: float) -> Tensor:
    """Laid out as PyTorch's is, since callers view it."""
    shape = *batch_shape(q, k, v), *q.shape[-3:-1], v.shape[-1]
    if q.shape == shape and q.ndim == 4 and q.stride(3) == 1 and not dropout:
        return torch.empty_like(q)
    return q.new_empty(shape)


def _forward(q: Tensor, k: Tensor, v: Tensor, mask: Any, seed: Any, *options: Any) -> Tensor:
    return Attention(q, k, v, mask, seed, *options).forward(_output(q, k, v, options[0]))


def _empty_gradients(grad: Tensor, wanted: Sequence[bool], *inputs: Any) -> tuple[Tensor, ...]:
    pairs = zip(inputs[:4], wanted, strict=True)
    return tuple(x.new_empty(x.shape) if w else grad.new_empty(0) for x, w in pairs)


def _backward(grad: Tensor, wanted: Sequence[bool], *inputs: Any) -> tuple[Tensor, ...]:
    gradients = _empty_gradients(grad, wanted, *inputs)
    chosen = [x if w else None for x, w in zip(gradients, wanted, strict=True)]
    Attention(*inputs).backward(grad, chosen)
    return gradients


# As ops, the two passes are visible to tracers, dispatch modes and batched gradients.
_library = torch.library.Library("samebits", "FRAGMENT")
_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed, float p, bool causal, float s"
_library.define(f"attention({_INPUTS}) -> Tensor")
_library.define(
    f"attention_backward(Tensor grad, bool[] wanted, {_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor)"
)
_library.impl("attention", _forward, "CompositeExplicitAutograd")
_library.impl("attention", lambda q, k, v, mask, seed, p, *_: _output(q, k, v, p), "Meta")
_library.impl("attention_backward", _backward, "CompositeExplicitAutograd")
_library.impl("attention_backward", _empty_gradients, "Meta")


def _next_seed(lead: Sequence[int] = (), *, device: torch.device | None = None) -> Tensor:
    """The key that `dropout` would take, so the mask is that of dropout on the weights."""
    if device and device.type == "meta":  # FakeTensorMode asks this of any op without tensors
        return torch.empty((), dtype=torch.int64, device=device)
    samples.source_of(lead)
    generators = samples.in_force()
    keys = [key - (key >> 63 << 64) for key in map(next_key, generators or [None])]
    return torch.tensor(keys if generators else keys[0], device="cpu")


def _seed_under_vmap(lead: Sequence[int] = ()) -> Tensor:
    """vmap decides for an ordinary sampler whether its samples share a draw. This one gives the
    key less 2^63.
    """
    return torch.randint(-(2**63), 2**63 - 1, (), device="cpu") ^ -(2**63)


def _kept(seed: Tensor, p: float, shape: Sequence[int], device: torch.device) -> Tensor:
    return random.keep_mask(keys_in(seed), p, shape, (), working_device(device)).to(device)


_library.define(
    "seed(int[] lead=[], *, Device? device=None) -> Tensor",
    tags=(torch.Tag.nondeterministic_seeded,),
)
_library.impl("seed", _next_seed, "CompositeExplicitAutograd")
_library.impl("seed", _seed_under_vmap, "FuncTorchVmapMode")
_library.define("kept(Tensor seed, float p, int[] shape, Device device) -> Tensor")
_library.impl("kept", _kept, "CompositeExplicitAutograd")
_library.impl("kept", lambda seed, p, shape, _: seed.new_empty(shape, dtype=torch.bool), "Meta")


def _seed(dropout: float, lead: Sequence[int]) -> Tensor | None:
    """A key, or under `per_sample` one for each index of the first leading dimension."""
    if not dropout:
        return None
    # Elsewhere, a tracer is not to take the sizes for constants.
    return torch.ops.samebits.seed(lead) if samples.in_force() else torch.ops.samebits.seed()


def attention_weights(
    q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """The whole matrix of weights, from differentiable ops. Keys have as many heads as queries.

    TorchScript compiles this too, and ONNX has its ops.
    """
    s = q @ k.transpose(-2, -1) * scale
    present = s.new_ones(s.shape[-2:], dtype=torch.bool)
    present = present.tril() if causal else present
    if mask is not None:
        if mask.dtype == torch.bool:
            present = present & mask
        else:
            s, present = s + mask, present & (mask != -math.inf)
    # The softmax of a row without keys has to stay finite, though it is not used.
    s = s.masked_fill(~present, -math.inf).masked_fill(~present.any(-1, keepdim=True), 0.0)
    return s.softmax(-1).masked_fill(~present, 0.0)


def _for_each_query_head(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[-3] == heads else x.repeat_interleave(heads // x.shape[-3], -3)


def _for_each_sample(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return q.expand(*batch_shape(q, k, v), -1, -1, -1)


def _thinned(weights: Tensor, seed: Tensor | None, dropout: float) -> Tensor:
    if seed is None:
        return weights
    return (
        weights
        * torch.ops.samebits.kept(seed, dropout, weights.shape, weights.device)
        * kept_gain(dropout)
    )


def _rule(dropout: float, causal: bool, scale: float) -> Rule:
    options = dropout, causal, scale

    def plain(inputs: Tensors) -> Tensors:
        q, k, v = (x.to(working_dtype(x.dtype)) for x in inputs[:3])
        k, v = (_for_each_query_head(x, q.shape[-3]) for x in (k, v))
        q = _for_each_sample(q, k, v)
        # A zero weight would not keep an infinity out, so it spoils just the rows that see it.
        finite = k.isfinite().all(-1, keepdim=True) & v.isfinite().all(-1, keepdim=True)
        weights = attention_weights(q, k.where(finite, 0.0), inputs[3], causal, scale)
        spoilt = ((weights != 0) & ~finite.mT).any(-1, keepdim=True)
        out = _thinned(weights, inputs[4], dropout) @ v.where(finite, 0.0)
        return [(out * torch.where(spoilt, math.nan, 1.0)).to(inputs[0].dtype)]

    def gradient(inputs: Tensors, grads: Tensors, positions: Sequence[int]) -> Tensors:
        wanted = [i in positions for i in range(4)]
        gradients = torch.ops.samebits.attention_backward(grads[0], wanted, *inputs, *options)
        return [gradients[i] for i in positions]

    def value(inputs: Tensors) -> Tensors:
        return [torch.ops.samebits.attention(*inputs, *options)]

    def batched(inputs: Tensors) -> Tensors:
        q, k, v, mask, _ = inputs
        if mask is not None and len(q) == len(k) == len(v) == 1:  # a mask cannot enlarge the result
            q = q.expand(len(mask), *q.shape[1:])
        return _rule(*options)(q, k, v, mask, None)

    # With dropout, each sample counts its positions from 0.
    return Rule(plain, value, gradient, None if dropout else batched)


_rounded = functools.lru_cache(maxsize=64)(scalar)


def _checked_scale(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, scale: float | None
) -> float:
    dtype = q.dtype
    require(dtype in FLOATS and k.dtype is dtype is v.dtype, "expected one floating-point dtype")
    require(
        mask is None or mask.dtype in (torch.bool, dtype, torch.float32),
        "the mask must be boolean, float32 or of the queries' dtype",
    )
    require(0 <= dropout <= 1, "the dropout probability must be between 0 and 1")
    require(min(q.ndim, k.ndim, v.ndim) >= 2, "expected at least 2 dimensions")
    features = q.shape[-1]
    require(k.shape[-1] == features, "queries and keys must have as many features")
    require_safe(k.shape[-2] == v.shape[-2], "attention needs one value for each key")
    return _rounded(1 / math.sqrt(features or 1) if scale is None else scale, dtype)


def _is_regular(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, grouped: bool) -> bool:
    """Whether the shapes are the usual ones, which `tiles` takes as they are."""
    if not q.ndim == k.ndim == v.ndim == 4:
        return False
    (batch, heads, length, _), (key_batch, key_heads, width, _) = q.shape, k.shape
    if key_batch != batch or v.shape[:2] != (batch, key_heads):
        return False
    if heads != key_heads and not (grouped and key_heads and heads % key_heads == 0):
        return False
    if mask is None:
        return True
    if mask.ndim != 4:
        return False
    sizes = mask.shape
    return (
        sizes[0] in (1, batch)
        and sizes[1] in (1, heads)
        and sizes[2] in (1, length)
        and sizes[3] == width
    )


def _regular(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, grouped: bool
) -> tuple[Sequence[int], Tensor, Tensor, Tensor, Tensor | None]:
    """The dimensions that come before the matrices, and the tensors as `tiles` takes them."""
    if _is_regular(q, k, v, mask, grouped):
        return q.shape[:2], q, k, v, mask
    leads = [tuple(x.shape[:-2]) for x in (q, k, v)]
    if grouped:
        heads, counts = q.shape[-3], (k.shape[-3], v.shape[-3])
        require(all(n and heads % n == 0 for n in counts), "key heads must divide query heads")
        leads = [(*lead[:-1], heads) for lead in leads]
    lead = broadcast_shape(*leads)
    has_heads = grouped or len(lead) >= 2

    def ranked(x: Tensor) -> Tensor:
        x = x[(None,) * (max(len(lead) + 2, 3 + has_heads) - x.ndim)]
        return x if has_heads else x.unsqueeze(1)

    if mask is not None:
        mask.expand(*lead, q.shape[-2], k.shape[-2])  # it may not enlarge the result
        mask = ranked(mask)
    q, k, v = map(ranked, (q, k, v))
    heads = lead[-1] if has_heads else 1
    if k.shape[-3] != v.shape[-3]:
        k, v = (_for_each_query_head(x, heads) for x in (k, v))
    return lead, q.expand(*q.shape[:-3], heads, -1, -1), k, v, mask


def _is_strided(*tensors: Tensor) -> bool:
    return all(x.layout is torch.strided and not x.is_nested for x in tensors)


def _shaped(out: Tensor, lead: Sequence[int]) -> Tensor:
    if len(lead) == 2:
        return out
    return torch.ops.aten._unsafe_view.default(out.contiguous(), (*lead, *out.shape[-2:]))


@formula("scaled_dot_product_attention", on="autograd")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | Defer:
    """sum(e * v) / sum(e), with e = exp(s - max s) and s = scale * q.k + mask rounded once. Keys
    masked by False, -inf or causality are left out, and a row with none is +0.

    With p = e / sum(e) and dp = grad.v, the scores' gradient is ds = p * (dp - sum(p * dp)). Those
    of q, k, v and the mask are the exact sums of scale * ds * k, scale * ds * q, p * grad and ds.
    Those sums run over the samples that share an input too. But a head of q, k or v that serves
    several heads gets the exact sum of their rounded gradients, as if the caller had repeated it.
    Forward mode and higher derivatives hold the whole matrix.
    """
    if not _is_strided(q, k, v):
        return Defer()
    q, k, v, mask = map(autocast_lower, (q, k, v, mask))  # under torch.func, autocast comes later
    scale = _checked_scale(q, k, v, mask, dropout, scale)
    lead, *inputs = _regular(q, k, v, mask, enable_gqa)
    (out,) = _rule(dropout, causal, scale)(*inputs, _seed(dropout, lead))
    return _shaped(out.contiguous() if mask is not None and mask.requires_grad else out, lead)


@formula("scaled_dot_product_attention")
def attention_without_graph(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """sum(e * v) / sum(e), with e = exp(s - max s) and s = scale * q.k + mask rounded once. Keys
    masked by False, -inf or causality are left out, and a row with none is +0.
    """
    scale = _checked_scale(q, k, v, mask, dropout, scale)
    lead, q, k, v, mask = _regular(q, k, v, mask, enable_gqa)
    return _shaped(_forward(q, k, v, mask, _seed(dropout, lead), dropout, causal, scale), lead)


@formula("_scaled_dot_product_attention_math", on="autograd")
def attention_and_weights(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    dropout_mask: Tensor | None = None,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`scaled_dot_product_attention`, and the weights softmax(q @ k.mT * scale + mask)."""
    if not _is_strided(q, k, v):
        return Defer()
    require(mask is None or not causal, "a mask cannot be given with is_causal")
    if mask is not None and mask.dtype is torch.bool:  # this op adds it, as it does any mask
        mask = mask.to(q.dtype)
    scale = _checked_scale(q, k, v, mask, dropout, scale)
    lead, q, k, v, mask = _regular(q, k, v, mask, enable_gqa)
    working, heads = working_dtype(q.dtype), q.shape[-3]
    with without_autocast(q):
        keys = _for_each_query_head(k.to(working), heads)
        weights = attention_weights(
            _for_each_sample(q.to(working), k, v), keys, mask, causal, scale
        )
        if dropout and dropout_mask is not None:
            kept = dropout_mask.bool().expand(*lead, *weights.shape[-2:]).reshape(weights.shape)
            weights = weights.where(kept, 0.0)
            out = weights @ _for_each_query_head(v.to(working), heads) * kept_gain(dropout)
        else:
            seed = _seed(dropout, lead)
            (out,) = _rule(dropout, causal, scale)(q, k, v, mask, seed)
            weights = _thinned(weights, seed, dropout)
    return _shaped(out.to(q.dtype).contiguous(), lead), _shaped(weights.to(q.dtype), lead)


def _flash_inputs(
    q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, mask: Any, scale: float | None
) -> tuple[Any, ...]:
    require(not dropout, "this op has no dropout")
    require_safe(
        _is_regular(q, k, v, None, True), "expected (batch, heads, length, features) inputs"
    )
    require(q.shape[3] == v.shape[3], "queries and values must have as many features")
    require(mask is None or (mask.ndim in (2, 4) and mask.is_floating_point()), "bad mask")
    scale = _checked_scale(q, k, v, mask, dropout, scale)
    return *_regular(q, k, v, mask, True)[1:], None, 0.0, causal, scale


@formula("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`scaled_dot_product_attention`, and max s + log(sum(e))."""
    problem = Attention(*_flash_inputs(q, k, v, dropout, causal, attn_mask, scale))
    batch, heads, length, _ = q.shape
    log_totals = q.new_empty((batch, length, heads), dtype=problem.working).transpose(1, 2)
    return problem.forward(_output(q, k, v, dropout), log_totals), log_totals


@formula("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_totals: Tensor,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    """The gradients of `scaled_dot_product_attention`."""
    inputs = _flash_inputs(q, k, v, dropout, causal, attn_mask, scale)
    require_safe(grad.shape == q.shape, "the gradient must have the output's shape")
    return _backward(grad, (True, True, True, False), *inputs)[:3]
