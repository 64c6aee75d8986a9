"""What a program asks of DTensor besides ops: other placements, and new tensors."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.tensor import DTensor, Replicate

from samebits.dispatch.sharding import layouts, parts
from samebits.dispatch.sharding.peers import Peers


def has_values(local: Tensor, mesh: Any) -> bool:
    return not (local.is_meta or is_fake(local) or mesh.get_coordinate() is None)


def redistributed(local: Tensor, old: Any, new: Any, is_backward: bool) -> Tensor:
    """A rank's part under another `DTensorSpec`.

    Before PyTorch 2.11, a backward pass asks for `Partial` and means `Replicate`.
    """
    mesh, local = old.mesh, parts.local_of(local)
    changed = [
        d for d, (a, b) in enumerate(zip(old.placements, new.placements, strict=True)) if a != b
    ]
    due, made = ([d for d in parts.pending_in(x.placements) if d in changed] for x in (old, new))
    before, after = layouts.layout_of(old), layouts.layout_of(new)
    dims = {*due, *(cut.mesh_dim for cut in layouts.undone(before, after))}

    def subject() -> str:
        return f"a change from {parts.describe(old)} to {parts.describe(new)}"

    peers = Peers(mesh, dims, subject, local.device)
    if peers:
        peers.agree(lambda: parts.require_fit(local, old.shape, before))
    value = parts.reduced(local, mesh, old.placements, due) if due else local
    if before != after:
        value = layouts.moved(value, old.shape, before, after, peers)
        if value.untyped_storage().nbytes() > value.nbytes or not peers:  # a view would keep it all
            value = value.clone()
        value = layouts.arranged(value, layouts.order_of(old.shape, old.stride))
    return parts.as_part(value, mesh, new.placements, () if is_backward else made)


class _AsPartial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any, placements: tuple[Any, ...], dims: list[int]) -> Tensor:
        local = parts.as_part(parts.local_of(x).clone(), x.device_mesh, placements, dims)
        return DTensor.from_local(
            local, x.device_mesh, placements, shape=x.shape, stride=x.stride()
        )

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad, None, None


def to_placements(redistribute: Any, x: Any, mesh: Any, placements: Any, **options: Any) -> Any:
    """Also to `Partial`, which a program may ask of a result that would be one without samebits."""
    parts.refresh(x)
    pairs = list(zip(x.placements, placements or (), strict=False))
    dims = [d for d, (old, new) in enumerate(pairs) if old.is_replicate() and new.is_partial()]
    if not dims:
        return redistribute(x, mesh, placements, **options)
    whole = [Replicate() if d in dims else placement for d, placement in enumerate(placements)]
    x = redistribute(x, mesh, whole, **options)
    wanted = tuple(placements[d] if d in dims else own for d, own in enumerate(x.placements))
    return _AsPartial.apply(x, wanted, dims)
