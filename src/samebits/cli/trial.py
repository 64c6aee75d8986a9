"""Runs a script for check, verify or ops, which need its receipt only for a moment."""

import collections
import contextlib
import dataclasses
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

import typer

from samebits.cli import processes
from samebits.cli.output import errors, fail, plain, progress
from samebits.cli.script import Script, environment
from samebits.evidence.receipts.receipt import LINE_LIMIT, Receipt, ReceiptError, header_line, seal
from samebits.evidence.receipts.session import Session

_POLL_SECONDS = 0.1
_LINES_KEPT = 30


@dataclasses.dataclass
class Outcome:
    receipt: Receipt | None  # None if the interpreter could not even start to record
    status: int
    has_departed: bool
    has_timed_out: bool
    output: list[str]  # the last lines of a quiet run
    errors: list[str]  # and those of its standard error

    def fail(self, subject: str) -> NoReturn:
        for line in (*self.output, *self.errors):
            typer.echo(plain(line), err=True)
        fail(plain(f"{subject} {processes.describe(self.status)}"))


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder for the receipts, inside which a bad file ends the command with one line."""
    try:
        with tempfile.TemporaryDirectory(prefix="samebits-") as folder:
            yield Path(folder)
    except (ReceiptError, OSError) as error:
        fail(plain(error))


def read(path: Path) -> Receipt:
    with progress(f"Reading {path.name}") as show:
        return Receipt(path).check(show)


def trial(
    script: Script,
    mode: str,
    path: Path,
    label: str,
    *,
    output: str,
    variables: dict[str, str] | None = None,
    python: str = "",
    expected: Path | None = None,
    stdin: Any = None,
    timeout: float = math.inf,
) -> Outcome:
    """`output` says where the script's goes: "shown", "stderr", or "quiet" but for its end."""
    departed, facts = path.with_suffix(".departed"), script.facts(mode)
    if python:  # it has its own samebits, which writes the header
        options = ["--record", str(path), *["--stock"] * (mode == "stock")]
        command, settings = [python, "-m", "samebits", "run", *options, *script.words], os.environ
        journal = path
    else:
        journal = path.with_suffix(".running")
        journal.write_bytes(header_line(facts, "running").encode())
        verified = (str(expected.absolute()), str(departed)) if expected else ("", "")
        session = Session(mode, str(journal), os.getpid(), *verified)
        command, settings = script.command(), environment(session)  # type: ignore[assignment]

    streams: dict[str, Any] = {"stdout": 2} if output == "stderr" else {}
    # Under a progress line, the output has to pass through Rich, which prints it above the line.
    if output == "quiet" or (errors.is_terminal and (output == "stderr" or sys.stdout.isatty())):
        stderr = subprocess.PIPE if output == "quiet" else subprocess.STDOUT
        streams = {"stdout": subprocess.PIPE, "stderr": stderr}
        variables = {"PYTHONUNBUFFERED": "1", **(variables or {})}
    settings = {**settings, **(variables or {})}  # type: ignore[assignment]
    streams |= {"stdin": stdin, "cwd": script.folder}
    kept = [collections.deque[str](maxlen=_LINES_KEPT) for _ in range(2)]
    deadline = time.monotonic() + timeout
    with progress(label) as show:
        process = processes.start(command, settings, start_new_session=True, **streams)  # type: ignore[arg-type]
        with processes.ending(process):
            readers = [
                threading.Thread(target=_relay, args=(stream, lines, output), daemon=True)
                for stream, lines in zip((process.stdout, process.stderr), kept, strict=True)
            ]
            for reader in readers:
                reader.start()
            for count in _op_counts(journal):
                if count:
                    show(count)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                has_ended = process.returncode is not None or departed.exists()
                if has_ended or time.monotonic() > deadline:
                    break
        for reader in readers:
            reader.join(1)
    status = process.returncode or int(departed.exists() or not has_ended)
    if not python:
        with path.open("wb") as out:
            seal(journal, out, facts, status)
        journal.unlink()
    receipt = read(path) if path.exists() else None
    return Outcome(receipt, status, departed.exists(), not has_ended, *map(list, kept))


def _relay(stream: IO[bytes] | None, kept: collections.deque[str], output: str) -> None:
    if stream is None:
        return
    with stream:
        while raw := stream.readline(LINE_LIMIT):
            line = raw.decode(errors="replace").rstrip("\r\n")
            kept.append(line) if output == "quiet" else errors.out(line.rpartition("\r")[2])


def _op_counts(journal: Path) -> Iterator[int]:
    count, position = 0, 0
    while True:
        if errors.is_terminal:
            with contextlib.suppress(FileNotFoundError), journal.open("rb") as file:
                file.seek(position)
                count += file.read(1 << 24).count(b"}]\n")
                position = file.tell()
        yield count
