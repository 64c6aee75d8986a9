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


def _has_cuda_extra() -> bool:
    return bool(importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings"))


def _devices(asked: str | None) -> list[str]:
    import torch

    if asked is None:
        return ["cpu", "cuda"] if torch.cuda.is_available() and _has_cuda_extra() else ["cpu"]
    try:
        device = torch.device(asked)
    except RuntimeError:
        fail(f"{asked!r} is not a device: name cpu, cuda, or one GPU such as cuda:1")
    if device.type not in ("cpu", "cuda"):
        fail(f"samebits does not compute on {device.type}: name cpu or cuda")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        fail(f"PyTorch finds no device {device}")
    if device.type == "cuda" and not _has_cuda_extra():
        fail('checking a GPU needs the extra: pip install "samebits[cuda]"')
    return [asked]


def _check(device: str) -> "Report":
    from samebits.evidence.golden.check import check

    with progress(f"Checking {device}") as show:
        count = itertools.count()
        return check(device=device, progress=lambda _: show(next(count)))


def _list(findings: "list[Finding]", heading: str, style: str) -> None:
    if findings:
        say(f"{len(findings):,} {heading}:", style)
    for finding in findings[:_MOST_SHOWN]:
        say(f"  {finding}")
    if len(findings) > _MOST_SHOWN:
        say(f"  and {len(findings) - _MOST_SHOWN:,} more, which --json lists")


def verify_machine(device: str | None, as_json: bool) -> NoReturn:
    facts = facts_or_fail()
    reports = {name: _check(name) for name in _devices(device)}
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
    raise typer.Exit(0 if agree else 1)
