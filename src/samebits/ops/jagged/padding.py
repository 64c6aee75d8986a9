"""The ops under jagged tensors that are not about those tensors themselves."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import DeferToCpu, leave_alone, untouched
from samebits.ops.elementwise.casts import fill_value
from samebits.primitives.bypass import bypass

leave_alone("_nested_get_jagged_dummy", "Reads or checks metadata.")


def _in_one_call(op: Any, x: Tensor, offsets: list[Tensor], *rest: Any) -> Any:
    """PyTorch's CPU kernel copies sequence by sequence, and no copy needs to come by ours."""
    if not x.is_cpu:
        return DeferToCpu(x, offsets, *rest)
    with bypass():
        return op(x, offsets, *rest)


@untouched("_jagged_to_padded_dense_forward")
def padded(values: Tensor, offsets: list[Tensor], lengths: list[int], padding: float = 0.0) -> Any:
    """Copies sequences into a batch, whose padding is rounded once."""
    op = torch.ops.aten._jagged_to_padded_dense_forward.default
    return _in_one_call(op, values, offsets, lengths, fill_value(padding, values.dtype))


@untouched("_padded_dense_to_jagged_forward")
def unpadded(batch: Tensor, offsets: list[Tensor], total: int | None = None) -> Any:
    """Copies sequences out of a padded batch."""
    op = torch.ops.aten._padded_dense_to_jagged_forward.default
    return _in_one_call(op, batch, offsets, total)
