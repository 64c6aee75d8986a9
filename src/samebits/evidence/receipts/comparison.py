"""Finds the first op at which two receipts part."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from samebits.evidence.receipts.receipt import KEY_BYTES, POOL, STRETCH, Lane, Receipt, Record

_CANDIDATES = 10_000  # unmatched ops among which an unordered op's counterpart is sought
_REORDERED = 1024  # ops of one statement whose order may depend on how PyTorch was built


class Side(NamedTuple):
    number: int  # of the line in the receipt
    record: Record


class Parting(NamedTuple):
    """A side is None if its run has nothing in that place."""

    lane: str
    position: int | None  # how many of the lane's ops agree before it, if the lane has an order
    a: Side | None
    b: Side | None


def first_parting(a: Receipt, b: Receipt) -> Parting | None:
    """Of receipts that have been checked. What an incomplete one merely lacks is no parting."""
    found = [_in_order(a, b, lane) for lane in sorted(a.lanes.keys() | b.lanes.keys())]
    if a.pool != b.pool:
        found.append(_in_pool(a, b))
    # Lines are in the order of time, so a cause in one lane comes before its effect in another.
    return min(filter(None, found), key=_earliness, default=None)


def _earliness(parting: Parting) -> list[float]:
    return [side.number if side else math.inf for side in (parting.a, parting.b)]


class Cursor:
    """Reads a lane's ops, and parses one only if it has to."""

    def __init__(self, receipt: Receipt, lane: str, start: int) -> None:
        self.receipt, self._ops = receipt, receipt.ops(lane, start)
        self._next = next(self._ops, None)

    @property
    def key(self) -> str | None:
        return self._next[1] if self._next else None

    def advance(self) -> None:
        self._next = next(self._ops, None)

    def side(self) -> Side | None:
        op = self._next
        return Side(op[0], self.receipt.record(op[0], op[2])) if op else None

    def statement(self) -> Iterator[Side]:
        """Takes the next op, and those after it that come from the same line and module."""
        first = self.side()
        for _ in range(_REORDERED):
            side = self.side()
            if not (first and side and _call_site(side) == _call_site(first)):
                return
            self.advance()
            yield side

    @property
    def is_cut_short(self) -> bool:
        return self._next is None and not self.receipt.is_complete


def _call_site(side: Side) -> list[Any]:
    return [side.record.details.get(key) for key in ("at", "module")]


def is_same_build(a: Receipt, b: Receipt) -> bool:
    """Of receipts that have been checked: whether their ops have to come in one order."""
    own, other = ((r.header["platform"], r.libraries.get("torch")) for r in (a, b))
    return own == other


def _in_order(a: Receipt, b: Receipt, lane: str) -> Parting | None:
    own, other = (receipt.lanes.get(lane, Lane()) for receipt in (a, b))
    if own.digest.digest() == other.digest.digest():
        return None
    index = STRETCH * sum(map(operator.eq, own.marks, other.marks))
    x, y = Cursor(a, lane, index), Cursor(b, lane, index)
    while True:
        while (key := x.key) is not None and key == y.key:
            x.advance()
            y.advance()
            index += 1
        if x.is_cut_short or y.is_cut_short or x.key == y.key:
            return None
        if is_same_build(a, b):
            return Parting(lane, index, x.side(), y.side())
        equal, only_a, only_b = _reconciled(x, y)
        index += equal
        if only_a and not y.is_cut_short:
            return Parting(lane, index, only_a[0], _opposite(only_a[0], only_b) or y.side())
        if only_b and not x.is_cut_short:
            return Parting(lane, index, _opposite(only_b[0], only_a) or x.side(), only_b[0])


def _reconciled(x: Cursor, y: Cursor) -> tuple[int, list[Side], list[Side]]:
    """Reads on until both runs have had the same ops, or else to the end of the statement.

    PyTorch's compiler has chosen which operand of a C++ expression is computed first. The result
    is the count of the first run's ops before any that is unmatched, and each run's unmatched ones.
    """
    unmatched: tuple[dict[str, list[Side]], ...] = {}, {}
    numbers = []
    for pair in itertools.zip_longest(x.statement(), y.statement()):
        numbers += [pair[0].number] if pair[0] else []
        for side, own, other in zip(pair, unmatched, unmatched[::-1], strict=True):
            if side is None:
                continue
            key = side.record.key
            if key not in other:
                own.setdefault(key, []).append(side)
            elif later := other.pop(key)[1:]:
                other[key] = later
        if not any(unmatched):
            break
    only_a, only_b = (sorted(itertools.chain(*sides.values())) for sides in unmatched)
    return numbers.index(only_a[0].number) if only_a else len(numbers), only_a, only_b


def _opposite(side: Side, candidates: list[Side]) -> Side | None:
    """The same op on the same computed inputs, or else the first."""

    def work(side: Side) -> Any:
        return side.record.op, side.record.details.get("tensors")

    return max(candidates, key=lambda candidate: work(candidate) == work(side), default=None)


def pool_keys(receipt: Receipt) -> Any:
    import numpy as np  # here, since most receipts have no pool

    return np.frombuffer(receipt.pool, f"S{KEY_BYTES}")


def _unmatched(own: Receipt, other: Receipt) -> Iterator[Side]:
    import numpy as np

    is_missing = ~np.isin(pool_keys(own), pool_keys(other))
    if is_missing.any():
        for number, _, line in itertools.compress(own.ops(POOL), is_missing):
            yield Side(number, own.record(number, line))


def _in_pool(a: Receipt, b: Receipt) -> Parting | None:
    """Which thread does which piece of work is chance, so their ops are compared as a set."""
    if b.is_complete and (x := next(_unmatched(a, b), None)):
        return Parting(POOL, None, x, _counterpart(x.record, _unmatched(b, a)))
    if a.is_complete and (y := next(_unmatched(b, a), None)):
        return Parting(POOL, None, _counterpart(y.record, _unmatched(a, b)), y)
    return None


def _counterpart(record: Record, candidates: Iterator[Side]) -> Side | None:
    def likeness(side: Side) -> list[bool]:
        other = side.record
        details = ("at", "tensors", "numbers", "data", "draw")
        same = [other.details.get(key) == record.details.get(key) for key in details]
        return [other.op == record.op, same[0], other.inputs == record.inputs, *same[1:]]

    return max(itertools.islice(candidates, _CANDIDATES), key=likeness, default=None)
