"""Reductions, and ops that work along some dimensions and leave the others as they are."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import schemas
from samebits.dispatch.sharding import layouts, parts, sums
from samebits.dispatch.sharding.calls import Call, Labels, Split, all_but, rule
from samebits.ops.define.axes import count, reduced_dims
from samebits.primitives.dtypes import FLOATS, is_integral


def _dims(call: Call) -> list[int]:
    dim = call["dim"]
    return reduced_dims(call.first, [dim] if isinstance(dim, int) else dim)


def _kept(call: Call, dims: Sequence[int]) -> Labels:
    labels = all_but(call.first.ndim, *dims)
    return labels if call["keepdim"] else [label for label in labels if label is not None]


@rule(
    """var.correction std.correction var_mean.correction std_mean.correction logsumexp prod
    prod.dim_int argmax argmin max.dim min.dim aminmax median.dim nanmedian.dim mode kthvalue
    count_nonzero.dim_IntList linalg__powsum"""
)
def along_whole_rows(call: Call) -> Any:
    dims = _dims(call)
    if len(dims) == call.first.ndim:
        return call.locally()
    return call.locally([_kept(call, dims)], self=all_but(call.first.ndim, *dims))


def _reduced(call: Call, reduce: Callable[[Split, list[int]], Tensor]) -> Any:
    """`reduce` gives the result from the parts, with or without the dimensions reduced."""
    x, dims = call.first, _dims(call)
    split, kept = call.split(self=range(x.ndim)), _kept(call, dims)
    if not split.peers(*dims):
        return split.run([kept])
    shape = [1 if label is None else len(split.indices(label)) for label in kept]
    return split.wrap(reduce(split, dims).reshape(shape), kept)


def _in_stages(call: Call, step: Callable[[Tensor, int], Tensor]) -> Any:
    """For a reduction that rounds nothing. Going from the last dimension, the first tie wins."""

    def reduce(split: Split, dims: list[int]) -> Tensor:
        x = split["self"]
        for dim in reversed(dims):
            # An empty shard has no candidate, but needs the dtype of one.
            x = step(x, dim) if x.shape[dim] else x.to(step(x.new_zeros(1), 0).dtype)
            if peers := split.peers(dim):
                peers.agree(lambda: None)
                x = step(peers.joined(x.movedim(dim, 0)), 0).movedim(0, dim)
        return x

    return _reduced(call, reduce) if call.first.numel() else along_whole_rows(call)


@rule("amax amin max min")
def extreme(call: Call) -> Any:
    x = call.first
    if layouts.has_blocks(*(parts.layout_of(x)[d] for d in _dims(call))):
        return along_whole_rows(call)  # the ranks' order would not tell which zero is first
    step = torch.amax if "max" in call.op.name() else torch.amin
    return _in_stages(call, lambda x, dim: step(x, dim, True))


@rule("any any.dim any.dims all all.dim all.dims _is_all_true _is_any_true")
def truth(call: Call) -> Any:
    if call["dim"] is not None and not isinstance(call["dim"], int) and not call["dim"]:
        return call.locally()
    step = torch.any if "any" in call.op.name() else torch.all
    return _in_stages(call, lambda x, dim: step(x, dim, True))


@rule("sum sum.dim_IntList nansum mean mean.dim")
def total(call: Call) -> Any:
    x, family = call.first, schemas.family(call.op.name())
    dtype = call["dtype"] or x.dtype
    if family == "sum" and is_integral(dtype) and is_integral(x.dtype):
        return _in_stages(call, lambda x, dim: x.sum(dim, True, dtype=call["dtype"]))
    if dtype not in FLOATS or x.is_complex() or not x.numel():
        return along_whole_rows(call)

    def reduce(split: Split, dims: list[int]) -> Tensor:
        terms = split["self"]
        if family == "nansum":
            terms = terms.masked_fill(terms.isnan(), 0)
        finish = sums.Finish(dtype, divisor=count(x, dims) if family == "mean" else 1)
        return sums.total(split.peers(*dims), sums.Terms(terms.to(dtype), None, dims), finish)

    return _reduced(call, reduce)


@rule("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim")
def norm(call: Call) -> Any:
    x = call.first
    order = next((call[name] for name in ("ord", "p") if call[name] is not None), 2)
    dtype = call["dtype"] or x.dtype
    is_plain = (
        x.dtype in FLOATS and dtype in FLOATS and torch.promote_types(x.dtype, dtype) is dtype
    )
    if not (is_plain and x.numel() and order in (1, 2, math.inf, -math.inf)):
        return along_whole_rows(call)
    if math.isinf(order):
        return _in_stages(
            call, lambda x, d: torch.linalg.vector_norm(x, order, d, True, dtype=dtype)
        )

    def reduce(split: Split, dims: list[int]) -> Tensor:
        own = split["self"]
        terms = sums.Terms(own, own, dims) if order == 2 else sums.Terms(own.abs(), None, dims)
        return sums.total(split.peers(*dims), terms, sums.Finish(dtype, root=order == 2))

    return _reduced(call, reduce)


@rule(
    """cumsum cumsum_ cumprod cumprod_ logcumsumexp _logcumsumexp cummax cummin sort sort.stable
    topk _softmax _safe_softmax _softmax_backward_data glu glu_backward"""
)
def along_one(call: Call) -> Any:
    labels = all_but(call.first.ndim, call["dim"])
    names = [name for name, x in call.given.items() if isinstance(x, Tensor)]
    return call.in_own_order([labels], **dict.fromkeys(names, labels))


@rule("equal")
def equal(call: Call) -> Any:
    a, b = call["self"], call["other"]
    if a.shape != b.shape:
        return False
    dims = range(a.ndim)
    split = call.split(self=dims, other=dims)
    peers = split.peers(*dims)
    return all(peers.numbers(peers.agree(split.local_result)))
