"""A driver that compiles the CUDA kernels with the host's compiler and runs them here.

If CHECK_PTX is set, each module that it loads must also pass `ptx.check`.
"""

import ctypes
import functools
import importlib
import itertools
import os
import subprocess
import uuid
from pathlib import Path

from samebits.primitives import cpu
from samebits.primitives.cuda import headers, runtime

HERE = Path(__file__).parent
BUILT = HERE.parents[3] / "build" / "cuda_host"


def build(source, *flags):
    """A shared library, which is kept for as long as its source and headers stay the same."""
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-math-errno", *flags]
    if "avx2" in cpu.runnable():
        flags.append("-mfma")  # estimates then round as they do on a GPU
    library = BUILT / f"{headers.digest(source, flags, (HERE / 'model.h').read_text())}.so"
    if not library.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        draft = library.with_suffix(f".{uuid.uuid4().hex}")
        command = [os.environ.get("CXX", "c++"), *flags, "-shared", "-fPIC", "-o", draft]
        command += ["-I", headers.FOLDER, "-include", HERE / "model.h", "-x", "c++", "-"]
        compiled = subprocess.run(command, input=source, text=True, capture_output=True)
        assert compiled.returncode == 0, compiled.stderr
        draft.replace(library)
    return library


class HostDriver:
    def __init__(self):
        source = (HERE / "scheduler.cpp").read_text()
        self._launch = ctypes.PyDLL(build(source, "-U_FORTIFY_SOURCE"), ctypes.RTLD_GLOBAL).launch
        word = ctypes.c_int64
        self._launch.argtypes = [ctypes.c_void_p, word, word, ctypes.c_char_p, word, word]
        self._launch.restype = ctypes.c_char_p
        self._turns = itertools.count()
        self.sources = set()
        """Of the modules that have been loaded."""
        self.launches = []
        """The names of the kernels that have run."""

    def properties(self, device):
        return runtime.Properties(processors=2, capability=(9, 0))

    def kernel(self, source, name, device):
        if os.environ.get("CHECK_PTX") and source not in self.sources:
            importlib.import_module(f"{__name__}.ptx").check(source)
        self.sources.add(source)
        # A misaligned access, which the host would forgive, is fatal on a GPU.
        library = ctypes.CDLL(build(source, "-fsanitize=alignment", "-fno-sanitize-recover"))
        address = ctypes.addressof(ctypes.c_char.in_dll(library, name))

        def launch(blocks, threads, parameters):
            self.launches.append(name)
            backwards = next(self._turns).bit_count() % 2  # has no period to fall in step with
            if cause := self._launch(
                address, blocks, threads, parameters, len(parameters), backwards
            ):
                raise RuntimeError(f"{name}: {cause.decode()}")

        return launch


@functools.cache
def driver():
    return HostDriver()
