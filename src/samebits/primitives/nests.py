"""Walks the lists, tuples and mappings in which arguments and results hold their tensors."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor


def leaves(nest: Any) -> Iterator[Any]:
    """What is in lists and tuples, at any depth. Anything else is its own only leaf."""
    if isinstance(nest, (list, tuple)):
        for item in nest:
            yield from leaves(item)
    else:
        yield nest


def tensors_in(nest: Any) -> list[Tensor]:
    """The tensors among the leaves, and among the values of mappings."""
    found = []
    for x in nest if isinstance(nest, (list, tuple)) else (nest,):
        if isinstance(x, Tensor):
            found.append(x)
        elif isinstance(x, (list, tuple)):
            found += tensors_in(x)
        elif isinstance(x, Mapping):
            found += tensors_in(list(x.values()))
    return found
