"""Loads and launches kernels with NVIDIA's driver, in PyTorch's context and on its streams."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import torch
from cuda.bindings import driver as cu

from samebits.primitives.cuda import compiler
from samebits.primitives.cuda.runtime import Launcher, Properties, Unavailable


def _checked(status: Any, value: Any = None) -> Any:
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(
            "CUDA out of memory, for the code or the stacks of a samebits kernel. "
            "torch.cuda.empty_cache() gives back the memory that PyTorch holds in reserve."
        )
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {status.name}")
    return value


@functools.cache
def _context(index: int) -> Any:
    """The device's primary context, which is PyTorch's."""
    _checked(*cu.cuInit(0))
    return _checked(*cu.cuDevicePrimaryCtxRetain(_checked(*cu.cuDeviceGet(index))))


@contextlib.contextmanager
def _current(context: Any) -> Iterator[None]:
    _checked(*cu.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


@functools.cache
def _properties(index: int) -> Properties:
    facts = torch.cuda.get_device_properties(index)
    return Properties(facts.multi_processor_count, (facts.major, facts.minor))


@functools.cache
def _module(source: str, index: int) -> Any:
    image = compiler.image(source, _properties(index).capability)
    with _current(_context(index)):
        return _checked(*cu.cuModuleLoadData(image))


class Nvidia:
    def properties(self, device: torch.device) -> Properties:
        return _properties(device.index)

    def kernel(self, source: str, name: str, device: torch.device) -> Launcher:
        index = device.index
        try:
            context, module = _context(index), _module(source, index)
            with _current(context):
                function = _checked(*cu.cuModuleGetFunction(module, name.encode()))
        except (torch.OutOfMemoryError, Unavailable):
            raise
        except RuntimeError as error:
            raise Unavailable(
                f"the driver cannot load a kernel ({error}); cuda-bindings should have the major "
                f"version of PyTorch's CUDA, {torch.version.cuda}"
            ) from error

        def launch(blocks: int, threads: int, parameters: bytes) -> None:
            arguments = ctypes.c_char_p(parameters)  # an array of one pointer
            stream = torch.cuda.current_stream(index).cuda_stream
            # This thread's current context may be another device's, or none.
            _checked(*cu.cuCtxPushCurrent(context))
            try:
                (status,) = cu.cuLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, 0, stream, ctypes.addressof(arguments), 0
                )
            finally:
                cu.cuCtxPopCurrent()
            _checked(status)

        return launch
