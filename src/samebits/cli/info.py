"""samebits info."""

import json
from typing import Any

from rich.table import Table
from rich.text import Text

import samebits
from samebits.cli.output import JsonFlag, console, fail


def facts_or_fail() -> dict[str, Any]:
    try:
        facts = samebits.info()
    except RuntimeError as error:
        fail(error)
    return {key: value for key, value in facts.items() if key not in ("enabled", "on_unsupported")}


def _try_the_gpu() -> None:
    import torch

    from samebits.primitives import backend, cpu, cuda
    from samebits.primitives.cuda.sums.calls import trusts_residues

    if torch.cuda.is_available() and "cuda" in backend.DEVICE_TYPES:
        cpu.select()
        device = torch.device("cuda", torch.cuda.current_device())
        for primitive in cuda.PRIMITIVES:
            primitive.obstacle(device)
        if cuda.matmul.obstacle(device) is None:
            trusts_residues(device)


def info(as_json: JsonFlag = False) -> None:
    """Show the versions, the contract, and which kernels this machine uses."""
    facts_or_fail()  # before the self-tests, which need the CPU's kernels
    _try_the_gpu()
    facts = facts_or_fail()
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    table = Table(show_header=False, box=None)
    devices, carried = facts.pop("cuda"), facts.pop("through_cpu")
    for key, value in facts.items():
        shown = ", ".join(value) if isinstance(value, list) else str(value)
        table.add_row(key.replace("_", " "), shown)
    for device, places in devices.items():
        for place in dict.fromkeys(places.values()):
            names = ", ".join(name for name in places if places[name] == place)
            table.add_row(device, Text(f"{names}: {place}"))
    for kind in carried:
        table.add_row(kind, "every op goes through the CPU, with the same bits but slowly")
    if not (devices or carried):
        table.add_row("cuda", "no GPU")
    console.print(table)
