"""Builds the kernels with ASan and UBSan in build/sanitize, and runs the layout tests on them.

Arguments go to pytest in place of those tests. It needs Linux, and GCC or Clang (set CXX).
"""

import importlib.util
import os
import platform
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "sanitize"
TESTS = [
    "-m",
    "",
    "tests/end_to_end/safety/test_native_layouts.py",
    "tests/end_to_end/safety/test_op_layouts.py",
    "tests/dispatch/core/test_fast_paths.py",
]
COMPILER = os.environ.get("CXX", "c++")
# Optimised or inlined, the instrumented kernels would take many minutes to compile.
FLAGS = """-O0 -Dalways_inline= -g1 -fsanitize=address,undefined,float-cast-overflow
    -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS -DSAMEBITS_SANITIZE"""
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # Python frees little at exit
    "UBSAN_OPTIONS": "print_stacktrace=1",
}


def build() -> None:
    import nanobind

    from samebits.primitives import cpu

    path = os.pathsep.join((sysconfig.get_path("scripts"), os.environ["PATH"]))
    settings = {
        "CMAKE_BUILD_TYPE": "Sanitize",
        "CMAKE_CXX_COMPILER": COMPILER,
        "CMAKE_CXX_FLAGS": " ".join(FLAGS.split()),
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    for command in (
        ["-S", ROOT, "-B", BUILD, "-G", "Ninja", *(f"-D{k}={v}" for k, v in settings.items())],
        ["--build", BUILD, "--target", *(f"_{name}" for name in cpu.runnable())],
    ):
        subprocess.run(["cmake", *command], check=True, env=os.environ | {"PATH": path})


def library(name: str) -> str:
    return subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()


def runtimes() -> str:
    """ASan has to come first in the process, and to find the C++ runtime to follow exceptions."""
    is_clang = "clang" in subprocess.check_output([COMPILER, "--version"], text=True)
    asan = f"libclang_rt.asan-{platform.machine()}.so" if is_clang else "libasan.so"
    return f"{library(asan)} {library('libstdc++.so')}"


def test(arguments: list[str]) -> int:
    """Runs pytest with the sanitized modules in the place of the installed ones."""
    import pytest

    for file in BUILD.glob("_*.so"):
        name = f"samebits.primitives.cpu.{file.name.partition('.')[0]}"
        assert name not in sys.modules
        spec = importlib.util.spec_from_file_location(name, file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    # A sanitizer writes its report to the descriptor, and ends the process.
    return pytest.main(["-q", "--capture=sys", *arguments])


if __name__ == "__main__":
    os.chdir(ROOT)
    if "SAMEBITS_SANITIZED" in os.environ:
        sys.exit(test(sys.argv[1:] or TESTS))
    build()
    environment = OPTIONS | dict(os.environ) | {"LD_PRELOAD": runtimes(), "SAMEBITS_SANITIZED": "1"}
    os.execve(sys.executable, [sys.executable, __file__, *sys.argv[1:]], environment)
