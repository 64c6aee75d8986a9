"""make test-gpu: builds samebits for this Python, then tests, sanitises and times it on a GPU.

It needs no network, and gives up after 8 minutes.
"""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SITE = ROOT / "build" / "gpu"
MINUTES = 8
NEEDED = {
    name: name.replace("_", "-").replace(".", "-")
    for name in (
        *("scikit_build_core", "nanobind", "pytest"),
        *("numpy", "gmpy2", "typer", "rich", "cuda.bindings"),
    )
}
SANITIZERS = ("memcheck", "racecheck", "synccheck")
SELF_TEST = "tests/end_to_end/device/test_golden.py::test_every_primitive_passes_its_self_test"

PIP = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--upgrade", "--target", SITE]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider"]


class Step:
    """A command that has been started. Its output is shown when it has ended."""

    def __init__(self, name, command, **environment):
        path = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | environment
        self.name, self._start = name, time.monotonic()
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=self._output, stderr=subprocess.STDOUT
        )

    def passed(self, deadline):
        try:
            status = self._process.wait(max(deadline - time.monotonic(), 0))
            verdict = f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            self._process.kill()
            verdict = "ran out of time"
        with self._output as output:
            output.seek(0)
            seconds = time.monotonic() - self._start
            print(f"== {self.name}: {verdict} after {seconds:.0f} s\n{output.read()}", flush=True)
        return verdict == "passed"


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def build(wheels, deadline):
    if missing := [package for module, package in NEEDED.items() if not is_installed(module)]:
        command = [*PIP, "--find-links", wheels, *missing]
        if not Step(f"install {', '.join(missing)}", command).passed(deadline):
            version = "{}.{}".format(*sys.version_info)
            sys.exit(
                f"This Python lacks {', '.join(missing)}. On a machine with a network, run\n"
                f"  pip download --only-binary :all: --python-version {version} -d {wheels} "
                f"{' '.join(missing)}\nand bring that folder here."
            )
    options = ["--no-build-isolation", "--no-deps", "-Cbuild-dir=build/gpu-native/{wheel_tag}"]
    if not Step("build", [*PIP, *options, "."]).passed(deadline):
        sys.exit(1)


def sanitizers():
    """Each primitive's self-test covers its kernels and tiers, and so is what they watch."""
    program = shutil.which("compute-sanitizer")
    if not program:
        print("== compute-sanitizer: skipped, since it is not on the PATH\n")
    for tool in SANITIZERS if program else ():
        options = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
        # Inside PyTorch's pool of memory, an access beyond a tensor would not be seen.
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        yield Step(tool, [program, *options, *PYTEST, SELF_TEST], **uncached)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", default="wheels", help="a folder with missing packages")
    options, for_benchmark = parser.parse_known_args()
    deadline = time.monotonic() + 60 * MINUTES
    has_gpu = "import torch; print(torch.__version__, torch.cuda.get_device_name())"
    if not Step("find a GPU", [sys.executable, "-c", has_gpu]).passed(deadline):
        sys.exit(f"{sys.executable} has no PyTorch that finds a CUDA device. Set PYTHON to one.")
    build(options.wheels, deadline)

    workers = min((os.cpu_count() or 1) // 2, 8) if is_installed("xdist") else 0
    tests = [*PYTEST, "tests/end_to_end/device", *(["-n", str(workers)] if workers > 1 else [])]
    steps = [Step("tests", tests, OMP_NUM_THREADS="2"), *sanitizers()]
    results = [step.passed(deadline - 75) for step in steps]  # the rest is the benchmark's
    benchmark = [sys.executable, "benchmarks/gpu.py", *for_benchmark]
    results.append(Step("benchmark", benchmark).passed(deadline))
    return not all(results)


sys.exit(main())
