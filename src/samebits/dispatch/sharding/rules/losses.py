"""Losses over classes that are cut, as `loss_parallel` has them. No rank holds all the scores."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from samebits.dispatch.sharding import parts
from samebits.dispatch.sharding.calls import Call, all_but, is_cut, rule
from samebits.dispatch.sharding.rules.indexing import looked_up, own_places
from samebits.dispatch.sharding.rules.reductions import along_one
from samebits.ops.losses.classes import target_gradients
from samebits.ops.losses.regression import NONE
from samebits.primitives.dtypes import FLOATS, working_dtype


def _is_loss_parallel(op: Any) -> bool:
    return op in vars(DTensor._op_dispatcher)["_custom_op_handlers"]


@rule("_log_softmax")
def log_softmax(call: Call) -> Any:
    """The steps of the plain formula. Outside `loss_parallel`, DTensor's result is replicated."""
    x, dim = call.first, call["dim"]
    is_plain = x.dtype in FLOATS and x.numel() and x.ndim and not call["half_to_float"]
    if not (is_plain and _is_loss_parallel(call.op) and is_cut(x, dim)):
        return along_one(call)
    wide = x.to(working_dtype(x.dtype))
    shifted = wide - wide.amax(dim, keepdim=True)
    return (shifted - shifted.exp().sum(dim, keepdim=True).log()).to(x.dtype).contiguous()


@rule("_log_softmax_backward_data")
def log_softmax_backward(call: Call) -> Any:
    grad, y, dim = call["grad_output"], call["output"], call["dim"]
    is_plain = y.dtype in FLOATS and grad.dtype is y.dtype is call["input_dtype"]
    if not (is_plain and grad.shape == y.shape and y.ndim and is_cut(y, dim)):
        return along_one(call)
    grad = grad.to(working_dtype(y.dtype))
    total = grad.sum(dim, keepdim=True)
    return torch.addcmul(grad, y.to(grad.dtype).exp(), -total).to(y.dtype).contiguous()


def _labels(x: Tensor) -> tuple[int, list[int]]:
    """The dimension of the classes, and the others."""
    dim = min(x.ndim - 1, 1)
    return dim, [d for d in range(x.ndim) if d != dim]


def _is_regular(call: Call) -> bool:
    x, target = call["self"], call["target"]
    fits = x.ndim > 1 and list(target.shape) == [x.shape[d] for d in _labels(x)[1]]
    return fits and x.dtype in FLOATS and target.dtype is torch.int64 and x.numel() > 0


def _whole(call: Call, *xs: Tensor | None) -> list[Any]:
    tensors = [x for x in xs if x is not None]
    found = iter(parts.read(tensors, [((),) * x.ndim for x in tensors], call.mesh, call.subject))
    return [None if x is None else next(found) for x in xs]


@rule("nll_loss_forward nll_loss2d_forward")
def likelihood(call: Call) -> Any:
    """The plain op gets each target's score, repeated for every class without a copy."""
    if not _is_regular(call):
        return call.locally()
    x = call["self"]
    dim, samples = _labels(x)
    split, labels = call.split(self=range(x.ndim), target=samples), all_but(x.ndim, dim)
    if not split.peers(*range(x.ndim)):
        return split.run([samples if call["reduction"] == NONE else [], []])
    target = split["target"].unsqueeze(dim)
    index = target * (target != call["ignore_index"])
    operands = split["self"], dim, index, x.shape[dim]
    scores = split.peers(*samples).agree(
        lambda: looked_up(split, dim, *operands, lambda x, i: x.gather(dim, i))
    )
    scores, target = _whole(call, split.wrap(scores, labels), call["target"])
    loss, total = split.local_result(self=scores.expand(x.shape), target=target)
    result = split.wrap(loss, None)
    if call["reduction"] == NONE:
        layout = split.layout(samples)
        (own,) = parts.read([result], [layout], call.mesh, call.subject)
        result = split.wrap(own, samples)
    return result, split.wrap(total, None)


@rule("nll_loss_backward nll_loss2d_backward")
def likelihood_backward(call: Call) -> Any:
    if not _is_regular(call):
        return call.locally()
    x = call["self"]
    dim, dims = _labels(x)[0], range(x.ndim)
    split = call.split(self=dims)
    own = split["self"]
    options = [split[name] for name in ("weight", "reduction", "ignore_index", "total_weight")]
    blank = own.new_empty(()).expand(x.shape)
    found = target_gradients(split["grad_output"], blank, split["target"], *options)
    layout = split.layout(all_but(x.ndim, dim))
    index, values = parts.read(found, [layout] * 2, call.mesh, call.subject)
    result = own.new_zeros(own.shape)
    if own.numel():
        places, is_own = own_places(split, dim, index)
        result.scatter_(dim, places, values.where(is_own, 0))
    return split.wrap(result, dims)
