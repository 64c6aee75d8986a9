"""One direction of a recurrent layer in one call. ops/nn/recurrent.py defines its steps.

Rows go step by step, with `sizes` samples in each step. The matrices are a module's, transposed.
They have the working dtype, as the input's share of the gates does. Only a GRU has a bias here, and
only an LSTM a projection or a state c. A result that does not exist, or is not asked for, is empty.
"""

from typing import Any

import torch
from torch import Tensor

from samebits.primitives import backend

CELLS = "rnn_tanh", "rnn_relu", "lstm", "gru"


def _dense(working: torch.dtype, *tensors: Tensor | None) -> list[Tensor | None]:
    return [x if x is None else _cast(x, working).resolve_neg().contiguous() for x in tensors]


def _transposed(*tensors: Any) -> list[Any]:
    return [x if x is None or x.ndim < 2 else x.t() for x in tensors]


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype is dtype else x.to(dtype)


def run(
    cell: str,
    sizes: list[int],
    reverse: bool,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    gates: Tensor,
    h: Tensor,
    c: Tensor | None,
    keeps: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The outputs, the last h and c, and if it `keeps` them the values that `gradient` needs."""
    tensors = _dense(weight.dtype, *_transposed(weight, bias, projection), gates, h, c)
    y, last_h, last_c, kept = backend.of(gates).recurrence(
        CELLS.index(cell), sizes, reverse, h.dtype, *tensors, keeps
    )
    return _cast(y, h.dtype), _cast(last_h, h.dtype), _cast(last_c, h.dtype), kept


def gradient(
    cell: str,
    sizes: list[int],
    reverse: bool,
    dtype: torch.dtype,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    kept: Tensor,
    d_outputs: Tensor | None,
    dh: Tensor | None,
    dc: Tensor | None,
    of_parameters: bool,
) -> tuple[Tensor, ...]:
    """Those of the weight, the bias, the projection, the gates, and the first h and c.

    They have the bits that autograd finds from the steps. `dtype` is the state's, and a missing
    gradient counts as -0.
    """
    tensors = _dense(weight.dtype, *_transposed(weight, bias, projection), kept, d_outputs, dh, dc)
    d_gates, first_h, first_c, *parameters = backend.of(kept).recurrence_gradient(
        CELLS.index(cell), sizes, reverse, dtype, *tensors, of_parameters
    )
    return *_transposed(*parameters), d_gates, _cast(first_h, dtype), _cast(first_c, dtype)
