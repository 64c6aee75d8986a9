"""Which elements of a tensor a rank holds, and how they get from one layout to another."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from samebits.dispatch.sharding.peers import Peers
from samebits.primitives.bypass import bypass

TELLS_BLOCKS_APART = _StridedShard(0, split_factor=2) != Shard(0)
"""PyTorch 2.9 does not, and would leave out a redistribution from the one to the other."""


class Cut(NamedTuple):
    """A dimension of the mesh shares out one of the tensor, as `Shard` or `_StridedShard` does."""

    mesh_dim: int
    ranks: int
    rank: int
    """This one's place among them."""
    blocks: int = 1
    """The tensor is first chunked into so many blocks, of each of which a rank gets a chunk."""

    def pieces(self, length: int, rank: int | None = None) -> list[range]:
        rank = self.rank if rank is None else rank
        blocks = (_chunk(range(length), self.blocks, i) for i in range(self.blocks))
        return [_chunk(block, self.ranks, rank) for block in blocks]


Cuts = tuple[Cut, ...]
"""Those of one dimension of a tensor, in the order of the mesh. Each divides what the last left."""
Layout = tuple[Cuts, ...]


def _chunk(whole: range, count: int, index: int) -> range:
    step = -(-len(whole) // count)
    return whole[index * step : (index + 1) * step]


@functools.lru_cache(maxsize=256)
def indices(length: int, cuts: Cuts) -> Sequence[int]:
    """Those that this rank holds, which ascend. They are a range unless a cut has blocks."""
    own: Sequence[int] = range(length)
    for cut in cuts:
        pieces = [own[piece.start : piece.stop] for piece in cut.pieces(len(own))]
        own = pieces[0] if len(pieces) == 1 else [i for piece in pieces for i in piece]
    return own


def local_shape(shape: Sequence[int], layout: Layout) -> list[int]:
    return [len(indices(n, cuts)) if cuts else n for n, cuts in zip(shape, layout, strict=True)]


def layout_of(spec: Any) -> Layout:
    layout: list[Cuts] = [()] * len(spec.shape)
    mesh = spec.mesh
    for dim, placement in enumerate(spec.placements):
        if type(placement) in (Shard, _StridedShard):
            blocks = int(placement.split_factor) if type(placement) is _StridedShard else 1
            layout[placement.dim] += (Cut(dim, mesh.size(dim), mesh.get_coordinate()[dim], blocks),)
        elif not (placement.is_replicate() or placement.is_partial()):
            raise NotImplementedError(f"the placement {placement!r}")
    for entry in vars(spec).get("shard_order") or ():
        if sorted(entry.mesh_dims) != list(entry.mesh_dims) and not has_blocks(*layout):
            raise NotImplementedError("a shard order that is not the mesh's")
    return tuple(layout)


def has_blocks(*all_cuts: Cuts) -> bool:
    return any(cut.blocks != 1 for cuts in all_cuts for cut in cuts)


def placements_of(layout: Layout, mesh_rank: int) -> tuple[Any, ...]:
    placements: list[Any] = [Replicate()] * mesh_rank
    for dim, cuts in enumerate(layout):
        for cut in cuts:
            is_plain = cut.blocks == 1
            placements[cut.mesh_dim] = (
                Shard(dim) if is_plain else _StridedShard(dim, split_factor=cut.blocks)
            )
    return tuple(placements)


def _shared(old: Cuts, new: Cuts) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(old), len(new)))


def undone(old: Layout, new: Layout) -> list[Cut]:
    """The cuts along which a move gathers."""
    return [cut for a, b in zip(old, new, strict=True) for cut in a[_shared(a, b) :]]


def _gathered(x: Tensor, dim: int, cut: Cut, length: int, peers: Peers) -> Tensor:
    pieces = [cut.pieces(length, rank) for rank in range(cut.ranks)]
    whole = peers.gather(cut.mesh_dim, x.movedim(dim, 0), [sum(map(len, own)) for own in pieces])
    if cut.blocks != 1:
        parts = whole.split([len(piece) for own in pieces for piece in own])
        whole = torch.cat([x for block in range(cut.blocks) for x in parts[block :: cut.blocks]])
    return whole.movedim(0, dim)


def moved(x: Tensor, shape: Sequence[int], old: Layout, new: Layout, peers: Peers) -> Tensor:
    """This rank's part in the new layout. It is a view of x where it can be."""
    changes = [(d, a, b, _shared(a, b)) for d, (a, b) in enumerate(zip(old, new, strict=True))]
    with bypass():  # copies
        for dim, cuts, _, kept in changes:
            for i in reversed(range(kept, len(cuts))):
                x = _gathered(x, dim, cuts[i], len(indices(shape[dim], cuts[:i])), peers)
        for dim, _, cuts, kept in changes:
            for cut in cuts[kept:]:
                before = (slice(None),) * dim
                parts = [x[(*before, slice(p.start, p.stop))] for p in cut.pieces(x.shape[dim])]
                x = parts[0] if len(parts) == 1 else torch.cat(parts, dim)
    return x


def order_of(shape: Sequence[int], *all_strides: Sequence[int]) -> list[int]:
    """The dimensions from the outermost in memory, as an elementwise result has them.

    The first operand that can tell two dimensions apart decides. A stride of 0 tells nothing.
    """

    def is_outside(inner: int, outer: int) -> bool | None:
        for strides in all_strides:
            if strides[inner] and strides[outer]:
                if strides[inner] != strides[outer]:
                    return strides[inner] > strides[outer]
                if shape[inner] > shape[outer]:
                    return True
        return None

    order = list(reversed(range(len(shape))))
    for i in range(1, len(order)):
        for j in reversed(range(i)):
            verdict = is_outside(order[j], order[i])
            if verdict:
                order[i], order[j], i = order[j], order[i], j
            elif verdict is not None:
                break
    return order[::-1]


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim], step = step, step * max(shape[dim], 1)
    return tuple(strides)


def arranged(x: Tensor, order: Sequence[int]) -> Tensor:
    """x, or a copy, whose dimensions lie densely in memory in this order."""
    strides = dense_strides(x.shape, order)
    found = x.stride()
    if found == strides or all(
        a == b for n, a, b in zip(x.shape, found, strides, strict=True) if n > 1
    ):
        return x
    with bypass():
        return x.new_empty_strided(x.shape, strides).copy_(x)


def runs(shape: Sequence[int], layout: Layout) -> tuple[Tensor, int]:
    """Where this rank's elements are in row-major order: runs of one length, and their starts."""
    last = max((d for d, cuts in enumerate(layout) if cuts), default=-1)
    length = math.prod(shape[last + 1 :])
    with bypass():
        starts = torch.zeros((), dtype=torch.int64, device="cpu")
        for dim in range(last + 1):
            own = indices(shape[dim], layout[dim])
            if dim == last and isinstance(own, range):
                own, length = own[:1], length * len(own)
            steps = torch.tensor(own, dtype=torch.int64, device="cpu")
            starts = starts[..., None] + steps * math.prod(shape[dim + 1 :])
    return starts.view(-1), length
