"""Derives an op's in-place and out= spellings from its declared function."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import schemas
from samebits.dispatch.core.stock_errors import overlaps_in_part
from samebits.ops.define.declare import Defer, require
from samebits.primitives.nests import leaves

Function = Callable[..., Any]


class IrregularOutput(Exception):
    """Only some ops allow this destination: it has another dtype, or overlaps an input in part."""

    def __init__(self, store: Callable[[], Any]) -> None:
        self.store = store


def _takes_out(function: Function) -> bool:
    return "out" in inspect.signature(function).parameters


def _check_destination(out: Tensor, result: Tensor) -> None:
    require(
        torch.can_cast(result.dtype, out.dtype),
        f"result type {result.dtype} can't be cast to the desired output type {out.dtype}",
    )
    require(out.device == result.device, f"expected an output on {result.device}")


def in_place(function: Function) -> Function:
    offer = _takes_out(function)

    def variant(target: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if offer:
            result = function(target, *args, **kwargs, out=target)
        else:
            result = function(target, *args, **kwargs)
        if result is target or not isinstance(result, Tensor):
            return result
        require(
            result.shape == target.shape,
            f"output with shape {list(target.shape)} doesn't match the shape {list(result.shape)}",
        )
        _check_destination(target, result)
        if any(overlaps_in_part(x, target) for x in args):
            raise IrregularOutput(lambda: target.copy_(result))
        return target.copy_(result)

    return variant


def _store(out: Tensor, result: Tensor) -> None:
    if out.shape != result.shape and out.layout == torch.strided:
        if out.numel():
            warnings.warn(
                f"An output with one or more elements was resized since it had shape "
                f"{list(out.shape)}, which does not match the required output shape "
                f"{list(result.shape)}.",
                stacklevel=2,
            )
        out.resize_(result.shape)
    elif out.layout != torch.strided:
        out.resize_as_sparse_(result)
    out.copy_(result)


def into_out(function: Function, name: str, origin: str) -> Function:
    names = schemas.signature(name).outs
    offer = len(names) == 1 and _takes_out(function)
    declared = [argument for argument, _ in schemas.signature(origin).inputs]
    is_factory = "layout" in declared
    takes_dtype = "dtype" in [
        a.name for a in schemas.handle(origin).schema().arguments if a.kwarg_only
    ]

    def variant(*args: Any, **kwargs: Any) -> Any:
        destinations = {argument: kwargs.pop(argument) for argument in names}
        outs = tuple(destinations.values())
        if takes_dtype and kwargs.get("dtype") is None:
            kwargs["dtype"] = outs[0].dtype
        if is_factory:
            kwargs["device"] = outs[0].device
        result = function(*args, **kwargs, out=outs[0]) if offer else function(*args, **kwargs)
        if result is outs[0]:
            return result
        if isinstance(result, Defer):
            if result.args:
                kept = {
                    k: v
                    for k, v in result.kwargs.items()
                    if not (is_factory and k in declared[-4:])
                }
                result.kwargs = kept | destinations
            return result
        results = (result,) if len(outs) == 1 else result
        pairs = [
            (o, r) for o, r in zip(leaves(outs), leaves(results), strict=True) if r is not None
        ]
        for out, value in pairs:
            _check_destination(out, value)

        def store() -> Any:
            for out, value in pairs:
                _store(out, value)
            if any(isinstance(out, list) for out in outs):
                return None
            return outs[0] if len(outs) == 1 else outs

        for out, value in pairs:
            if out.dtype != value.dtype or any(overlaps_in_part(x, out) for x in args):
                raise IrregularOutput(store)
        return store()

    return variant


def variant_of(function: Function, name: str, origin: str | None) -> Function:
    """`function`, declared for the overload `origin`, as the overload `name`."""
    if not origin:
        return function
    return into_out(function, name, origin) if schemas.signature(name).outs else in_place(function)
