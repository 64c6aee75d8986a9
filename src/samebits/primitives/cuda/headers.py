"""The C++ headers that ship with the package."""

import functools
import hashlib
import re
from pathlib import Path

_INSTALLED = Path(__file__).with_name("include")
FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[4] / "csrc"

_INCLUDE = re.compile(r'^\s*#\s*include "(.+)"', re.MULTILINE)


@functools.cache
def _read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def included_by(source: str) -> dict[str, str]:
    """The text of each header that `source` includes, directly or not."""
    found: dict[str, str] = {}
    pending = [source]
    while pending:
        for name in _INCLUDE.findall(pending.pop()):
            if name not in found:
                found[name] = _read(name)
                pending.append(found[name])
    return found


def digest(source: str, *settings: object) -> str:
    """Changes whenever the compiled code could."""
    return hashlib.sha256(repr((source, included_by(source), settings)).encode()).hexdigest()
