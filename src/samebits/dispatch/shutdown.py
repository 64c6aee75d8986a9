"""Takes samebits out of PyTorch at the last moment at which Python is still whole.

After the exit handlers, Python empties its modules, and PyTorch aborts the process if a kernel in
Python returns a tensor. Yet that is when the destructors of global objects run. So the program's
own modules are let go just before, as Python is about to do, and their destructors get our bits.
"""

import atexit
import contextlib
import gc
import os
import signal
import sys
import types
import weakref

last_steps = contextlib.ExitStack()
"""Closed after all exit handlers, and after the destructors of the program's globals."""
_SCRIPTS = "__main__", "__mp_main__"
_LASTING = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, str, int, float)
_FOLDER = sys.path[0] if sys.path else ""  # as the names of its modules' files begin


def _is_the_programs(name: str, module: object) -> bool:
    """The script, and what it has imported from its own folder."""
    package = name.partition(".")[0]
    if package in _SCRIPTS:
        return True
    if not _FOLDER or package in ("torch", "samebits") or type(module) is not type(sys):
        return False
    beside = os.path.join(_FOLDER, package)
    return str(vars(module).get("__file__")).startswith((beside + os.sep, f"{beside}.py"))


def _let_go_of_the_program() -> None:
    # Python drops these next too, and each can hold the script's globals.
    for name in "last_exc", "last_value", "last_traceback":
        vars(sys).pop(name, None)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            with contextlib.suppress(ValueError):  # an embedded Python may end in another thread
                signal.signal(number, signal.SIG_DFL)
    names = [name for name in list(sys.modules) if _is_the_programs(name, sys.modules.get(name))]
    scripts = [name for name in names if name in _SCRIPTS]
    if _are_freed(scripts) and _are_freed([name for name in names if name not in scripts]):
        return
    # A library holds one, as dill does the script, and so whatever that has imported.
    for name in names:
        if module := sys.modules.get(name):
            _let_go_of_objects(vars(module))
    gc.collect()


def _are_freed(names: list[str]) -> bool:
    """Drops these modules, but for those that something else holds."""
    modules = {name: weakref.ref(sys.modules.pop(name)) for name in names if sys.modules.get(name)}
    if modules:
        gc.collect()
    held = {name: module for name, reference in modules.items() if (module := reference())}
    sys.modules.update(held)
    return not held


def _let_go_of_objects(variables: dict[str, object]) -> None:
    """Python would empty such a module. What destructors are likely to need stays until it does."""
    for name in reversed(list(variables)):
        if not (name.startswith("__") or issubclass(type(variables.get(name)), _LASTING)):
            variables[name] = None


class _LastHandler:
    """Python drops its exit handlers once all have run, and the newest last."""

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        if sys._getframe().f_back is None:  # else a library has run them, and Python goes on
            with last_steps:
                _let_go_of_the_program()


atexit.register(lambda: atexit.register(_LastHandler()))
