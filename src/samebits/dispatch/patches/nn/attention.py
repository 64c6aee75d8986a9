"""Attention that PyTorch writes out in Python, in other steps than its attention op takes."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from samebits.dispatch.core import refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Redirection, add, patch
from samebits.ops.attention import flex
from samebits.ops.attention.multi_head import multi_head_attention_forward

_FLEX = "torch.nn.attention.flex_attention"
_FLEX_OP = "torch._higher_order_ops.flex_attention"
_OVERRIDABLE = """query key value embed_dim_to_check num_heads in_proj_weight in_proj_bias bias_k
    bias_v out_proj_weight out_proj_bias"""


def _multi_head(stock: Any, *args: Any, **kwargs: Any) -> Any:
    # PyTorch's hands these to their `__torch_function__`, which may call it again without.
    overridable = (*args[:13], *map(kwargs.get, _OVERRIDABLE.split()))
    is_ours = is_active() and not has_torch_function(overridable)
    return (multi_head_attention_forward if is_ours else stock)(*args, **kwargs)


add(
    Redirection(
        "torch.nn.functional:multi_head_attention_forward",
        "With `need_weights`, it would compute the output by another formula.",
        _multi_head,
        scripted=multi_head_attention_forward,
    )
)


@patch(
    f"{_FLEX}:flex_attention_hop",
    f"{_FLEX_OP}:math_attention",  # what an exported program runs
    reason="Its uncompiled form is another formula, and ignores which blocks a mask lists.",
)
def _flex(stock: Any, *args: Any) -> Any:
    return _flex_results(*args) if is_active() and not args[0].is_nested else stock(*args)


def _given(function: Any, captured: Sequence[Any]) -> Any:
    return lambda *position: function(*position, *captured)


def _flex_results(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: Any,
    mask: Any,
    scale: float,
    options: Any,
    for_scores: Sequence[Any] = (),
    for_mask: Sequence[Any] = (),
) -> Any:
    """The output, and the scores' logsumexp and maximum in base 2. `mask` is a flat `BlockMask`."""
    score_mod = _given(score_mod, for_scores)
    full = None if mask[4] is None else mask[4:6]
    mask_mod = (
        None if mask[-1] is importlib.import_module(_FLEX).noop_mask else _given(mask[-1], for_mask)
    )
    visibility = flex.Visibility(mask_mod, mask[2:4], full, mask[-3:-1])
    wanted = options["OUTPUT_LOGSUMEXP"], options["OUTPUT_MAX"]
    out, scores = flex.flex_attention(q, k, v, score_mod, visibility, scale, any(wanted))
    statistics = (
        reduce(scores, -1) / math.log(2) if is_wanted and scores is not None else q.new_empty(0)
        for reduce, is_wanted in zip((torch.logsumexp, torch.amax), wanted, strict=True)
    )
    return out, *statistics


@patch(
    f"{_FLEX_OP}:_math_attention_inner",
    reason="An exported program's gradient, which is another formula, starts here.",
)
def _flex_backward(stock: Any, *args: Any) -> Any:
    if is_active():
        reason = "only flex attention that is called from Python has the contract's gradient"
        refusal.refuse("the gradient of an exported flex_attention", args[:3], reason)
    return stock(*args)


@patch(
    f"{_FLEX}:_apply_kernel_options",
    reason="The device and the choice of kernel decide which statistics it wants, in which base.",
)
def _flex_options(
    complete: Any, q: Tensor, k: Tensor, v: Tensor, lse: bool, given: Any, request: Any = None
) -> Any:
    options = complete(q, k, v, lse, given, request)
    ours = {"BACKEND": "AUTO", "OUTPUT_LOGSUMEXP": request.lse if request else lse}
    return options | ours if is_active() else options


@patch(f"{_FLEX}:_validate_device", reason="PyTorch lacks it on most devices, or its gradient.")
def _flex_device(validate: Any, *tensors: Tensor) -> None:
    if not is_active():
        validate(*tensors)


@patch(f"{_FLEX}:_warn_once", reason="It advises `torch.compile`, which would change nothing.")
def _flex_warning(warn: Any, warning_id: str, *args: Any, **kwargs: Any) -> None:
    if not (is_active() and warning_id == "flex_attention_performance"):
        warn(warning_id, *args, **kwargs)
