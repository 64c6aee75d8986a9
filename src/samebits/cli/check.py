"""samebits check."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import typer
from rich.table import Column, Table
from rich.text import Text

from samebits.cli import reports
from samebits.cli.machines import AVX2_KERNELS, PLAINEST_KERNELS, plainest_libraries, with_threads
from samebits.cli.output import JsonFlag, console, fail, plain, print_json, say
from samebits.cli.reports import Report
from samebits.cli.script import ModuleFlag, Script, StockFlag, Words
from samebits.cli.trial import scratch, trial
from samebits.evidence.receipts.causes import emptiness
from samebits.evidence.receipts.receipt import Receipt

_FIRST = "first run"


class _Variant(NamedTuple):
    name: str
    variables: dict[str, str]
    python: str = ""


def _variants(first: Receipt, pythons: list[str]) -> Iterator[_Variant]:
    yield _Variant("again", {})
    for count in [n for n in (1, 2, 4) if str(n) != first.libraries.get("threads")][:2]:
        yield _Variant(f"{count} thread{'s' * (count > 1)}", with_threads(count))
    if first.libraries.get("vectors") == "AVX512":
        yield _Variant("avx2 instruction set", AVX2_KERNELS)
    yield _Variant("baseline instruction set", PLAINEST_KERNELS)
    yield _Variant("baseline NumPy and libm", plainest_libraries())
    for python in pythons:
        yield _Variant(python, {}, python)


def _same_input() -> Any:
    """Each run reads a file on standard input from its start. A pipe could feed only one run."""
    try:
        if not os.isatty(0):
            os.lseek(0, 0, os.SEEK_SET)
            return None
    except OSError:
        pass
    return subprocess.DEVNULL


def check(
    words: Words = None,
    stock: StockFlag = False,
    pythons: Annotated[
        list[str] | None,
        typer.Option(
            "--python", metavar="PATH", help="Also run it in this interpreter. May repeat."
        ),
    ] = None,
    is_module: ModuleFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a script again, and with other threads and kernels; show which runs agree."""
    script, mode = Script.named(words, is_module), "stock" if stock else "samebits"
    for python in pythons or ():
        if not shutil.which(python):
            fail(f"{plain(python)}: no such interpreter")
    rows: list[Report] = []
    failed = None
    with scratch() as folder:
        first = trial(script, mode, folder / _FIRST, _FIRST, output="quiet", stdin=_same_input())
        if first.status or not first.receipt:
            first.fail("nothing is checked: the script")
        if nothing := emptiness(first.receipt):
            fail(f"nothing is checked: {nothing.explanation}")
        for name, variables, python in _variants(first.receipt, pythons or []):
            path = folder / "next run"
            options = {"variables": variables, "python": python, "stdin": _same_input()}
            outcome = trial(script, mode, path, name, output="quiet", **options)
            report: Report | None = None
            if outcome.receipt:
                report = reports.compare(first.receipt, outcome.receipt, (_FIRST, name))
            path.unlink(missing_ok=True)
            if report is None or (outcome.status and report["difference"]["cause"] == "incomplete"):
                subject = f"the run '{name}'" if report else f"{name}, which needs samebits too,"
                failed = failed or (outcome, subject)
                report = {"agree": None, "difference": None, "status": outcome.status}
            rows.append({"name": name} | report)
    agree = all(row["agree"] for row in rows)
    print_json({"agree": agree, "mode": mode, "runs": rows}) if as_json else _show(rows)
    if failed:
        failed[0].fail(failed[1])
    raise typer.Exit(0 if agree else 1)


def _show(rows: list[Report]) -> None:
    headings = "run", "result", "first difference", "op", "cause"
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
    for row in rows:
        difference = row["difference"] or {}
        word = {True: "agrees", False: "differs", None: "failed"}[row["agree"]]
        cells = (Text(plain(difference.get(key) or "")) for key in ("at", "op", "cause"))
        table.add_row(
            Text(plain(row["name"])), Text(word, "green" if row["agree"] else "red"), *cells
        )
    console.print(table)
    compared = [row for row in rows if row["agree"] is not None]
    shown = []
    for row in compared:
        difference = row["difference"]
        if (
            difference
            and (place := [difference[key] for key in ("at", "op", "cause")]) not in shown
        ):
            shown.append(place)
            say()
            say(f"{row['name']}: {reports.headline(row)}", "bold red")
            reports.show_difference(row)
    if all(row["agree"] for row in rows):
        say()
        say(reports.headline(rows[0]), "bold green")
    for i, row in enumerate(compared):
        reports.show_remarks(row, row["runs"][:1] if i == 0 else [])
