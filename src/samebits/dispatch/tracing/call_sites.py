"""Where in the user's program an op is called: the line, the module, and the backward node."""

import collections
import functools
import linecache
import os
import re
import sys
import sysconfig
import threading
from pathlib import PurePath
from types import FrameType
from typing import Any, NamedTuple

import torch

from samebits.dispatch.overrides.ordering import first_number
from samebits.dispatch.patches.table import Scope, patch

_NODES_KEPT = 1 << 17  # in a longer graph, the oldest nodes get the line that calls backward()
_FRAMEWORK = (
    f"{PurePath(torch.__file__).parent}{os.sep}",
    f"{PurePath(__file__).parents[2]}{os.sep}",
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_CELL = re.compile(r"\.ipynb, cell \d+$", re.IGNORECASE)  # as a notebook's cells are compiled
_RUN_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_next_node = torch._C._autograd._get_sequence_nr


class CallSite(NamedTuple):
    line: str
    module: str = ""
    node: str = ""  # in a backward pass, where the line and the module are those of the forward op


class _File(NamedTuple):
    label: str  # what comes before a line's number; empty for PyTorch's, Python's and our own
    is_users: bool


class _Nodes:
    """The sites of the newest autograd nodes of one thread, which numbers them in order."""

    def __init__(self) -> None:
        self.end = _next_node()
        self.sites: collections.deque[CallSite] = collections.deque(maxlen=_NODES_KEPT)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.module = ""
        self.module_names: dict[int, str] = {}
        self.nodes = _Nodes()


_thread = _Thread()
_files: dict[str, _File] = {}
_main_nodes = _thread.nodes
_interned = functools.lru_cache(maxsize=4096)(CallSite)


def _file(frame: FrameType) -> _File:
    name = frame.f_code.co_filename
    if name not in _files:
        _files[name] = _described(name, frame.f_globals.get("__package__"))
    return _files[name]


def _described(name: str, package: object) -> _File:
    """A file is named from its top package down, so the name is the same on every machine."""
    if _CELL.search(name):
        return _File(f"{name}, line ", True)
    parts = PurePath(name).parts
    is_installed = "site-packages" in parts or "dist-packages" in parts
    is_pythons = name.startswith(("<frozen", _STANDARD_LIBRARY)) and not is_installed
    if is_pythons or name.startswith(_FRAMEWORK):
        return _File("", False)
    depth = 2 + package.count(".") if package and isinstance(package, str) else 1
    return _File("/".join(parts[-depth:]) + ":", not (is_installed or name.startswith("<")))


def is_users(frame: FrameType) -> bool:
    return (_files.get(frame.f_code.co_filename) or _file(frame)).is_users


def label(frame: FrameType, line: int) -> str:
    return f"{_file(frame).label}{line}"


def main_files() -> dict[str, str]:
    """The script's file, or the cells that have run, with what comes before a line's number."""
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    script = getattr(main.get("__loader__"), "path", None)  # `__file__` goes when the script ends
    names = [script] if script else list(filter(_CELL.search, linecache.cache))
    files = {name: _described(name, main.get("__package__")) for name in names}
    return {name: file.label for name, file in files.items() if file.is_users}


def here() -> CallSite:
    """The innermost line of the user's own code, or else of a library's."""
    frame: FrameType | None = sys._getframe(1)
    node = torch._C._current_autograd_node()
    node_name = node.name().rpartition("::")[2] if node else ""
    library_line = ""
    while frame:
        code = frame.f_code
        if code is _RUN_BACKWARD and node and (site := _forward_site(node)):
            return CallSite(site.line, site.module, node_name)
        file = _files.get(code.co_filename) or _file(frame)
        if file.is_users:
            return CallSite(f"{file.label}{frame.f_lineno}", _thread.module, node_name)
        if file.label and not library_line:
            library_line = f"{file.label}{frame.f_lineno}"
        frame = frame.f_back
    if node and (site := _forward_site(node)):  # autograd's thread for a device
        return CallSite(site.line, site.module, node_name)
    return CallSite(library_line, _thread.module, node_name)


def entry_line() -> str:
    """Where data enters. A library may read it in a thread, while the user's line waits for it."""
    main = threading.main_thread().ident or 0
    line = _users_line(sys._getframe(1)) or _users_line(sys._current_frames().get(main))
    return line or here().line or "?"


def _users_line(frame: FrameType | None) -> str:
    while frame and not _file(frame).is_users:
        frame = frame.f_back
    return label(frame, frame.f_lineno) if frame else ""


def _forward_site(node: Any) -> CallSite | None:
    nodes = _thread.nodes if _thread.nodes.sites else _main_nodes
    age = nodes.end - first_number(node)
    return nodes.sites[-age] if 0 < age <= len(nodes.sites) else None


def note_nodes() -> None:
    """Call it in each op: autograd numbers a node just before it runs the node's forward op."""
    nodes, end = _thread.nodes, _next_node()
    if end != nodes.end:
        nodes.sites.extend([_interned(*here())] * min(end - nodes.end, _NODES_KEPT))
        nodes.end = end


@patch("torch.nn:Module._call_impl", reason="A call site names its module.", scope=Scope.WATCHING)
def _in_module(call: Any, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    state = _thread
    outer, names = state.module, state.module_names
    if id(module) not in names:
        kind = type(module).__name__
        state.module_names = {
            id(child): f"{kind}.{name} ({type(child).__name__})" if name else kind
            for name, child in module.named_modules()
        }
    state.module = state.module_names.get(id(module), outer)
    try:
        return call(module, *args, **kwargs)
    finally:
        state.module, state.module_names = outer, names
