"""Householder reflections H = I - tau v v^H, as LAPACK defines them, in the working precision."""

import dataclasses

import torch
from torch import Tensor

from samebits.ops.linalg import field
from samebits.ops.linalg.field import by_columns, diagonal, multiply, product, residual
from samebits.ops.linalg.triangular import substitute
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Value, maximum, row_max, row_sum, sqrt, where

PANEL = 32


@Formula
def _real_reflector(x: Value, position: Value) -> tuple[Value, Value, Value]:
    first = position == 0
    is_done = row_max(where(first, 0, abs(x))) == 0
    scale = field.safe_scale(row_max(abs(x)))
    y = x * scale
    alpha, length = row_sum(where(first, y, 0)), sqrt(row_sum(y, y))
    beta = where(alpha < 0, length, -length)
    return (
        where(first, 1, where(is_done, 0, y / (alpha - beta))),
        where(is_done, 0, (beta - alpha) / beta),
        where(is_done, row_sum(x), beta / scale),
    )


@Formula
def _complex_scalars(a: Value, b: Value, position: Value) -> tuple[Value, Value, Value]:
    """Whether there is nothing to do, the scale, and beta times the scale."""
    first = position == 0
    is_done = row_max(maximum(where(first, 0, abs(a)), abs(b))) == 0
    scale = field.safe_scale(row_max(maximum(abs(a), abs(b))))
    a, b = a * scale, b * scale
    alpha, length = row_sum(where(first, a, 0)), sqrt(row_sum(a, a) + row_sum(b, b))
    return is_done, scale, where(is_done, alpha, where(alpha < 0, length, -length))


_difference = Formula(lambda x, y: x - y)


def reflector(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """v, tau and the real beta such that H^H x = beta e1, for columns x, with v[0] = 1.

    beta has the opposite sign to Re x[0], and is negative if that is zero. But a real multiple of
    e1 is left alone, with tau = 0.
    """
    position = field.counting(x, x.shape[-2]).unsqueeze(-1)
    if not x.is_complex():
        return _real_reflector(x, position, dtype=torch.float64, dim=-2)
    is_done, scale, beta = _complex_scalars(*field.parts(x), position, dtype=torch.float64, dim=-2)
    x = multiply(x, scale)
    alpha = x.narrow(-2, 0, 1)
    gap = torch.complex(_difference(alpha.real, beta), alpha.imag)
    v, tau = (
        y.masked_fill(is_done != 0, 0) for y in (field.divide(x, gap), field.divide(-gap, beta))
    )
    v.narrow(-2, 0, 1).fill_(1)
    return v, tau, field.divide(beta, scale)


@dataclasses.dataclass(frozen=True)
class Reflections:
    """The product Q of k reflections. Column j of `vectors` is zero above row j, and 1 there."""

    vectors: Tensor  # (..., m, k)
    taus: Tensor  # (..., 1, k)

    @staticmethod
    def blank(like: Tensor, rows: int, count: int) -> "Reflections":
        taus = like.new_zeros((*like.shape[:-2], 1, count), dtype=field.wide_dtype(like))
        return Reflections(field.identity(like, rows, count), taus)

    @staticmethod
    def unpacked(packed: Tensor, taus: Tensor) -> "Reflections":
        vectors = by_columns(packed[..., : taus.shape[-1]].tril(-1))
        diagonal(vectors).fill_(1)
        return Reflections(vectors, field.by_rows(taus).unsqueeze(-2))

    def annihilate(self, j: int, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Makes reflection j the `reflector` of x, which starts at row j."""
        v, tau, beta = reflector(x)
        self.vectors[..., j:, j : j + 1].copy_(v)
        self.taus.narrow(-1, j, 1).copy_(tau)
        return v, tau, beta

    def apply_panel(self, start: int, c: Tensor, adjoint: bool) -> None:
        """Multiplies c in place by one panel of reflections, or by its adjoint.

        The result is c - V W, where row j of W is tau v^H times what the reflections before it
        have made of c. That is a triangular system in V^H V, and needs only two passes over c.
        """
        rows = c[..., start:, :]
        v = self.vectors[..., start:, start : start + PANEL]
        taus = self.taus[..., 0, start : start + PANEL]
        system = product(v.mH, v)
        diagonal(system).copy_(taus.conj() if adjoint else taus)
        w = substitute(system, product(v.mH, rows), upper=not adjoint, finish=multiply)
        rows.copy_(residual(rows, v, w))

    def apply(self, c: Tensor, *, adjoint: bool = False) -> Tensor:
        """Q c or Q^H c, written over c."""
        starts = range(0, self.taus.shape[-1], PANEL)
        for start in starts if adjoint else reversed(starts):
            self.apply_panel(start, c, adjoint)
        return c

    def columns(self, count: int) -> Tensor:
        """The first columns of Q."""
        q = field.identity(self.vectors, self.vectors.shape[-2], count)
        for start in reversed(range(0, self.taus.shape[-1], PANEL)):
            self.apply_panel(start, q[..., start:], False)
        return q


def triangularise(a: Tensor) -> tuple[Reflections, Tensor]:
    """Q, and an R with the shape of a, such that a = Q R."""
    r, size = by_columns(a), min(a.shape[-2:])
    q = Reflections.blank(a, a.shape[-2], size)
    for start in range(0, size, PANEL):
        end = min(start + PANEL, size)
        for j in range(start, end):
            v, tau, beta = q.annihilate(j, r[..., j:, j : j + 1])
            r[..., j : j + 1, j : j + 1].copy_(beta)
            if j + 1 < end:
                rest = r[..., j:, j + 1 : end]
                rest.copy_(residual(rest, v, multiply(product(v.mH, rest), tau.conj())))
        if end < a.shape[-1]:
            q.apply_panel(start, r[..., end:], True)
    return q, r.triu()
