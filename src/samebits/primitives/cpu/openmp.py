"""Finds the OpenMP runtime that PyTorch has loaded, so that the kernels can use its threads."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

GNU_CALLS = ("GOMP_parallel",)
LLVM_CALLS = ("__kmpc_global_thread_num", "__kmpc_push_num_threads", "__kmpc_fork_call")


def _libraries() -> Iterator[ctypes.CDLL]:
    """Where PyTorch's own calls find their runtime, in the loader's order. None is loaded anew."""
    if sys.platform == "win32":
        handle_of = ctypes.WinDLL("kernel32").GetModuleHandleW
        handle_of.restype = ctypes.c_void_p
        for name in ("libiomp5md.dll", "libomp.dll"):
            if handle := handle_of(name):
                yield ctypes.CDLL(name, handle=handle)
        return
    if sys.platform != "darwin":
        yield ctypes.CDLL(None)  # a preloaded runtime takes the place of PyTorch's
    suffix = "dylib" if sys.platform == "darwin" else "so"
    path = Path(torch.__file__).with_name("lib") / f"libtorch_python.{suffix}"
    with contextlib.suppress(OSError):
        yield ctypes.CDLL(str(path))  # a search of it takes in all that it depends on


def addresses(library: ctypes.CDLL, names: tuple[str, ...]) -> list[int | None]:
    return [ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value for name in names]


def connect(module: Any) -> bool:
    """Whether a runtime was found. Without one, the module gives the same bits on one thread."""
    interfaces: list[tuple[tuple[str, ...], Any]] = [(LLVM_CALLS, module.use_llvm_openmp)]
    if sys.platform == "linux":  # where GCC builds PyTorch
        interfaces.insert(0, (GNU_CALLS, module.use_gnu_openmp))
    for names, use in interfaces:
        for library in _libraries():
            if all(found := addresses(library, names)):
                use(*found)
                return True
    return False
