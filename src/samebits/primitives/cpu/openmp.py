"""Finds the OpenMP runtime that PyTorch has loaded, so that the kernels can use its threads."""

import sys
from typing import Any

from samebits.primitives.cpu.libraries import addresses, loaded

GNU_CALLS = ("GOMP_parallel",)
LLVM_CALLS = ("__kmpc_global_thread_num", "__kmpc_push_num_threads", "__kmpc_fork_call")


def connect(module: Any) -> bool:
    """Whether a runtime was found. Without one, the module gives the same bits on one thread."""
    interfaces: list[tuple[tuple[str, ...], Any]] = [(LLVM_CALLS, module.use_llvm_openmp)]
    if sys.platform == "linux":  # where GCC builds PyTorch
        interfaces.insert(0, (GNU_CALLS, module.use_gnu_openmp))
    for names, use in interfaces:
        for library in loaded("libiomp5md.dll", "libomp.dll"):
            if all(found := addresses(library, names)):
                use(*found)
                return True
    return False
