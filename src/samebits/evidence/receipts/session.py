"""Sets up a process that runs under one of the commands, once it has imported PyTorch."""

import atexit
import dataclasses
import json
import os
from pathlib import Path

from samebits.evidence.receipts.receipt import Receipt, ReceiptError

VARIABLE = "SAMEBITS_RUN"


@dataclasses.dataclass(frozen=True)
class Session:
    """What the command asks of the script's process, and of all that it starts."""

    mode: str  # samebits, warn, stock, or dry: warn mode, and only notes are recorded
    journal: str = ""  # the running receipt, if there is one
    launcher: int = 0  # the process whose child is the script
    expected: str = ""  # the receipt to verify
    departed: str = ""  # the file to make at a departure from it

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps({k: v for k, v in dataclasses.asdict(self).items() if v})}


def start(request: str) -> None:
    """`request` is the value that the variable had when the process began."""
    from samebits.dispatch import switch
    from samebits.dispatch.core import refusal

    session = Session(**json.loads(request))
    refusal.dry_run = session.mode == "dry"
    if session.mode != "stock":
        switch.hold(None, "raise" if session.mode == "samebits" else "warn")
    if session.journal and _is_running(Path(session.journal)):
        _record(session)


def _is_running(journal: Path) -> bool:
    """A process that outlives the command finds the receipt finished, or gone."""
    try:
        return Receipt(journal).header["state"] == "running"
    except ReceiptError:
        return False


def _record(session: Session) -> None:
    from samebits.dispatch import shutdown
    from samebits.evidence.receipts.journal import Journal, VerifyingJournal
    from samebits.evidence.receipts.recorder import Recorder

    path, is_root = Path(session.journal), os.getppid() == session.launcher
    journal = (
        VerifyingJournal(path, Path(session.expected), Path(session.departed), is_root=is_root)
        if session.expected
        else Journal(path, is_root=is_root)
    )
    recorder = Recorder(journal, hashing=session.mode != "dry", marks_stock=session.mode != "stock")
    shutdown.last_steps.enter_context(recorder.installed())
    atexit.register(recorder.write_arrays)
