"""Runs code in a Python of its own, which has one thread and has never been patched."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[2]


def run_python(code, *arguments, **environment):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", code, *arguments]
    environment = os.environ | {"PYTHONPATH": path} | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def run_alone(*functions, **environment):
    """Calls module-level functions of one file in turn, and gives what they printed."""
    code = (
        "import runpy, sys\nfound = runpy.run_path(sys.argv[1])\nfor f in sys.argv[2:]: found[f]()"
    )
    names = [function.__name__ for function in functions]
    run = run_python(code, functions[0].__code__.co_filename, *names, **environment)
    assert run.returncode == 0, run.stderr
    return run.stdout
