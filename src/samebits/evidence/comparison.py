"""Finds the first op at which two receipts part."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from samebits.evidence.receipt import KEY_BYTES, POOL, STRETCH, Lane, Receipt, Record

_CANDIDATES = 10_000  # unmatched ops among which an unordered op's counterpart is sought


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


def _side(receipt: Receipt, op: tuple[int, str, str] | None) -> Side | None:
    return Side(op[0], receipt.record(op[0], op[2])) if op else None


def _in_order(a: Receipt, b: Receipt, lane: str) -> Parting | None:
    own, other = (receipt.lanes.get(lane, Lane()) for receipt in (a, b))
    if own.digest.digest() == other.digest.digest():
        return None
    start = STRETCH * sum(map(operator.eq, own.marks, other.marks))
    pairs = itertools.zip_longest(a.ops(lane, start), b.ops(lane, start))
    for index, (x, y) in enumerate(pairs, start):
        if x is None or y is None:
            if not (b if x else a).is_complete:
                return None
        elif x[1] == y[1]:
            continue
        return Parting(lane, index, _side(a, x), _side(b, y))
    return None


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
