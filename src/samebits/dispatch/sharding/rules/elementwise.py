"""Ops that treat each element by itself, and those that make a tensor like another."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import schemas
from samebits.dispatch.sharding import layouts, parts
from samebits.dispatch.sharding.calls import Call, broadcast, rule
from samebits.ops.define.axes import broadcast_shape
from samebits.primitives.nests import tensors_in

# Those that some version of PyTorch does not tag.
_UNTAGGED = frozenset(
    """_to_copy copy clone fill zero empty_like zeros_like ones_like full_like masked_fill where
    complex polar floor_divide rsub gelu gelu_backward elu elu_backward celu hardtanh
    hardtanh_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardshrink
    hardshrink_backward softshrink softshrink_backward leaky_relu leaky_relu_backward mish
    mish_backward silu silu_backward softplus softplus_backward threshold threshold_backward
    _prelu_kernel _prelu_kernel_backward _conj_physical __lshift__ __rshift__ __ilshift__
    __irshift__""".split()  # noqa: SIM905
)


def is_pointwise(name: str) -> bool:
    if not name.startswith("aten::"):
        return False
    family, op = schemas.family(name), schemas.overload(name)
    if not all(str(result.type) == "Tensor" for result in op._schema.returns):
        return False
    if family in _UNTAGGED or torch.Tag.pointwise in op.tags:
        return True
    packet = getattr(torch.ops.aten, family, None)
    relatives = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return any(
        torch.Tag.pointwise in other.tags and schemas.is_variant_of(name, other.name())
        for other in relatives
    )


def _order(call: Call, shape: Sequence[int], inputs: list[Tensor]) -> list[int]:
    wanted = call["memory_format"]
    if wanted in (torch.channels_last, torch.channels_last_3d):
        return [0, *range(2, len(shape)), 1]
    if schemas.family(call.op.name()) == "masked_fill":  # it fills a contiguous copy
        wanted = torch.contiguous_format
    if wanted == torch.contiguous_format or all(x.is_contiguous() for x in inputs):
        return list(range(len(shape)))
    return layouts.order_of(shape, *map(_strides_beside(shape), inputs))


def _strides_beside(shape: Sequence[int]) -> Any:
    def strides(x: Tensor) -> list[int]:
        lead = len(shape) - x.ndim
        own = zip(x.shape, shape[lead:], x.stride(), strict=True)
        return [0] * lead + [stride * (size == full) for size, full, stride in own]

    return strides


def pointwise(call: Call) -> Any:
    tensors = {name: x for name, x in call.given.items() if isinstance(x, Tensor)}
    inputs = [x for name, x in tensors.items() if name != "out"]
    shape = broadcast_shape((), *(x.shape for x in inputs))
    if any(tensors[name].shape != shape for name in call.written):
        return call.locally()  # where PyTorch judges it
    dims = range(len(shape))
    split = call.split(**{name: broadcast(x, dims, shape) for name, x in tensors.items()})
    return split.run([dims], _order(call, shape, inputs))


@rule("new_empty new_zeros new_ones new_full new_empty_strided")
def new_tensor(call: Call) -> Any:
    """One of the same shape is cut alike. No value is read, so nothing travels."""
    x, shape, strides = call.first, call["size"], call["stride"]
    layout = parts.layout_of(x) if list(x.shape) == list(shape) else ((),) * len(shape)
    if not any(layout):
        local = call.run(self=parts.local_of(x))
        return parts.wrap(local, call.mesh, layout, shape, local.stride())
    order = layouts.order_of(shape, strides) if strides else range(len(shape))
    own = layouts.local_shape(shape, layout)
    changes = {"stride": layouts.dense_strides(own, order)} if strides else {}
    local = call.run(self=parts.local_of(x), size=own, **changes)
    return parts.wrap(local, call.mesh, layout, shape, layouts.dense_strides(shape, order))


@rule("_amp_foreach_non_finite_check_and_unscale_")
def unscale(call: Call) -> None:
    found = call["found_inf"]
    for grad in tensors_in(call.first):
        found.masked_fill_(parts.local_of((grad.isinf() | grad.isnan()).any()), 1)
        grad.mul_(call["inv_scale"].reshape(()))
