"""Remembers which of autograd's nodes were made while samebits was on, at no cost to an op.

Each thread numbers its nodes in order, so the main thread's are known by ranges of numbers. A node
does not tell its thread, though. So where others have computed, the nodes of all living tensors
get a mark as the switch goes off.
"""

import bisect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.dispatch.heap import instances
from samebits.dispatch.overrides.ordering import next_number, roots
from samebits.primitives import bypass

_MARK = "samebits.mode"


class _Start(NamedTuple):
    number: int
    thread: object
    arrivals: int


_start: _Start | None = None
_bounds: list[int] = []  # where each range begins and ends
_modes: list[str] = []
_has_marks = False


def begin() -> None:
    global _start
    _start = _Start(next_number(), bypass.thread.flag, bypass.arrivals)


def end(mode: str) -> None:
    global _start, _has_marks
    if _start is None:
        return
    is_alone = (
        _start.thread is bypass.thread.flag
        and _start.arrivals == bypass.arrivals
        and len(bypass.callers) == 1
    )
    has_nodes = next_number() != _start.number
    if not is_alone or (has_nodes and not _is_main()):
        for node in living():
            node.metadata.setdefault(_MARK, mode)
            _has_marks = True
    elif has_nodes:
        if _bounds[-1:] == [_start.number] and _modes[-1] == mode:
            _bounds[-1] = next_number()
        elif _bounds[-2:-1] != [_start.number]:  # else Ctrl-C has had this call repeated
            _modes[len(_bounds) // 2 :] = [mode]
            _bounds.extend((_start.number, next_number()))
    _start = None


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def are_remembered() -> bool:
    return bool(_bounds) or _has_marks


def forget() -> None:
    global _has_marks
    _bounds.clear()
    _has_marks = False


def living() -> Iterator[Any]:
    """The nodes that made the tensors that are alive."""
    with torch._C.DisableTorchFunction():
        return filter(None, list(roots(instances(Tensor))))


def search(nodes: Iterable[Any], found: Callable[[Any, str], object]) -> int:
    """Calls `found` with the last of our nodes on each path, and their mode, until it says True.

    Returns the number of nodes that it saw.
    """
    # Another thread's own nodes may have any number below its next.
    lowest = 0 if _is_main() else next_number()
    stack, seen = list(nodes), {None}
    while stack:
        node = stack.pop()
        if node in seen:
            continue
        seen.add(node)
        number = node._sequence_nr()
        position = bisect.bisect(_bounds, number)
        if position % 2 and number >= lowest:
            mode: Any = _modes[position // 2]
        else:
            mode = _has_marks and node.metadata.get(_MARK)
        if not mode:
            stack += [earlier for earlier, _ in node.next_functions]
        elif found(node, mode):
            break
    return len(seen)
