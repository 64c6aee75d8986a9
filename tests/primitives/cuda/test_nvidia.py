"""Our calls of NVIDIA's real bindings, as a stand-in for the driver receives them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cuda.bindings", reason="the extra samebits[cuda] is not installed")

PROGRAM = """
import struct, torch
from types import SimpleNamespace as Facts
from samebits.primitives.cuda import runtime

torch.cuda.get_device_properties = lambda i: Facts(multi_processor_count=132, major=9, minor=0)
torch.cuda.current_stream = lambda i: Facts(cuda_stream=2**40 * i)
torch.cuda.empty_cache = lambda: print("empty_cache", flush=True)
module = runtime.Module('''#include "cuda/thread.h"
struct Job { int64_t a, b; };
SB_KERNEL(one, Job, job) {}''')
launches = ("one", 0, 3), ("one", 1, 4), ("one", 0, 1), ("two", 0, 2), ("one", 0, 5), ("one", 0, 6)
for name, index, blocks in launches:
    try:
        module.launch(name, torch.device("cuda", index), blocks, 64, struct.pack("qq", 0, -9))
    except RuntimeError as error:
        print(type(error).__name__, flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is a Linux library")
def test_kernels_start_in_the_device_s_context_on_the_current_stream(tmp_path):
    source, library = Path(__file__).with_name("libcuda.c"), tmp_path / "libcuda.so.1"
    flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, text=True)
    assert output.splitlines() == [
        "load ELF in 100",
        "launch 8 in 100 on 0: 3 1 1, 64 1 1, 0, 0 -9, 0",
        "load ELF in 101",
        f"launch 8 in 101 on {2**40}: 4 1 1, 64 1 1, 0, 0 -9, 0",
        "empty_cache",
        "OutOfMemoryError",
        "Unavailable",
        "launch 8 in 100 on 0: 5 1 1, 64 1 1, 0, 0 -9, 0",
        "empty_cache",
        "launch 8 in 100 on 0: 6 1 1, 64 1 1, 0, 0 -9, 0",
    ]
