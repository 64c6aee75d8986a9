"""All steps of a recurrent layer as one op and one node of autograd's graph.

The values and the gradients have the bits of the single steps. Those steps still run wherever a
tool has to see them, and give the higher derivatives.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.ops.define.derivatives import Tensors, is_autocast, without_autocast
from samebits.primitives import recurrence
from samebits.primitives.dtypes import FLOATS

# As ops, the two passes are visible to receipts, dispatch modes and batched gradients.
_library = torch.library.Library("samebits", "FRAGMENT")
_LAYER = "str cell, int[] sizes, bool reverse"
_PARAMETERS = "Tensor weight, Tensor? bias, Tensor? projection"
_library.define(
    f"recurrence({_LAYER}, {_PARAMETERS}, Tensor gates, Tensor h, Tensor? c, bool keeps)"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
_library.define(
    f"recurrence_backward({_LAYER}, ScalarType dtype, {_PARAMETERS}, Tensor kept, Tensor? dy,"
    " Tensor? dh, Tensor? dc, bool of_parameters)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)
_library.impl("recurrence", recurrence.run, "CompositeExplicitAutograd")
_library.impl("recurrence_backward", recurrence.gradient, "CompositeExplicitAutograd")
_forward = torch.ops.samebits.recurrence.default
_backward = torch.ops.samebits.recurrence_backward.default

_native: Any = torch._C
_PROXY = _native._TorchDispatchModeKey.PROXY


def can_fuse(tensors: Tensors) -> bool:
    """Whether no transform, tracer or subclass has to see the single steps on these tensors."""
    if _native._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return False
    if _native._is_tracing() or _native._get_dispatch_mode(_PROXY) is not None:
        return False
    return all(x is None or _is_ordinary(x) for x in tensors)


def needs_graph(tensors: Tensors) -> bool:
    return torch.is_grad_enabled() and _native._any_requires_grad(*tensors)


def _is_ordinary(x: Tensor) -> bool:
    return type(x) in (Tensor, torch.nn.Parameter) and x.dtype in FLOATS and not x.is_meta


@dataclasses.dataclass(frozen=True)
class FusedSteps:
    """From the weight, the bias, the projection, the gates, h and c to the outputs and the last
    state. `single_steps` is the same function in differentiable ops, after `sizes` and `reverse`.
    """

    cell: str
    sizes: Sequence[int]
    reverse: bool
    single_steps: Callable[..., Sequence[Tensor]]

    def __call__(self, *tensors: Tensor | None) -> Sequence[Tensor]:
        if needs_graph(tensors):
            return Recurrence.apply(self, *tensors)
        results = _forward(self.cell, self.sizes, self.reverse, *tensors, False)
        return results[: 2 if tensors[-1] is None else 3]


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, steps: FusedSteps, *tensors: Any) -> tuple[Tensor, ...]:
        *results, kept = _forward(steps.cell, steps.sizes, steps.reverse, *tensors, True)
        ctx.steps = steps
        ctx.save_for_backward(*tensors, kept)
        ctx.set_materialize_grads(False)
        return tuple(results[: 2 if tensors[-1] is None else 3])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        steps, wanted = ctx.steps, ctx.needs_input_grad[1:]
        *tensors, kept = ctx.saved_tensors
        # Inside autocast, a backward pass lowers the products of the single steps.
        if torch.is_grad_enabled() or is_autocast(kept) or not can_fuse(grads):
            return None, *_by_autograd(steps, tensors, wanted, grads)
        layer = steps.cell, steps.sizes, steps.reverse, tensors[4].dtype
        found = _backward(*layer, *tensors[:3], kept, *(*grads, None)[:3], any(wanted[:3]))
        return None, *(x if is_wanted else None for x, is_wanted in zip(found, wanted, strict=True))


def _by_autograd(
    steps: FusedSteps, tensors: Tensors, wanted: Sequence[bool], grads: Tensors
) -> Tensors:
    with torch.enable_grad(), without_autocast(tensors[0]):
        # Views, because one input may have been computed from another.
        inputs = [x.view_as(x) if w else x for x, w in zip(tensors, wanted, strict=True)]
        outputs = steps.single_steps(steps.sizes, steps.reverse, *inputs)
    pairs = [
        (y, torch.full_like(y, -0.0) if grad is None else grad)
        for y, grad in zip(outputs, grads, strict=True)
        if y.requires_grad
    ]
    outputs, grads = zip(*pairs, strict=True)
    variables = [x for x, w in zip(inputs, wanted, strict=True) if w]
    found = iter(
        torch.autograd.grad(outputs, variables, grads, create_graph=torch.is_grad_enabled())
    )
    return [next(found) if w else None for w in wanted]
