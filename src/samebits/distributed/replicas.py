"""Finds the rank whose copy of something is not the others'."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from samebits.distributed.ranks import Ranks, listed, majority, named
from samebits.evidence.fingerprint import fingerprint


def check(obj: Any, ranks: Ranks) -> str:
    wholes = ranks.reports(lambda: fingerprint(obj))
    usual, odd = majority(wholes)
    if not odd:
        return wholes[0]
    # One rank speaks for all that agree with it, which keeps the messages few.
    speaks = wholes.index(wholes[ranks.rank]) == ranks.rank
    parts = ranks.reports(lambda: dict(_fingerprints(obj, "")) if speaks else None)
    expected, findings = parts[usual[0]], []
    for rank in odd:
        if (own := parts[rank]) is not None:
            names = [name for name in expected | own if own.get(name) != expected.get(name)]
            alike = [other for other in odd if wholes[other] == wholes[rank]]
            findings.append(
                f"{named(alike)} differ{'s' * (len(alike) == 1)} from {named(usual)} in "
                + (listed(names) or "structure")
            )
    raise RuntimeError(f"The ranks do not have the same bits: {'; '.join(findings)}.")


def _fingerprints(obj: Any, name: str) -> Iterator[tuple[str, str]]:
    """Those of the innermost values, under names such as "optimizer.state.0.exp_avg"."""
    if callable(getattr(obj, "state_dict", None)) and not isinstance(obj, Mapping):
        obj = obj.state_dict()
    elif dataclasses.is_dataclass(obj):
        obj = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj)}
    if isinstance(obj, (Mapping, list, tuple)):
        for key, value in obj.items() if isinstance(obj, Mapping) else enumerate(obj):
            yield from _fingerprints(value, f"{name}.{key}" if name else str(key))
    else:
        yield name or f"the {'tensor' if torch.is_tensor(obj) else 'value'}", fingerprint(obj)
