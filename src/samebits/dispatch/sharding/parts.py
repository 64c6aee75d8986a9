"""A rank's part of a tensor: read from a DTensor, written back to it, or made into one."""

import dataclasses
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from samebits.dispatch.sharding import layouts, sums
from samebits.dispatch.sharding.layouts import Layout
from samebits.dispatch.sharding.peers import Peers
from samebits.primitives.bypass import bypass

_AS_ORDER = "use_strided_shard_as_shard_order"
_KNOWS_AS_ORDER = _AS_ORDER in {field.name for field in dataclasses.fields(DTensorSpec)}


def local_of(x: Tensor) -> Tensor:
    local = x._local_tensor if isinstance(x, DTensor) else x
    return local.trigger_wait() if isinstance(local, AsyncCollectiveTensor) else local


def layout_of(x: Tensor) -> Layout:
    return layouts.layout_of(x._spec) if isinstance(x, DTensor) else ((),) * x.ndim


def pending_in(placements: Sequence[Any]) -> list[int]:
    """The dimensions of the mesh along which a reduction is still due."""
    return [dim for dim, placement in enumerate(placements) if placement.is_partial()]


def is_partial(x: Any) -> bool:
    return isinstance(x, DTensor) and bool(pending_in(x.placements))


def describe(x: Any) -> str:
    """What ranks must agree on in an argument. The devices are their own."""
    if isinstance(x, (list, tuple)):
        return f"[{', '.join(map(describe, x))}]"
    if isinstance(x, (Tensor, DTensorSpec)):
        meta: Any = x if isinstance(x, Tensor) else x.tensor_meta
        placements = x.placements if isinstance(x, (DTensor, DTensorSpec)) else ()
        names = " ".join(["P" if p.is_partial() else str(p) for p in placements])
        return f"{meta.dtype}{list(meta.shape)} {names}".removeprefix("torch.").rstrip()
    return repr(x) if isinstance(x, (int, float, complex, str, torch.dtype)) else type(x).__name__


def reduced(local: Tensor, mesh: Any, placements: Sequence[Any], dims: Sequence[int]) -> Tensor:
    """The value of `Partial` parts. Their sum or mean is rounded once, over all of `dims`."""
    is_sum = {d: type(placements[d]) is Partial and placements[d].reduce_op for d in dims}
    if not (local.is_floating_point() or local.is_complex()) or {*is_sum.values()} - {"sum", "avg"}:
        for dim in dims:
            local = local_of(placements[dim]._reduce_value(local, mesh, dim))
        return local
    if local.is_complex():
        both = reduced(torch.view_as_real(local.resolve_conj()), mesh, placements, dims)
        return torch.view_as_complex(both)
    peers = Peers(mesh, dims, lambda: f"the sum of Partial {describe(local)}", local.device)
    if not peers:
        return local.clone()
    divisor = math.prod(mesh.size(dim) for dim in dims if is_sum[dim] == "avg")
    peers.agree(lambda: None)
    rows = peers.scatter(local.reshape(1, -1))
    own = sums.Finish(local.dtype, divisor=divisor).of_parts(rows)
    return peers.collect(own, local.numel()).view(local.shape)


def as_part(value: Tensor, mesh: Any, placements: Sequence[Any], dims: Iterable[int]) -> Tensor:
    """A `Partial` part of a value. The first rank holds all of a sum, since a share would round."""
    for dim in dims:
        if type(placements[dim]) is not Partial or placements[dim].reduce_op == "product":
            raise NotImplementedError(f"writing to the placement {placements[dim]!r}")
        if placements[dim].reduce_op in ("sum", "bxor") and mesh.get_coordinate()[dim]:
            value = torch.zeros_like(value)
    return value


def require_fit(local: Tensor, shape: Sequence[int], layout: Layout) -> None:
    expected = layouts.local_shape(shape, layout)
    if list(local.shape) != expected:
        raise RuntimeError(
            f"this rank's shard of a DTensor of shape {list(shape)} should have the shape "
            f"{expected}, but has {list(local.shape)}"
        )


def read(
    xs: Sequence[Tensor], wanted: Sequence[Layout], mesh: Any, subject: Callable[[], str]
) -> list[Tensor]:
    """This rank's part of each value, in the layout wanted. Plain tensors count as replicated."""
    locals_, moves, dims = [], [], set()
    for i, (x, new) in enumerate(zip(xs, wanted, strict=True)):
        refresh(x)
        local, old = local_of(x), layout_of(x)
        if isinstance(x, DTensor) and (pending := pending_in(x.placements)):
            local = reduced(local, x.device_mesh, x.placements, pending)
            local = layouts.arranged(local, layouts.order_of(x.shape, x.stride()))
        locals_.append(local)
        if old != new:
            moves.append((i, old))
            dims |= {cut.mesh_dim for cut in layouts.undone(old, new)}
    if moves:

        def check() -> None:
            for i, old in moves:
                require_fit(locals_[i], xs[i].shape, old)

        peers = Peers(mesh, dims, subject, locals_[moves[0][0]].device)
        peers.agree(check)
        for i, old in moves:
            x = xs[i]
            locals_[i] = layouts.moved(locals_[i], x.shape, old, wanted[i], peers)
            if layouts.undone(old, wanted[i]):  # a draw follows the order of memory
                locals_[i] = layouts.arranged(locals_[i], layouts.order_of(x.shape, x.stride()))
    return locals_


def whole_of(x: DTensor) -> Tensor:
    if x.is_meta:
        return local_of(x)
    return read([x], [((),) * x.ndim], x.device_mesh, lambda: f"all of {describe(x)}")[0]


def write(x: Tensor, value: Tensor, layout: Layout, mesh: Any) -> None:
    """Makes x hold a value of which this rank has a part, and which may be in place already."""
    local = local_of(x)
    if value is not local:
        old = layout_of(x)
        dims = {cut.mesh_dim for cut in layouts.undone(layout, old)}
        peers = Peers(mesh, dims, lambda: f"a write to {describe(x)}", local.device)
        peers.agree(lambda: None)
        value = layouts.moved(value, x.shape, layout, old, peers)
        if isinstance(x, DTensor):
            value = as_part(value, mesh, x.placements, pending_in(x.placements))
        local.copy_(value)
    _note_write(local)


def wrap(
    local: Tensor,
    mesh: Any,
    layout: Layout,
    shape: Sequence[int],
    strides: Sequence[int],
    pending: Mapping[int, Any] | None = None,
) -> DTensor:
    """`pending` has the `Partial` placements, by dimension of the mesh."""
    placements = tuple(
        (pending or {}).get(dim, own)
        for dim, own in enumerate(layouts.placements_of(layout, mesh.ndim))
    )
    meta = TensorMeta(torch.Size(shape), tuple(strides), local.dtype)
    options = {}
    if _KNOWS_AS_ORDER and layouts.has_blocks(*layout):
        # FSDP2's blocks are the shards of a later cut. Those that a view leaves are not.
        options[_AS_ORDER] = all(
            cut.blocks in (1, math.prod(later.ranks for later in cuts[i + 1 :]))
            for cuts in layout
            for i, cut in enumerate(cuts)
        )
    spec = DTensorSpec(mesh, placements, meta, **options)  # type: ignore[arg-type]
    return DTensor(local, spec, requires_grad=False)


@dataclasses.dataclass
class _Copy:
    """Memory that stands for a DTensor's in another layout, as a view across its shards needs."""

    base: DTensor
    layout: Layout
    shape: torch.Size
    strides: tuple[int, ...]
    seen: int
    """How many writes to the base it has."""

    def on(self, local: Tensor) -> Tensor:
        return local.new_empty(0, dtype=self.base.dtype).set_(
            local.untyped_storage(), 0, self.shape, self.strides
        )


_copies: weakref.WeakKeyDictionary[Any, _Copy] = weakref.WeakKeyDictionary()
_writes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def keep_in_step(copy: Tensor, layout: Layout, base: DTensor) -> None:
    """From now on, a write to either reaches the other."""
    seen = _writes.setdefault(local_of(base).untyped_storage(), 0)
    _copies[copy.untyped_storage()] = _Copy(base, layout, copy.shape, copy.stride(), seen)


def refresh(x: Tensor) -> None:
    """Gathers a view again if its base has been written since."""
    if not _copies or not isinstance(x, DTensor):
        return
    local = local_of(x)
    if copy := _copies.get(storage := local.untyped_storage()):
        base = copy.base
        refresh(base)
        if copy.seen != (count := _writes[local_of(base).untyped_storage()]):
            with torch.inference_mode(local.is_inference()), torch.no_grad():
                (value,) = read([base], [copy.layout], base.device_mesh, lambda: describe(base))
                with bypass():
                    copy.on(local).copy_(value)
            copy.seen = count
            if storage in _writes:
                _writes[storage] += 1


def _note_write(local: Tensor) -> None:
    if not _writes:
        return
    if (storage := local.untyped_storage()) in _writes:
        _writes[storage] += 1
    if copy := _copies.get(storage):
        write(copy.base, copy.on(local), copy.layout, copy.base.device_mesh)
        copy.seen = _writes[local_of(copy.base).untyped_storage()]
