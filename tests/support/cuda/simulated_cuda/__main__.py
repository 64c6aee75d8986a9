"""python -m support.cuda.simulated_cuda [--no-kernels] (script | -m module) [arguments]

With --no-kernels the primitives go through the CPU, which saves compiling their kernels.
"""

import runpy
import sys
from pathlib import Path

from support.cuda import simulated_cuda

del sys.argv[0]
if no_kernels := sys.argv[0] == "--no-kernels":
    del sys.argv[0]
simulated_cuda.install(with_kernels=not no_kernels)
if sys.argv[0] == "-m":
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
