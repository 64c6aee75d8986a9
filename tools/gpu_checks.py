"""make test-gpu: builds samebits for this Python, then tests, sanitises and times it on a GPU.

It needs no network, reports every step whatever became of the others, and ends within 9 minutes.
"""

import argparse
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
SITE = ROOT / "build" / "gpu"
SECONDS, FOR_BENCHMARK = 8 * 60, 75
GRACE = 10
"""The seconds that a step gets to report what it has found, once its time is up."""
NEEDED = {
    name: name.replace("_", "-").replace(".", "-")
    for name in (
        *("scikit_build_core", "nanobind", "pytest"),
        *("numpy", "gmpy2", "typer", "rich", "cuda.bindings"),
    )
}
SANITIZERS = ("memcheck", "racecheck", "synccheck")
TESTS = "tests/end_to_end/device"
SELF_TEST = f"{TESTS}/test_golden.py::test_every_primitive_passes_its_self_test"
GOLDEN, GOLDEN_SHARDS = "test_golden_fingerprints", 8

PIP = [sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--target", SITE]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]


class Steps:
    """Runs commands, each in a process group of its own, and keeps their verdicts."""

    def __init__(self):
        self.verdicts, self._running, self._is_closed = {}, set(), False

    def passes(self, name, command, deadline, **environment):
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            verdict = self._run(command, deadline - start, environment, output)
            output.seek(0)
            seconds = time.monotonic() - start
            print(
                f"== {name}: {verdict} after {seconds:.0f} s\n{output.read()}\n", end="", flush=True
            )
        self.verdicts[name] = verdict
        return verdict == "passed"

    def _run(self, command, seconds, environment, output):
        if seconds <= 0 or self._is_closed:
            return "had no time to start"
        path = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | environment
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._running.add(process)
        try:
            status = process.wait(seconds)
            return f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            _signal(process, signal.SIGINT)  # on which pytest prints the failures so far
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE)
            return "ran out of time"
        finally:
            _signal(process, signal.SIGKILL)  # ranks and compilers outlive their parent
            self._running.discard(process)
            process.wait()

    def close(self):
        """The terminal's Ctrl-C does not reach another process group."""
        self._is_closed = True
        for process in list(self._running):
            _signal(process, signal.SIGKILL)


def _signal(process, number):
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def build(steps, wheels, deadline):
    missing = [package for module, package in NEEDED.items() if not is_installed(module)]
    missing += [x for x in ("cmake", "ninja") if not (shutil.which(x) or is_installed(x))]
    if missing:
        # The folder is preferred, and a network is tried briefly.
        sources = ["--no-index"], ["--retries", "0", "--timeout", "10"]
        name, command = f"install {', '.join(missing)}", [*PIP, "--find-links", wheels, *missing]
        if not any(steps.passes(name, [*command, *source], deadline) for source in sources):
            version = "{}.{}".format(*sys.version_info)
            sys.exit(
                f"This Python lacks {', '.join(missing)}. On a machine with a network, run\n"
                f"  pip download --only-binary :all: --python-version {version} -d {wheels} "
                f"{' '.join(missing)}\nand bring that folder here."
            )
    options = ["--no-index", "--no-build-isolation", "--no-deps"]
    command = [*PIP, *options, "-Cbuild-dir=build/gpu-native/{wheel_tag}", "."]
    path = os.pathsep.join([os.environ.get("PATH", ""), str(SITE / "bin")])
    if not steps.passes("build", command, deadline, PATH=path):
        sys.exit(1)


def tests():
    """Each has its own process, since a failed assertion on the device fails all that follows."""
    threads = {"OMP_NUM_THREADS": "2"}
    for path in sorted((ROOT / TESTS).glob("test_*.py")):
        yield path.name, [*PYTEST, f"{TESTS}/{path.name}", "-k", f"not {GOLDEN}"], threads
    for shard in range(GOLDEN_SHARDS):
        test = f"{TESTS}/test_golden.py::{GOLDEN}[{shard}]"
        yield f"golden fingerprints, part {shard + 1}", [*PYTEST, test], threads


def sanitizers():
    """Each primitive's self-test covers its kernels and tiers, and so is what they watch."""
    program = shutil.which("compute-sanitizer")
    if not program:
        print("== compute-sanitizer: skipped, since it is not on the PATH\n")
    for tool in SANITIZERS if program else ():
        options = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
        # Inside PyTorch's pool of memory, an access beyond a tensor would not be seen.
        uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        yield tool, [program, *options, *PYTEST, SELF_TEST], uncached


def check(steps, pool, wheels, for_benchmark):
    deadline = time.monotonic() + SECONDS
    has_gpu = "import torch; print(torch.__version__, torch.cuda.get_device_name())"
    if not steps.passes("find a GPU", [sys.executable, "-c", has_gpu], deadline):
        sys.exit(f"{sys.executable} has no PyTorch that finds a CUDA device. Set PYTHON to one.")
    build(steps, wheels, deadline)
    started = [
        pool.submit(steps.passes, name, command, deadline - FOR_BENCHMARK, **environment)
        for name, command, environment in (*tests(), *sanitizers())
    ]
    for step in started:
        step.result()
    steps.passes("benchmark", [sys.executable, "benchmarks/gpu.py", *for_benchmark], deadline)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", default="wheels", help="a folder with missing packages")
    options, for_benchmark = parser.parse_known_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("ended from outside"))
    workers = max(2, min(os.cpu_count() or 1, 12))
    with ThreadPoolExecutor(workers) as pool, contextlib.closing(Steps()) as steps:
        check(steps, pool, options.wheels, for_benchmark)
    failed = {name: verdict for name, verdict in steps.verdicts.items() if verdict != "passed"}
    print(f"== {len(steps.verdicts) - len(failed)} of {len(steps.verdicts)} steps passed")
    for name, verdict in failed.items():
        print(f"   {name}: {verdict}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
