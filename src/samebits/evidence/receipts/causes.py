"""Says whether two receipts agree, and if not, where they part and why."""

import dataclasses
import itertools
from typing import Any

from samebits.evidence.receipts import changes
from samebits.evidence.receipts.comparison import Parting, first_parting
from samebits.evidence.receipts.receipt import (
    ARRAYS,
    BATCH,
    GATHERS,
    UNSEEDED,
    VARIABLE,
    Receipt,
    Record,
)

_OUTSIDE = "different data came in from outside PyTorch"
WHY_ARRAYS_DIFFER = "no seed, other data, or a function that is not covered, such as np.linalg.svd"


@dataclasses.dataclass(frozen=True)
class Cause:
    kind: str  # op, data, path, seed, versions, contract, mode, incomplete or empty
    explanation: str
    at: str = ""


@dataclasses.dataclass(frozen=True)
class Verdict:
    cause: Cause | None  # None if the runs agree
    lane: str = ""
    index: int | None = None
    records: tuple[Record | None, Record | None] = (None, None)


def versions(receipt: Receipt) -> dict[str, str]:
    own = {key: receipt.header[key] for key in ("samebits", "contract", "python")}
    return own | {k: v for k, v in receipt.libraries.items() if k in ("torch", "numpy")}


def differing_versions(a: Receipt, b: Receipt) -> dict[str, tuple[str, str]]:
    own, other = versions(a), versions(b)
    return {k: (own[k], other[k]) for k in own if k in other and own[k] != other[k]}


def differing_variables(a: Receipt, b: Receipt) -> list[str]:
    """The lines that left other NumPy values in global variables, in two runs of one script."""
    own, other = ([note for note in x.notes if note.kind == VARIABLE] for x in (a, b))
    if a.header["source"] != b.header["source"]:
        return []
    lines = {note.at for note in other}
    return list(dict.fromkeys(x.at for x in own if x.at in lines and x not in b.notes))


def emptiness(receipt: Receipt) -> Cause | None:
    """Why a receipt that has been checked shows nothing, however well another agrees with it."""
    if not receipt.count:
        return Cause("empty", "the script ran no PyTorch op, and no NumPy value is recorded")
    if receipt.count == receipt.stock_count:
        return Cause("empty", "every op ran outside samebits, inside stock() or after disable()")
    return None


def judge(a: Receipt, b: Receipt) -> Verdict:
    """Of receipts that have been checked."""
    parting = first_parting(a, b)
    if parting is None:
        if a.is_complete and b.is_complete:
            return Verdict(emptiness(a) or emptiness(b))
        return Verdict(Cause("incomplete", "an incomplete run agrees only as far as it goes"))
    x, y = (side and side.record for side in (parting.a, parting.b))
    cause = _cause(x, y, a, b)
    if x and y and x.op == y.op == BATCH and cause.kind != "seed":
        # The batch is only the effect, if the dataset's own ops show where it went another way.
        for u, v in itertools.zip_longest(a.trail(x.digest), b.trail(y.digest)):
            if u and v and u.key != v.key:
                x, y, cause = u, v, _cause(u, v, a, b)
                if cause.kind == "seed" and _has_unseeded(a, b):  # workers inherit the chance
                    cause = _no_seed(cause.at)
                break
    cause = _across_contracts(cause, parting, a, b) or _in_context(cause, a, b)
    return Verdict(cause, parting.lane, parting.position, (x, y))


def _has_unseeded(*receipts: Receipt) -> bool:
    return any(note.kind == UNSEEDED for receipt in receipts for note in receipt.notes)


def _no_seed(at: str) -> Cause:
    return Cause("seed", "no seed was set before this random draw: call torch.manual_seed()", at)


def _cause(x: Record | None, y: Record | None, a: Receipt, b: Receipt) -> Cause:
    """All earlier results agree, so an input that differs was not computed by a recorded op."""
    own: dict[str, Any] = next(record.details for record in (x, y) if record)
    at = own.get("at", "")
    if not (x and y):
        return Cause("path", "the runs took different paths: only one of them goes on", at)
    other = y.details

    def differs(key: str) -> bool:
        return own.get(key) != other.get(key)

    has_moved = x.op != ARRAYS and differs("at") and a.header["source"] == b.header["source"]
    if x.op != y.op or has_moved:
        return Cause("path", "the runs took different paths", at)
    if x.op == ARRAYS:
        return Cause("data", f"this line's NumPy values differ: {WHY_ARRAYS_DIFFER}", at)
    if UNSEEDED in (own.get("draw"), other.get("draw")):
        return _no_seed(at)
    if differs("draw"):
        return Cause("seed", "the random generators have different seeds or states", at)
    data, other_data = own.get("data", {}), other.get("data", {})
    for u, v in itertools.zip_longest(data.items(), other_data.items()):
        if not (u and v and u[1] == v[1]):
            return Cause("data", f"{_OUTSIDE}, such as NumPy, a file or `random`", (u or v)[0])
    if differs("numbers"):
        return Cause("data", f"{_OUTSIDE}: a Python number, size or index", at)
    if differs("tensors") or x.inputs != y.inputs:
        return Cause("data", f"{_OUTSIDE}, and chose or changed this op's inputs", at)
    if x.op == BATCH:
        return Cause("data", f"{_OUTSIDE}, through a DataLoader", at)
    if x.op in GATHERS and data:
        return Cause("data", f"{_OUTSIDE}, such as NumPy or a file", next(iter(data)))
    return Cause("op", "the same inputs gave different outputs, so the op itself differs", at)


def _across_contracts(cause: Cause, parting: Parting, a: Receipt, b: Receipt) -> Cause | None:
    """If the runs part where their contracts do, neither is shown to be wrong."""
    contracts = a.header["contract"], b.header["contract"]
    is_stock = "stock" in (a.header["mode"], b.header["mode"])
    if contracts[0] == contracts[1] or is_stock or cause == _no_seed(cause.at):
        return None
    if unknown := [contract for contract in contracts if contract not in changes.CONTRACTS]:
        why = f"this samebits does not know what contract {unknown[0]} changed: upgrade it"
        return Cause("contract", why, cause.at) if cause.kind in ("op", "path") else None
    if contracts == changes.CONTRACTS:
        family = changes.family_of(a, b, parting.a, parting.b)
    else:
        family = changes.family_of(b, a, parting.b, parting.a)
    if family is None:
        return None
    why = f"contract 2 changed {family.name}: {family.why}"
    return Cause(
        "contract", f"{why}. Record again, or repeat the run with samebits 0.1.0", cause.at
    )


def _in_context(cause: Cause, a: Receipt, b: Receipt) -> Cause:
    """Other software calls other ops, and may compute them otherwise."""
    if cause.kind not in ("op", "path"):
        return cause
    if (a.header["mode"] == "stock") != (b.header["mode"] == "stock"):
        why = "one run used stock PyTorch and the other samebits"
        return Cause("mode", f"{why}; {cause.explanation}", cause.at)
    if differing_versions(a, b).keys() & {"torch", "contract", "samebits"}:
        return Cause("versions", f"the versions differ; {cause.explanation}", cause.at)
    return cause
