"""Makes this machine compute as another would."""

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
    return {"OMP_NUM_THREADS": str(count), "MKL_NUM_THREADS": str(count), "MKL_DYNAMIC": "FALSE"}
