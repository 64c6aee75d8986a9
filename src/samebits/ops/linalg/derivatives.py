"""Derivatives of solutions and determinants that take one route.

PyTorch's gradients reuse the saved factors unless they are building a graph, and read those factors
as the transpose's if the matrix is contiguous. Ours always factorise the adjoint. The tangents
factorise again too, since the saved factors have no derivative of their own.
"""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.partials import derivative


def _solve_gradient(grad: Tensor, a: Tensor, x: Tensor, left: bool, wanted: Any) -> Any:
    is_vector = x.ndim < a.ndim
    if is_vector:
        x, grad = x.unsqueeze(-1), grad.unsqueeze(-1)
    for_b = torch.linalg.solve_ex(a.mH, grad, left=left)[0]
    for_a = wanted[0] and -(for_b @ x.mH if left else x.mH @ for_b)
    return for_a, for_b.squeeze(-1) if is_vector else for_b


def _solve_tangent(da: Tensor, db: Tensor, a: Tensor, x: Tensor, left: bool) -> Tensor:
    is_vector = x.ndim < a.ndim
    if is_vector:
        x, db = x.unsqueeze(-1), db.unsqueeze(-1)
    factors, pivots, _ = torch.linalg.lu_factor_ex(a)
    dx = torch.linalg.lu_solve(factors, pivots, db - (da @ x if left else x @ da), left=left)
    return dx.squeeze(-1) if is_vector else dx


derivative("_linalg_solve_ex", "a b; left -> x", _solve_gradient, _solve_tangent)


def _inverse_adjoint_times(a: Tensor, scale: Tensor) -> Tensor:
    scaled = torch.diag_embed(scale.unsqueeze(-1).expand(a.shape[:-1]))
    return torch.linalg.solve_ex(a.mH, scaled)[0]


def _cofactors_by_svd(a: Tensor) -> Tensor:
    u, values, vh = torch.linalg.svd(a)
    is_own = torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)
    others = torch.where(is_own, 1, values.unsqueeze(-2)).prod(-1)
    return (u * ((u.det() * vh.det()).conj().unsqueeze(-1) * others).unsqueeze(-2)) @ vh


def _can_look_at(x: Tensor) -> bool:
    return torch.func.debug_unwrap(x) is x and type(x) is Tensor and not x.is_meta


def _cofactors(a: Tensor, det: Tensor) -> Tensor:
    """From the inverse, and by the SVD where the determinant is 0."""
    is_singular = det == 0
    if not _can_look_at(det):  # each way gets the identity in place of the other's input
        one = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
        by_svd = is_singular[..., None, None]
        regular = _inverse_adjoint_times(torch.where(by_svd, one, a), det.conj())
        return torch.where(by_svd, _cofactors_by_svd(torch.where(by_svd, a, one)), regular)
    if not is_singular.any():
        return _inverse_adjoint_times(a, det.conj())
    cofactors = torch.zeros_like(a)
    cofactors[~is_singular] = _inverse_adjoint_times(a[~is_singular], det[~is_singular].conj())
    cofactors[is_singular] = _cofactors_by_svd(a[is_singular])
    return cofactors


def _trace_of_solution(factors: Tensor, pivots: Tensor, da: Tensor) -> Tensor:
    return torch.linalg.lu_solve(factors, pivots, da).diagonal(0, -2, -1).sum(-1)


def _det_tangent(da: Tensor, a: Tensor, det: Tensor) -> Tensor:
    """From the cofactors where the determinant is 0. PyTorch 2.13 gives 0 there, which is wrong."""
    is_singular = det == 0
    has_none = _can_look_at(det) and not is_singular.any()
    one = torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)
    by_svd = is_singular[..., None, None]
    factors, pivots, _ = torch.linalg.lu_factor_ex(a if has_none else torch.where(by_svd, one, a))
    regular = _trace_of_solution(factors, pivots, da) * det
    if has_none:
        return regular
    cofactors = _cofactors_by_svd(torch.where(by_svd, a, one))
    return torch.where(is_singular, (cofactors.conj() * da).sum((-2, -1)), regular)


derivative(
    "_linalg_det",
    "a -> det",
    lambda grad, a, det: grad[..., None, None] * _cofactors(a, det),
    _det_tangent,
)


def _slogdet_gradient(grad_sign: Any, grad_size: Any, a: Tensor, sign: Tensor) -> Tensor:
    grad = torch.zeros_like(sign.real) if grad_size is None else grad_size
    if a.is_complex():
        grad_sign = torch.zeros_like(sign) if grad_sign is None else grad_sign
        grad = torch.complex(grad, -(grad_sign.conj() * sign).imag)
    return _inverse_adjoint_times(a, grad)


def _slogdet_tangent(da: Tensor, a: Tensor, sign: Tensor) -> tuple[Tensor, Tensor]:
    factors, pivots, _ = torch.linalg.lu_factor_ex(a)
    trace = _trace_of_solution(factors, pivots, da)
    if a.is_complex():
        return trace.imag * (sign * 1j), trace.real
    return torch.zeros_like(sign), trace


derivative("_linalg_slogdet", "a -> sign size", _slogdet_gradient, _slogdet_tangent)
