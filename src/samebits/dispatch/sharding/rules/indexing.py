"""Ops that copy by position or by index, and the gradients that add by index."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.sharding import sums
from samebits.dispatch.sharding.calls import Call, Split, all_but, rule
from samebits.ops.define.axes import wrap_dim
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS


def own_places(split: Split, label: Hashable, index: Tensor) -> tuple[Tensor, Tensor]:
    """Each index's place in this rank's shard of a dimension, and whether it has one."""
    own = split.indices(label)
    with bypass():  # integers
        if isinstance(own, range):
            places = index.long() - own.start
            is_own = (places >= 0) & (places < len(own))
        else:
            table = torch.tensor([*own, -1], dtype=torch.int64, device=index.device)
            places = torch.searchsorted(table[:-1], index.long().contiguous())
            is_own = (table[places] == index) & (index >= 0)
        return places * is_own, is_own


def looked_up(
    split: Split,
    label: Hashable,
    x: Tensor,
    dim: int,
    index: Tensor,
    size: int,
    look_up: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """`look_up(x, index)`, where `dim` is cut. Each value comes from the rank that holds it."""

    def own_values() -> Tensor:
        if index.numel() and index.dtype not in (torch.int64, torch.int32):
            raise RuntimeError(f"expected int64 or int32 indices, but got {index.dtype}")
        if ((index < 0) | (index >= size)).any():
            raise IndexError(f"an index is out of range for a dimension of size {size}")
        places, is_own = own_places(split, label, index)
        shape = [1 if d == dim else n for d, n in enumerate(x.shape)]
        values = look_up(x if x.shape[dim] else x.new_zeros(shape), places)
        return values.where(is_own.view(*index.shape, *[1] * (values.ndim - index.ndim)), 0)

    peers = split.peers(label)
    return sums.only(peers, peers.agree(own_values))


@rule("embedding")
def embedding(call: Call) -> Any:
    weight, lead = call["weight"], range(call["indices"].ndim)
    if weight.ndim != 2:
        return call.locally()
    rows = "rows" if weight.dtype in FLOATS else None
    split, labels = call.split(weight=[rows, "width"], indices=lead), [*lead, "width"]
    if not split.peers("rows"):
        return split.run([labels])
    found = looked_up(
        split, rows, split["weight"], 0, split["indices"], len(weight), torch.embedding
    )
    return split.wrap(found, labels)


@rule("embedding_dense_backward")
def embedding_backward(call: Call) -> Any:
    """The uses of a row are gathered, which is less than the rows' parts would be."""
    return call.locally([[None, "width"]], grad_output=[*[None] * call["indices"].ndim, "width"])


def _shared(call: Call, *names: str) -> list[int | None]:
    """The dimensions but `dim` in which these tensors have one size."""
    first, *others = (call[name] for name in names if isinstance(call[name], Tensor))
    if any(x.ndim != first.ndim for x in others):
        return []
    labels = all_but(first.ndim, wrap_dim(call["dim"], first.ndim))
    return [
        d if d is None or all(x.shape[d] == first.shape[d] for x in others) else None
        for d in labels
    ]


@rule("gather")
def gather(call: Call) -> Any:
    x = call.first
    if not (labels := _shared(call, "self", "index")):
        return call.locally()
    dim = call["dim"] % x.ndim
    own = ["rows" if d == dim and x.dtype in FLOATS else label for d, label in enumerate(labels)]
    split = call.split(self=own, index=labels)
    if not split.peers("rows"):
        return split.run([labels])
    operands = split["self"], dim, split["index"], x.shape[dim]
    return split.wrap(looked_up(split, "rows", *operands, lambda x, i: x.gather(dim, i)), labels)


_BY_ELEMENT = "scatter{0}.src scatter{0}.value scatter_add{0} scatter_reduce{0}.two"
_BY_SLICE = "index_add{0} index_copy{0} index_reduce{0} index_fill{0}.int_Scalar slice_scatter"


@rule(f"{_BY_ELEMENT.format('')} {_BY_ELEMENT.format('_')}")
def by_element(call: Call) -> Any:
    if not (labels := _shared(call, "self", "index", "src")):
        return call.locally()
    return call.locally([labels], self=labels, index=labels, src=labels)


@rule(f"index_select {_BY_SLICE.format('')} {_BY_SLICE.format('_')}")
def by_slice(call: Call) -> Any:
    if not (labels := _shared(call, "self", "source", "src")):
        return call.locally()
    return call.in_own_order([labels], self=labels, source=labels, src=labels)


@rule("cat stack")
def join(call: Call) -> Any:
    tensors, dim = call.first, call["dim"]
    count = tensors[0].ndim
    if any(x.ndim != count for x in tensors):
        return call.locally()
    if call.op is torch.ops.aten.cat.default:
        labels = all_but(count, wrap_dim(dim, count))
        return call.in_own_order([labels], tensors=labels)
    dim = wrap_dim(dim, count + 1)
    return call.in_own_order([[*range(dim), None, *range(dim, count)]], tensors=range(count))


@rule("slice_backward select_backward")
def embed(call: Call) -> Any:
    grad, shape = call.first, call["input_sizes"]
    labels = all_but(len(shape), wrap_dim(call["dim"], len(shape)))
    own = labels if grad.ndim == len(shape) else [d for d in labels if d is not None]
    split = call.split(grad_output=own)
    sizes = [n if d is None else len(split.indices(d)) for d, n in zip(labels, shape, strict=True)]
    return split.run([labels], input_sizes=sizes)


@rule("repeat")
def repeat(call: Call) -> Any:
    counts, lead = call["repeats"], len(call["repeats"]) - call.first.ndim
    if lead < 0:
        return call.locally()
    labels = [d if d >= lead and count == 1 else None for d, count in enumerate(counts)]
    return call.locally([labels], self=labels[lead:])


@rule("flip roll tril triu tril_ triu_ constant_pad_nd")
def rearrange(call: Call) -> Any:
    count, pad = call.first.ndim, call["pad"]
    if pad is not None:
        dims = [-1 - i // 2 for i, width in enumerate(pad) if width]
    else:
        dims = [-2, -1] if call["diagonal"] is not None else call["dims"] or list(range(count))
    labels = all_but(count, *dims)
    return call.in_own_order([labels], self=labels)
