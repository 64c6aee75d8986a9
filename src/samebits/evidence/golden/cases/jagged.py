"""Jagged tensors."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from samebits.evidence.golden.case import REALS, case
from samebits.evidence.golden.recipes import listed, uniform

_VALUES, _OFFSETS = uniform(17, 8), listed([0, 5, 6, 17])

case("_jagged_to_padded_dense_forward", _VALUES, [_OFFSETS], [11], 0.1)
case("_padded_dense_to_jagged_forward", uniform(3, 11, 8), [_OFFSETS], 17)


def _jagged(op: str, function: Callable[..., Any], *others: Any, grad: bool = True) -> None:
    def call(values: Tensor, *args: Tensor) -> Tensor:
        sequences = list(values.split([5, 1, 11]))
        y = function(torch.nested.as_nested_tensor(sequences, layout=torch.jagged), *args)
        return y.values() if y.is_nested else y

    case(f"{op}/jagged", _VALUES, *others, call=call, grad=grad, dtypes=REALS)


def _attention(x: Tensor, weights: Tensor) -> Tensor:
    q, k, v = (F.linear(x, w).unflatten(-1, (2, 4)).transpose(1, 2) for w in weights)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


_jagged("scaled_dot_product_attention", _attention, uniform(3, 8, 8))
_jagged("layer_norm", lambda x, w, b: F.layer_norm(x, (8,), w, b), uniform(8), uniform(8))
_jagged("matmul", torch.matmul, uniform(8, 5))
_jagged("_softmax", lambda x: x.softmax(1))
_jagged("mean.dim", lambda x: x.mean(1), grad=False)
