"""The ranks along some dimensions of a device mesh, and what they send each other."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from samebits.dispatch.overrides import background
from samebits.dispatch.overrides.collectives import carried_by, require_one_contract
from samebits.errors import UnsupportedOpError
from samebits.primitives.bypass import bypass
from samebits.primitives.exchange import Exchange

T = TypeVar("T")
_KINDS = (UnsupportedOpError, IndexError, ValueError, RuntimeError)


class _Line(Exchange):
    """The ranks along one dimension."""

    def _swap(self, x: Tensor, counts_out: list[int], counts_in: list[int]) -> Tensor:
        """As bytes, since gloo lacks some dtypes."""
        width = math.prod(x.shape[1:]) * x.element_size()
        data = x.resolve_conj().resolve_neg().reshape(-1).contiguous()
        into = x.new_empty((sum(counts_in), *x.shape[1:]))
        sizes_in, sizes_out = ([n * width for n in counts] for counts in (counts_in, counts_out))
        self._start(_bytes(into), sizes_in, _bytes(data), sizes_out)()
        return into

    def scatter(self, rows: Tensor) -> Tensor:
        """All ranks' rows, in the columns that this one owns."""
        count, shards = len(rows), self._shards(rows.shape[1])
        if count > 1:
            rows = torch.cat([columns.reshape(-1) for columns in rows.split(shards, 1)])
        own = shards[self.rank]
        received = self._swap(
            rows.reshape(-1), [count * n for n in shards], [count * own] * self.size
        )
        return received.view(count * self.size, own)

    def owned(self, columns: range) -> range:
        shards = self._shards(len(columns))
        first = sum(shards[: self.rank])
        return columns[first : first + shards[self.rank]]

    def collect(self, values: Tensor, length: int) -> Tensor:
        return self.gather(values, self._shards(length))


def _bytes(x: Tensor) -> Tensor:
    """A vector of one element is contiguous with any stride, but `view` wants a stride of 1."""
    return x.as_strided((x.numel(),), (1,)).view(torch.uint8)


class Peers:
    """They all make the same calls, and begin with `agree`.

    `subject` says what they are about, and `check` raises if this rank cannot take part.
    """

    def __init__(
        self,
        mesh: Any,
        dims: Iterable[int],
        subject: Callable[[], str],
        device: torch.device,
        check: Callable[[], object] = bool,
    ) -> None:
        self._groups = {dim: mesh.get_group(dim) for dim in sorted(dims) if mesh.size(dim) > 1}
        self._lines = {
            dim: _Line(group, carried=carried_by(group), device=device)
            for dim, group in self._groups.items()
        }
        self._subject, self._check = subject, check

    def __bool__(self) -> bool:
        return bool(self._lines)

    def agree(self, work: Callable[[], T]) -> T:
        """Does a rank's own work. All raise if it fails on one, or if their subjects differ.

        Messages of unexpected lengths would otherwise hang a rank, or make gloo abort it.
        """
        if not self:
            return work()
        subject = self._subject()
        try:
            self._check()
            result = work()
        except Exception as error:
            kind = next((i for i, kind in enumerate(_KINDS) if isinstance(error, kind)), -1)
            self._compare(subject, [kind, f"{type(error).__name__}: {error}"])
            raise
        reports = self._compare(subject, None)
        for rank, _, failure in reports:
            if failure:
                raise _KINDS[failure[0]](f"rank {rank} failed with {failure[1]}")
        if reports:
            (first, expected, _), *others = reports
            rank, found, _ = next(report for report in others if report[1] != expected)
            raise RuntimeError(
                f"The ranks disagree about a DTensor: rank {first} is at {expected}, "
                f"but rank {rank} is at {found}."
            )
        return result

    def _compare(self, subject: str, failure: Any) -> list[Any]:
        """Nothing if all is well, and else each rank's number, subject and failure."""
        for dim, group in self._groups.items():
            queue = background.queue_of(group)
            if not queue.has_greeted:
                background.drain(group)
                require_one_contract(self._lines[dim])
                queue.has_greeted = True
        digest = int.from_bytes(hashlib.shake_128(subject.encode()).digest(7), "little")
        digests = self.numbers(-1 if failure else digest)
        if set(digests) == {digest}:
            return []
        line = json.dumps([dist.get_rank(), subject, failure]) + "\n"
        text = self.joined(torch.frombuffer(bytearray(line.encode()), dtype=torch.uint8))
        return [json.loads(report) for report in bytes(text.tolist()).splitlines()]

    def numbers(self, number: int) -> list[int]:
        """Every rank's."""
        with bypass():
            found = torch.tensor([number], dtype=torch.int64, device="cpu")
            for line in self._lines.values():
                found = line.gather(found)
            return found.tolist()

    def joined(self, x: Tensor) -> Tensor:
        """Every rank's x, of any length, end to end, in the order of the mesh."""
        with bypass():
            for line in reversed(self._lines.values()):
                x = line.gather(x, *line.gather_numbers(len(x)))
        return x

    def gather(self, dim: int, x: Tensor, counts: list[int]) -> Tensor:
        """The same along one dimension of the mesh, for lengths that are known."""
        with bypass():
            return self._lines[dim].gather(x, counts) if dim in self._lines else x

    def owned(self, length: int) -> range:
        """The columns that `scatter` brings to this rank."""
        columns = range(length)
        for line in self._lines.values():
            columns = line.owned(columns)
        return columns

    def scatter(self, rows: Tensor) -> Tensor:
        """Each column gets one owner, who receives it from all ranks."""
        with bypass():
            for line in self._lines.values():
                rows = line.scatter(rows)
        return rows

    def collect(self, values: Tensor, length: int) -> Tensor:
        """From a value for each column that a rank owns, those of all columns."""
        steps, columns = [], range(length)
        for line in self._lines.values():
            steps.append((line, len(columns)))
            columns = line.owned(columns)
        with bypass():
            for line, count in reversed(steps):
                values = line.collect(values, count)
        return values
