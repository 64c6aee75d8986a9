"""samebits run."""

import contextlib
import gzip
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from samebits.cli import processes
from samebits.cli.output import fail, plain
from samebits.cli.script import ModuleFlag, Script, StockFlag, Words, environment
from samebits.evidence.receipts.receipt import Receipt, ReceiptError, header_line, seal
from samebits.evidence.receipts.session import Session


def run(
    words: Words = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a receipt; compressed if FILE.gz.")
    ] = None,
    stock: StockFlag = False,
    warn: Annotated[
        bool, typer.Option("--warn", help="Run PyTorch's kernel for a refused op, and warn.")
    ] = False,
    is_module: ModuleFlag = False,
) -> None:
    """Run a script or notebook with samebits on, also in the processes that it starts."""
    script = Script.named(words, is_module)
    mode = "stock" if stock else "warn" if warn else "samebits"
    if record:
        try:
            status = _record(script, mode, record)
        except OSError as error:
            fail(plain(f"{record}: cannot write the receipt: {error.strerror}"))
    elif os.name == "posix":
        os.execve(sys.executable, script.command(), environment(Session(mode)))
    else:
        status = processes.stand_in_for(
            processes.start(script.command(), environment(Session(mode)))
        )
    processes.exit_as(status)


def _is_worth_keeping(path: Path) -> bool:
    try:
        return Receipt(path).is_complete
    except ReceiptError:  # it may be a newer version's
        return path.exists() and path.stat().st_size > 0


def _record(script: Script, mode: str, named: Path) -> int:
    """The run is written beside an earlier receipt, whose place it takes only if it is complete."""
    target = Path(os.path.realpath(named))
    if target.exists() and not target.is_file():
        fail(plain(f"{named}: cannot write the receipt: not a regular file"))
    is_code = target.suffix.lower() in (".py", ".ipynb") or target == Path(script.name).resolve()
    if target.exists() and is_code:
        fail(plain(f"{named}: --record would overwrite this script; name the receipt first"))
    spare = target.with_name(f"{target.name}.incomplete")
    journal, facts = spare if _is_worth_keeping(target) else target, script.facts(mode)
    with _claimed(journal, named) as file:
        file.write(header_line(facts, "running").encode())
        if sys.platform == "win32":  # it holds no lock, and an open file could not be replaced
            file.close()
        session = Session(mode, str(journal), os.getpid())
        process = processes.start(script.command(), environment(session), close_fds=False)
        status = processes.stand_in_for(process)
        with _replacing(journal if status else target, target.suffix == ".gz") as out:
            seal(journal, out, facts, status)
        if not status and journal != target:
            journal.unlink()
    if status:
        kept = f"; {named} is kept as it was" if journal != target else ""
        place = f"{named}.incomplete" if journal != target else named
        message = f"the script {processes.describe(status)}, so {place} is marked incomplete{kept}"
        typer.echo(f"samebits: {plain(message)}", err=True)
    return status


@contextlib.contextmanager
def _claimed(journal: Path, named: Path) -> Iterator[IO[bytes]]:
    with journal.open("ab", buffering=0) as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                fail(plain(f"{named}: another run is writing this receipt"))
            except OSError:  # a file system without locks
                pass
        file.truncate(0)
        yield file


@contextlib.contextmanager
def _replacing(path: Path, compressed: bool) -> Iterator[Any]:
    """The file is replaced whole or not at all."""
    with tempfile.TemporaryDirectory(prefix=".samebits-", dir=path.parent) as folder:
        new = Path(folder, "receipt")
        with new.open("wb") as file:
            if compressed:
                with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
                    yield packed
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        new.replace(path)
