"""Runs what needs a CUDA device on the simulated one, in processes of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = sorted(path.name for path in (ROOT / "tests/end_to_end/device").glob("test_*.py"))
QUICK = ["test_tables.py", "test_dispatch.py", "test_routes.py", "test_training.py"]
EXPECTED_SKIPS = {"NCCL needs a real GPU, and a PyTorch that was built with it"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulated device needs Linux")


def simulate(*command):
    return python("-m", "support.cuda.simulated_cuda", *command)


def python(*arguments):
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    run = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[-4000:]
    return run.stdout


def passed(files, *options):
    output = simulate(
        *options,
        "-m",
        "pytest",
        "-q",
        "-rs",
        *(f"tests/end_to_end/device/{name}" for name in files),
    )
    assert set(re.findall(r"^SKIPPED \[\d+\] \S+ (.*)", output, re.M)) <= EXPECTED_SKIPS
    return int(re.search(r"(\d+) passed", output)[1])


def test_the_routes():
    assert passed(QUICK, "--no-kernels") > 100


@pytest.mark.cuda_host
@pytest.mark.parametrize("name", FILES)
def test_with_the_kernels(name):
    assert passed([name])


@pytest.mark.cuda_host
def test_operators_against_the_cpu():
    output = simulate("--no-kernels", "tools/conformance", "--device=cuda", "--samples", "2")
    assert re.search(r"float32: \d{3} ok", output)


@pytest.mark.cuda_host
def test_the_benchmark():
    assert "ResNet-18 step" in simulate("benchmarks/gpu.py", "--toy")
