"""How an op's derivative is declared, where PyTorch's has changed between versions.

The formulas are made of ordinary ops, so that higher derivatives follow from them. Each takes the
steps of PyTorch 2.13, which is the reference, unless it says otherwise.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact
from samebits.ops.define.derivatives import is_differentiated
from samebits.primitives.nests import tensors_in

Formula = Callable[..., Any]


class Derivative:
    def __init__(self, signature: str, gradient: Formula, tangent: Formula | None) -> None:
        arguments, _, results = signature.partition("->")
        self.variables = arguments.partition(";")[0].split()
        self.arguments = arguments.replace(";", " ").split()
        self.results = results.split() or ["result"]
        self.grads = [f"grad_{name}" for name in self.results] if self.results[1:] else ["grad"]
        self._gradient, self._tangent = gradient, tangent
        self.gradient_reads = list(inspect.signature(gradient).parameters)
        self._tangent_reads = list(inspect.signature(tangent).parameters) if tangent else []

    def gradients(self, values: dict[str, Any]) -> list[Tensor | None]:
        found = _listed(self._gradient(*[values[name] for name in self.gradient_reads]))
        return [x if isinstance(x, Tensor) else None for x in found]

    def tangents(self, values: dict[str, Any]) -> list[Any]:
        if self._tangent:
            return _listed(self._tangent(*[values[name] for name in self._tangent_reads]))
        # An elementwise function's Jacobian is diagonal, so its adjoint is its conjugate.
        grad = values[f"d{self.variables[0]}"].conj()
        return [x.conj() for x in self.gradients(values | {"grad": grad}) if x is not None]


def _listed(x: Any) -> list[Any]:
    return [x] if isinstance(x, Tensor) else list(x)


DERIVATIVES: dict[str, Derivative] = {}


def derivative(
    overloads: str, signature: str, gradient: Formula, tangent: Formula | None = None
) -> None:
    """Declares the derivative of these overloads, and of their in-place spellings.

    `signature` names the arguments, and after "->" the results that have derivatives, by default
    `result`. Arguments after ";" are constants. The formulas' parameters ask for values by name:
    those, and `shape`, which is the first argument's. Only what `gradient` asks for is saved.

    `gradient` may ask for `grad`, or with several results for `grad_` and each name (None if there
    is none), and for `wanted`, a flag for each variable. It gives one gradient for each variable,
    or False or None. `tangent` may ask for `d` and a variable's name, and gives one tangent for
    each result. An elementwise function of one variable needs none.
    """
    declared = Derivative(signature, gradient, tangent)
    for name in overloads.split():
        if DERIVATIVES.setdefault(f"aten::{name}", declared) is not declared:
            raise AssertionError(f"{name} has two derivatives")


def constant(value: float, like: Tensor) -> Tensor:
    """A 0-dim tensor with the other's dtype and device."""
    return torch.scalar_tensor(value, dtype=like.dtype, device=like.device)


def differentiate_each(op: str, *overloads: str) -> None:
    """Makes the `_foreach_` spellings of an op, which have formulas of their own, use the op's.

    Each overload is a suffix, such as ".List".
    """

    def each(step: Formula, tensors: list[Tensor], *operands: Any) -> Any:
        if not any(map(is_differentiated, tensors_in((tensors, operands)))):
            return Defer()
        columns = [x if isinstance(x, list) else [x] * len(tensors) for x in operands]
        rows = list(zip(tensors, *columns, strict=True))
        return [step(*row) for row in rows]

    def step_in_place(x: Tensor, *operands: Any) -> Tensor:
        if op in ("maximum", "minimum"):  # which have no such spelling
            return x.copy_(getattr(torch, op)(x.clone(), *operands))
        return getattr(x, f"{op}_")(*operands)

    def functional(*args: Any) -> Any:
        """The op on each tensor, with its derivative."""
        return each(getattr(torch, op), *args)

    def in_place(*args: Any) -> Defer | None:
        """The op on each tensor, with its derivative."""
        result = each(step_in_place, *args)
        return result if isinstance(result, Defer) else None

    for overload in overloads or ("",):
        exact(f"_foreach_{op}{overload}", on="autograd")(functional)
        exact(f"_foreach_{op}_{overload}", on="autograd")(in_place)
