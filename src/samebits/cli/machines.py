"""Makes this machine compute as another would."""

import importlib
import os
import platform

PLAINEST_KERNELS = {
    "SAMEBITS_KERNELS": "baseline",
    "ATEN_CPU_CAPABILITY": "default",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
    "MKL_CBWR": "COMPATIBLE",
}
"""Environment variables that keep samebits, PyTorch, oneDNN and MKL from their vector kernels."""

AVX2_KERNELS = {
    "SAMEBITS_KERNELS": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_CBWR": "AVX2",
}
"""The same, for a processor with AVX-512 to compute as one without."""


def with_threads(count: int) -> dict[str, str]:
    """MKL would hold PyTorch to the number of cores unless it is told not to."""
    counts = {f"{library}_NUM_THREADS": str(count) for library in ("OMP", "MKL", "OPENBLAS")}
    return counts | {"MKL_DYNAMIC": "FALSE"}


# Kernels that every processor on which PyTorch runs can execute. The second is for a machine that
# is already set to the first.
_OPENBLAS_CORES = {"x86": ("Nehalem", "Prescott"), "arm": ("ARMV8", "CORTEXA53")}
_ARCHITECTURES = {"x86_64": "x86", "amd64": "x86", "aarch64": "arm", "arm64": "arm"}
# glibc ignores the names that it does not know. Before 2.33 they ended in _Usable.
_GLIBC_FEATURES = ",".join(
    f"-{name}{end}" for name in ("AVX2", "FMA", "FMA4", "AVX512F") for end in ("", "_Usable")
)


def plainest_libraries() -> dict[str, str]:
    """Environment variables that keep NumPy, OpenBLAS and glibc's libm from their newer kernels."""
    variables = {
        "NPY_DISABLE_CPU_FEATURES": _added("NPY_DISABLE_CPU_FEATURES", " ", *_numpy_features()),
        "NPY_ENABLE_CPU_FEATURES": "",  # NumPy does not load if both have a value
    }
    architecture = _ARCHITECTURES.get(platform.machine().lower())
    if architecture:
        first, second = _OPENBLAS_CORES[architecture]
        is_preset = os.environ.get("OPENBLAS_CORETYPE", "").lower() == first.lower()
        variables["OPENBLAS_CORETYPE"] = second if is_preset else first
    if architecture == "x86":
        tunable = f"glibc.cpu.hwcaps={_GLIBC_FEATURES}"
        variables["GLIBC_TUNABLES"] = _added("GLIBC_TUNABLES", ":", tunable)
    return variables


def _added(variable: str, separator: str, *values: str) -> str:
    return separator.join(filter(None, [os.environ.get(variable), *values]))


def _numpy_features() -> list[str]:
    """The optional ones in use. Their names vary by version, and NumPy rejects any other."""
    import numpy as np

    core = "core" if np.__version__.startswith("1.") else "_core"
    module = importlib.import_module(f"numpy.{core}._multiarray_umath")
    return [name for name in module.__cpu_dispatch__ if module.__cpu_features__.get(name)]
