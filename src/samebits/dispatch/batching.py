"""torch.func.vmap rules for the ops whose own rule splits one rounding into two."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.autograd_function import custom_function_call_vmap_helper
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

from samebits.dispatch import schemas, stock
from samebits.dispatch.patching import is_active

KEY = "FuncTorchBatched"

_ONE_BY_ONE = "addbmm addmv addr baddbmm"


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


def _addmm(_: Any, info: Any, dims: Any, *args: Tensor, **kwargs: Any) -> Any:
    bias, a, b = (
        x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip(args, dims, strict=True)
    )
    bias = bias.unflatten(0, (-1, *[1] * (3 - bias.ndim)))
    return torch.baddbmm(bias, a, b, **kwargs), 0


def _convolution(op: Any, info: Any, dims: Any, x: Tensor, *args: Any) -> Any:
    if dims[1] is not None or dims[2] is not None:
        return _one_by_one(op, info, dims, x, *args)
    x = x.movedim(dims[0], 0)
    return op(x.flatten(0, 1), *args).unflatten(0, x.shape[:2]), 0


def _kernel(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    own, op = stock.displaced(name, KEY), schemas.overload(name)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        interpreter = retrieve_current_functorch_interpreter()
        if not is_active() or interpreter.batch_size() == 0:  # type: ignore[attr-defined]
            return own(keys, args, kwargs)
        batched = functools.partial(rule, op)
        return custom_function_call_vmap_helper(interpreter, batched, op, *args, **kwargs)  # type: ignore[arg-type]

    return kernel


def kernels() -> dict[str, Callable[..., Any]]:
    rules: dict[str, Callable[..., Any]] = {"addmm": _addmm, "convolution": _convolution}
    rules |= dict.fromkeys(_ONE_BY_ONE.split(), _one_by_one)
    return {f"aten::{name}": _kernel(f"aten::{name}", rule) for name, rule in rules.items()}
