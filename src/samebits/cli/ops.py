"""samebits ops."""

from typing import Any

import typer
from rich.table import Table

from samebits.cli.output import JsonFlag, console, print_json, say
from samebits.cli.script import ModuleFlag, Script, Words
from samebits.cli.trial import scratch, trial


def ops(words: Words = None, is_module: ModuleFlag = False, as_json: JsonFlag = False) -> None:
    """List the ops that a script would have refused; or without one, every op and its class."""
    if words or is_module:
        _list_refused(Script.named(words, is_module), as_json)
    else:
        _list_all(as_json)


def _list_refused(script: Script, as_json: bool) -> None:
    with scratch() as folder:
        output = "stderr" if as_json else "shown"
        outcome = trial(script, "dry", folder / "dry run", f"Running {script.name}", output=output)
    assert outcome.receipt
    refused: dict[str, dict[str, Any]] = {}
    for (kind, op, at), count in outcome.receipt.notes.items():
        if kind == "unsupported":
            refused.setdefault(op, {"op": op, "count": 0, "at": at or None})["count"] += count
    if as_json:
        print_json({"complete": not outcome.status, "refused": list(refused.values())})
    elif refused:
        width = max(map(len, refused))
        say(f"{'refused op':{max(width, 10)}}  {'count':>7}  first at", "bold")
        for op, row in refused.items():
            say(f"{op:{max(width, 10)}}  {row['count']:>7}  {row['at'] or ''}")
    elif not outcome.status:
        say("No op would be refused.", "green")
    if outcome.status:
        outcome.fail("the list is incomplete: the script")
    raise typer.Exit(1 if refused else 0)


def _list_all(as_json: bool) -> None:
    from samebits.dispatch.listing import listed_ops

    rows = listed_ops()
    if as_json:
        print_json([row._asdict() for row in rows])
    elif console.is_terminal:
        table = Table("op", "class", "definition", box=None)
        for row in rows:
            table.add_row(row.label, row.kind, row.definition)
        console.print(table)
    else:  # one whole line for each op, for grep
        for row in rows:
            print(f"{row.label:48} {row.kind:10} {row.definition}".rstrip())
