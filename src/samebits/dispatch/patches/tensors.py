"""Methods of Tensor that round before any op runs, or that must never be refused."""

from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import fenv
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch
from samebits.ops.elementwise.casts import fill_value
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu import modes


@patch(
    "torch:Tensor.__rtruediv__",
    "torch:Tensor.__rdiv__",
    reason="PyTorch multiplies the number by a rounded reciprocal.",
)
def _divide_number(reciprocal_times: Any, x: Tensor, number: Any) -> Any:
    if is_active() and isinstance(number, (int, float, complex, Tensor)):
        return torch.div(number, x)  # type: ignore[arg-type]
    return reciprocal_times(x, number)


@patch(
    "torch:Tensor.__setitem__",
    reason="PyTorch converts the number before any op runs, and on x86 through float32.",
)
def _assign(assign: Any, x: Tensor, index: Any, value: Any) -> Any:
    if type(value) in (int, float) and is_active():
        if not modes.is_default():
            return fenv.call_in_default(_assign, assign, x, index, value)
        value = fill_value(value, x.dtype)
    return assign(x, index, value)


@patch("torch._tensor_str:_str", reason="Printing must never be refused.")
def _as_stock(function: Any, *args: Any, **kwargs: Any) -> Any:
    with bypass():
        return function(*args, **kwargs)
