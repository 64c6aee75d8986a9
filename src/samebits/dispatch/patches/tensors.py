"""Methods of Tensor that round before any op runs, must never be refused, or take memory away."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.dispatch.core import fenv, stock, storages
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import Scope, patch
from samebits.ops.elementwise.casts import fill_value
from samebits.ops.jagged.sequences import is_jagged, with_values
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu import modes

_OPERANDS = (int, float, complex, Tensor, np.number, np.bool_, torch.SymInt, torch.SymFloat)


@patch(
    "torch:Tensor.__rtruediv__",
    "torch:Tensor.__rdiv__",
    reason="PyTorch multiplies the number by a rounded reciprocal.",
)
def _divide_number(reciprocal_times: Any, x: Tensor, number: Any) -> Any:
    if is_active() and isinstance(number, _OPERANDS):
        if is_jagged(x) and not isinstance(number, Tensor):  # its `div` takes no number first
            return with_values(x, _divide_number(reciprocal_times, x.values(), number))
        return torch.div(number, x)  # type: ignore[arg-type]
    if is_active() and isinstance(number, np.ndarray):  # NumPy computes, and promotes, as in stock
        with np.errstate(all="ignore"):
            return np.true_divide(number, x.to(torch.result_type(x, 1.0)))
    return reciprocal_times(x, number)


@patch(
    "torch:Tensor.__setitem__",
    reason="PyTorch converts the number before any op runs, and on x86 through float32.",
)
def _assign(assign: Any, x: Tensor, index: Any, value: Any) -> Any:
    if isinstance(value, (int, float, np.integer)) and is_active():
        if not modes.is_default():
            return fenv.call_in_default(_assign, assign, x, index, value)
        value = fill_value(value.item() if isinstance(value, np.generic) else value, x.dtype)
    return assign(x, index, value)


@patch("torch._tensor_str:_str", reason="Printing must never be refused.")
def _as_stock(function: Any, *args: Any, **kwargs: Any) -> Any:
    if storages.shrunken:
        storages.require_whole(args)
    with bypass():
        return function(*args, **kwargs)


@patch("torch:UntypedStorage.resize_", reason="PyTorch's kernels would read past the new end.")
def _resize(resize: Any, storage: torch.UntypedStorage, *args: Any) -> Any:
    before = storage.nbytes()
    result = resize(storage, *args)
    if storage.device.type != "meta" and storage.nbytes() < before:
        is_first = not storages.shrunken
        storages.note_shrunken(storage)
        if is_first and not stock.is_dormant():
            table.apply(Scope.SHRUNKEN)
    return result


@patch(
    "torch:Tensor.tolist",
    "torch:Tensor.numpy",
    "torch:Tensor.__dlpack__",
    reason="They run no op, and would read past the end of a storage.",
    scope=Scope.SHRUNKEN,
)
def _read(read: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if is_active():
        storages.require_whole((x,))
    return read(x, *args, **kwargs)
