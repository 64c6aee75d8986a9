"""samebits demo."""

import os
import subprocess
import sys

import typer
from rich.table import Table
from rich.text import Text

import samebits
from samebits.cli.info import facts_or_fail
from samebits.cli.machines import PLAINEST_KERNELS, with_threads
from samebits.cli.output import console, fail


def _verdict(text: str, is_right: bool) -> Text:
    return Text(text, style="green" if is_right else "red")


def _show_complaints() -> bool:
    import torch

    from samebits.cli.complaints import COMPLAINTS

    table = Table("case", "stock PyTorch", "samebits", title="Five complaints", show_lines=True)
    all_right = True
    for complaint in COMPLAINTS:
        with console.status(str(complaint.__doc__)):
            torch.manual_seed(0)
            stock = complaint()
            torch.manual_seed(0)
            with samebits.enabled():
                ours = complaint()
        cells = (
            _verdict(f"{'right' if ok else 'wrong'}: {seen}", ok) for seen, ok in (stock, ours)
        )
        table.add_row(complaint.__doc__, *cells)
        all_right &= ours[1]
    console.print(table)
    return all_right


def _train(environment: dict[str, str]) -> list[str]:
    command = [sys.executable, "-m", "samebits.cli.demo_training"]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if run.returncode:
        fail(f"the training run failed:\n{run.stderr}")
    return run.stdout.split()


def _show_training(kernels: str) -> bool:
    machines = {
        f"{kernels}, 2 threads": with_threads(2),
        "baseline, 1 thread": PLAINEST_KERNELS | with_threads(1),
    }
    title = "Fingerprints of one network after 100 training steps"
    table = Table("instruction set", "stock PyTorch", "samebits", title=title)
    with console.status("Training"):
        runs = {name: _train(environment) for name, environment in machines.items()}
    for name, fingerprints in runs.items():
        table.add_row(name, *(fingerprint[:16] for fingerprint in fingerprints))
    agree = [len(set(column)) == 1 for column in zip(*runs.values(), strict=True)]
    table.add_section()
    table.add_row("", *(_verdict("agree" if same else "differ", same) for same in agree))
    console.print(table)
    return agree[1]


def demo() -> None:
    """Show five complaints about PyTorch and a training run, stock beside samebits."""
    kernels = facts_or_fail()["kernels"]
    if not all([_show_complaints(), _show_training(kernels)]):
        raise typer.Exit(1)
