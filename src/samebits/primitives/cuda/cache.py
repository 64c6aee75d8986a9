"""Compiled kernels on disk. An entry is the SHA-256 of its key and its code, and then the code."""

import contextlib
import functools
import hashlib
import os
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path

_SEAL_SIZE = 32


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "samebits/cuda")


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


@functools.cache
def _warn_once(place: Path, cause: str | None) -> None:
    warnings.warn(
        f"samebits cannot keep its CUDA kernels in {str(place)!r} ({cause}), so each process "
        "compiles them again. Set XDG_CACHE_HOME to a folder that can be written.",
        stacklevel=2,
    )


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    """The code under `key`, which is made anew if it is missing or damaged."""
    path = folder() / key
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_SEAL_SIZE] == _seal(key, entry[_SEAL_SIZE:]):
            return entry[_SEAL_SIZE:]
    code = make()
    draft = path.with_suffix(f".{uuid.uuid4().hex}")  # other processes may be making it too
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_seal(key, code) + code)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        _warn_once(path.parent, error.strerror)
    return code
