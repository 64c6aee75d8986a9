"""Python imports this at start-up in each process under `samebits run`, which puts it on the path.

It waits until the process imports PyTorch or NumPy, so that the program can set their environment
first, and so that other processes lose no time. Python only prints an error raised here, and goes
on; so samebits is imported later, where a failure stops the program.
"""

import importlib.util
import os
import sys
import threading
from importlib.machinery import SourceFileLoader
from types import ModuleType

_REQUEST = os.environ.get("SAMEBITS_RUN", "")


def _start() -> None:
    from samebits.evidence.receipts.session import start

    start(_REQUEST)


def _import_torch(_: ModuleType) -> None:
    """NumPy's results come from the same kernels. A tool in another environment may lack them."""
    if "torch" not in sys.modules and all(map(importlib.util.find_spec, ("torch", "samebits"))):
        importlib.import_module("torch")


def _import_torch_for_math(math: ModuleType) -> None:
    """Most of Python's library imports `math`, so it counts only if the script has no other way."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    if {"math", "numpy", "torch"} & {x.partition(".")[0] for x in frame.f_code.co_names} == {
        "math"
    }:
        _import_torch(math)


def _start_with_torch() -> None:
    def start(_: ModuleType) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in watchers]
        _start()

    # By its path: by its name it would bring PyTorch, and this Python may not have samebits.
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    loader = SourceFileLoader("imports", os.path.join(package, "dispatch", "patches", "imports.py"))
    loader.exec_module(imports := ModuleType(loader.name))
    callbacks = {"torch": start, "numpy": _import_torch, "math": _import_torch_for_math}
    watchers = [imports.ImportWatcher(*pair) for pair in callbacks.items()]
    sys.meta_path[:0] = watchers


def _import_torch_before_threads() -> None:
    """Only the thread that imports PyTorch, and those that start after it, can be recorded."""
    start = threading.Thread.start

    def import_and_start(thread: threading.Thread) -> None:
        can_import = not getattr(threading, "_SHUTTING_DOWN", False)  # PyTorch then fails to load
        if can_import and "torch" not in sys.modules and importlib.util.find_spec("torch"):
            importlib.import_module("torch")
        start(thread)

    threading.Thread.start = import_and_start  # type: ignore[method-assign, assignment]


def _hand_over() -> None:
    """Takes this folder off the path, and runs the sitecustomize that it hid, if there is one."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = own


if _REQUEST:
    if "torch" in sys.modules:
        _start()
    else:
        _start_with_torch()
        if '"journal"' in _REQUEST:
            _import_torch_before_threads()
_hand_over()
