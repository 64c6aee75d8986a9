"""Gradients of solutions and determinants that take one route.

PyTorch's formulas reuse the saved factors unless they are building a graph, and read those factors
as the transpose's if the matrix is contiguous. Ours always factorise the adjoint. Where PyTorch has
to differentiate, in forward mode and under torch.func, it is given column-major matrices.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.ops.define.declare import formula
from samebits.ops.linalg.arguments import is_vector

aten = torch.ops.aten


def _needs_backward_only(*tensors: Tensor) -> bool:
    return (
        torch.is_grad_enabled()
        and any(x.requires_grad for x in tensors)
        and all(torch.func.debug_unwrap(x) is x and not x.is_meta for x in tensors)
        and all(forward_ad.unpack_dual(x).tangent is None for x in tensors)
    )


def _column_major(a: Tensor) -> Tensor:
    return a.mT.contiguous().mT if a.ndim >= 2 else a


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, left: bool, check_errors: bool) -> Any:
        x, _, _, info = aten._linalg_solve_ex(a, b, left=left, check_errors=check_errors)
        ctx.save_for_backward(a, x)
        ctx.left, ctx.vector = left, is_vector(b, a)
        return x, info

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (a, x), grad = ctx.saved_tensors, grads[0]
        if ctx.vector:
            x, grad = x.unsqueeze(-1), grad.unsqueeze(-1)
        for_a, for_b = None, torch.linalg.solve_ex(a.mH, grad, left=ctx.left)[0]
        if ctx.needs_input_grad[0]:
            for_a = -(for_b @ x.mH if ctx.left else x.mH @ for_b)
        return for_a, for_b.squeeze(-1) if ctx.vector else for_b, None, None


def _cofactors_by_inverse(a: Tensor, det: Tensor) -> Tensor:
    scaled = torch.diag_embed(det.conj().unsqueeze(-1).expand(a.shape[:-1]))
    return torch.linalg.solve_ex(a.mH, scaled)[0]


def _cofactors_by_svd(a: Tensor) -> Tensor:
    u, values, vh = torch.linalg.svd(a)
    is_own = torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)
    others = torch.where(is_own, 1, values.unsqueeze(-2)).prod(-1)
    return (u * ((u.det() * vh.det()).conj().unsqueeze(-1) * others).unsqueeze(-2)) @ vh


class _Determinant(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Any:
        det = aten._linalg_det(_column_major(a))[0]
        ctx.save_for_backward(a, det)
        return det

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        a, det = ctx.saved_tensors
        is_singular = det == 0
        if not is_singular.any():
            return grads[0][..., None, None] * _cofactors_by_inverse(a, det)
        cofactors = torch.zeros_like(a)
        cofactors[~is_singular] = _cofactors_by_inverse(a[~is_singular], det[~is_singular])
        cofactors[is_singular] = _cofactors_by_svd(a[is_singular])
        return grads[0][..., None, None] * cofactors


class _LogDeterminant(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor) -> Any:
        sign, size = aten._linalg_slogdet(_column_major(a))[:2]
        ctx.save_for_backward(a, sign)
        return sign, size

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (a, sign), (for_sign, grad) = ctx.saved_tensors, grads
        if a.is_complex():
            grad = torch.complex(grad, -(for_sign.conj() * sign).imag)
        scaled = torch.diag_embed(grad.unsqueeze(-1).expand(a.shape[:-1]))
        return torch.linalg.solve_ex(a.mH, scaled)[0]


@formula("linalg_solve_ex", on="autograd")
def solve_ex(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
    """`_linalg_solve_ex`. Its gradient solves with a new factorisation of the adjoint."""
    if _needs_backward_only(a, b):
        return _Solve.apply(a, b, left, check_errors)
    x, _, _, info = aten._linalg_solve_ex(_column_major(a), b, left=left, check_errors=check_errors)
    return x, info


@formula("linalg_det", on="autograd")
def det(a: Tensor) -> Any:
    """`_linalg_det`. Its gradient holds the cofactors, found by the SVD where the value is 0."""
    if _needs_backward_only(a):
        return _Determinant.apply(a)
    return aten._linalg_det(_column_major(a))[0]


@formula("linalg_slogdet", on="autograd")
def slogdet(a: Tensor) -> Any:
    """`_linalg_slogdet`. Its gradient solves with a new factorisation of the adjoint."""
    if _needs_backward_only(a):
        return _LogDeterminant.apply(a)
    return aten._linalg_slogdet(_column_major(a))[:2]
