"""What the commands share in how they print."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(text: object) -> str:
    """Text from a receipt or a path, on one line and without anything that a terminal obeys."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def say(text: str = "", style: str | None = None) -> None:
    """Prints a line whole, so that a path in it can be searched for and clicked."""
    console.print(plain(text), style=style, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def fail(message: object) -> NoReturn:
    """Ends a command that could not do its job."""
    typer.echo(f"samebits: {message}", err=True)
    raise typer.Exit(2)


@contextlib.contextmanager
def progress(work: str) -> Iterator[Callable[[int], None]]:
    """Shows on a terminal how many ops the work has come through."""
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=errors, transient=True, disable=not errors.is_terminal
    ) as shown:
        task = shown.add_task(plain(work))
        yield lambda count: shown.update(task, description=f"{plain(work)}: {count:,} ops")
