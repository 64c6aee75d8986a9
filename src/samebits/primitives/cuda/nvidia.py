"""Loads and launches kernels with NVIDIA's driver, in PyTorch's context and on its streams."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from cuda.bindings import driver as cu

from samebits.primitives.cuda import compiler
from samebits.primitives.cuda.interface import Launcher, Properties, Unavailable


def _checked(status: Any, value: Any = None) -> Any:
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(
            "CUDA out of memory, for the code or the stacks of a samebits kernel."
        )
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {status.name}")
    return value


@functools.cache
def _context(index: int) -> Any:
    """The device's primary context, which is PyTorch's."""
    _checked(*cu.cuInit(0))
    return _checked(*cu.cuDevicePrimaryCtxRetain(_checked(*cu.cuDeviceGet(index))))


def _in_context(context: Any, function: Callable[..., Any], *args: Any) -> Any:
    """This thread's current context may be another device's, or none."""
    _checked(*cu.cuCtxPushCurrent(context))
    try:
        return function(*args)
    finally:
        cu.cuCtxPopCurrent()


def _call(context: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Code and stacks are not in PyTorch's pool, which may have grown to fill the device."""
    answer = _in_context(context, function, *args)
    if answer[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        torch.cuda.empty_cache()
        answer = _in_context(context, function, *args)
    return _checked(*answer)


@functools.cache
def _properties(index: int) -> Properties:
    facts = torch.cuda.get_device_properties(index)
    _checked(*cu.cuInit(0))
    which = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO
    ratio = _checked(*cu.cuDeviceGetAttribute(which, _checked(*cu.cuDeviceGet(index))))
    return Properties(facts.multi_processor_count, (facts.major, facts.minor), ratio)


@functools.cache
def _module(source: str, index: int) -> Any:
    image = compiler.image(source, _properties(index).capability)
    return _call(_context(index), cu.cuModuleLoadData, image)


class Nvidia:
    def properties(self, device: torch.device) -> Properties:
        return _properties(device.index)

    def kernel(self, source: str, name: str, device: torch.device) -> Launcher:
        index = device.index
        try:
            context, module = _context(index), _module(source, index)
            function = _call(context, cu.cuModuleGetFunction, module, name.encode())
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
            shape, address = (blocks, 1, 1, threads, 1, 1), ctypes.addressof(arguments)
            _call(context, cu.cuLaunchKernel, function, *shape, 0, stream, address, 0)

        return launch
