"""What the commands share in how they print."""

from typing import Annotated, NoReturn

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

console = Console(markup=False, highlight=False, emoji=False)


def fail(message: object) -> NoReturn:
    """Ends a command that could not do its job."""
    typer.echo(f"samebits: {message}", err=True)
    raise typer.Exit(2)
