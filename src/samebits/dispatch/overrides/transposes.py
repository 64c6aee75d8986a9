"""Gives a matrix product the CPU's derivative on a device whose tensors have no strides.

PyTorch works a gradient out transposed for a factor that is, as a linear layer's weight is, and
tells that by its strides. Without them the bits would be the CPU's, but the receipt would not.
"""

from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import stock
from samebits.dispatch.core.kernels import Kernel

_TRANSPOSES = ("TBackward0", "TransposeBackward0", "PermuteBackward0")


def _is_transposed(x: Tensor) -> bool:
    return x.ndim == 2 and x.grad_fn is not None and x.grad_fn.name() in _TRANSPOSES


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bias: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
        ctx.has_bias, ctx.transposed = bias is not None, (_is_transposed(a), _is_transposed(b))
        ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
        return torch.mm(a, b) if bias is None else torch.addmm(bias, a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = ctx.saved_tensors
        gradients: list[Tensor | None] = [None, None]
        for i in (0, 1) if ctx.has_bias else (1, 0):  # PyTorch's order
            if ctx.needs_input_grad[1 + i]:
                left, right = (a.mH, grad) if i else (grad, b.mH)
                gradients[i] = right.t().mm(left.t()).t() if ctx.transposed[i] else left.mm(right)
        return grad if ctx.has_bias else None, *gradients


def kernel(name: str) -> Kernel:
    """For `mm` or `addmm`, above autograd."""
    own = stock.displaced(name, "AutogradCPU")

    def product(keys: Any, /, *args: Tensor, **kwargs: Any) -> Any:
        is_plain = not (kwargs or torch._C._are_functorch_transforms_active())
        if is_plain and torch.is_grad_enabled() and any(map(_is_transposed, args[-2:])):
            return _Product.apply(*(None, *args)[-3:])
        return own(keys, args, kwargs)

    return product
