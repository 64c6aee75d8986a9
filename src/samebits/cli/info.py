"""samebits info."""

import json
from typing import Any

from rich.table import Table

import samebits
from samebits.cli.output import JsonFlag, console, fail


def facts_or_fail() -> dict[str, Any]:
    try:
        facts = samebits.info()
    except RuntimeError as error:
        fail(error)
    return {key: value for key, value in facts.items() if key not in ("enabled", "on_unsupported")}


def info(as_json: JsonFlag = False) -> None:
    """Show the versions, the contract, and which kernels this machine uses."""
    facts = facts_or_fail()
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    table = Table(show_header=False, box=None)
    for key, value in facts.items():
        shown = ", ".join(value) if isinstance(value, list) else str(value)
        table.add_row(key.replace("_", " "), shown)
    console.print(table)
