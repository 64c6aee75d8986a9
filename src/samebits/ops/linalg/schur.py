"""The Schur form of one matrix, by the QR iteration.

Shifts and reflections are scalar formulas, which MPFR and MPC evaluate with 53 bits. Python's own
complex arithmetic may be contracted, and theirs neither overflows nor underflows.
"""

from typing import Any

import gmpy2
import torch
from torch import Tensor

from samebits.ops.linalg import field
from samebits.ops.linalg.arguments import LinAlgError
from samebits.ops.linalg.field import diagonal, multiply, product, residual
from samebits.ops.linalg.householder import reflector
from samebits.ops.linalg.sweeps import NEGLIGIBLE, ROUNDOFF

Number = Any
"""An mpfr or an mpc. An mpc counts as true even if it is zero."""

_PATIENCE, _SWEEPS_PER_ROW = 10, 60


def _numbers(x: Tensor) -> list[Number]:
    return list(map(gmpy2.mpc if x.is_complex() else gmpy2.mpfr, x.flatten().tolist()))


def _conjugate(z: Number) -> Number:
    return z.conjugate() if isinstance(z, gmpy2.mpc) else z


def _eigenvalues(a: Number, b: Number, c: Number, d: Number) -> tuple[Number, Number]:
    """Those of [[a, b], [c, d]], less d. The one nearer to d is second; of a conjugate pair, the
    one below the real axis."""
    half = (a - d) / 2
    square = half * half + b * c
    if not isinstance(square, gmpy2.mpc) and square < 0:
        root = gmpy2.sqrt(-square)
        return gmpy2.mpc(half, root), gmpy2.mpc(half, -root)
    root = gmpy2.sqrt(square)
    far = half + root if (half * _conjugate(root)).real >= 0 else half - root
    return far, -b * c / far if far != 0 else far


class Schur:
    """A matrix T and a unitary Z, such that Z T Z^H stays the matrix given."""

    def __init__(self, a: Tensor) -> None:
        self._n = len(a)
        self._both = torch.cat((field.identity(a, *a.shape), a))
        self._to_hessenberg()
        with gmpy2.context(precision=53):
            self.pairs = self._iterate()
            """The first rows of the conjugate pairs of a real matrix."""
            blocks = [_numbers(self.t[i : i + 2, i : i + 2]) for i in self.pairs]
            self._both = field.by_rows(self._both, torch.complex128)
            for i, block in zip(self.pairs, blocks, strict=True):
                self._split(i, block)

    @property
    def z(self) -> Tensor:
        return self._both[: self._n]

    @property
    def t(self) -> Tensor:
        return self._both[self._n :]

    def _to_hessenberg(self) -> None:
        for j in range(self._n - 2):
            v, tau, beta = reflector(self.t[j + 1 :, j : j + 1])
            rows, columns = self.t[j + 1 :, j + 1 :], self._both[:, j + 1 :]
            rows.copy_(residual(rows, v, multiply(product(v.mH, rows), tau.conj())))
            columns.copy_(residual(columns, multiply(product(columns, v), tau), v.mH))
            self.t[j + 1 :, j].zero_()[:1].copy_(beta[0])

    def _reflect(self, i: int, x: list[Number], first_column: int) -> None:
        """Transforms rows and columns from i on, by a reflection that takes x to the first axis."""
        if all(value == 0 for value in x[1:]):
            return
        length = gmpy2.sqrt(sum(abs(value) * abs(value) for value in x))
        head = x[0] + (x[0] / abs(x[0]) if x[0] != 0 else 1) * length
        v, tau = [1, *(value / head for value in x[1:])], abs(head) / length
        number = complex if self._both.is_complex() else float
        mirror = self._both.new_tensor(
            [
                [number((j == k) - tau * p * _conjugate(q)) for k, q in enumerate(v)]
                for j, p in enumerate(v)
            ]
        )
        end = i + len(x)
        rows = self._both[self._n + i : self._n + end, first_column:]
        rows.copy_(product(mirror, rows))
        columns = self._both[: self._n + end + 1, i:end]
        columns.copy_(product(columns, mirror))

    def _split(self, i: int, block: list[Number]) -> None:
        """Makes a 2 x 2 block triangular, by taking an eigenvector to the first axis."""
        offsets = _eigenvalues(*block)
        self._reflect(i, [offsets[0], block[2]], i)
        number = complex if self._both.is_complex() else float
        self.t[i + 1, i] = 0
        diagonal(self.t)[i : i + 2] = self.t.new_tensor([number(block[3] + x) for x in offsets])

    def _sweep(self, first: int, last: int, is_stuck: bool) -> None:
        """Francis's double shift, by the eigenvalues of the last 2 x 2 block."""
        t = self.t
        a, b, c, d = _numbers(t[last - 1 : last + 1, last - 1 : last + 1])
        if is_stuck:  # any other shifts break a cycle, such as that of a permutation matrix
            size = abs(c) + abs(_numbers(t[last - 1, last - 2])[0])
            a, b, c, d = d + size * 0.75, size / -2, size, d + size * 0.75
        elif not t.is_complex() and not isinstance(near := _eigenvalues(a, b, c, d)[1], gmpy2.mpc):
            a, b, d = d + near, 0, d + near
        p, q, r, s, _, below = _numbers(t[first : first + 3, first : first + 2])
        start = [(p - a) * (p - d) - b * c + q * r, r * ((p - a) + (s - d)), r * below]
        self._reflect(first, start, first)
        for i in range(first + 1, last):
            bulge = t[i : min(i + 3, last + 1), i - 1]
            self._reflect(i, _numbers(bulge), i - 1)
            bulge[1:].zero_()

    def _block_start(self, last: int, floor: float) -> int:
        main, below = (field.taxicab(self.t.diagonal(k)).tolist() for k in (0, -1))
        first = last
        while first and below[first - 1] > 2 * ROUNDOFF * (main[first - 1] + main[first]) + floor:
            first -= 1
        if first:
            self.t[first, first - 1] = 0
        return first

    def _iterate(self) -> list[int]:
        pairs, last, waited = list[int](), self._n - 1, 0
        for _ in range(_SWEEPS_PER_ROW * (self._n + 10)):
            if last <= 0:
                return pairs
            first = self._block_start(last, NEGLIGIBLE if waited < 3 * _PATIENCE else ROUNDOFF)
            if last - first >= 2:
                waited += 1
                self._sweep(first, last, waited % _PATIENCE == 0)
                continue
            if first < last:
                block = _numbers(self.t[first : last + 1, first : last + 1])
                if not self.t.is_complex() and isinstance(_eigenvalues(*block)[0], gmpy2.mpc):
                    pairs.append(first)
                else:
                    self._split(first, block)
            last, waited = first - 1, 0
        raise LinAlgError("the QR iteration failed to converge")

    def eigenvectors(self) -> Tensor:
        """By back substitution in T, for all the values at once. Columns have any length."""
        t, values = self.t, diagonal(self.t)
        x = field.identity(t, *t.shape)
        smallest = (field.taxicab(values) * (2 * ROUNDOFF)).clamp_min(NEGLIGIBLE)
        for i in reversed(range(self._n - 1)):
            gaps = values[i + 1 :] - values[i]
            gaps = torch.where(field.taxicab(gaps) < smallest[i + 1 :], smallest[i + 1 :], gaps)
            row = product(t[i : i + 1, i + 1 :], x[i + 1 :, i + 1 :])[0] / gaps
            x[i, i + 1 :] = row
            sizes = field.larger_part(row)
            if (sizes > 1 / ROUNDOFF).any():  # so that the next row cannot overflow
                x[:, i + 1 :] /= field.binade(sizes).clamp_min(1)
        return product(self.z, x)
