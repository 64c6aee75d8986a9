"""samebits verify without a receipt: this machine against the golden fingerprints."""

import importlib.util
import itertools
from typing import TYPE_CHECKING, NoReturn

import typer

from samebits.cli.info import facts_or_fail
from samebits.cli.output import fail, print_json, progress, say

if TYPE_CHECKING:
    from samebits.evidence.golden.check import Finding, Report

_MOST_SHOWN = 20


def _gpu_obstacle() -> str | None:
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")):
        return 'checking a GPU needs the extra: pip install "samebits[cuda]"'
    return None


def _devices(asked: str | None, carried: list[str]) -> list[str]:
    """`carried` are the types of device that go through the CPU."""
    import torch

    if asked is None:
        if "cuda" in carried or not torch.cuda.is_available():
            return ["cpu", *carried]
        if obstacle := _gpu_obstacle():
            typer.echo(f"samebits: the GPU is left out: {obstacle}", err=True)
        return ["cpu", *carried] if obstacle else ["cpu", "cuda", *carried]
    try:
        device = torch.device(asked)
    except RuntimeError:
        fail(f"{asked!r} is not a device: name one such as cpu, mps, cuda or cuda:1")
    if device.type not in ("cpu", "cuda", *carried) or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        fail(f"PyTorch finds no device {device}")
    if device.type == "cuda" and "cuda" not in carried and (obstacle := _gpu_obstacle()):
        fail(obstacle)
    return [asked]


def _check(device: str) -> "Report":
    from samebits.evidence.golden.check import check

    with progress(f"Checking {device}") as show:
        count = itertools.count()
        try:
            return check(device=device, progress=lambda _: show(next(count)))
        except (OSError, RuntimeError, ValueError) as error:  # a case's own are findings
            fail(f"nothing is verified: {error}")


def _list(findings: "list[Finding]", heading: str, style: str) -> None:
    if findings:
        say(f"{len(findings):,} {heading}:", style)
    for finding in findings[:_MOST_SHOWN]:
        say(f"  {finding}")
    if len(findings) > _MOST_SHOWN:
        say(f"  and {len(findings) - _MOST_SHOWN:,} more, which --json lists")


def _list_detours(gpus: dict[str, dict[str, str]]) -> None:
    """A match says nothing about a kernel that did not run."""
    for gpu, places in gpus.items():
        for place in dict.fromkeys(places.values()):
            if place.startswith("through the CPU"):
                names = ", ".join(name for name in places if places[name] == place)
                say(f"{gpu}: {names} went {place}", "yellow")


def verify_machine(device: str | None, as_json: bool) -> NoReturn:
    carried = facts_or_fail()["through_cpu"]
    from samebits.primitives.cpu import modes

    # The cases' inputs come from Python's arithmetic, which follows a mode that a library has set.
    names = _devices(device, carried)
    reports = modes.call_in_default(lambda: {name: _check(name) for name in names})
    facts = facts_or_fail()  # which now tell what ran on a GPU
    agree = not any(report.failures for report in reports.values())
    if as_json:
        devices = {
            name: {
                "matches": report.matches,
                "failures": [finding._asdict() for finding in report.failures],
                "skips": [finding._asdict() for finding in report.skips],
            }
            for name, report in reports.items()
        }
        print_json({"agree": agree, "machine": facts, "devices": devices})
    else:
        say("PyTorch {torch} on {platform}, {kernels} kernels".format_map(facts))
        for name, report in reports.items():
            matches = f"{name}: {report.matches:,} fingerprints match contract {facts['contract']}."
            say(matches, None if report.failures else "green")
            _list(report.skips, "skipped", "yellow")
            _list(report.failures, "failed", "red")
        _list_detours(facts["cuda"])
    raise typer.Exit(0 if agree else 1)
