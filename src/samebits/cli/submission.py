"""Verifies one student's folder. Whatever is wrong with it is a reason, and never an error."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from samebits.cli import processes, reports
from samebits.cli.script import Script
from samebits.cli.trial import Outcome, read, trial
from samebits.evidence.receipts.causes import WHY_ARRAYS_DIFFER, emptiness
from samebits.evidence.receipts.receipt import Receipt, ReceiptError
from samebits.integrations.notebooks.reading import NotebookError, is_notebook

# `plt.show()` would wait for its window to be closed.
_UNATTENDED = {"MPLBACKEND": "agg", "PYTHONIOENCODING": "utf-8"}
_EDITED = "the script was edited: it has changed since its receipt was recorded"


class Mark(NamedTuple):
    verified: str  # yes or no
    reason: str
    line: str = ""  # the first that differs, or the one that failed
    ops: str = ""  # how many agree, if all do
    output: str = ""  # the last line that a verified run printed here


class _Rejection(Exception):
    """The submission need not be run."""


def mark(folder: Path, script_name: str | None, receipt_name: str, timeout: float) -> Mark:
    try:
        if not folder.is_dir():
            raise _Rejection("not a folder" if folder.exists() else "no such folder")
        expected = _receipt(folder / receipt_name)
        script = _script(folder, script_name, expected)
        with tempfile.TemporaryDirectory(prefix="samebits-") as scratch:
            with processes.ending_orphans():
                outcome = trial(
                    script,
                    "warn" if expected.header["mode"] == "warn" else "samebits",
                    Path(scratch, "this run"),
                    f"Verifying {folder}",
                    output="quiet",
                    variables=_UNATTENDED,
                    expected=expected.path,
                    stdin=subprocess.DEVNULL,
                    timeout=timeout,
                )
            return _judged(script, expected, outcome, timeout)
    except (_Rejection, ReceiptError, OSError) as error:
        return Mark("no", str(error).removeprefix(str(folder / "_")[:-1]))


def _receipt(path: Path) -> Receipt:
    receipt = read(path)
    if receipt.header["mode"] == "stock":
        raise _Rejection("the receipt was recorded with --stock: plain PyTorch, without samebits")
    if not receipt.is_complete:
        ending = processes.describe(receipt.status) if receipt.status else "was killed"
        raise _Rejection(f"the receipt is incomplete: as it was recorded, the script {ending}")
    if nothing := emptiness(receipt):
        raise _Rejection(f"the receipt shows nothing: {nothing.explanation}")
    return receipt


def _script(folder: Path, name: str | None, receipt: Receipt) -> Script:
    """Of a script and a notebook side by side, the kind that was recorded."""
    names = [name] if name else ["solution.py", "solution.ipynb"]
    found = [name for name in names if (folder / name).is_file()]
    if not found:
        raise _Rejection(f"the script is missing: no {' or '.join(names)}")
    script = Script(found[-is_notebook(receipt.header["script"])], [], False, folder)
    try:
        script.source_digest  # noqa: B018  # read before the run, which could change it
    except NotebookError as error:
        raise _Rejection(f"{script.name}: {error}") from None
    return script


def _judged(script: Script, expected: Receipt, outcome: Outcome, timeout: float) -> Mark:
    assert outcome.receipt
    report = reports.compare(expected, outcome.receipt, ("the receipt", "this run"))
    difference = report["difference"]
    reasons, line = [], (difference or {}).get("at") or ""
    if outcome.has_timed_out:
        reasons.append(f"timed out: still running at the timeout of {timeout:g} s")
    elif outcome.status and not outcome.has_departed:
        said = _last(outcome.errors)
        reasons.append(f"crashed: the script {processes.describe(outcome.status)}")
        reasons[-1] += f": {said}" * bool(said)
        line = line or _failed_line(script, outcome.errors)
    elif difference:
        reasons.append(f"the run differs from the receipt: {difference['explanation']}")
    elif report["differing_variables"]:
        line = report["differing_variables"][0]
        reasons.append(f"the run's NumPy values differ from the receipt: {WHY_ARRAYS_DIFFER}")
    if not report["same_script"]:
        reasons.append(_EDITED)
    if reasons:
        return Mark("no", "; ".join(reasons), line)
    # This run's own exemptions count too: the receipt's are only what the student's file says.
    remarks = dict.fromkeys(remark for run in report["runs"] for remark in reports.remarks_on(run))
    reason = "; but it ".join(["the same bits as its receipt", *remarks])
    return Mark("yes", reason, "", str(expected.count), _last(outcome.output))


def _last(lines: list[str]) -> str:
    """As a terminal would leave it, after a progress bar has drawn over its line."""
    return next((line.rpartition("\r")[2].strip() for line in reversed(lines) if line.strip()), "")


def _failed_line(script: Script, errors: list[str]) -> str:
    """The script's innermost line in a traceback."""
    name = Path(script.name).name
    frame = rf'File "(?:.*[/\\])?{re.escape(name)}(, cell \d+)?", line (\d+)'
    for cell, number in re.findall(frame, "\n".join(errors))[-1:]:
        return f"{name}{cell}, line {number}" if cell else f"{name}:{number}"
    return ""
