"""Triangular systems."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula
from samebits.ops.define.partials import derivative
from samebits.primitives import linalg


@formula("linalg_solve_triangular")
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Substitution in float64: each unknown is one sum, over the diagonal entry."""
    b = b if b.dtype is a.dtype else b.to(a.dtype)
    return linalg.solve_triangular(a, b, upper, left, unitriangular)


@formula("triangular_solve")
def triangular_solve(
    b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """As `linalg_solve_triangular`."""
    x = linalg.solve_triangular(
        a.mT if transpose else a, b, upper != transpose, True, unitriangular
    )
    return x, a.new_empty((*x.shape[:-2], *a.shape[-2:])).mT.copy_(a)


def _solved(b: Tensor, a: Tensor, *options: bool) -> Tensor:
    return torch.ops.aten.triangular_solve(b, a, *options)[0]


def _part_read(a: Tensor, upper: bool, unit: bool) -> Tensor:
    return a.triu(int(unit)) if upper else a.tril(-int(unit))


def _gradient(
    grad_x: Any, grad_copy: Any, a: Tensor, x: Tensor, upper: bool, transpose: bool, unit: bool
) -> tuple[Tensor | None, Tensor]:
    if grad_x is None:
        return None, grad_copy
    for_b = _solved(grad_x, a.conj(), upper, not transpose, unit)
    for_a = -(x.conj() @ for_b.mT if transpose else for_b @ x.mH)
    for_a = _part_read(for_a, upper, unit)
    return for_b, for_a if grad_copy is None else for_a + grad_copy


def _tangent(
    db: Tensor, da: Tensor, a: Tensor, x: Tensor, upper: bool, transpose: bool, unit: bool
) -> tuple[Tensor, Tensor]:
    """PyTorch 2.13 applies no option to `da`, which is wrong wherever that makes a difference."""
    read = _part_read(da, upper, unit)
    dx = _solved(db - (read.mT if transpose else read) @ x, a, upper, transpose, unit)
    return dx, da.expand(*x.shape[:-1], -1).clone()


derivative("triangular_solve", "b a; upper transpose unit -> x copy", _gradient, _tangent)
