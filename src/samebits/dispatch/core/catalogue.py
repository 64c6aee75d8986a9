"""Matches the declarations with the ops of the PyTorch that is running."""

import collections
import dataclasses
import functools
from pathlib import Path

from samebits import ops
from samebits.dispatch.core import schemas
from samebits.ops.define.declare import Declaration, Inputs


@dataclasses.dataclass
class Entry:
    """What we do with one overload. One without declarations is refused."""

    declarations: dict[Inputs, Declaration] = dataclasses.field(default_factory=dict)
    origins: dict[Inputs, str] = dataclasses.field(default_factory=dict)
    """For each declaration that this overload is only another spelling of, the one declared."""


@functools.cache
def reviewed() -> frozenset[str]:
    """The overloads that may run PyTorch's own code."""
    lines = Path(__file__).with_name("reviewed.txt").read_text().splitlines()
    words = (word for line in lines if not line.startswith("#") for word in line.split())
    return frozenset(word if "::" in word else f"aten::{word}" for word in words)


@functools.cache
def aten() -> dict[str, Entry]:
    """The entry of each ATen overload, but for the composites that we leave to PyTorch."""
    families = collections.defaultdict(list)
    for name in schemas.all_names():
        if name.startswith("aten::"):
            families[schemas.family(name)].append(name)

    declared = {(f"aten::{name}", on): d for (name, on), d in ops.declarations().items()}
    entries: dict[str, Entry] = collections.defaultdict(Entry)
    for (name, on), declaration in declared.items():
        relatives = families.get(schemas.family(name), [])
        if name not in relatives:
            continue
        entries[name].declarations[on] = declaration
        for variant in relatives:
            if (variant, on) not in declared and _derives(variant, name, on):
                entries[variant].declarations[on] = declaration
                entries[variant].origins[on] = name

    for family, names in families.items():
        shared = declared.get((f"aten::{family}.*", "dense"))
        for name in names:
            if schemas.is_composite(name):
                continue
            entry = entries[name]
            if name not in reviewed():
                continue
            if shared and not (shared.composed and schemas.has_kernel(name, "CPU")):
                entry.declarations.setdefault("dense", shared)
    return dict(entries)


@functools.cache
def libraries() -> dict[str, Entry]:
    """The entries of other libraries' ops that we have declared, whether or not they are loaded."""
    return {name: Entry({on: d}) for (name, on), d in ops.declarations().items() if "::" in name}


def _derives(variant: str, name: str, on: Inputs) -> bool:
    if on == "cuda autograd":
        return False
    # Above autograd there is no spelling to derive unless it is a composite too.
    return schemas.is_composite(variant) == (on == "autograd") and schemas.is_variant_of(
        variant, name
    )
