import json
import os
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

import samebits
from samebits.cli import app


def test_demo_shows_five_cases_right_and_one_fingerprint():
    command = [sys.executable, "-m", "samebits", "demo"]
    run = subprocess.run(
        command, env=os.environ | {"COLUMNS": "200"}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Warning" not in run.stderr
    ours = [line.split("│")[-2].strip() for line in run.stdout.splitlines() if "│" in line]
    assert sum("right: " in cell for cell in ours) == 5 * (1 + torch.cuda.is_available())
    assert ours[-3] == ours[-2] and ours[-1] == "agree"


def test_info_names_the_kernels():
    kernels = samebits.info()["kernels"]
    assert kernels in CliRunner().invoke(app, ["info"]).output
    assert json.loads(CliRunner().invoke(app, ["info", "--json"]).output)["kernels"] == kernels


@pytest.mark.parametrize("command", ["info", "demo"])
def test_unknown_kernels_get_one_line(command):
    result = CliRunner().invoke(app, [command], env={"SAMEBITS_KERNELS": "[red]\x1b"})
    assert result.exit_code == 2
    assert result.output.startswith("samebits: SAMEBITS_KERNELS='[red]\\x1b' is unknown")
    assert result.output.count("\n") == 1


def test_ops_lists_each_class():
    lines = CliRunner().invoke(app, ["ops"]).output.splitlines()
    classes = {tuple(line.split()[:2]) for line in lines}
    assert classes >= {
        ("mm", "exact"),
        ("linear", "exact"),
        ("_softmax", "formula"),
        ("randperm", "random"),
        ("view", "untouched"),
        ("quantize_per_tensor", "refused"),
    }
    assert len(json.loads(CliRunner().invoke(app, ["ops", "--json"]).output)) == len(lines)
