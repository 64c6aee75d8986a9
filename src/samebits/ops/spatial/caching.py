"""Keeps the index tables of recent shapes, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

_MOST_TABLES = 128
_MOST_BYTES = 2**18  # of one table; building a larger one costs little beside using it


def stream_of(device: torch.device) -> int:
    """Part of a table's key: another stream of a GPU could read it before it has been written."""
    return torch.cuda.current_stream(device).stream_id if device.type == "cuda" else 0


def keep_small(build: Callable[..., T]) -> Callable[..., T]:
    """Caches a function that gives a tensor, or a tuple with tensors, which nobody may write.

    Its last argument is the device.
    """
    kept: dict[tuple[Any, ...], tuple[T]] = {}

    @functools.wraps(build)
    def table(*args: Any) -> T:
        key = *args, stream_of(args[-1])
        if found := kept.get(key):
            return found[0]
        result = build(*args)
        parts = result if isinstance(result, tuple) else (result,)
        if sum(x.untyped_storage().nbytes() for x in parts if isinstance(x, Tensor)) <= _MOST_BYTES:
            if len(kept) >= _MOST_TABLES:
                kept.clear()
            kept[key] = (result,)
        return result

    return table
