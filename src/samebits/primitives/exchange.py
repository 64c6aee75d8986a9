"""Exact reductions over a process group: exchange shards, combine each in one position, gather.

The only call made of the group is its all-to-all, which moves bytes. Tensors are contiguous
vectors. Long ones go piece by piece, so that the buffers stay small and in the cache.
"""

from __future__ import annotations

import datetime
import functools
import itertools
from collections.abc import Callable, Collection, Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.primitives.accumulator import Accumulator, column_totals, rounded
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import maximum, minimum

PIECE, SHARD = 1 << 21, 1 << 16
"""A piece has this many elements, or more if that gives each rank too short a shard."""

Wait = Callable[[], object]
Combine = Callable[[Tensor], Tensor]
"""Takes one row from each rank, and gives a result that does not depend on their order."""


# Adding +0 makes an exact zero +0. Rounding a sum of two to float32 and then to p <= 11 bits is
# rounding it once, since 24 >= 2p + 2 (Figueroa).
_add = Formula(lambda a, b: a + b + 0.0)


def _folding(kernel: Formula) -> Combine:
    return lambda rows: functools.reduce(kernel, rows[1:], rows[0].clone())


COMBINATIONS: dict[str, Combine] = {
    "SUM": lambda rows: _add(*rows.unbind()) if len(rows) == 2 else column_totals(rows),
    "AVG": lambda rows: column_totals(rows, len(rows)),
    "MIN": _folding(Formula(minimum)),
    "MAX": _folding(Formula(maximum)),
}


class Exchange:
    """The ranks of a group, or this process alone. They all make the same calls.

    `carried` has the types of device whose tensors the group can send. Others go by way of one:
    of `device`, where the work is, if that will do. NCCL wants each rank on a GPU of its own, and
    the current one may be the first on every rank.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        timeout: datetime.timedelta | None = None,
        carried: Collection[str] = ("cpu",),
        device: torch.device | None = None,
    ) -> None:
        self._group, self._timeout, self._carried = group, timeout, carried
        self._device = device
        self.rank, self.size = (0, 1) if group is None else (group.rank(), group.size())
        self.piece_length = max(PIECE, SHARD * self.size)

    def _sendable(self, x: Tensor) -> Tensor:
        if x.device.type in self._carried:
            return x
        if "cpu" in self._carried:
            return x.cpu()
        for device in self._device, getattr(self._group, "bound_device_id", None):
            if device is not None and device.type in self._carried:
                return x.to(device)
        return x.to(min(self._carried))

    def _start(self, into: Tensor, counts_in: list[int], x: Tensor, counts_out: list[int]) -> Wait:
        """Starts an all-to-all, and returns the way to wait for it."""
        if self._group is None:
            into.copy_(x)
            return lambda: None
        options = dist.distributed_c10d.AllToAllOptions()
        if self._timeout is not None:
            options.timeout = self._timeout
        x = self._sendable(x)
        room = into if into.device == x.device else torch.empty_like(into, device=x.device)
        work = self._group.alltoall_base(room, x, counts_in, counts_out, options)
        return work.wait if room is into else lambda: (work.wait(), into.copy_(room))

    def _swap(self, x: Tensor, counts_out: list[int], counts_in: list[int]) -> Tensor:
        into = x.new_empty((sum(counts_in), *x.shape[1:]))
        self._start(into, counts_in, x, counts_out)()
        return into

    def _shards(self, length: int) -> list[int]:
        share, extra = divmod(length, self.size)
        return [share + (rank < extra) for rank in range(self.size)]

    def _only(self, rank: int, count: int) -> list[int]:
        return [count * (other == rank) for other in range(self.size)]

    def gather(self, x: Tensor, counts: list[int] | None = None) -> Tensor:
        """Every rank's x, end to end, given their lengths if those differ."""
        own = [len(x)] * self.size
        return self._swap(torch.cat([x] * self.size), own, counts or own)

    def gather_numbers(self, *numbers: int) -> list[list[int]]:
        """For each of the numbers, what every rank has in its position."""
        row = torch.tensor([numbers], dtype=torch.int64, device="cpu")
        return self.gather(row).T.tolist()

    def reduce(self, x: Tensor, combine: Combine, root: int | None = None) -> None:
        """Overwrites x with the result, on every rank or on the root alone."""
        # One piece arrives and another leaves while the one between them is combined.
        pieces = x.split(self.piece_length)
        longest = self._shards(len(pieces[0]))[self.rank]
        rooms = itertools.cycle(x.new_empty(min(3, len(pieces)), self.size * longest).unbind())

        def scatter(piece: Tensor) -> tuple[Tensor, Tensor, Wait]:
            shards = self._shards(len(piece))
            room = next(rooms)[: self.size * shards[self.rank]]
            return piece, room, self._start(room, [shards[self.rank]] * self.size, piece, shards)

        def combine_and_gather(piece: Tensor, room: Tensor) -> Wait:
            shards = self._shards(len(piece))
            rows = room.view(self.size, shards[self.rank])
            shard = combine(rows)
            if root is None:
                rows.copy_(shard)
                return self._start(piece, shards, room, [len(shard)] * self.size)
            if root != self.rank:
                piece, shards = piece[:0], [0] * self.size
            return self._start(piece, shards, shard, self._only(root, len(shard)))

        arrivals = map(scatter, pieces)
        arriving, departures = next(arrivals, None), []
        while arriving:
            (piece, room, wait), arriving = arriving, next(arrivals, None)
            wait()
            departures.append(combine_and_gather(piece, room))
            if len(departures) > 1:
                departures.pop(0)()
        departures.pop()()

    def reduce_scatter(self, out: Tensor, inputs: Sequence[Tensor], combine: Combine) -> None:
        """Writes to `out` the combination of every rank's input for this one."""
        step = self.piece_length // self.size
        for start in range(0, max(map(len, inputs)), step):
            parts = [x[start : start + step] for x in inputs]
            count = len(parts[self.rank])
            rows = self._swap(torch.cat(parts), [len(x) for x in parts], [count] * self.size)
            out[start : start + step] = combine(rows.view(self.size, count))

    def total(self, accumulator: Accumulator, divisor: int, dtype: torch.dtype) -> Tensor:
        """The sums of all ranks' accumulators, divided and rounded once, on every rank."""
        planes, (positions, values) = accumulator.planes, accumulator.leftovers()
        if self.size == 1 and planes:
            rows = torch.stack(planes) if len(planes) > 1 else planes[0][None]
            return rounded(rows, positions, values, divisor, dtype)
        depths, spills = self.gather_numbers(len(planes), len(positions))
        if not any(depths):
            return values.new_zeros(accumulator.length, dtype=dtype)
        shards = self._shards(accumulator.length)
        own = shards[self.rank]
        rows, row = values.new_empty(sum(depths), own), 0
        for level in range(max(depths)):
            senders = [depth > level for depth in depths]
            into = rows[row : (row := row + sum(senders))].view(-1)
            x, counts = (
                (planes[level], shards) if senders[self.rank] else (values[:0], [0] * self.size)
            )
            self._start(into, [own * sends for sends in senders], x, counts)()
        if any(spills):
            positions, values = self._to_owners(positions, values, shards)
        return self.gather(rounded(rows, positions, values, divisor, dtype), shards)

    def _to_owners(
        self, positions: Tensor, values: Tensor, shards: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Sends each value to the rank whose shard has its index, which then counts from there."""
        starts = [0, *itertools.accumulate(shards)]
        positions, order = positions.sort()
        counts = torch.searchsorted(positions, positions.new_tensor(starts)).diff()
        ones = [1] * self.size
        splits = counts.tolist(), self._swap(counts, ones, ones).tolist()
        return self._swap(positions, *splits) - starts[self.rank], self._swap(
            values[order], *splits
        )
