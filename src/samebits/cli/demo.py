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


def _devices() -> dict[str, str]:
    """Their names, and what the tables call them."""
    import torch

    has_gpu = torch.cuda.is_available() and not torch.version.hip
    return {"cpu": "CPU", "cuda": "GPU"} if has_gpu else {"cpu": ""}


def _show_complaints() -> bool:
    import torch

    from samebits.cli.complaints import COMPLAINTS

    table = Table("case", "stock PyTorch", "samebits", title="Five complaints", show_lines=True)
    all_right = True
    for complaint in COMPLAINTS:
        stock, ours = [], []
        for device, name in _devices().items():
            with console.status(str(complaint.__doc__)):
                torch.manual_seed(0)
                stock.append((name, *complaint(device)))
                torch.manual_seed(0)
                with samebits.enabled():
                    ours.append((name, *complaint(device)))
        table.add_row(complaint.__doc__, _cell(stock), _cell(ours))
        all_right &= all(is_right for *_, is_right in ours)
    console.print(table)
    return all_right


def _cell(findings: list[tuple[str, str, bool]]) -> Text:
    return Text("\n").join(
        _verdict(f"{name} {'right' if ok else 'wrong'}: {seen}".lstrip(), ok)
        for name, seen, ok in findings
    )


def _train_on_gpu() -> list[str]:
    from samebits.cli.demo_training import train

    stock = train("cuda")
    with samebits.enabled():
        return [stock, train("cuda")]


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
    table = Table("computed with", "stock PyTorch", "samebits", title=title)
    with console.status("Training"):
        runs = {name: _train(environment) for name, environment in machines.items()}
        if "cuda" in _devices():
            runs["GPU"] = _train_on_gpu()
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
