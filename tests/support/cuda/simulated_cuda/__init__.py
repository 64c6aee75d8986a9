"""CUDA devices for a machine that has none, so that the code above the kernels runs.

Tensors, dispatch keys, autograd's device threads, autocast and generators are PyTorch's own. Memory
is the host's, samebits' kernels run there through `cuda_host`, and each of PyTorch's CUDA kernels
is played by its CPU kernel. So this shows which kernels are reached and when the host would wait,
but not what NVIDIA's hardware computes.

Nothing can undo `install`, so it needs its own process: `python -m support.cuda.simulated_cuda`.
"""

import ctypes
import hashlib
import os
import subprocess
import types
import uuid
from pathlib import Path

import torch

from samebits.primitives.cuda import runtime
from support.cuda import cuda_host
from support.cuda.simulated_cuda import kernels

SOURCE = Path(__file__).with_name("device.cpp")
BUILT = Path(__file__).parents[4] / "build" / "simulated_cuda"
DEVICES = 2

is_installed = has_kernels = False


def _library():
    digest = hashlib.sha256(SOURCE.read_bytes() + torch.__file__.encode()).hexdigest()[:16]
    library = BUILT / f"{torch.__version__}-{digest}.so"
    if not library.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        home, draft = Path(torch.__file__).parent, library.with_suffix(f".{uuid.uuid4().hex}")
        command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", SOURCE]
        command += ["-isystem", home / "include", "-L", home / "lib", "-lc10", "-ltorch_cpu"]
        subprocess.run([*command, "-o", draft], check=True)
        draft.replace(library)
    return ctypes.CDLL(library)


def _exchange_device(index):
    if index < 0:
        return -1
    before = torch.accelerator.current_device_index()
    torch.accelerator.set_device_index(index)
    return before


def _provide_python_layer():
    """What `torch.cuda` gets from the parts of PyTorch that this build lacks."""
    generators = tuple(
        torch.Generator(f"cuda:{i}").manual_seed(torch.initial_seed()) for i in range(DEVICES)
    )
    properties = types.SimpleNamespace(
        name="simulated GPU", major=9, minor=0, multi_processor_count=2, total_memory=2**34
    )
    vars(properties).update(memory_clock_rate=2619000, memory_bus_width=5120)  # an H100's
    vars(torch._C).update(
        _cuda_getDeviceCount=lambda: DEVICES,
        _cuda_getDevice=torch.accelerator.current_device_index,
        _cuda_setDevice=torch.accelerator.set_device_index,
        _cuda_isInBadFork=lambda: False,
        _cuda_synchronize=lambda: kernels.note_wait("synchronize"),
        _cuda_emptyCache=lambda: None,
        _cuda_getCurrentRawStream=lambda index: 0,
        _scatter=_scattered,
    )
    vars(torch.cuda).update(
        _cached_device_count=DEVICES,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=_exchange_device,
        _get_device_properties=lambda index: properties,
        default_generators=generators,
        current_stream=torch.accelerator.current_stream,
        set_stream=torch.accelerator.set_stream,
    )
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    torch.UntypedStorage.clone = _cloned
    torch._cudnn_rnn_flatten_weight = lambda *args: None  # only moves weights, and has no CPU twin


def _scattered(x, devices, sizes, dim, streams):
    return [part.cuda(i) for part, i in zip(x.chunk(len(devices), dim), devices, strict=False)]


def _cloned(storage):
    """The constructor of storages knows CUDA's allocator only if PyTorch was built with it."""
    source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return source.clone().untyped_storage()


def _no_driver():
    raise runtime.Unavailable("the simulation has no kernels")


def install(with_kernels=True):
    global is_installed, has_kernels
    library = _library()
    library.install_device(kernels.judge)
    for op, key in kernels.registrations():
        library.install_kernel(op.encode(), key.encode())
    torch.cuda._initialized = True
    _provide_python_layer()
    runtime.driver = cuda_host.driver if with_kernels else _no_driver
    is_installed, has_kernels = True, with_kernels
