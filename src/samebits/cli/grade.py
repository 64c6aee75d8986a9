"""samebits grade."""

import contextlib
import csv
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table
from rich.text import Text

from samebits.cli import processes
from samebits.cli.output import console, fail, plain, progress_bar, say
from samebits.cli.submission import Mark, mark

_HEADINGS = ("folder", *Mark._fields)
_LONGEST = 400  # characters of a reason or an output
_UNWRAPPED = 1 << 14  # columns, where no terminal sets a width
# A spreadsheet that expects semicolons begins a cell after each.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[=+\-@])')

Row = list[str]


def grade(
    folders: Annotated[
        list[str],
        typer.Argument(metavar="FOLDER...", help="One for each student.", show_default=False),
    ],
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest that one submission may run.")
    ] = 600,
    table: Annotated[
        str | None, typer.Option("--csv", metavar="FILE", help="Write the table to this file too.")
    ] = None,
    script: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The script or notebook in each folder.",
            show_default="solution.py or solution.ipynb",
        ),
    ] = None,
    receipt: Annotated[
        str, typer.Option(metavar="NAME", help="The receipt in each folder.")
    ] = "solution.receipt",
) -> None:
    """Verify each folder's script against its receipt. The scripts run with your rights."""
    if not timeout > 0:
        fail("--timeout takes a number of seconds above 0")
    rows: list[Row] = []
    marks: dict[str, Mark] = {}  # a folder that is named twice runs once
    with _csv_writer(table, folders) as write, processes.exiting_on_signals():
        try:
            with progress_bar("Grading", len(folders)) as show:
                for folder in folders:
                    key = os.path.realpath(folder)
                    if key not in marks:
                        marks[key] = mark(Path(folder), script, receipt, timeout)
                    rows.append([plain(folder), *map(_shortened, marks[key])])
                    write(rows[-1])
                    show(len(rows))
        finally:
            _show(rows, len(folders))
    raise typer.Exit(0 if all(found.verified == "yes" for found in marks.values()) else 1)


def _shortened(value: str) -> str:
    text = plain(value[: _LONGEST + 1])
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


@contextlib.contextmanager
def _csv_writer(name: str | None, folders: list[str]) -> Iterator[Callable[[Row], None]]:
    """Each row is written as soon as it is known, so an interrupted class loses none."""
    if name is None:
        yield lambda row: None
        return
    if Path(name).suffix.lower() in (".py", ".ipynb", ".receipt"):
        fail(plain(f"{name}: --csv would overwrite a submission; name the table first"))
    # Without a byte-order mark, Excel misreads accents.
    encoding = "utf-8" if all(map(str.isascii, folders)) else "utf-8-sig"

    def write(row: Row) -> None:
        csv.writer(file).writerow(_FORMULA.sub(r"\1'", cell) for cell in row)
        file.flush()

    try:
        with open(name, "w", encoding=encoding, newline="") as file:
            write(list(_HEADINGS))
            yield write
    except BrokenPipeError:  # that of standard output
        raise
    except OSError as error:
        fail(plain(f"{name}: cannot write the table: {error.strerror}"))


def _show(rows: list[Row], total: int) -> None:
    table = Table(*(Column(heading, overflow="fold") for heading in _HEADINGS), box=None)
    for folder, verified, *others in rows:
        word = Text(verified, "green" if verified == "yes" else "red")
        table.add_row(Text(folder), word, *map(Text, others))
    if console.is_terminal:
        console.print(table)
    else:  # one whole line for each folder, for grep
        for line in console.render_lines(
            table, console.options.update_width(_UNWRAPPED), pad=False
        ):
            say("".join(segment.text for segment in line).rstrip())
    count = sum(row[1] == "yes" for row in rows)
    left = f" Stopped with {total - len(rows)} not graded." if len(rows) < total else ""
    say(f"{count} of {total} verified.{left}", "bold green" if count == total else "bold red")
