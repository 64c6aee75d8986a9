"""What the commands share in how they print."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NoReturn

import typer
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, Task, TextColumn, TimeElapsedColumn

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


class _Bar(BarColumn):
    def render(self, task: Task) -> RenderableType:  # type: ignore[override]
        return super().render(task) if task.total else ""


_progress = Progress(
    SpinnerColumn(),
    TextColumn("{task.description}", markup=False),
    _Bar(),
    TimeElapsedColumn(),
    console=errors,
    transient=True,
)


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
def _task(work: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A line of progress on a terminal, below those of any work that it is a part of."""
    is_first = not _progress.task_ids
    task = _progress.add_task(plain(work), total=total)
    try:
        with _progress if is_first and errors.is_terminal else contextlib.nullcontext():
            yield functools.partial(_progress.update, task)
    finally:
        _progress.remove_task(task)


@contextlib.contextmanager
def progress(work: str) -> Iterator[Callable[[int], None]]:
    """Shows how many ops the work has come through."""
    with _task(work) as update:
        yield lambda count: update(description=f"{plain(work)}: {count:,} ops")


@contextlib.contextmanager
def progress_bar(work: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows how many of so many parts are done."""
    with _task(f"{work}: 0 of {total}", total) as update:
        yield lambda done: update(completed=done, description=f"{work}: {done} of {total}")
