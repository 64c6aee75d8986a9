"""Python imports this at start-up in each process under `samebits run`, which puts it on the path.

It waits until the process imports PyTorch, so that the program can set PyTorch's environment
first, and so that other processes lose no time. Python only prints an error raised here, and goes
on; so samebits is imported later, where a failure stops the program.
"""

import importlib.util
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_REQUEST = os.environ.get("SAMEBITS_RUN", "")


def _start() -> None:
    from samebits.evidence.session import start

    start(_REQUEST)


class _TorchWatcher:
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_start(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                _start()

            spec.loader.exec_module = execute_and_start  # type: ignore[method-assign]
        return spec


def _import_torch_before_threads() -> None:
    """Only the thread that imports PyTorch, and those that start after it, can be recorded."""
    start = threading.Thread.start

    def import_and_start(thread: threading.Thread) -> None:
        if "torch" not in sys.modules and importlib.util.find_spec("torch"):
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
        sys.meta_path.insert(0, _TorchWatcher())
        if '"journal"' in _REQUEST:
            _import_torch_before_threads()
_hand_over()
