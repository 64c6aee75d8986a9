"""Destinations that overlap themselves, as views made by `unfold` or `as_strided` can.

Threads would race for their memory. So the op writes a copy whose elements are apart, and then each
location gets the value of the last element that lies there.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import schemas
from samebits.ops.define.declare import require
from samebits.ops.scatter.overwrite import may_overlap
from samebits.primitives.bypass import bypass

# These write one value everywhere, or only change metadata.
_ORDER_FREE = """fill zero empty set resize resize_as _resize_output as_strided detach squeeze
    unsqueeze t transpose record_stream"""
# In place, these leave some elements as they are.
_SELECTIVE = """_index_put_impl index_put index_add index_copy index_fill index_reduce put scatter
    scatter_add scatter_reduce masked_fill masked_scatter tril triu embedding_renorm"""

_may_overlap = functools.lru_cache(maxsize=1024)(may_overlap)


def depends_on_order(name: str) -> bool:
    """Whether the order of an op's writes could matter, if it makes any."""
    return name.startswith("aten::") and schemas.family(name) not in _ORDER_FREE.split()


def overlaps_itself(x: Any) -> bool:
    """It errs towards True, for strides that interleave without meeting."""
    if not isinstance(x, Tensor) or x.layout is not torch.strided or x.is_contiguous():
        return False
    return not (x.is_nested or x.is_meta) and _may_overlap(x.shape, x.stride())


def is_expanded(x: Tensor) -> bool:
    """Whether it overlaps itself in the one way that PyTorch notices."""
    return any(n > 1 and not step for n, step in zip(x.shape, x.stride(), strict=True))


def write(name: str, out: Tensor, run: Callable[[Tensor], Any]) -> Any:
    """The op's result. `run` calls it with another tensor in the place of `out`."""
    apart = out.clone(memory_format=torch.contiguous_format)
    result = run(apart)
    if apart.shape != out.shape:
        out.resize_(apart.shape).copy_(apart)
    elif schemas.signature(name).mutates_first and schemas.family(name) in _SELECTIVE.split():
        _store(out, _selected(name, out, apart, run))
    else:
        _store(out, _take(apart, _last_alias(out)))
    if isinstance(result, tuple):
        return tuple(out if x is apart else x for x in result)
    return out if result is apart else result


def _selected(name: str, out: Tensor, apart: Tensor, run: Callable[[Tensor], Any]) -> Tensor:
    """What `out` is to hold. An element that the op left alone must not undo a write to its alias.

    Running the op on zeros and on ones shows which elements it writes, and which of those it reads.
    Their order is that of the indices, which is not known here, so it must not matter.
    """
    zeros, ones = torch.zeros_like(apart), torch.ones_like(apart)
    from_zeros, from_ones = run(zeros.clone()), run(ones.clone())
    written = _differs(apart, out) | _differs(from_zeros, zeros) | _differs(from_ones, ones)
    last = _last_alias(out, written)
    values = _take(apart, last)
    is_earlier = written & (last != _numbered(out))
    require(
        not (is_earlier & (_differs(values, apart) | _differs(from_zeros, from_ones))).any(),
        f"{name} would write different values to elements that share a memory location. "
        "Please clone() the tensor first.",
    )
    return values


def _numbered(x: Tensor) -> Tensor:
    with bypass():
        return torch.arange(x.numel(), device=x.device).view(x.shape)


def _last_alias(out: Tensor, written: Tensor | None = None) -> Tensor:
    """For each element, the number of the last written one in its location, or else its own."""
    own = _numbered(out)
    with bypass():
        locations = own.new_zeros(())
        for size, step in zip(out.shape, out.stride(), strict=True):
            locations = locations[..., None] + torch.arange(size, device=out.device) * step
        locations = locations.flatten()
        writers = own if written is None else own.where(written, -1)
        last = own.new_full((int(locations[-1]) + 1,), -1)
        last = last.scatter_reduce_(0, locations, writers.flatten(), "amax")[locations].view_as(own)
        return last.where(last >= 0, own)


def _bytes(x: Tensor) -> Tensor:
    """Every dtype can be indexed and compared as these."""
    return x.contiguous()[..., None].view(torch.uint8)


def _differs(a: Tensor, b: Tensor) -> Tensor:
    return (_bytes(a) != _bytes(b)).any(-1)


def _take(x: Tensor, numbers: Tensor) -> Tensor:
    return _bytes(x).flatten(0, -2)[numbers].view(x.dtype)[..., 0]


def _store(out: Tensor, values: Tensor) -> None:
    """Elements in one location have one value by now, so PyTorch's threads cannot disagree."""
    distinct = tuple(slice(None if step else 1) for step in out.stride())
    with bypass():
        out[distinct].copy_(values[distinct])
