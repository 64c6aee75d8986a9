"""Softmax, its logarithm, their masked forms and their gradients."""

import math

import torch
from torch import Tensor

from samebits.ops.define.declare import fast_paths, formula, require
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, exp, fma, log, row_max, row_sum, where
from samebits.primitives.fast_paths import of_rows


def _weights(x: Value) -> Value:
    e = exp(x - row_max(x))
    return e / row_sum(e)


_softmax = Formula(_weights)


@Formula
def _log_softmax(x: Value) -> Value:
    shifted = x - row_max(x)
    return shifted - log(row_sum(exp(shifted)))


@Formula
def _safe_softmax(x: Value) -> Value:
    return where(row_max(x) == -math.inf, 0, _weights(x))


@Formula
def _masked_softmax(x: Value, hidden: Value) -> Value:
    return _weights(where(hidden, -math.inf, x))


@Formula
def _softmax_gradient(grad: Value, y: Value) -> Value:
    return y * (grad - row_sum(grad, y))


@Formula
def _log_softmax_gradient(grad: Value, y: Value) -> Value:
    return fma(exp(y), -row_sum(grad), grad)


@Formula
def _masked_softmax_gradient(grad: Value, y: Value, hidden: Value) -> Value:
    return where(hidden, 0, y * (grad - row_sum(where(hidden, 0, grad), where(hidden, 0, y))))


def _result_dtype(x: Tensor, half_to_float: bool) -> torch.dtype:
    require(x.dtype in FLOATS, "softmax needs a floating-point input")
    require(not (half_to_float and x.is_cpu), "half_to_float is not supported on the CPU")
    return torch.float32 if half_to_float else x.dtype


def _gradient_dtype(grad: Tensor, y: Tensor, input_dtype: torch.dtype) -> torch.dtype:
    require(grad.shape == y.shape, "the gradient must have the output's shape")
    require(grad.dtype is y.dtype and y.dtype in FLOATS, "expected one floating-point dtype")
    return input_dtype if (y.dtype, input_dtype) == (torch.float32, torch.float16) else y.dtype


@formula("_softmax")
@fast_paths(of_rows(_softmax))
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """e / sum(e), with e = exp(x - max x). Masked entries add zero, so padding changes nothing."""
    return _softmax(x, dtype=_result_dtype(x, half_to_float), dim=dim)


@formula("_log_softmax")
@fast_paths(of_rows(_log_softmax))
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """d - log(sum(exp(d))), with d = x - max x."""
    return _log_softmax(x, dtype=_result_dtype(x, half_to_float), dim=dim)


@formula("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """`softmax`, but a row that holds only -inf gives zeros."""
    require((dtype or x.dtype) in FLOATS, "softmax needs a floating-point input")
    return _safe_softmax(cast(x, dtype or x.dtype), dim=dim)


@formula("_masked_softmax")
def masked_softmax(
    x: Tensor, mask: Tensor, dim: int | None = None, mask_type: int | None = None
) -> Tensor:
    """`softmax` with -inf wherever the mask is True."""
    require(mask.dtype is torch.bool, "the mask must be boolean")
    require(mask_type in (None, 0, 1, 2), "the mask type must be 0, 1 or 2")
    if mask.ndim != 2 or x.ndim != 4 or mask_type in (None, 2):
        require(mask.shape == x.shape, "the mask must have the input's shape")
    elif mask_type == 1:
        require(mask.shape == (x.shape[0], x.shape[2]), "a padding mask is (batch, length)")
        mask = mask[:, None, None].expand(x.shape)
    else:
        require(mask.shape == (x.shape[2], x.shape[2]), "an attention mask is (length, length)")
        mask = mask.expand(x.shape)
    return _masked_softmax(x, mask, dtype=_result_dtype(x, False), dim=-1 if dim is None else dim)


@formula("_softmax_backward_data")
def softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    """y * (grad - sum(grad * y))."""
    return _softmax_gradient(grad, y, dtype=_gradient_dtype(grad, y, input_dtype), dim=dim)


@formula("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    """fma(exp(y), -sum(grad), grad)."""
    return _log_softmax_gradient(grad, y, dtype=_gradient_dtype(grad, y, input_dtype), dim=dim)


@formula("_masked_softmax_backward")
def masked_softmax_backward(
    grad: Tensor, y: Tensor, mask: Tensor, dim: int | None = None
) -> Tensor:
    """The gradient of `softmax` over the entries where the mask is False, and 0 elsewhere."""
    require(mask.dtype is torch.bool and mask.shape == y.shape, "expected a mask like the output")
    dtype = _gradient_dtype(grad, y, y.dtype)
    return _masked_softmax_gradient(grad, y, mask, dtype=dtype, dim=-1 if dim is None else dim)


formula.composed("softmax log_softmax", "As `_softmax` and `_log_softmax`.")
