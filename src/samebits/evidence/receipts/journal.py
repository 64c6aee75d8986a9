"""Appends one process's records to the running receipt that all processes of a run share."""

import collections
import contextlib
import functools
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import torch

from samebits.dispatch.patches.numpy import audit
from samebits.dispatch.tracing.boundaries import is_starting_up
from samebits.dispatch.tracing.call_sites import entry_line
from samebits.evidence.receipts.comparison import Cursor, Side, is_same_build, pool_keys
from samebits.evidence.receipts.receipt import (
    DEPARTURE,
    LINE_LIMIT,
    MAIN,
    POOL,
    Receipt,
    ReceiptError,
    Record,
    object_line,
    pool_key,
)


def _is_rank() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _open_to_append(path: Path) -> int:
    if sys.platform == "win32":
        # O_APPEND seeks and then writes there, and another process could come between the two.
        import _winapi
        import msvcrt

        append_only, shared_in_every_way = 0x4, 0x7
        handle = _winapi.CreateFile(
            str(path), append_only, shared_in_every_way, 0, _winapi.OPEN_EXISTING, 0, 0
        )
        return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_NOINHERIT)
    return os.open(path, os.O_WRONLY | os.O_APPEND)


class Journal:
    """Each line is one write, so lines never mix and a killed process loses none."""

    def __init__(self, path: Path, *, is_root: bool) -> None:
        self.path = path
        self._file = _open_to_append(path)
        self._root = os.getpid() if is_root else None
        self._has_inherited_rank = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        self._has_inherited_rank = _is_rank()

    @property
    def is_root(self) -> bool:
        """Whether this is the script's own process."""
        return os.getpid() == self._root

    def has_ops(self) -> bool:
        """From any process of the run."""
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as lines:
            return any(line.startswith(b"[") for line in lines)
        return False

    def _append(self, line: str) -> None:
        rest = line.encode()
        while rest:  # only a full disk cuts a write short, and it then fails the next
            rest = rest[os.write(self._file, rest) :]

    def _lane(self) -> str | None:
        """Ops have an order that repeats only in the main thread of the script and of each rank."""
        is_root = self.is_root
        if not is_root and (torch.utils.data.get_worker_info() or is_starting_up()):
            return None
        thread = threading.current_thread()
        # A thread that Python did not start is autograd's, and the main thread waits for it.
        if thread is not threading.main_thread() and not thread.name.startswith("Dummy-"):
            return POOL
        if is_root:
            return MAIN
        if _is_rank() and not self._has_inherited_rank:
            return f"rank {torch.distributed.get_rank()}"
        return POOL

    def write(self, record: Record) -> None:
        if lane := self._lane():
            self._write(lane, record)

    def _write(self, lane: str, record: Record) -> None:
        line = record.line(lane)
        self._append(line if len(line) <= LINE_LIMIT else record._replace(details={}).line(lane))

    def note(self, kind: str, **fields: str) -> None:
        self._append(object_line(note=kind, **fields))

    def data_enters(self) -> None:
        """A tensor is being made from Python's numbers."""

    def trail(self, digest: str, records: list[Record]) -> None:
        line = object_line(note="batch", digest=digest, ops=records)
        if len(line) <= LINE_LIMIT:
            self._append(line)


def _running_functions() -> set[str]:
    """PyTorch's and ours, as "module.function". They tell what an op is a step of."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    names = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in frames)
    return {name for name in names if name.startswith(("torch.", "samebits."))}


class _Expected:
    """A lane's coming ops. Those of one statement may come in any order."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._statement: Iterator[Side] = iter(())
        self._overtaken: list[str] = []

    @property
    def is_reordered(self) -> bool:
        return bool(self._overtaken)

    def take(self, key: str) -> bool:
        if key in self._overtaken:
            self._overtaken.remove(key)
            return True
        if not self._overtaken:
            if key == self._cursor.key:
                self._cursor.advance()
                return True
            self._statement = self._cursor.statement()
        with contextlib.suppress(ReceiptError):  # for the verdict to report, and not the script
            for side in self._statement:
                if side.record.key == key:
                    return True
                self._overtaken.append(side.record.key)
        return False


class VerifyingJournal(Journal):
    """Ends the process at the first op that a receipt lacks, and leaves a file to say so."""

    def __init__(self, path: Path, expected: Path, departed: Path, *, is_root: bool) -> None:
        super().__init__(path, is_root=is_root)
        self._expected, self._departed = expected, departed
        self._lanes: dict[str, _Expected] = {}
        self._pool = None
        self._makers: dict[str, set[str]] = collections.defaultdict(set)  # by the line of entry
        audit.reset(is_on=Receipt(expected).header["contract"] == "1")

    def data_enters(self) -> None:
        self._makers[entry_line()] |= _running_functions()

    def _forked(self) -> None:
        super()._forked()
        self._lanes = {}

    def _write(self, lane: str, record: Record) -> None:
        is_expected = self._is_in_pool(record) if lane == POOL else self._is_next(lane, record)
        super()._write(lane, record)
        if not is_expected:
            audited = {audit.__name__} if audit.has_differed() else set()
            self.note(DEPARTURE, op=" ".join(_running_functions() | audited))
            for line in record.details.get("data", ()):
                self.note(DEPARTURE, op=" ".join(self._makers[line] | audited), at=line)
            self._stop()

    def _is_next(self, lane: str, record: Record) -> bool:
        if lane not in self._lanes:
            done = sum(1 for _ in Receipt(self.path).ops(lane))  # by an earlier process of the rank
            self._lanes[lane] = _Expected(Cursor(Receipt(self._expected), lane, done))
        coming = self._lanes[lane]
        return coming.take(record.key) and not (coming.is_reordered and self._is_same_build)

    @functools.cached_property
    def _is_same_build(self) -> bool:
        return is_same_build(Receipt(self._expected).check(), Receipt(self.path).check())

    def _is_in_pool(self, record: Record) -> bool:
        if self._pool is None:
            keys = pool_keys(Receipt(self._expected).check())
            keys.sort()
            self._pool = keys
        key = pool_key(record.key)
        return self._pool.searchsorted(key) != self._pool.searchsorted(key, "right")

    def _stop(self) -> NoReturn:
        """An exception could be caught, and the script would carry on."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._departed.touch()
        os._exit(1)
