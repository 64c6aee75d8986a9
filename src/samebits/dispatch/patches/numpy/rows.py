"""The rows that change NumPy's native code. Their targets keep their identity, and the extension
passes a call on to NumPy's own code if its thread has chosen stock."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from samebits.dispatch.core import stock
from samebits.dispatch.patches.table import Row, add
from samebits.primitives import cpu

F = TypeVar("F", bound=Callable[..., Any])

VERSION = tuple(int(part) for part in np.__version__.split(".")[:2])
CORE = f"numpy.{'_core' if VERSION >= (2, 0) else 'core'}._multiarray_umath"
"""The module of NumPy's native code. A mock or a library may take a name in `numpy` itself."""


@functools.cache
def _connected(module: Any) -> Any:
    module.connect_numpy(sys.modules[CORE], stock.open_blocks, stock.is_chosen)
    return module


def native() -> Any:
    return _connected(cpu.native)


@dataclasses.dataclass(eq=False)
class _NativeRow(Row):
    def __post_init__(self) -> None:
        self._native: Any = None  # the module that holds the row: another may be selected meanwhile

    def apply(self) -> None:
        self._native = self._native or native()
        self._switch(getattr(*self.locate()), True)

    def restore(self) -> None:
        if self._native:
            self._switch(getattr(*self.locate()), False)
            self._native = None

    def _switch(self, target: Any, is_on: bool) -> None:
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Loops(_NativeRow):
    """A ufunc's inner loops. Casts, broadcasting, `out=`, `where=` and warnings stay NumPy's."""

    kernel: str
    """A native function's name, or a product's subscripts. A star conjugates the first operand."""
    dtypes: str
    """Those of the inputs, by NumPy's letters."""

    def _switch(self, ufunc: Any, is_on: bool) -> None:
        for letter in self.dtypes:
            loop = self._native.declare_loop(ufunc, self.kernel, np.dtype(letter).num)
            self._native.switch_loop(loop, is_on)


@dataclasses.dataclass(eq=False)
class NativeCall(_NativeRow):
    """As a `Patch`, for a function or method in C. The replacement need not ask `is_active()`.

    Without a replacement, it only lets the loops of one call ask for the thread's choice once.
    """

    replacement: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._bound: Any = None

    def _switch(self, target: Any, is_on: bool) -> None:
        if self.replacement and not self._bound:
            self._bound = functools.partial(self.replacement, self._native.unreplaced(target))
        self._native.switch_call(target, self._bound, is_on)


def replaces(name: str, reason: str) -> Callable[[F], F]:
    """Declares a function as the replacement of a native one, which it gets first."""

    def declare(replacement: F) -> F:
        add(NativeCall(f"{CORE}:{name}", reason, replacement))
        return replacement

    return declare
