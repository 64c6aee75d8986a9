"""torch.func rules for the ops whose own rule computes them in other steps."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.autograd_function import custom_function_call_vmap_helper
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.vmap import lazy_load_decompositions  # type: ignore[attr-defined]

from samebits.dispatch.core import schemas, stock
from samebits.dispatch.core.stock import is_active
from samebits.ops.define.derivatives import Rule
from samebits.ops.losses.regression import MEAN, NONE

_BATCHED, _FRONT = "FuncTorchBatched", "FuncTorchDynamicLayerFrontMode"

_ONE_BY_ONE = """addbmm addmv addr baddbmm
    native_batch_norm_backward native_group_norm native_group_norm_backward
    _native_batch_norm_legit.no_stats binary_cross_entropy binary_cross_entropy_backward
    huber_loss huber_loss_backward mse_loss mse_loss_backward
    smooth_l1_loss smooth_l1_loss_backward nll_loss_forward nll_loss_backward nll_loss2d_forward
    nll_loss2d_backward linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor
    logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor"""


class _Declined(Exception):
    """PyTorch's own rule does the right thing with these batch dimensions."""


def _one_by_one(op: Any, info: Any, dims: Any, *args: Any, **kwargs: Any) -> Any:
    def sample(i: int) -> list[Any]:
        pairs = zip(args, dims, strict=True)
        return [x.select(dim, i) if isinstance(dim, int) else x for x, dim in pairs]

    results = [op(*sample(i), **kwargs) for i in range(info.batch_size)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    columns = list(zip(*results, strict=True))
    stacked = tuple(None if column[0] is None else torch.stack(column) for column in columns)
    return stacked, tuple(None if x is None else 0 for x in stacked)


def _batch_first(info: Any, x: Tensor, dim: int | None) -> Tensor:
    return x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)


def _addmm(op: Any, info: Any, dims: Any, *args: Tensor, **kwargs: Any) -> Any:
    bias, a, b = (_batch_first(info, x, dim) for x, dim in zip(args, dims, strict=True))
    bias = bias.unflatten(0, (-1, *[1] * (3 - bias.ndim)))
    if dims[1] is not None and dims[2] is not None:
        return torch.baddbmm(bias, a, b, **kwargs), 0
    # A factor that the samples share is not expanded, so that its gradient is one exact sum.
    shape = info.batch_size, a.shape[1], b.shape[2]
    bias = (args[0] if dims[0] is None else bias).expand(shape)
    if dims[2] is None:
        return op(bias.flatten(0, 1), a.flatten(0, 1), args[2], **kwargs).view(shape), 0
    bias, b = (x.transpose(0, 1).flatten(1) for x in (bias, b))
    return op(bias, args[1], b, **kwargs).unflatten(1, shape[::2]), 1


def _convolution(op: Any, info: Any, dims: Any, x: Tensor, *args: Any) -> Any:
    if dims[1] is not None or dims[2] is not None:
        return _one_by_one(op, info, dims, x, *args)
    x = x.movedim(dims[0], 0)
    return op(x.flatten(0, 1), *args).unflatten(0, x.shape[:2]), 0


def _layer_norm(op: Any, info: Any, dims: Any, *args: Any) -> Any:
    if dims[2] is None and dims[3] is None:
        raise _Declined
    return _one_by_one(op, info, dims, *args)


def _layer_norm_backward(op: Any, info: Any, dims: Any, *args: Any) -> Any:
    if any(args[7][1:]) or dims[5] is not None or dims[6] is not None:
        return _one_by_one(op, info, dims, *args)
    grad, x, mean, rstd = (_batch_first(info, args[i], dims[i]) for i in (0, 1, 3, 4))
    return op(grad, x, args[2], mean, rstd, *args[5:]), (0 if args[7][0] else None, None, None)


def _batch_norm(op: Any, info: Any, dims: Any, *args: Any) -> Any:
    """In training, running statistics that the samples share must move once, or not at all."""
    shared = [i for i in (3, 4) if args[5] and args[i] is not None and dims[i] is None]
    if shared and dims[0] is not None:
        raise _Declined  # it raises
    arguments, dims = list(args), list(dims)
    for i in shared:
        arguments[i], dims[i] = _batch_first(info, args[i], None).clone(), 0
    results = _one_by_one(op, info, dims, *arguments)
    for i in shared:
        args[i].data.copy_(arguments[i][0])  # as in the op, its version does not advance
    return results


def _kernel(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    own, op = stock.displaced(name, _BATCHED), schemas.overload(name)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        interpreter = retrieve_current_functorch_interpreter()
        if not is_active() or interpreter.batch_size() == 0:  # type: ignore[attr-defined]
            return own(keys, args, kwargs)
        batched = functools.partial(rule, op)
        try:
            return custom_function_call_vmap_helper(interpreter, batched, op, *args, **kwargs)  # type: ignore[arg-type]
        except _Declined:
            return own(keys, args, kwargs)

    return kernel


def _logistic_loss_kernel(name: str) -> Callable[..., Any]:
    """torch.func swaps in a formula of its own before any transform. A `Rule` gets below them."""
    own, op = stock.displaced(name, _FRONT), schemas.overload(name)

    def loss(
        x: Tensor, target: Tensor, weight: Any = None, positive: Any = None, reduction: int = MEAN
    ) -> Tensor:
        def plain(tensors: Any) -> list[Tensor]:
            x, target, weight, positive = tensors
            if not any(w is not None and w.requires_grad for w in (weight, positive)):
                return [op(*tensors, reduction)]
            # The op has no derivative for its weights, but is linear in each.
            values = op(x, target, reduction=NONE)
            if positive is not None:
                values = values + (positive - 1) * target * op(
                    x, torch.ones_like(x), reduction=NONE
                )
            values = values if weight is None else values * weight
            return [
                values
                if reduction == NONE
                else values.mean()
                if reduction == MEAN
                else values.sum()
            ]

        return Rule(plain, lambda tensors: [op(*tensors, reduction)])(x, target, weight, positive)[
            0
        ]

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return loss(*args, **kwargs) if is_active() else own(keys, args, kwargs)

    return kernel


def kernels() -> list[tuple[str, str, Callable[..., Any]]]:
    """Each with its op and its dispatch key."""
    lazy_load_decompositions()  # some of PyTorch's own rules, which stock() has to find
    rules: dict[str, Callable[..., Any]] = {
        "addmm": _addmm,
        "convolution": _convolution,
        "native_layer_norm": _layer_norm,
        "native_layer_norm_backward": _layer_norm_backward,
        "native_batch_norm": _batch_norm,
        "_native_batch_norm_legit": _batch_norm,
    }
    rules |= dict.fromkeys(_ONE_BY_ONE.split(), _one_by_one)
    found = [(f"aten::{op}", _BATCHED, _kernel(f"aten::{op}", rule)) for op, rule in rules.items()]
    name = "aten::binary_cross_entropy_with_logits"
    if schemas.has_kernel(name, _FRONT):
        found.append((name, _FRONT, _logistic_loss_kernel(name)))
    return found
