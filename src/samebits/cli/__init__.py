"""The commands. Each imports PyTorch only when it runs, so that help comes at once."""

import typer

from samebits.cli import demo, info, ops

app = typer.Typer(
    help="Unmodified PyTorch gives the exact result, rounded once: the same bits everywhere.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(info.info)
app.command()(ops.ops)


def main() -> None:
    app(prog_name="samebits")
