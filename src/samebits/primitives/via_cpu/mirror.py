"""Copies of a call's tensors on the CPU, laid out and overlapping as the originals are.

The device is asked only for views, and for copies within one dtype that flip no sign. Callers hold
`bypass()`.
"""

import collections
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from samebits.primitives.via_cpu.transfer import CPU

_ALIGNMENT = 16  # bytes, of the widest dtype


def _has_memory(x: Tensor) -> bool:
    """A lazy tensor has none, and so shares none."""
    return torch._C._has_storage(x)


def _distinct(x: Tensor, like: Tensor) -> Tensor:
    """One element along each dimension in which `like` is broadcast."""
    strides = like.stride()
    if 0 not in strides or not like.numel():
        return x
    sizes = [size if stride else 1 for size, stride in zip(like.shape, strides, strict=True)]
    return x.as_strided(sizes, x.stride())


def _with_signs_of(x: Tensor, other: Tensor) -> Tensor:
    """A view, conjugated and negated as `other` is. Given x itself, it shows what x stores."""
    x = x.conj() if other.is_conj() else x
    return x._neg_view() if other.is_neg() else x


def _extent(x: Tensor) -> tuple[int, int]:
    """Where its bytes start and end in its storage."""
    first = int(x.storage_offset())
    last = first + sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
    return first * x.element_size(), (last + 1 if x.numel() else first) * x.element_size()


def _stored(x: Tensor) -> Tensor:
    return _distinct(_with_signs_of(x, x), x).cpu()


def fetched(x: Tensor) -> Tensor:
    """The values on the CPU, in any layout, and perhaps with a lazy sign."""
    if x.is_cpu or x.layout is not torch.strided or not (x.is_conj() or x.is_neg()):
        return x.cpu()
    return _with_signs_of(_with_signs_of(x, x).cpu(), x)


def sent(x: Tensor, device: torch.device) -> Tensor:
    """The values of a CPU tensor on the device."""
    return x if device.type == "cpu" else x.resolve_conj().resolve_neg().to(device)


class Mirror:
    """Only the elements themselves travel, so a row of a large tensor costs what a row does.

    The tensors in `blank` are not read. `whole` is for ops that index a storage by themselves.
    """

    def __init__(
        self, tensors: Iterable[Tensor], blank: Collection[int] = (), whole: bool = False
    ) -> None:
        self._copies: dict[int, Tensor] = {}
        self._blank = blank
        by_storage = collections.defaultdict(list)
        for x in {id(x): x for x in tensors if not (x.is_cpu or x.is_meta)}.values():
            if x.layout is not torch.strided or x.is_nested or x.is_quantized:
                self._copies[id(x)] = x.cpu()
            elif x._is_zerotensor():
                self._copies[id(x)] = torch.zeros_like(x, device=CPU)
            else:
                by_storage[x.untyped_storage()._cdata if _has_memory(x) else id(x)].append(x)
        for group in by_storage.values():
            self._copy(group, whole and _has_memory(group[0]))

    def __getitem__(self, x: Tensor) -> Tensor:
        return self._copies.get(id(x), x)

    def _copy(self, group: list[Tensor], whole: bool) -> None:
        values = {id(x): _stored(x) for x in group if id(x) not in self._blank}
        x, only = group[0], values.get(id(group[0])) if len(group) == 1 and not whole else None
        if only is not None and (only.shape, only.stride()) == (x.shape, x.stride()):
            self._copies[id(x)] = _with_signs_of(only, x)
            return
        starts, ends = zip(*map(_extent, group), strict=True)
        start = 0 if whole else min(starts) // _ALIGNMENT * _ALIGNMENT
        if whole:
            count = x.untyped_storage().nbytes() // x.element_size()
            memory = _stored(x.as_strided((count,), (1,), 0)).untyped_storage()
        else:
            memory = torch.UntypedStorage(max(ends) - start, device=CPU)
        for x, first in zip(group, starts, strict=True):
            layout = (first - start) // x.element_size(), x.shape, x.stride()
            copy = torch.empty(0, dtype=x.dtype, device=CPU).set_(memory, *layout)
            if id(x) in values:
                _distinct(copy, x).copy_(values[id(x)])
            self._copies[id(x)] = _with_signs_of(copy, x)

    def store(self, x: Tensor) -> None:
        """Gives x the values of its copy, and its shape if that has changed."""
        copy = self[x]
        if copy is x:
            return
        if x.layout is not torch.strided:
            copy = copy.to(x.device)
            (x if x.layout is torch.sparse_coo else x.resize_as_sparse_(copy)).copy_(copy)
            return
        if x.shape != copy.shape:
            x.resize_(copy.shape)
            if x.stride() != copy.stride() and _has_memory(x):
                x.as_strided_(copy.shape, copy.stride())
        values = _distinct(_with_signs_of(copy, x), x).resolve_conj().resolve_neg()
        _distinct(_with_signs_of(x, x), x).copy_(values)
