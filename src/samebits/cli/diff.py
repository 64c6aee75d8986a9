"""samebits diff."""

from pathlib import Path
from typing import Annotated

import typer

from samebits.cli import reports
from samebits.cli.output import JsonFlag, fail, plain, print_json, progress
from samebits.cli.trial import read
from samebits.evidence.receipts.receipt import ReceiptError

# Typer's own check of a path would answer in a box of several lines.
ReceiptName = Annotated[str, typer.Argument(help="A receipt.", show_default=False)]


def diff(a: ReceiptName, b: ReceiptName, as_json: JsonFlag = False) -> None:
    """Show the first op at which two receipts part, and why."""
    try:
        receipts = read(Path(a)), read(Path(b))
        with progress("Comparing"):
            report = reports.compare(*receipts, names=(a, b))
    except ReceiptError as error:
        fail(plain(error))
    print_json(report) if as_json else reports.show(report, report["runs"])
    if reports.cause(report) == "empty":
        raise typer.Exit(2)
    raise typer.Exit(0 if report["agree"] else 1)
