"""A vector of running sums that loses nothing, whatever is added and in whichever order."""

import torch
from torch import Tensor

from samebits.primitives import backend, cpu, sums

_POSITIONS_PER_LEFTOVER = (
    16  # a leftover takes 16 bytes, so together they stay within 1 for each position
)


class Accumulator:
    """The sum at a position is the real sum of its float64 `planes` and of its leftovers.

    A term is added to the first plane, the error of that addition to the next, and so on. What the
    last one cannot hold is a leftover. When those are no longer rare, they get another plane.
    """

    def __init__(self, length: int, device: torch.device | str = "cpu") -> None:
        self.length, self.device = length, device
        self.planes: list[Tensor] = []
        self._leftovers: list[tuple[Tensor, Tensor]] = []
        self._count = 0

    def add(self, terms: Tensor, first: int = 0) -> None:
        """Adds a vector of floats at the positions from `first` on."""
        if not self.planes:
            for _ in range(2 if terms.dtype is torch.float64 else 1):
                self._grow(terms)
        self._absorb(terms, first)
        if self._count * _POSITIONS_PER_LEFTOVER > self.length:
            positions, values = self.leftovers()
            self._leftovers, self._count = [], 0
            self._grow(terms)
            self._absorb(values, positions)

    def leftovers(self) -> tuple[Tensor, Tensor]:
        """Their positions, which may repeat, and their values."""
        if not self._leftovers:
            positions = torch.empty(0, dtype=torch.int64, device=self.device)
            return positions, positions.view(torch.float64)
        all_positions, all_values = zip(*self._leftovers, strict=True)
        return torch.cat(all_positions), torch.cat(all_values)

    def _grow(self, like: Tensor) -> None:
        self.planes.append(like.new_zeros(self.length, dtype=torch.float64))

    def _absorb(self, terms: Tensor, where: int | Tensor) -> None:
        if left := backend.of(terms).accumulate(self.planes, self.length, terms, where):
            self._leftovers.append(left)
            self._count += len(left[0])


def column_totals(rows: Tensor, divisor: int = 1, dtype: torch.dtype | None = None) -> Tensor:
    """`sums.total` down the columns, sooner where a double holds the sum of their few terms."""
    dtype = dtype or rows.dtype
    # Elsewhere, the host would have to wait for the undecided columns.
    if dtype is torch.float64 or divisor >= 1 << 28 or not rows.is_cpu:
        return sums.total(rows, (0,), dtype=dtype, divisor=divisor)
    result, undecided = cpu.native.round_columns(rows, divisor, dtype)
    if undecided is not None:
        result[undecided] = sums.total(rows[:, undecided], (0,), dtype=dtype, divisor=divisor)
    return result


def rounded(
    planes: Tensor, positions: Tensor, values: Tensor, divisor: int, dtype: torch.dtype
) -> Tensor:
    """For each column of `planes`, its sum with the leftovers there, divided and rounded once."""
    result = column_totals(planes, divisor, dtype)
    if len(positions):
        columns, index = positions.unique(return_inverse=True)
        own = torch.arange(len(columns), device=planes.device).repeat(len(planes))
        result[columns] = sums.scatter_total(
            planes.new_zeros(len(columns)),
            0,
            torch.cat((index, own)),
            torch.cat((values, planes[:, columns].flatten())),
            divisor=torch.full_like(columns, divisor),
            dtype=dtype,
        )
    return result
