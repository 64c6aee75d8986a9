"""Storages that were shrunk under their tensors, past whose end PyTorch's kernels would read.

The native kernels measure every storage. PyTorch's are guarded only once one has been shrunk.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core.stock_errors import lacks_memory, require_memory

shrunken: dict[int, weakref.ref[torch.UntypedStorage]] = {}
"""By `id`. PyTorch keeps a storage's Python object as long as a tensor uses that storage."""

on_first_sight: list[Callable[[], None]] = []
"""Called once, and then forgotten."""


def note_shrunken(storage: torch.UntypedStorage) -> None:
    key, known = id(storage), shrunken
    known[key] = weakref.ref(storage, lambda _: known.pop(key, None))
    while on_first_sight:
        on_first_sight.pop()()


def note_earlier(tensors: Iterable[Tensor]) -> None:
    """Finds those that were shrunk while nothing watched."""
    with torch._C.DisableTorchFunction():
        for x in tensors:
            with contextlib.suppress(RuntimeError):  # a transform's wrapper hides its storage
                if lacks_memory(x) and not x.is_meta:
                    note_shrunken(x.untyped_storage())


def require_whole(values: Iterable[Any]) -> None:
    for x in values:
        if isinstance(x, (list, tuple)):
            require_whole(x)
        elif type(x) in _PLAIN and torch._C._has_storage(x) and id(x.untyped_storage()) in shrunken:
            require_memory(x)


_PLAIN = (Tensor, torch.nn.Parameter)
