"""Gives each activation one gradient, whatever the grad mode, and in place or not.

Under create_graph, PyTorch differentiates silu, mish and logit with separate ops, each of which
would round to 16 bits. In place, it takes the slope of elu from the result, which has lost it where
elu is flat. Both are mended by differentiating another call, and copying its result.

The tensor that a copy overwrites gets a gradient of +0, which turns a sum with -0 into +0. The
spelling that is not in place therefore has to do so too.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact, formula
from samebits.ops.define.derivatives import is_differentiated
from samebits.ops.jagged.sequences import is_jagged, with_values
from samebits.primitives.dtypes import HALVES

Op = Callable[..., Any]


def _in_float32(op: Op, *, in_place: bool) -> Op:
    def replacement(x: Tensor, *args: Any) -> Tensor | Defer:
        """The same value. A 16-bit input is differentiated in float32; a zero gradient is +0."""
        if is_jagged(x) and is_differentiated(x):  # whose mish_backward is in separate ops too
            result = with_values(x, op((x.clone() if in_place else x).values(), *args))
            return x.copy_(result) if in_place else result
        if x.dtype not in HALVES or not is_differentiated(x):
            return Defer()
        result = op(x.float(), *args).to(x.dtype)
        result.detach().copy_(op(x.detach(), *args))  # the value itself must not round twice
        return (x if in_place else x.clone()).copy_(result)

    return replacement


def _out_of_place(op: Op) -> Op:
    def replacement(x: Tensor, *args: Any) -> Tensor | Defer:
        """The value and the gradient of the op that is not in place."""
        return x.copy_(op(x.clone(), *args)) if is_differentiated(x) else Defer()

    return replacement


for _name, _kind in (("silu", exact), ("mish", formula), ("logit", formula)):
    _op = getattr(torch.ops.aten, _name).default
    _kind(_name, on="autograd")(_in_float32(_op, in_place=False))
    _kind(f"{_name}_", on="autograd")(_in_float32(_op, in_place=True))
formula("elu_", on="autograd")(_out_of_place(torch.ops.aten.elu.default))
formula("celu_", on="autograd")(_out_of_place(torch.ops.aten.celu.default))
