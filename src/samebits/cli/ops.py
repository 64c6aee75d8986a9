"""samebits ops."""

import json

from rich.table import Table

from samebits.cli.output import JsonFlag, console


def ops(as_json: JsonFlag = False) -> None:
    """List PyTorch's ops, each with its class: exact, formula, random, untouched or refused."""
    from samebits.dispatch.listing import listed_ops

    rows = listed_ops()
    if as_json:
        print(json.dumps([row._asdict() for row in rows], indent=2))
    elif console.is_terminal:
        table = Table("op", "class", "definition", box=None)
        for row in rows:
            table.add_row(row.label, row.kind, row.definition)
        console.print(table)
    else:  # one whole line for each op, for grep
        for row in rows:
            print(f"{row.label:48} {row.kind:10} {row.definition}".rstrip())
