"""What optimisers and loss scaling need."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, formula, require
from samebits.ops.elementwise.arithmetic import lerp_steps
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, fma, sqrt

_EXACT_LOOPS = """abs acos add asin atan ceil clamp_max clamp_min clone copy cos cosh div erf erfc
    exp expm1 floor frac lgamma log log10 log1p log2 max maximum minimum mm mul neg pow reciprocal
    round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc zero"""

for _declare, _loops in ((exact, _EXACT_LOOPS), (formula, "addcdiv addcmul lerp norm powsum")):
    _declare.composed(
        " ".join(f"_foreach_{op}" for op in _loops.split()), "The plain op, for each tensor."
    )


@exact("_amp_foreach_non_finite_check_and_unscale_")
def unscale_(grads: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """Each gradient times the inverse scale; `found_inf` becomes 1 if any was not finite."""
    for x in (found_inf, inverse_scale):
        require(x.numel() == 1 and x.dtype is torch.float32, "expected one float32")
    require(all(grad.is_floating_point() for grad in grads), "expected float gradients")
    for grad in grads:
        found_inf.masked_fill_((grad.isinf() | grad.isnan()).any(), 1)
        grad.mul_(inverse_scale.reshape(()))


@formula("_amp_update_scale_")
def update_scale_(
    scale: Tensor, streak: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    """The scale times `backoff` after an overflow, or `growth` after `interval` good steps."""
    require(scale.numel() == streak.numel() == found_inf.numel() == 1, "expected single values")
    require(streak.dtype is torch.int32 and scale.dtype is torch.float32, "wrong dtype")
    overflowed = found_inf.reshape(()) != 0
    is_due = streak.reshape(()) + 1 == interval
    grown = scale * growth
    kept = torch.where(is_due & ~grown.isinf(), grown, scale)
    streak.add_(1).masked_fill_(overflowed | is_due, 0)
    return scale.copy_(torch.where(overflowed, scale * backoff, kept))


exact.composed("_amp_foreach_non_finite_check_and_unscale", unscale_.__doc__ or "")
formula.composed("_amp_update_scale", update_scale_.__doc__ or "")

count_step = Formula(lambda count: count + 1)


@Formula
def adam_step(*operands: Value, decay_mode: str, is_light: bool) -> Any:
    """The ops of PyTorch's single-tensor Adam in one pass, for float32 and float64.

    If the mean's weight `is_light`, it is known to be below 1/2, which settles `lerp`'s choice.
    """
    param, grad, mean, square, decay, mean_weight, beta2, square_weight, root, eps, rate = operands
    if decay_mode == "decoupled":
        param = param * decay
    elif decay_mode == "coupled":
        grad = fma(decay, param, grad)
    mean = fma(mean_weight, grad - mean, mean) if is_light else lerp_steps(mean, grad, mean_weight)
    square = fma(square_weight * grad, grad, square * beta2)
    return fma(rate, mean / (sqrt(square) / root + eps), param), mean, square
