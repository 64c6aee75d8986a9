"""The catalogue as people read it: one row for each op and definition."""

import collections
from typing import NamedTuple

from samebits.dispatch.core import catalogue, schemas


class ListedOp(NamedTuple):
    op: str
    inputs: str  # "complex" or "sparse", if the row is only about those
    kind: str
    definition: str
    overloads: list[str]

    @property
    def label(self) -> str:
        return f"{self.op} ({self.inputs})" if self.inputs else self.op


def listed_ops() -> list[ListedOp]:
    """Composites that PyTorch takes apart by itself are left out: their parts are listed."""
    rows = collections.defaultdict(list)
    for name, entry in sorted(catalogue.aten().items()):
        family = schemas.family(name)
        declared = {on: d for on, d in entry.declarations.items() if not on.startswith("cuda")}
        if above := declared.pop("autograd", None):
            declared.setdefault("dense", above)
        for on, declaration in declared.items():
            inputs = "" if on == "dense" else on
            rows[family, inputs, declaration.kind.value, declaration.definition].append(name)
        if not declared:
            rows[family, "", "refused", ""].append(name)

    listed = []
    classes = collections.Counter(key[:2] for key in rows)
    for (family, inputs, kind, definition), names in sorted(rows.items()):
        overloads = [name.removeprefix("aten::") for name in names]
        is_whole = classes[family, inputs] == 1 and not all(
            schemas.signature(name).outs for name in names
        )
        op = family if is_whole else min(overloads, key=_is_derived)
        listed.append(ListedOp(op, inputs, kind, definition, overloads))
    for name, entry in sorted(catalogue.libraries().items()):
        declaration = entry.declarations["dense"]
        listed.append(ListedOp(name, "", declaration.kind.value, declaration.definition, [name]))
    return listed


def _is_derived(overload: str) -> bool:
    signature = schemas.signature(f"aten::{overload}")
    return bool(signature.outs) or signature.mutates_first
