"""Cases that differentiate one call in every way, since PyTorch's formulas change with its version.

A label is a dtype for the gradient, and has a prefix for the other ways: `second` is the gradient
of the gradient, `forward` the tangent, and `mixed` the tangent of the gradient.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.evidence.golden.case import (
    OP_CASES,
    Inputs,
    OpCase,
    add,
    find_op,
    gradient_for,
    is_float,
    names,
)

# float64 shows a changed constant, and bfloat16 a changed working precision.
FIRST_ORDER = "float32", "float64", "bfloat16", "complex64", "forward-float64"
_ALL = (*FIRST_ORDER, "second-float64", "forward-complex64", "mixed-float64")


class _Duals(Inputs):
    def variable(self, x: Tensor) -> Tensor:
        return forward_ad.make_dual(super().variable(x), gradient_for(x.detach(), self))


def _gradients(ys: list[Any], inputs: Inputs, *, again: bool = False) -> list[Any]:
    outputs = [y for y in ys if is_float(y) and y.requires_grad]
    grads = [gradient_for(y, inputs) for y in outputs]
    if not outputs:
        raise RuntimeError("no result depends on a variable")
    variables = list(inputs.variables)
    if again:
        grads = [inputs.variable(grad) for grad in grads]
    return [*torch.autograd.grad(outputs, variables, grads, create_graph=again, allow_unused=True)]


def _tangents(ys: list[Any]) -> list[Any]:
    tangents = [forward_ad.unpack_dual(y).tangent for y in ys if is_float(y)]
    if all(tangent is None for tangent in tangents):
        raise RuntimeError("no result has a tangent")
    return tangents


class DerivativeCase(OpCase):
    def result(self, dtype: str, device: torch.device) -> list[Any]:
        way, _, dtype = dtype.rpartition("-")
        is_dual = way in ("forward", "mixed")
        inputs = (_Duals if is_dual else Inputs)(getattr(torch, dtype), device, True)
        if is_dual:
            with forward_ad.dual_level():
                ys = self.run(inputs)[1]
                ys = _tangents(ys if way == "forward" else _gradients(ys, inputs, again=True))
        elif way == "second":
            ys = _gradients(_gradients(self.run(inputs)[1], inputs, again=True), inputs)
        else:
            ys = self.run(inputs)[1]
            is_drawn = torch.Tag.nondeterministic_seeded in find_op(self.op).tags
            ys = _gradients(ys, inputs) + ([] if is_drawn else ys)  # streams have their own cases
        return [y.detach().to_dense() if isinstance(y, Tensor) else y for y in ys]


def is_missing_in_old_pytorch(error: Exception) -> bool:
    """Whether a version before the reference has said that it has no formula."""
    is_old = tuple(map(int, torch.__version__.split(".")[:2])) < (2, 13)
    return is_old and bool(re.fullmatch(r"derivative for \S+ is not implemented", str(error)))


def _name(name: str) -> str:
    op, _, variant = name.partition("/")
    return f"{op}/derivatives{'-' * bool(variant)}{variant}"


def _on_copy(op: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    target = [item.clone() for item in x] if isinstance(x, list) else x.clone()
    find_op(op)(target, *args, **kwargs)
    return target


def derivatives(
    ops: str,
    /,
    *args: Any,
    call: Callable[..., Any] | None = None,
    labels: Sequence[str] = _ALL,
    **kwargs: Any,
) -> None:
    """Adds a case like `case` for each "overload" or "overload/variant" in `ops`.

    An in-place op works on a copy of its first argument.
    """
    for name in names(ops):
        op = name.partition("/")[0]
        in_place = functools.partial(_on_copy, op) if op.partition(".")[0].endswith("_") else None
        add(DerivativeCase(_name(name), args, kwargs, call or in_place, True, False, labels))


def derivatives_of(cases: str) -> None:
    """Adds one for the call of each of these other cases."""
    for known in map(OP_CASES.__getitem__, names(cases)):
        derivatives(known.name, *known.args, call=known.call, **known.kwargs)
