"""Reversible changes to PyTorch's Python layer."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from samebits.dispatch.core import stock
from samebits.dispatch.patches.imports import ImportWatcher
from samebits.primitives.bypass import thread

Patch = contextlib.AbstractContextManager[Any]


def is_active() -> bool:
    """Whether this thread's ops are ours: a patch holds for the process, but `stock()` does not."""
    return not (thread.is_bypassed() or (stock.open_blocks and stock.is_chosen()))


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    is_own = name in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_own:
            setattr(owner, name, before)
        else:
            delattr(owner, name)


@contextlib.contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Calls of the function become `wrapper(function, *args, **kwargs)`."""
    function = getattr(owner, name)
    is_installed = True

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Whoever imported this stand-in by name still has it after it is taken out.
        return wrapper(function, *args, **kwargs) if is_installed else function(*args, **kwargs)

    try:
        with replaced(owner, name, call):
            yield
    finally:
        is_installed = False


@contextlib.contextmanager
def once_imported(name: str, patch: Callable[[ModuleType], Patch]) -> Iterator[None]:
    """Applies a patch to a module that is too slow to import for its sake."""
    with contextlib.ExitStack() as stack:
        if name in sys.modules:
            stack.enter_context(patch(sys.modules[name]))
        else:
            watcher = ImportWatcher(name, lambda module: stack.enter_context(patch(module)))
            sys.meta_path.insert(0, watcher)
            stack.callback(sys.meta_path.remove, watcher)
        yield
