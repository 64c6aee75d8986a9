"""Views. One that crosses shards is of a gathered copy, which is kept in step with its base."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing

from samebits.dispatch.core import schemas
from samebits.dispatch.sharding import layouts, parts
from samebits.dispatch.sharding.calls import Call, all_but, rule
from samebits.dispatch.sharding.layouts import Cuts, Layout
from samebits.primitives.bypass import bypass

aten = torch.ops.aten
Sources = Sequence[int | None]
"""For each dimension of a view, the one of its base that it is, whole and in order."""


def _of_whole(call: Call) -> Any:
    """The result's sizes and strides, or PyTorch's error."""
    x = call.first
    with bypass():
        return call.run(self=torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta"))


def _finish(
    call: Call, whole: Any, wanted: Layout, layout: Layout, view: Callable[..., Any]
) -> Any:
    x, pending = call.first, {}
    if parts.is_partial(x) and call.op is not aten.view.dtype:  # the view is of each rank's part
        pending = {dim: x.placements[dim] for dim in parts.pending_in(x.placements)}
        parts.refresh(x)
        x = parts.wrap(parts.local_of(x), call.mesh, parts.layout_of(x), x.shape, x.stride())
    (local,) = parts.read([x], [wanted], call.mesh, call.subject)
    if local is not parts.local_of(x) and call.op is not aten._unsafe_view.default:
        if local.untyped_storage() is parts.local_of(x).untyped_storage():  # a mesh of one rank
            local = local.clone()
        parts.keep_in_step(local, wanted, x)

    def wrap(own: Tensor, meta: Tensor) -> Tensor:
        return parts.wrap(own, call.mesh, layout, meta.shape, meta.stride(), pending)

    found = view(local)
    result = wrap(found, whole) if isinstance(whole, Tensor) else list(map(wrap, found, whole))
    if call.op is aten._unsafe_view.default:
        return result
    args, kwargs = call.arguments()
    return return_and_correct_aliasing(call.op, tuple(args), kwargs, result)


def _view(overloads: str) -> Callable[[Callable[[Call, int, Any], Sources]], None]:
    """Declares views by their sources, given the call, its base's rank and the whole result."""

    def declare(sources_of: Callable[[Call, int, Any], Sources]) -> None:
        def apply(call: Call) -> Any:
            whole, old = _of_whole(call), parts.layout_of(call.first)
            sources = sources_of(call, len(old), whole)
            wanted = tuple(cuts if dim in sources else () for dim, cuts in enumerate(old))
            layout = tuple(() if dim is None else old[dim] for dim in sources)
            return _finish(call, whole, wanted, layout, _local_view(call, whole, layout))

        rule(overloads)(apply)

    return declare


def _local_view(call: Call, whole: Any, layout: Layout) -> Callable[[Tensor], Any]:
    family = schemas.family(call.op.name())
    if family == "expand":
        return lambda x: x.expand(layouts.local_shape(whole.shape, layout))
    if family == "squeeze":  # a shard may have a size of 1 that the tensor has not
        return lambda x: x.squeeze(_squeezed(call))
    return lambda x: call.run(self=x)


def _squeezed(call: Call) -> list[int]:
    x, named = call.first, call["dim"]
    dims = range(x.ndim) if named is None else [named] if isinstance(named, int) else named
    return [d % x.ndim for d in dims if x.ndim and x.shape[d] == 1]


def _without(count: int, *dims: int) -> list[int | None]:
    return [d for d in all_but(count, *dims) if d is not None]


@_view("alias detach _conj _neg_view")
def _same(call: Call, count: int, whole: Any) -> Sources:
    return range(count)


@_view("t transpose.int permute")
def _permuted(call: Call, count: int, whole: Any) -> Sources:
    with bypass():  # the sizes follow the dimensions
        return call.run(self=torch.empty(list(range(count)), device="meta")).shape


@_view("unsqueeze")
def _unsqueezed(call: Call, count: int, whole: Any) -> Sources:
    dim = call["dim"] % (count + 1)
    return [*range(dim), None, *range(dim, count)]


@_view("squeeze squeeze.dim squeeze.dims")
def _squeeze(call: Call, count: int, whole: Any) -> Sources:
    return _without(count, *_squeezed(call))


@_view("expand")
def _expanded(call: Call, count: int, whole: Any) -> Sources:
    lead, shape = whole.ndim - count, call.first.shape
    return [None] * lead + [d if n == whole.shape[lead + d] else None for d, n in enumerate(shape)]


@_view("select.int unbind.int")
def _selected(call: Call, count: int, whole: Any) -> Sources:
    return _without(count, call["dim"])


@_view("slice.Tensor")
def _sliced(call: Call, count: int, whole: Any) -> Sources:
    return range(count) if whole.shape == call.first.shape else all_but(count, call["dim"])


@_view("split.Tensor split_with_sizes")
def _split(call: Call, count: int, whole: Any) -> Sources:
    return all_but(count, call["dim"])


@_view("unfold")
def _unfolded(call: Call, count: int, whole: Any) -> Sources:
    return [*all_but(count, call["dimension"]), None]


@_view("diagonal")
def _diagonal(call: Call, count: int, whole: Any) -> Sources:
    return [*_without(count, call["dim1"], call["dim2"]), None]


@_view("view_as_real")
def _as_real(call: Call, count: int, whole: Any) -> Sources:
    return [*range(count), None]


@_view("view_as_complex")
def _as_complex(call: Call, count: int, whole: Any) -> Sources:
    return range(count - 1)


@_view("view.dtype")
def _as_dtype(call: Call, count: int, whole: Any) -> Sources:
    return range(count) if whole.shape == call.first.shape else all_but(count, -1)


def _groups(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions with equally many elements, less those of size 1."""
    ins, outs = ([d for d, n in enumerate(shape) if n != 1] for shape in (old, new))
    while ins:
        a, b = [ins.pop(0)], [outs.pop(0)]
        while gap := math.prod(old[d] for d in a) - math.prod(new[d] for d in b):
            a.append(ins.pop(0)) if gap < 0 else b.append(outs.pop(0))
        yield a, b


def _regrouped(old: list[int], cuts: list[Cuts], new: list[int]) -> list[Cuts] | None:
    """The same elements' cuts under another shape. An even cut picks one digit of the index."""
    if len(old) == 1 == len(new):
        return cuts
    found: list[Cuts] = [()] * len(new)
    for cut, dim in sorted((cut, dim) for dim, own in enumerate(cuts) for cut in own):
        if old[dim] % (cut.blocks * cut.ranks):
            return None
        outer = cut.blocks * math.prod(old[:dim])
        for place, size in enumerate(new):
            blocks, rest = divmod(outer, math.prod(new[:place]))
            if blocks and not rest and size % (blocks * cut.ranks) == 0:
                break
        else:
            return None
        if blocks not in (1, cut.blocks) and not layouts.TELLS_BLOCKS_APART:
            return None
        found[place] += (cut._replace(blocks=blocks),)
        old[dim] //= cut.ranks
        new[place] //= cut.ranks
    return found


@functools.lru_cache(maxsize=1024)
def _reshaped(old: Sequence[int], layout: Layout, new: Sequence[int]) -> tuple[Layout, Layout]:
    """The layout that a base needs for a view of another shape, and that view's."""
    wanted: list[Cuts] = [()] * len(old)
    result: list[Cuts] = [()] * len(new)
    if old == new:
        return layout, layout
    for ins, outs in _groups(old, new) if math.prod(old) else ():
        found = _regrouped([old[d] for d in ins], [layout[d] for d in ins], [new[d] for d in outs])
        if found is not None:
            for dim in ins:
                wanted[dim] = layout[dim]
            for dim, cuts in zip(outs, found, strict=True):
                result[dim] = cuts
    return tuple(wanted), tuple(result)


@rule("view _unsafe_view")
def reshape(call: Call) -> Any:
    x, whole = call.first, _of_whole(call)
    wanted, layout = _reshaped(x.shape, parts.layout_of(x), whole.shape)
    shape = layouts.local_shape(whole.shape, layout)

    def view(local: Tensor) -> Tensor:
        if call.op is aten._unsafe_view.default or 0 in x.stride():  # no write can be lost
            return local.reshape(shape)
        return local.view(shape)

    return _finish(call, whole, wanted, layout, view)


@rule("t_ transpose_ unsqueeze_ squeeze_ squeeze_.dim squeeze_.dims")
def in_place(call: Call) -> Any:
    x, (args, kwargs) = call.first, call.arguments()
    packet = getattr(aten, schemas.family(call.op.name()))
    view = packet(*args, **kwargs)
    x._local_tensor, x._spec = view._local_tensor, view._spec
    with torch._C._PreserveDispatchKeyGuard():  # it would leave a key on for the whole thread
        return return_and_correct_aliasing(call.op, tuple(args), kwargs, x)
