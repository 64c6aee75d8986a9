"""Hands a notebook's classes and functions to a spawned process, such as a DataLoader's worker.

Where processes are not forked, as on macOS and Windows, a new one imports the script to find them.
A notebook cannot be imported, so they travel by value.
"""

import pickle
import sys
import types
from multiprocessing import context, reduction
from typing import Any


def send_definitions_by_value() -> None:
    reduction.ForkingPickler.reducer_override = _reduce  # type: ignore[method-assign]


def _reduce(_: pickle.Pickler, obj: Any) -> Any:
    is_definition = isinstance(obj, (type, types.FunctionType)) and obj.__module__ == "__main__"
    if not is_definition or context.get_spawning_popen() is None:
        return NotImplemented
    import cloudpickle

    return _define, (cloudpickle.dumps(obj),)


def _define(pickled: bytes) -> Any:
    """What the process sends back names its class, which has to be found in `__main__` here too."""
    definition = pickle.loads(pickled)
    found = [definition]
    for x in found:
        vars(sys.modules["__main__"]).setdefault(x.__qualname__, x)
        members = vars(x) if isinstance(x, type) else x.__globals__
        found += [
            member
            for member in members.values()
            if isinstance(member, (type, types.FunctionType))
            and member.__module__ == "__main__"
            and member not in found
        ]
    return definition
