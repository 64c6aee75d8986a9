"""Receipts that samebits 0.1.0 wrote, against the same script today."""

import contextlib
import functools
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from samebits.cli import app
from samebits.dispatch.patches import table
from samebits.dispatch.patches.numpy import audit
from samebits.dispatch.patches.numpy.rows import Loops
from samebits.evidence.receipts.causes import judge
from samebits.evidence.receipts.journal import Journal, VerifyingJournal
from samebits.evidence.receipts.receipt import Receipt, header_line, seal
from samebits.evidence.receipts.recorder import Recorder
from support.inputs.receipts import op, write

OLD = Path(__file__).parents[2] / "support" / "contract1"
CHANGED = {
    "draws": "random draws: a seed",
    "dropout_after_a_draw": "random draws: the earlier ones",
    "batches": "a DataLoader's batches",
    "initialiser": "random draws|initialisers",
    "resizing": "resizing bytes",
    "multi_dot": "chained and broadcast products",
    "broadcast": "chained and broadcast products",
    "grouped": "attention",
    "multi_head": "attention",
    "factorisations": "factorisations",
    "powers": "optimisers and schedules",
    "literal": "tensors made from Python's numbers",
    "recurrent": "recurrent layers",
    "product": "prod",
    "quotient": "a NumPy scalar over a tensor",
}


class Departed(BaseException):
    pass


class RaisingJournal(VerifyingJournal):
    def _stop(self):
        raise Departed


@pytest.fixture(autouse=True)
def _end_the_audit():
    yield
    audit.reset(is_on=False)


@pytest.fixture
def cause(tmp_path, on):
    """What `verify` finds, but in this process."""

    def verify(name, **changes):
        old, journal, status = Receipt(OLD / f"{name}.receipt").check(), tmp_path / "journal", 0
        facts = {key: text for key, text in old.header.items() if key != "state"}
        facts["contract"] = "2"
        journal.write_text(header_line(facts, "running"))
        function = runpy.run_path(str(OLD / "script.py"))[name]
        torch.seed()
        try:
            with Recorder(RaisingJournal(journal, old.path, tmp_path, is_root=True)).installed():
                function(**changes)
        except Departed:
            status = 1
        with (tmp_path / "new").open("wb") as out:
            seal(journal, out, facts, status)
        new = Receipt(tmp_path / "new").check()
        found, mirrored = judge(old, new).cause, judge(new, old).cause
        assert (found and found.kind) == (mirrored and mirrored.kind)
        return found

    return verify


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_family_is_named(cause, name):
    found = cause(name)
    assert found.kind == "contract", found
    assert re.match(f"contract 2 changed ({CHANGED[name]})", found.explanation)


def _through_numpy(first):
    torch.from_numpy(np.logaddexp(np.linspace(first, 2, 99, dtype=np.float32), 1)).neg()


def _as_a_number(first):
    torch.ones(2) * (np.array([2.0**60, first, -(2.0**60)]) @ np.ones(3)).item()


def _with_stocks_values(first):
    torch.from_numpy(np.exp2(np.array([first, 3.0]))[np.argsort([2, 1])]).sum()


@pytest.mark.parametrize(
    ("script", "first", "explanation"),
    [
        (_through_numpy, 1, "contract 2 changed NumPy"),
        (_as_a_number, 1, "contract 2 changed NumPy"),
        (_with_stocks_values, 2, "different data came in"),
    ],
)
def test_numpy_is_named_only_if_it_gave_other_values(on, tmp_path, script, first, explanation):
    def record(contract, journal, first):
        facts = dict(Receipt(OLD / "unchanged.receipt").header, contract=contract)
        del facts["state"]
        running.write_text(header_line(facts, "running"))
        with contextlib.suppress(Departed), Recorder(journal()).installed():
            script(first)
        with (tmp_path / contract).open("wb") as out:
            seal(running, out, facts, 0)
        return Receipt(tmp_path / contract).check()

    running, loops = tmp_path / "journal", [r for r in table.ROWS.values() if isinstance(r, Loops)]
    try:
        for row in loops:  # as under contract 1
            row.restore()
        old = record("1", lambda: Journal(running, is_root=True), 1)
        new_journal = functools.partial(RaisingJournal, running, old.path, tmp_path, is_root=True)
    finally:
        for row in loops:
            row.apply()
    assert judge(old, record("2", new_journal, first)).cause.explanation.startswith(explanation)


def test_what_did_not_change_agrees(cause):
    assert cause("unchanged") is None


def test_a_derivative_that_kept_its_bits_is_no_difference(cause):
    found = cause("clamp")
    assert found is None or "contract 2 changed derivatives" in found.explanation


@pytest.mark.parametrize(
    ("name", "change", "kind"),
    [
        ("unchanged", {"first": 1.5}, "data"),
        ("unchanged", {"rate": 0.2}, "data"),
        ("unchanged", {"seed": 1}, "seed"),
        ("draws", {"seed": 1}, "seed"),
    ],
)
def test_a_real_difference_is_not_excused(cause, name, change, kind):
    assert cause(name, **change).kind == kind


@pytest.mark.parametrize(
    ("old", "header", "new", "kind"),
    [
        (op(0, "aten::randn"), {"contract": "1"}, op(1, "aten::randn"), "contract"),
        (op(0, "aten::randn"), {}, op(1, "aten::randn"), "op"),
        (op(0, "aten::randn"), {"contract": "1", "mode": "stock"}, op(1, "aten::randn"), "mode"),
        (op(0, "aten::randn"), {"contract": "1"}, op(1, "aten::exp"), "versions"),
        (op(0, "aten::randn", draw="unseeded"), {"contract": "1"}, op(1, "aten::randn"), "seed"),
        (op(0, "aten::mm", backward="A"), {"contract": "1"}, op(1, backward="A"), "versions"),
        (op(0, "aten::ge", backward="A"), {"contract": "1"}, op(1, backward="B"), "contract"),
        (op(0, "aten::var_mean"), {"contract": "1"}, op(1, "aten::var"), "contract"),
        (op(0), {"contract": "3"}, op(1), "contract"),
    ],
)
def test_diff_names_the_contract_only_where_it_can_be_the_cause(tmp_path, old, header, new, kind):
    paths = write(tmp_path / "a", [old], **header), write(tmp_path / "b", [new])
    result = CliRunner().invoke(app, ["diff", "--json", *map(str, paths)])
    assert (result.exit_code, json.loads(result.output)["difference"]["cause"]) == (1, kind)


def test_diff_reads_the_old_receipts():
    def diff(a, b):
        return CliRunner().invoke(app, ["diff", *(str(OLD / f"{n}.receipt") for n in (a, b))])

    for name in CHANGED:
        assert diff(name, name).exit_code == 0
    result = diff("draws", "clamp")
    assert result.exit_code == 1 and "aten::randn" in result.output


def test_verify_says_what_changed_and_exits_with_2():
    command = [sys.executable, "-m", "samebits", "verify", "multi_dot.receipt", "script.py"]
    run = subprocess.run([*command, "multi_dot"], cwd=OLD, capture_output=True, text=True)
    assert run.returncode == 2, run.stdout + run.stderr
    assert "after 6 equal ops" in run.stdout and "contract 2 changed chained" in run.stdout
