"""Compiles CUDA C++ with NVRTC. It needs no GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from cuda.bindings import nvrtc

from samebits.primitives.cuda import cache, headers
from samebits.primitives.cuda.interface import Unavailable

_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


def _checked(status: Any, *values: Any) -> Any:
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise Unavailable(f"NVRTC reports {status.name}")
    return values[0] if len(values) == 1 else values


def _fetch(program: Any, what: str) -> bytes:
    text = bytearray(_checked(*getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    _checked(*getattr(nvrtc, f"nvrtcGet{what}")(program, text))
    return bytes(text)


@contextlib.contextmanager
def compiled(source: str, target: str) -> Iterator[Callable[[str], bytes]]:
    """Gives a function that fetches the "PTX" or the "CUBIN"."""
    included = headers.included_by(source)
    texts, names = [x.encode() for x in included.values()], [x.encode() for x in included]
    program = _checked(
        *nvrtc.nvrtcCreateProgram(source.encode(), b"samebits.cu", len(names), texts, names)
    )
    try:
        options = [x.encode() for x in (*_OPTIONS, f"--gpu-architecture={target}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, "ProgramLog").rstrip(b"\0\n").decode(errors="replace")
            raise Unavailable(f"NVRTC cannot compile a kernel for {target}: {log}")
        yield functools.partial(_fetch, program)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def compile_for(source: str, target: str) -> bytes:
    """Machine code for a target such as "sm_90", or PTX for one such as "compute_90"."""
    with compiled(source, target) as fetch:
        return fetch("CUBIN" if target.startswith("sm_") else "PTX")


def _target(capability: tuple[int, int]) -> str:
    """A device newer than NVRTC gets PTX, which its driver compiles."""
    wanted = 10 * capability[0] + capability[1]
    known = _checked(*nvrtc.nvrtcGetSupportedArchs())
    older = [x for x in known if x < wanted]
    return f"compute_{max(older)}" if wanted not in known and older else f"sm_{wanted}"


def image(source: str, capability: tuple[int, int]) -> bytes:
    """What the driver loads on a device of this compute capability."""
    try:
        version = _checked(*nvrtc.nvrtcVersion())
    except RuntimeError as error:
        raise Unavailable(
            "NVRTC cannot be loaded; install samebits with its extra, samebits[cuda]"
        ) from error
    target = _target(capability)
    key = headers.digest(source, target, version, _OPTIONS)
    return cache.remembered(key, lambda: compile_for(source, target))
