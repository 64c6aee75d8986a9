"""Acts on a module as soon as it has been imported.

It imports only the standard library, since cli/startup/sitecustomize.py loads it before PyTorch.
"""

import importlib.util
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """A finder for the front of `sys.meta_path`."""

    def __init__(self, name: str, callback: Callable[[ModuleType], Any]) -> None:
        self._name, self._callback, self._searching = name, callback, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_report(module: ModuleType) -> None:
                execute(module)
                if module.__spec__ is spec:  # an archive has one loader for all its modules
                    self._callback(module)

            spec.loader.exec_module = execute_and_report  # type: ignore[method-assign]
        return spec
