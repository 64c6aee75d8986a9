"""Where PyTorch's jagged tensors would give a sequence other bits than it gets alone."""

import functools
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch
from samebits.ops.jagged.kernels import KERNELS
from samebits.ops.jagged.sequences import each_sequence, in_turn, is_jagged, ragged_dim, with_values

_OPS = "torch.nested._internal.ops"


@patch(f"{_OPS}:lookup_jagged", reason="Some of its kernels round twice, or sum other terms.")
def _lookup(lookup: Any, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    stock = lookup(op, *args, **kwargs)
    if op not in KERNELS or not is_active():
        return stock

    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = KERNELS[op](op, *args, **kwargs)
        if result is None and stock is None:
            raise NotImplementedError(op)
        return stock(*args, **kwargs) if result is None else result

    return kernel


@patch(
    f"{_OPS}:jagged_scaled_dot_product_attention",
    reason="It would choose among fused kernels, and a formula in other steps.",
)
def _attention(stock: Any, *args: Any, **kwargs: Any) -> Any:
    return (_attend if is_active() else stock)(*args, **kwargs)


def _attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    tensors = query, key, value
    if not all(
        is_jagged(x) and x.ndim >= 3 and ragged_dim(x) == ragged_dim(query) for x in tensors
    ):
        raise ValueError("query, key and value must all be jagged, and ragged on one dimension")
    if attn_mask is not None:
        raise ValueError("PyTorch has no masks for jagged attention")
    attend = functools.partial(
        F.scaled_dot_product_attention, dropout_p=dropout_p, is_causal=is_causal, **options
    )
    if ragged_dim(query) < query.ndim - 3:  # it is a batch dimension
        return with_values(query, attend(*in_turn(Tensor.values, tensors)))
    return each_sequence(attend, *tensors)
