"""Attention, cut by sample and by head."""

import math
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from samebits.dispatch.sharding import layouts, parts
from samebits.dispatch.sharding.calls import Call, Labels, Split, broadcast, order_like, rule
from samebits.ops.attention.tiles import Attention, batch_shape

_FLASH = torch.ops.aten._scaled_dot_product_flash_attention.default
_INPUTS = "q", "k", "v", "mask"


def _labels(call: Call) -> Labels:
    """The samples and the heads, where each rank can have whole groups and no sum crosses them."""
    if _FLASH in vars(DTensor._op_dispatcher)["_custom_op_handlers"]:
        raise NotImplementedError("context parallelism, which merges rounded parts")
    q, k, v, mask = (call[name] for name in _INPUTS)
    if not q.ndim == k.ndim == v.ndim == 4 or (call["seed"] is not None and call["seed"].ndim):
        return ()
    labels: list[int | None] = [None] * 4
    for dim in 0, 1:
        cuts = [parts.layout_of(x)[dim] for x in (q, k, v, mask, call["grad"]) if x is not None]
        size = k.shape[dim]
        is_even = all(size % math.prod(cut.ranks for cut in own) == 0 for own in cuts)
        fits = v.shape[dim] == size and (q.shape[dim] == size or (dim == 1 and is_even))
        is_summed = call["wanted"] and call["wanted"][3] and mask.shape[dim] != q.shape[dim]
        if fits and not is_summed and not layouts.has_blocks(*cuts):
            labels[dim] = dim
    return labels


def _problem(call: Call, labels: Labels) -> tuple[Split, Attention]:
    q, k = call["q"], call["k"]
    given = dict.fromkeys(("q", "k", "v", "grad"), labels)
    mask = broadcast(call["mask"], labels, q.shape)
    split = Split(call, given | {"mask": mask}, grouped=1)
    if call["seed"] is not None:
        call.note = f" with the dropout key {int(split['seed'])} (seed all ranks alike)"
        call.peers(range(call.mesh.ndim)).agree(lambda: None)
    problem = Attention(*(split[name] for name in (*_INPUTS, "seed", "p", "causal", "s")))
    firsts = [layouts.indices(k.shape[dim], split.cuts(dim))[:1] or [0] for dim in (0, 1)]
    problem.place_in(batch_shape(q, k, call["v"])[0], k.shape[1], firsts[0][0], firsts[1][0])
    return split, problem


@rule("samebits::attention")
def attention(call: Call) -> Any:
    if not (labels := _labels(call)):
        return call.locally()
    split, problem = _problem(call, labels)
    q, own = call["q"], split["q"]
    shape = *problem.batch, *own.shape[1:3], call["v"].shape[3]
    is_like = shape == own.shape and q.stride(3) == 1 and not call["p"]
    order = order_like(q) if is_like else [0, 1, 2, 3]
    out = own.new_empty_strided(shape, layouts.dense_strides(shape, order))
    return split.wrap(problem.forward(out) if out.numel() else out, labels, order, like="q")


@rule("samebits::attention_backward")
def attention_backward(call: Call) -> Any:
    if not (labels := _labels(call)):
        return call.locally()
    split, problem = _problem(call, labels)
    pairs = zip(_INPUTS, call["wanted"], strict=True)
    gradients = [
        split[name].new_zeros(split[name].shape) if wanted else None for name, wanted in pairs
    ]
    if split["grad"].numel():
        problem.backward(split["grad"], gradients)
    own = dict.fromkeys("qkv", labels) | {"mask": broadcast(call["mask"], labels, call["q"].shape)}
    return tuple(
        split.wrap(split["q"].new_empty(0), None)
        if x is None
        else split.wrap(x, own[name], like=name)
        for name, x in zip(_INPUTS, gradients, strict=True)
    )
