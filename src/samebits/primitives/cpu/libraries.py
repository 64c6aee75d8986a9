"""Finds C functions in the libraries that PyTorch has loaded. None is loaded anew."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

import torch


def loaded(*on_windows: str) -> Iterator[ctypes.CDLL]:
    """Where PyTorch's own calls find a function, in the loader's order. Windows needs names."""
    if sys.platform == "win32":
        handle_of = ctypes.WinDLL("kernel32").GetModuleHandleW
        handle_of.restype = ctypes.c_void_p
        for name in on_windows:
            if handle := handle_of(name):
                yield ctypes.CDLL(name, handle=handle)
        return
    if sys.platform != "darwin":
        yield ctypes.CDLL(None)  # a preloaded library takes the place of PyTorch's
    suffix = "dylib" if sys.platform == "darwin" else "so"
    path = Path(torch.__file__).with_name("lib") / f"libtorch_python.{suffix}"
    with contextlib.suppress(OSError):
        yield ctypes.CDLL(str(path))  # a search of it takes in all that it depends on


def addresses(library: ctypes.CDLL, names: tuple[str, ...]) -> list[int | None]:
    return [ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value for name in names]


def stable_function(name: str) -> int:
    """The address of a function of PyTorch's stable C ABI, or 0."""
    found = (addresses(library, (name,))[0] for library in loaded("torch_cpu.dll"))
    return next(filter(None, found), 0)
