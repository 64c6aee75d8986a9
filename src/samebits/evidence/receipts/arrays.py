"""Records what a program computes with NumPy, which runs no op.

NumPy has no dispatcher to watch, and which of its functions call which depends on its version. So
the records are what the program's own statements assign to a name or return. They are kept until
the run ends. Following each statement would slow a program of PyTorch's, so of that one only the
global variables are recorded, as it leaves them.
"""

import ast
import functools
import hashlib
import linecache
import mmap
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.tracing.call_sites import is_users, label, main_files
from samebits.evidence.receipts.receipt import ARRAYS, STOCK, Record

_SINGLY = 10_000  # records. After these, all the later values of a line share one
_PIECE = 1 << 17  # elements
_LARGEST = 1 << 27  # elements of a global variable. A broadcast view may have any number
_UNINITIALISED = {"empty", "empty_like", "ndarray"}


class _Statement(NamedTuple):
    line: int
    targets: list[list[str]]  # each a name and its attributes
    filled: list[list[str]]  # those with an index after them


def _targets(node: ast.AST) -> Iterator[list[str]]:
    if isinstance(node, ast.Name):
        yield [node.id]
    elif isinstance(node, ast.Attribute):
        yield from ([*owner, node.attr] for owner in _targets(node.value))
    elif isinstance(node, (ast.Tuple, ast.List)):
        for element in node.elts:
            yield from _targets(element)


def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _outside_definitions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.expr, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield child
            yield from _outside_definitions(child)


@functools.cache
def _statements(source: str) -> dict[int, _Statement] | None:
    """None if it is a program of PyTorch's, which an unused import does not make it."""
    nodes = list(ast.walk(_parsed(source)))
    uses_torch = any(isinstance(node, ast.Name) and node.id == "torch" for node in nodes)
    return None if uses_torch else _by_line(nodes)


def _by_line(nodes: Iterable[ast.AST]) -> dict[int, _Statement]:
    """From the text, since bytecode and the order of a statement's lines vary by version."""
    found: dict[int, _Statement] = {}
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return)):
            assigned = getattr(node, "targets", None) or [getattr(node, "target", node)]
            words = {getattr(x, "attr", None) or getattr(x, "id", None) for x in ast.walk(node)}
            if not words & _UNINITIALISED:
                statement = found.get(node.lineno) or _Statement(node.lineno, [], [])
                statement.targets.extend(path for x in assigned for path in _targets(x))
                indexed = (x for y in assigned for x in ast.walk(y) if isinstance(x, ast.Subscript))
                statement.filled.extend(path for x in indexed for path in _targets(x.value))
                lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                found |= dict.fromkeys(lines, statement)
    return found


def _value(frame: FrameType, name: str, *attributes: str) -> Any:
    """Found without running a property of the program's."""
    value = frame.f_locals.get(name, frame.f_globals.get(name))
    for attribute in attributes:
        value = getattr(value, "__dict__", {}).get(attribute)
    return value


def _is_readable(x: Any) -> bool:
    """Memory that NumPy has borrowed, such as a shared block, may have been closed by now."""
    owner = x
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return x.size <= _LARGEST and not isinstance(owner, (mmap.mmap, memoryview))


def _arrays(values: Iterable[Any]) -> list[Any]:
    """Long doubles have padding, and a mapped file may be of any size."""
    return [
        x
        for value in values
        for x in (value if issubclass(type(value), tuple) else (value,))
        if (type(x) is np.ndarray or issubclass(type(x), np.generic))
        and x.dtype.kind in "biufc"
        and x.dtype.char not in "gG"
    ]


@functools.lru_cache(maxsize=4096)
def _shape(dtype: Any, shape: tuple[int, ...]) -> str:
    return f"{dtype.name}[{','.join(map(str, shape))}]"


def _pieces(x: Any) -> Iterator[bytes]:
    """In row-major order, and with one NaN for all."""
    whole = [x] if x.size <= _PIECE else (x.flat[i : i + _PIECE] for i in range(0, x.size, _PIECE))
    for piece in whole:
        not_numbers = piece != piece
        if not_numbers.any() if piece.ndim else not_numbers:
            piece = np.where(not_numbers, piece.dtype.type("nan"), piece)
        yield piece.tobytes()


class ArrayTracer:
    """Follows the main thread, unless a debugger or a coverage tool does."""

    def __init__(self, *, marks_stock: bool) -> None:
        self._marks_stock = marks_stock
        self._records: dict[Any, tuple[str, dict[str, str], Any]] = {}
        self._codes: dict[tuple[str, CodeType], dict[int, _Statement]] = {}
        self._ended: set[tuple[str, CodeType]] = set()
        self.is_on = False

    def start(self) -> None:
        if sys.gettrace() is None:
            self.is_on = True
            frame: FrameType | None = sys._getframe()
            while frame:  # one of them is importing NumPy
                frame.f_trace = self._on_call(frame)
                frame = frame.f_back
            if self.is_on:
                sys.settrace(self._on_call)

    def stop(self) -> list[Record]:
        self.is_on = False
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
        kept, self._records = self._records.values(), {}
        return [Record(ARRAYS, "", shapes, x.hexdigest(), details) for shapes, details, x in kept]

    def global_variables(self) -> list[Record]:
        """Those of the script or notebook, by the last line that assigns to each."""
        last: dict[str, str] = {}
        for file, prefix in main_files().items():
            nodes = _outside_definitions(_parsed("".join(linecache.getlines(file))))
            for statement in _by_line(nodes).values():
                for name in (path[0] for path in statement.targets if len(path) == 1):
                    last.pop(name, None)  # so that they are in the order of their lines
                    last[name] = f"{prefix}{statement.line}"
        namespace = getattr(sys.modules.get("__main__"), "__dict__", {})
        for name, at in last.items():
            self._record(at, filter(_is_readable, _arrays([namespace.get(name)])))
        return self.stop()

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        if not is_users(frame):
            return None
        code = frame.f_code
        # Whether a comprehension has a frame of its own depends on Python's version.
        if code.co_name.startswith("<") and code.co_name != "<module>":
            return None
        key = code.co_filename, code
        if key not in self._codes:
            found = _statements("".join(linecache.getlines(code.co_filename)))
            if found is None or not self.is_on:
                self.stop()
                return None
            self._codes[key] = found
        statements, running = self._codes[key], None

        def on_event(frame: FrameType, event: str, result: Any) -> Any:
            nonlocal running
            if not self.is_on:
                return None
            coming = statements.get(frame.f_lineno) if event != "return" else None
            if running and running is not coming:
                values = [_value(frame, *path) for path in running.targets]
                values.append(result if event == "return" else None)
                self._record(label(frame, running.line), values)
            running = coming
            if event == "return" and key not in self._ended:
                self._ended.add(key)  # once only: a call may fill one element of many
                self._record(label(frame, frame.f_lineno), _filled(frame, statements))
            return on_event

        return on_event

    def _record(self, at: str, values: Iterable[Any]) -> None:
        if not (arrays := _arrays(values)):
            return
        details = {"at": at}
        if self._marks_stock and not is_active():
            details |= STOCK
        key = len(self._records) if len(self._records) < _SINGLY else tuple(details.values())
        if key not in self._records:
            shapes = " ".join(_shape(x.dtype, x.shape) for x in arrays[:8])
            self._records[key] = shapes, details, hashlib.sha256()
        digest = self._records[key][2]
        for x in arrays:
            digest.update(_shape(x.dtype, x.shape).encode())
            for piece in _pieces(x):
                digest.update(piece)


def _filled(frame: FrameType, statements: dict[int, _Statement]) -> list[Any]:
    """The variables to whose elements this code assigns. They are too large to hash each time."""
    lines = {line for *_, line in frame.f_code.co_lines() if line in statements}
    paths = {tuple(path) for line in lines for path in statements[line].filled}
    return [_value(frame, *path) for path in sorted(paths)]
