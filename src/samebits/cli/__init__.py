"""The commands. Each imports PyTorch only when it runs, so that help comes at once."""

import io
import sys

import typer

from samebits.cli import check, demo, diff, grade, info, ops, run, verify

app = typer.Typer(
    help="Unmodified PyTorch gives the exact result, rounded once: the same bits everywhere.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(info.info)
app.command()(diff.diff)
app.command()(grade.grade)
for command in (run.run, check.check, verify.verify, ops.ops):
    # All that follows the script is the script's.
    app.command(context_settings={"allow_interspersed_args": False})(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a path may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="samebits")
