"""Hands DTensor's ops to `dispatch.sharding`, which is imported only once a program runs one."""

import functools
import importlib
from typing import Any

import torch
import torch.distributed as dist

from samebits.dispatch.core import refusal
from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Redirection, Setting, add, patch

_PACKAGE = "torch.distributed.tensor"
_HANDLERS = "_custom_op_handlers"


@functools.cache
def _sharding(module: str) -> Any:
    return importlib.import_module(f"samebits.dispatch.sharding.{module}")


def _get_handlers(dispatcher: Any) -> Any:
    return _sharding("handlers").table() if is_active() else vars(dispatcher)[_HANDLERS]


def _set_handlers(dispatcher: Any, handlers: Any) -> None:
    vars(dispatcher)[_HANDLERS] = _sharding("handlers").without_ours(handlers)


def _redistribute(stock: Any, local: Any, old: Any, new: Any, **options: Any) -> Any:
    if is_active() and old.mesh == new.mesh and old.placements != new.placements:
        own = _sharding("redistribution")
        if own.has_values(local, old.mesh):
            try:
                return own.redistributed(local, old, new, options.get("is_backward", False))
            except NotImplementedError as error:
                refusal.refuse("DTensor.redistribute", [local], str(error))
    return stock(local, old, new, **options)


def _to_placements(
    stock: Any, x: Any, device_mesh: Any = None, placements: Any = None, **options: Any
) -> Any:
    if not is_active():
        return stock(x, device_mesh, placements, **options)
    return _sharding("redistribution").to_placements(stock, x, device_mesh, placements, **options)


def _to_local(stock: Any, x: Any, **options: Any) -> Any:
    if is_active():
        _sharding("parts").refresh(x)
    return stock(x, **options)


def _partition(stock: Any, placement: Any, x: Any, mesh: Any, dim: int) -> Any:
    if not is_active() or placement.reduce_op != "sum" or mesh.get_coordinate() is None:
        return stock(placement, x, mesh, dim)
    return _sharding("parts").as_part(x.clone(), mesh, {dim: placement}, [dim])


def _create(stock: Any, factory: Any, *args: Any, **options: Any) -> Any:
    if not is_active() or factory not in (torch.rand, torch.randn):
        return stock(factory, *args, **options)
    x = stock(torch.empty, *args, **options | {"requires_grad": False})
    x = x.uniform_() if factory is torch.rand else x.normal_()
    return x.requires_grad_(options["requires_grad"])


def _propagate(stock: Any, dispatcher: Any, op: Any, *args: Any, **options: Any) -> Any:
    if is_active():
        _sharding("handlers").check_unhandled(op)
    return stock(dispatcher, op, *args, **options)


if dist.is_available():
    add(
        Setting(
            f"{_PACKAGE}:DTensor._op_dispatcher.{_HANDLERS}",
            "DTensor adds rounded parts, and takes other steps than a plain tensor does.",
            lambda found: setattr(type(found), _HANDLERS, property(_get_handlers, _set_handlers)),
            lambda found, _: delattr(type(found), _HANDLERS),
        )
    )
    patch(
        f"{_PACKAGE}._dispatch:OpDispatcher.unwrap_to_op_info",
        reason="An op that gets past our handlers would be split by DTensor's own rules.",
    )(_propagate)
    add(
        Redirection(
            f"{_PACKAGE}._redistribute:redistribute_local_tensor",
            "It rounds a sum for each dimension of the mesh, and waits for ranks that disagree.",
            _redistribute,
        )
    )
    patch(
        f"{_PACKAGE}._api:DTensor.redistribute",
        reason="It takes `Partial` only from `Partial`, which none of our results is.",
    )(_to_placements)
    patch(
        f"{_PACKAGE}._api:DTensor.to_local",
        reason="A view across shards is a copy, and its base may have been written since.",
    )(_to_local)
    patch(
        f"{_PACKAGE}.placement_types:Partial._partition_value",
        reason="It divides a value among the ranks, which rounds.",
    )(_partition)
    patch(
        f"{_PACKAGE}._api:_dtensor_init_helper",
        reason="`rand` and `randn` draw for the local shape, outside DTensor's ops.",
    )(_create)
