"""Shows that the tests fail when an error bound is shrunk or a rounding test accepts everything.

It copies the project to build/mutants with every mutant of table.py written in behind a switch, and
builds that once, for one instruction set. The tests must pass with the switch off.
"""

import argparse
import builtins
import ctypes
import importlib
import itertools
import math
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
import pytest
from _pytest.runner import runtestprotocol
from mutant import mutated
from table import MUTANTS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
COPY = ROOT / "build" / "mutants"
KERNELS = "src/samebits/primitives/cpu"
LADDER = (2, 4, 16, 2**8, 2**16, math.inf)


def write_copy(extras):
    """Rewrites only the files that changed, so that the build does the least."""
    paths = [ROOT / "CMakeLists.txt", ROOT / "pyproject.toml"]
    paths += [path for name in ("csrc", "src", "tests") for path in (ROOT / name).rglob("*")]
    files = {
        path.relative_to(ROOT).as_posix(): path.read_bytes()
        for path in paths
        if path.is_file() and path.suffix not in (".pyc", ".so")
    }
    for file in {mutant.file for mutant in MUTANTS}:
        here = [mutant for mutant in MUTANTS if mutant.file == file]
        files[file] = mutated(files[file].decode(), here).encode()
    files |= {name: path.read_bytes() for name, path in extras.items()}
    for stale in [path for name in ("csrc", "src", "tests") for path in (COPY / name).rglob("*")]:
        if stale.is_file() and stale.relative_to(COPY).as_posix() not in files:
            stale.unlink()
    for name, content in files.items():
        if not (path := COPY / name).exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def build():
    """Gives the instruction set. The copy borrows the baseline module, to probe the processor."""
    from samebits.primitives import cpu

    name = cpu.instruction_set_of(cpu.requested())
    baseline = importlib.import_module(f"{cpu.__name__}._baseline").__file__
    write_copy(
        {"csrc/mutation.h": HERE / "mutation.h", f"{KERNELS}/{Path(baseline).name}": Path(baseline)}
    )
    settings = {
        "CMAKE_BUILD_TYPE": "Mutants",
        "CMAKE_CXX_FLAGS": "-O1 -w",
        "Python_EXECUTABLE": sys.executable,
        "SAMEBITS_ISAS": name,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    path = os.pathsep.join((sysconfig.get_path("scripts"), os.environ["PATH"]))
    for command in (
        ["-S", ".", "-B", "native", "-G", "Ninja", *(f"-D{k}={v}" for k, v in settings.items())],
        ["--build", "native", "--parallel", "2"],
    ):
        subprocess.run(["cmake", *command], check=True, cwd=COPY, env=os.environ | {"PATH": path})
    for module in (COPY / "native").glob(f"_{name}.*"):
        shutil.copy(module, COPY / KERNELS)
    return name


class Trials:
    """A pytest plugin that runs each mutant's tests in one process, which keeps their oracles."""

    def __init__(self, mutants, instruction_set):
        self.mutants, self.instruction_set = mutants, instruction_set
        # Loaded globally, it shares the switch with the libraries that tests compile.
        (module,) = (COPY / KERNELS).glob(f"_{instruction_set}.*")
        library = ctypes.CDLL(module, ctypes.RTLD_GLOBAL | os.RTLD_LAZY)
        self.chosen = ctypes.c_longlong.in_dll(library, "mutation_chosen")
        self.factor = ctypes.c_double.in_dll(library, "mutation_factor")
        builtins.mutation_scaled = lambda n, x: x * self.factor.value if self.is_on(n) else x
        builtins.mutation_choice = lambda n, x, y: y if self.is_on(n) else x

    def is_on(self, number):
        return self.chosen.value == number

    def tests_of(self, mutant, items):
        found = []
        for start in mutant.tests:
            prefix = start.replace("*", self.instruction_set)
            matching = [item for item in items if item.nodeid.startswith(prefix)]
            if not matching:
                pytest.exit(f"{mutant}: no test starts with {start}", 1)
            found += matching
        return found

    def first_failure(self, items):
        """Gives its report, and moves that test to the front."""
        for item in items:
            for report in runtestprotocol(item, log=False):
                if report.failed:
                    items.insert(0, items.pop(items.index(item)))
                    return report
        return None

    def judge(self, mutant, items):
        """The mildest form in which it was caught, in words, or None."""
        self.chosen.value, verdict = mutant.number, None
        milder = [by for by in reversed(LADDER) if by < mutant.by and not mutant.replacement]
        for by in [mutant.by, *milder]:
            self.factor.value = by if mutant.grows else 1 / by
            if not (report := self.first_failure(items)):
                break
            change = f"as {mutant.replacement}" if mutant.replacement else f"by a factor of {by}"
            verdict = f"caught {change}, in {report.nodeid.partition('::')[2]}"
        self.chosen.value = -1
        return verdict

    def pytest_runtestloop(self, session):
        import samebits
        from samebits.primitives.cpu import INSTRUCTION_SETS

        assert Path(samebits.__file__).is_relative_to(COPY), "the copy is not the one imported"
        others = set(INSTRUCTION_SETS) - {self.instruction_set}
        items = [item for item in session.items if others.isdisjoint(re.split(r"\W", item.name))]
        tests = [self.tests_of(mutant, items) for mutant in self.mutants]
        if report := self.first_failure(list(dict.fromkeys(itertools.chain(*tests)))):
            pytest.exit(f"{report.nodeid} fails with no mutant:\n{report.longreprtext}", 1)
        survivors = 0
        for mutant, its_tests in zip(self.mutants, tests, strict=True):
            verdict = self.judge(mutant, its_tests)
            survivors += verdict is None
            print(f"{mutant}\n    {verdict or 'SURVIVED'}", flush=True)
        print(f"{len(self.mutants) - survivors} of {len(self.mutants)} mutants were caught.")
        session.testsfailed = survivors
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only mutants whose file or text has one of these")
    parser.add_argument("--built", help=argparse.SUPPRESS)
    options = parser.parse_args()
    mutants = [m for m in MUTANTS if not options.words or any(w in str(m) for w in options.words)]
    if not mutants:
        parser.error("no mutant has any of these words")
    if not options.built:
        try:
            name = build()
        except LookupError as error:
            sys.exit(f"{error}. Bring tools/mutants/table.py up to date.")
        os.execv(sys.executable, [sys.executable, HERE, *options.words, "--built", name])

    # An editable install would find the project before the path does.
    sys.meta_path[:] = [f for f in sys.meta_path if "ScikitBuild" not in type(f).__name__]
    sys.path.insert(0, str(COPY / "src"))
    os.chdir(COPY)
    files = sorted({test.partition("::")[0] for mutant in mutants for test in mutant.tests})
    settings = ["-qq", "--tb=line", "-m", "", "-p", "no:cacheprovider"]
    return pytest.main([*settings, *files], plugins=[Trials(mutants, options.built)])


if __name__ == "__main__":
    sys.exit(main())
