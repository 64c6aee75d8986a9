"""The examples as users run them, on this machine and on the others that it can imitate."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import samebits
from samebits.cli.machines import PLAINEST_KERNELS, with_threads

EXAMPLES = Path(__file__).parents[2] / "examples"
MACHINES = [
    PLAINEST_KERNELS | with_threads(2),
    *(
        {"SAMEBITS_KERNELS": name} | with_threads(threads)
        for name, threads in zip(
            samebits.info()["available_kernels"][::-1], (1, 3, 2), strict=False
        )
    ),
]


def run_everywhere(script, *arguments):
    outputs = []
    for machine in MACHINES:
        command = [sys.executable, EXAMPLES / script, *arguments]
        run = subprocess.run(command, env=os.environ | machine, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        outputs.append(run.stdout.splitlines())
    assert len({lines[-1] for lines in outputs}) == 1
    return outputs[0]


def test_digits_reach_stock_accuracy_with_one_fingerprint():
    stock, ours = (float(line.split()[-1]) for line in run_everywhere("train_digits.py")[:2])
    assert ours > max(0.95, stock - 0.015)


@pytest.mark.pretrained
def test_language_model_has_one_answer():
    lines = run_everywhere("language_model.py")
    assert lines[0].endswith("Rome")
    assert sum(": 0 of " in line for line in lines) == 3


@pytest.mark.models
def test_each_request_samples_the_text_of_its_seed():
    lines = run_everywhere("seeded_requests.py", "--tokens", "6")
    assert lines[0].partition(": ")[2] != lines[6].partition(": ")[2]  # one prompt, two seeds
    assert sum(": 0 of 8 texts differ" in line for line in lines) == 2


@pytest.mark.models
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_trainer_has_the_samplers_log_probabilities(dtype):
    without, given, _ = run_everywhere("log_probabilities.py", "--dtype", dtype)
    assert ": 0 of 32" in given and ": 0 of 32" not in without


@pytest.mark.models
def test_trl_has_the_samplers_log_probabilities_once_it_has_positions(monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    command = [sys.executable, EXAMPLES / "grpo.py"]
    given, without = (
        subprocess.run([*command, *more], capture_output=True, text=True)
        for more in ([], ["--no-positions"])
    )
    assert given.stdout.count(": 0 of 16 differ") == 2, given.stdout + given.stderr
    assert without.stdout.count(" of 16 differ") == 2 and without.returncode == 1
