"""Says how two objects with different fingerprints differ: where, and by how many ulps."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.evidence.fingerprint import canonical_words, contents
from samebits.primitives.bypass import bypass

Entries = dict[str, Tensor | str]
"""An object's leaves by their paths: tensors on the CPU, and the text of all other values."""

_ENTRIES_SHOWN, _ELEMENTS_SHOWN = 10, 5


def entries(obj: Any) -> Entries:
    """Of an object that has a fingerprint. `torch.load` reads them with `weights_only`."""
    with bypass(), torch.no_grad():
        return {path or "the value": leaf for path, leaf in _leaves(obj, "")}


def _leaves(obj: Any, path: str) -> Iterator[tuple[str, Tensor | str]]:
    obj = contents(obj)
    if isinstance(obj, Tensor):
        if obj.is_nested:
            yield from _leaves(obj.unbind(), path)
        elif obj.layout is torch.strided or obj.is_mkldnn:
            dense = (obj.to_dense() if obj.is_mkldnn else obj).detach()
            yield path, torch.empty(obj.shape, dtype=obj.dtype, device="cpu").copy_(dense)
        else:
            x = obj.detach().cpu().to_sparse_coo()
            parts = {"shape": str(list(x.shape)), "indices": x._indices(), "values": x._values()}
            yield from _leaves(parts, path)
    elif isinstance(obj, Mapping) and obj:
        for key, item in obj.items():
            name = f"{path}.{key}" if path else key
            yield from _leaves(item, name if isinstance(key, str) else f"{path}[{key!r}]")
    elif isinstance(obj, (list, tuple)) and obj:
        for i, item in enumerate(obj):
            yield from _leaves(item, f"{path}[{i}]")
    elif isinstance(obj, (float, complex)):
        dtype = torch.float64 if isinstance(obj, float) else torch.complex128
        yield path, torch.tensor(obj, dtype=dtype, device="cpu")
    elif isinstance(obj, (set, frozenset)):
        yield path, f"{{{', '.join(sorted(map(repr, obj)))}}}"
    else:
        yield path, "[]" if isinstance(obj, tuple) else repr(obj)


def explain(expected: Entries, got: Entries) -> list[str]:
    paths = list(expected | got)
    with bypass():
        found = [lines for x in paths if (lines := _compare(x, expected.get(x), got.get(x)))]
    if not found:
        return ["The values are equal, but held in another way: a float for a tensor, perhaps."]
    heading = [f"{len(found)} of {len(paths)} entries differ:"] * (len(paths) > 1)
    shown = [line for lines in found[:_ENTRIES_SHOWN] for line in lines]
    more = len(found) - _ENTRIES_SHOWN
    return heading + shown + [f"and {more} more entries"] * (more > 0)


def _described(leaf: Tensor | str | None) -> str:
    if isinstance(leaf, Tensor):
        return f"{str(leaf.dtype).removeprefix('torch.')}{list(leaf.shape)}"
    return "no such entry" if leaf is None else leaf[:200]


def _compare(path: str, expected: Tensor | str | None, got: Tensor | str | None) -> list[str]:
    if isinstance(expected, Tensor) and isinstance(got, Tensor):
        if (expected.dtype, expected.shape) == (got.dtype, got.shape):
            return _compare_elements(path, expected, got)
    elif type(expected) is type(got) and expected == got:
        return []
    return [f"{path}: expected {_described(expected)}, got {_described(got)}"]


def _ulps(a: Any, b: Any) -> tuple[Any, Any]:
    """From the bits of floats: how many steps apart each pair is, and whether it has no NaN."""
    a, b = (x.view(f"u{x.itemsize}") for x in (a, b))
    nan = ~a.dtype.type(0)
    sign = nan ^ (nan >> a.dtype.type(1))
    u, v = a & ~sign, b & ~sign  # magnitudes have the order of their bits
    steps = np.where((a ^ b) & sign, u + v, np.maximum(u, v) - np.minimum(u, v))
    return steps, (a != nan) & (b != nan)


def _compare_elements(path: str, expected: Tensor, got: Tensor) -> list[str]:
    described, is_complex = _described(expected), expected.is_complex()
    pair = [torch.view_as_real(x) if is_complex else x for x in (expected, got)]
    words = [canonical_words(x) for x in pair]
    (differing,) = np.nonzero(words[0] != words[1])
    if not len(differing):
        return []
    count = len(np.unique(differing // 2)) if is_complex else len(differing)
    summary = f"{path}, {described}: {count:,} of {expected.numel():,} elements differ"
    shown, ulps = np.arange(len(differing))[:_ELEMENTS_SHOWN], None
    if pair[0].is_floating_point():
        ulps, are_numbers = _ulps(*(x[differing] for x in words))
        if are_numbers.any():
            worst = np.where(are_numbers, ulps, 0).argmax()
            summary += f", by up to {_in_ulps(ulps[worst])}"
            if worst not in shown:
                shown[-1] = worst
    lines = [summary]
    for i in shown:
        index = [int(n) for n in np.unravel_index(differing[i], pair[0].shape)]
        values = [x[tuple(index)].item() for x in pair]
        part = (" real", " imag")[index.pop()] if is_complex else ""
        place = f"{index or ''}{part}".strip()
        line = f"  {place}{': ' * bool(place)}expected {values[0]!r}, got {values[1]!r}"
        if ulps is not None and are_numbers[i]:
            line += f" ({_in_ulps(ulps[i]) if ulps[i] else 'the sign of zero'})"
        lines.append(line)
    return lines


def _in_ulps(count: Any) -> str:
    return f"{int(count)} ulp{'s' * (int(count) != 1)}"
