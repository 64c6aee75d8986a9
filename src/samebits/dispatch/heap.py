"""Finds objects that nobody has told us of."""

import functools
import gc
import itertools
from typing import TypeVar

T = TypeVar("T")


def instances(kind: type[T]) -> list[T]:
    """All that the garbage collector knows. No Python code runs for an object, ours or its own."""
    objects = gc.get_objects()
    is_subclass = functools.partial(type.__subclasscheck__, kind)
    return list(itertools.compress(objects, map(is_subclass, map(type, objects))))
