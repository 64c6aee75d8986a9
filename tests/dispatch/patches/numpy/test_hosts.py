"""One result, whichever kernels NumPy, OpenBLAS and the C library choose."""

import json
import platform
import subprocess
import sys

import pytest
import torch

import samebits
from samebits.cli.machines import plainest_libraries, with_threads
from samebits.evidence.golden import check
from support.processes.alone import run_alone

CASES = "^(numpy|math)/"
VARIABLES_MATTER = (sys.platform, platform.machine()) == ("linux", "x86_64")


def _check_and_show_stock():
    report = check.check(check.select(CASES))
    assert report.matches > 150 and not report.failures and not report.skips, report
    print(_stock_prints())


def _stock_prints():
    names = "numpy/exp", "numpy/matmul", "numpy/multiply/complex"
    with samebits.stock():
        return [check.measure(name, torch.device("cpu")) for name in names]


def test_the_golden_fingerprints_hold_with_the_plainest_kernels_and_more_threads(on, capsys):
    _check_and_show_stock()
    elsewhere = run_alone(_check_and_show_stock, **plainest_libraries(), **with_threads(3))
    assert elsewhere != capsys.readouterr().out or not VARIABLES_MATTER


SCRIPT = """import numpy as np, torch
x = np.random.default_rng(0).random((300, 120), np.float32)
torch.from_numpy(np.exp(x) @ np.log(x + 1).T).sum()
torch.from_numpy(np.argsort(x.round(1))).sum()
torch.from_numpy(np.linalg.svd(x[:, :40].astype(float))[1]).sum()
"""


@pytest.mark.hosts
@pytest.mark.skipif(not VARIABLES_MATTER, reason="knows OpenBLAS on x86")
def test_check_finds_the_first_value_from_outside_the_contract(tmp_path):
    (tmp_path / "work.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "samebits", "check", "--json", "work.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    rows = {row["name"]: row for row in json.loads(run.stdout)["runs"]}
    assert run.returncode == 1 and rows["again"]["agree"]
    assert rows["baseline NumPy and libm"]["difference"]["at"] == "work.py:5"
