"""Puts a verdict on two receipts into JSON, and that JSON into words."""

from typing import Any

from samebits.cli.output import say
from samebits.cli.processes import describe
from samebits.evidence.receipts.causes import (
    differing_variables,
    differing_versions,
    judge,
    versions,
)
from samebits.evidence.receipts.receipt import MAIN, POOL, Receipt, Record

Report = dict[str, Any]

_EXEMPTIONS = {
    "stock": "used samebits.stock()",
    "allow": "used samebits.allow() for {op}",
    "warn": "switched to warn mode",
    "unsupported": "ran PyTorch's own kernel for {op} in warn mode",
    "disable": "called samebits.disable()",
}
_MODES = {
    "stock": "ran with --stock: plain PyTorch, without samebits",
    "warn": "ran in warn mode (--warn)",
}


def _run(name: str, receipt: Receipt) -> Report:
    exemptions = [
        {"kind": note.kind, "op": note.op or None, "at": note.at or None, "count": count}
        for note, count in receipt.notes.items()
        if note.kind in _EXEMPTIONS
    ]
    return {
        "name": name,
        "complete": receipt.is_complete,
        "status": receipt.status,
        "ops": receipt.count,
        "mode": receipt.header["mode"],
        "script": receipt.header["script"],
        "platform": receipt.header["platform"],
        "versions": versions(receipt),
        "exemptions": exemptions,
    }


def _op(record: Record | None) -> Report | None:
    if record is None:
        return None
    return {
        "op": record.details.get("name", record.op),
        "inputs": record.inputs.split(),
        "outputs": record.outputs.split(),
        "digest": record.digest,
        "at": record.details.get("at"),
        "module": record.details.get("module"),
        "backward": record.details.get("backward"),
    }


def compare(a: Receipt, b: Receipt, names: tuple[str, str]) -> Report:
    verdict, difference = judge(a, b), None
    if verdict.cause:
        ops = [_op(record) for record in verdict.records]
        difference = {
            "cause": verdict.cause.kind,
            "explanation": verdict.cause.explanation,
            "at": verdict.cause.at or None,
            "op": next((op["op"] for op in ops if op), None),
            "lane": verdict.lane or None,
            "index": verdict.index,
            "ops": ops,
        }
    return {
        "agree": difference is None,
        "difference": difference,
        "runs": [_run(names[0], a), _run(names[1], b)],
        "same_script": a.header["source"] == b.header["source"],
        "differing_versions": differing_versions(a, b),
        "differing_variables": [] if difference else differing_variables(a, b),
    }


def cause(report: Report) -> str | None:
    return report["difference"]["cause"] if report["difference"] else None


def _field(name: str, text: str) -> None:
    say(f"  {name:9}{text}")


def _show_op(op: Report, cause_at: str | None) -> None:
    _field(
        "op", op["op"] + (f", in the backward pass ({op['backward']})" if op["backward"] else "")
    )
    if op["at"] and op["at"] != cause_at:
        _field("at", op["at"])
    if op["module"]:
        _field("module", op["module"])
    for side in ("inputs", "outputs"):
        if op[side]:
            _field(side, ", ".join(op[side]))


def show_difference(report: Report) -> None:
    difference = report["difference"]
    _field("cause", difference["explanation"])
    if difference["lane"] not in (None, MAIN):
        lane = difference["lane"]
        _field("in", "another thread or process" if lane == POOL else lane)
    a, b = (op and op | {"digest": ""} for op in difference["ops"])
    if a and a == b:
        _show_op(a, difference["at"])
    elif a or b:
        for run, op in zip(report["runs"], (a, b), strict=True):
            say(f"{run['name']}:" if op else f"{run['name']}: has no op here")
            if op:
                _show_op(op, None)


def headline(report: Report) -> str:
    difference = report["difference"]
    if difference is None:
        count = min(run["ops"] for run in report["runs"])
        return f"The runs agree: {count:,} op{'s' * (count != 1)}, bit for bit."
    if difference["cause"] == "empty":
        return "Nothing is compared."
    if difference["cause"] == "incomplete":
        return "No difference so far, but a receipt is incomplete."
    place = f" at {difference['at']}" if difference["at"] else ""
    index = difference["index"]
    verb = "cannot be compared past the op" if cause(report) == "contract" else "differ first"
    return f"The runs {verb}{place}" + (f", after {index:,} equal ops." if index else ".")


def remarks_on(run: Report) -> list[str]:
    """How a run ended early, or stepped outside samebits."""
    remarks = [_MODES[run["mode"]]] if run["mode"] in _MODES else []
    if not run["complete"]:
        ending = describe(run["status"]) if run["status"] else "was killed, or is still running"
        remarks.append(f"is incomplete: the script {ending}")
    for use in run["exemptions"]:
        times = f", {use['count']:,} times" * (use["count"] > 1)
        place = f" at {use['at']}" if use["at"] else ""
        remarks.append(_EXEMPTIONS[use["kind"]].format(op=use["op"]) + place + times)
    return remarks


def show_remarks(report: Report, runs: list[Report]) -> None:
    """What a reader has to know before trusting the verdict."""
    for name, (a, b) in report["differing_versions"].items():
        say(f"Note: the {name} versions differ: {a} and {b}.", "yellow")
    if not report["same_script"]:
        say("Note: the two scripts are not the same text.", "yellow")
    for at in report["differing_variables"][:1]:
        name = report["runs"][1]["name"]
        say(f"Note: {name} leaves other NumPy values, which reach no op, at {at}.", "yellow")
    for run in runs:
        for remark in remarks_on(run):
            say(f"Note: {run['name']} {remark}.", "yellow")


def show(report: Report, runs: list[Report]) -> None:
    say(headline(report), "bold green" if report["agree"] else "bold red")
    if report["difference"]:
        show_difference(report)
    show_remarks(report, runs)
