"""The implicit QR iterations that diagonalise a tridiagonal or a bidiagonal matrix.

They are scalar recurrences of O(n^2) steps, and run on the host, one matrix at a time, with only
+ - * / and sqrt. Their rotations are recorded, and then applied to the whole batch at once. The
entries must be finite, with a largest near 1.
"""

from array import array
from collections.abc import Iterator
from math import copysign, sqrt

import torch
from torch import Tensor

from samebits.ops.linalg.arguments import LinAlgError
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import fma

ROUNDOFF = float.fromhex("0x1p-53")
NEGLIGIBLE = float.fromhex("0x1p-400")
_SAFE_SQUARE, _UP = float.fromhex("0x1p-900"), float.fromhex("0x1p600")
_PATIENCE, _SWEEPS_PER_ROW = 30, 60
_IDENTITY = array("d", (1.0, 0.0))


class Rotations:
    """A (cosine, sine) for each sweep and each pair of neighbouring rows."""

    def __init__(self, n: int) -> None:
        self.table, self.ends, self._width = array("d"), list[int](), n - 1

    def add(self, start: int, sweep: list[float]) -> None:
        end = start + len(sweep) // 2
        self.table += _IDENTITY * start + array("d", sweep) + _IDENTITY * (self._width - end)
        self.ends.append(end)


def givens(x: float, y: float) -> tuple[float, float, float]:
    """The c and s of the rotation that takes (x, y) to (r, 0), and r."""
    square = x * x + y * y
    if square > _SAFE_SQUARE:
        r = sqrt(square)
        return x / r, y / r, r
    if y == 0:
        return 1.0, 0.0, x
    x, y = x * _UP, y * _UP
    r = sqrt(x * x + y * y)
    return x / r, y / r, r / _UP


def _blocks(d: list[float], e: list[float]) -> Iterator[tuple[int, int]]:
    """The first and last row of the lowest block that needs a sweep, until none does.

    An entry of e is dropped when it is below the rounding error of its neighbours in d, or, once
    a value has been slow to converge, below that of the largest entry.
    """
    last, waited = len(d) - 1, 0
    for _ in range(_SWEEPS_PER_ROW * len(d)):
        floor = NEGLIGIBLE if waited < _PATIENCE else ROUNDOFF
        first = last
        while first and abs(e[first - 1]) > ROUNDOFF * (abs(d[first - 1]) + abs(d[first])) + floor:
            first -= 1
        if first:
            e[first - 1] = 0.0
        if first < last:
            waited += 1
            yield first, last
        elif last <= 1:
            return
        else:
            last, waited = last - 1, 0
    raise LinAlgError("the QR iteration failed to converge")


def diagonalise_symmetric(d: list[float], e: list[float], record: Rotations | None) -> None:
    """Turns the diagonal d into the eigenvalues, by QR sweeps with Wilkinson's shift."""
    for first, last in _blocks(d, e):
        ratio = (d[last - 1] - d[last]) / (2 * e[last - 1])
        shift = d[last] - e[last - 1] / (ratio + copysign(sqrt(ratio * ratio + 1), ratio))
        c, s, x, moved, sweep = 1.0, 1.0, d[first] - shift, 0.0, list[float]()
        for i in range(first, last):
            kept = c * e[i]
            c, s, r = givens(x, s * e[i])
            if i > first:
                e[i - 1] = r
            entry = d[i] - moved
            r = (d[i + 1] - entry) * s + 2 * c * kept
            moved = s * r
            d[i], x = entry + moved, c * r - kept
            sweep += c, s
        d[last] -= moved
        e[last - 1] = x
        if record:
            record.add(first, sweep)


_Sweeps = tuple[list[float], list[float]]


def _shifted_sweep(d: list[float], e: list[float], first: int, last: int) -> _Sweeps:
    """Golub and Kahan's sweep, shifted by the smaller singular value of the last 2 x 2 block."""
    a, b, corner = abs(d[last - 1]), abs(d[last]), e[last - 1] * e[last - 1]
    shift = 2 * a * b / (sqrt((a + b) * (a + b) + corner) + sqrt((a - b) * (a - b) + corner))
    x, bulge = (abs(d[first]) - shift) * (copysign(1, d[first]) + shift / d[first]), e[first]
    left, right = list[float](), list[float]()
    for i in range(first, last):
        c, s, r = givens(x, bulge)
        right += c, s
        if i > first:
            e[i - 1] = r
        above, below = c * e[i] - s * d[i], c * d[i + 1]
        c, s, d[i] = givens(c * d[i] + s * e[i], s * d[i + 1])
        left += c, s
        x, d[i + 1] = c * above + s * below, c * below - s * above
        if i + 1 < last:
            bulge, e[i + 1] = s * e[i + 1], c * e[i + 1]
    e[last - 1] = x
    return left, right


def _unshifted_sweep(d: list[float], e: list[float], first: int, last: int) -> _Sweeps:
    """Demmel and Kahan's sweep, which subtracts nothing, and moves a zero of d to the end."""
    c, left_c, left_s = 1.0, 1.0, 0.0
    left, right = list[float](), list[float]()
    for i in range(first, last):
        c, s, r = givens(d[i] * c, e[i])
        if i > first:
            e[i - 1] = left_s * r
        left_c, left_s, d[i] = givens(left_c * r, d[i + 1] * s)
        right += c, s
        left += left_c, left_s
    d[last], e[last - 1] = d[last] * c * left_c, d[last] * c * left_s
    return left, right


def diagonalise_bidiagonal(
    d: list[float], e: list[float], records: tuple[Rotations, Rotations] | None
) -> None:
    """Turns the diagonal d into the singular values, but for their signs."""
    for first, last in _blocks(d, e):
        sizes = list(map(abs, d[first : last + 1]))
        is_singular = min(sizes) <= ROUNDOFF * max(*sizes, *map(abs, e[first:last]))
        sweeps = (_unshifted_sweep if is_singular else _shifted_sweep)(d, e, first, last)
        for record, sweep in zip(records or (), sweeps, strict=False):
            record.add(first, sweep)


_rotate = Formula(lambda x, y, c, s: (fma(c, x, s * y), fma(c, y, -(s * x))))
_without_negative_zeros = Formula(lambda x: x + 0)


def accumulate(records: list[Rotations], n: int, device: torch.device) -> Tensor:
    """For each record, the matrix whose rows are those of the identity after its rotations.

    Sweep s turns rows i and i + 1 at time 2 s + i, just after the sweep before it has left them.
    The rotations of one time then act on neighbouring pairs, and are one step. A matrix with fewer
    sweeps is turned through the angle 0, which can change only the sign of a zero.
    """
    rows = torch.eye(n, dtype=torch.float64, device=device).expand(len(records), n, n)
    ends = [0] * max(len(record.ends) for record in records)
    if not ends:
        return rows.clone()
    flat, width = array("d"), n - 1
    for record in records:
        flat += record.table + _IDENTITY * (width * (len(ends) - len(record.ends)))
        ends[: len(record.ends)] = map(max, ends, record.ends)
    # Later sweeps act on earlier rows, so the table is reversed to give positive strides.
    table = torch.frombuffer(flat, dtype=torch.float64).view(len(records), len(ends), width, 2)
    table = table.flip(1).to(device)
    strides = table.stride(0), 2 * (width + 2), 0
    even_and_odd = rows[:, 0::2].clone(), rows[:, 1::2].clone()
    oldest = 0
    for time in range(max(2 * s + end for s, end in enumerate(ends))):
        while time - 2 * oldest >= ends[oldest]:
            oldest += 1
        newest = min(time // 2, len(ends) - 1)
        if newest < oldest:
            continue
        row, count = time - 2 * newest, newest - oldest + 1
        at = 2 * ((len(ends) - 1 - newest) * width + row)
        c, s = (table.as_strided((len(records), count, 1), strides, at + k) for k in (0, 1))
        x, y = (even_and_odd[i % 2].narrow(1, i // 2, count) for i in (row, row + 1))
        _rotate(x, y, c, s, out=(x, y))
    result = rows.new_empty(rows.shape)
    for parity, half in enumerate(even_and_odd):
        _without_negative_zeros(half, out=result[:, parity::2])
    return result
