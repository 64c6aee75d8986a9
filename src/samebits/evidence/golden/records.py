"""The file of golden fingerprints, which is a stored format. Its header describes it."""

import operator
import re
from pathlib import Path

from samebits.contract import CONTRACT_VERSION

PATH = Path(__file__).with_name("fingerprints.txt")
ABSENT = "-"

_HEADER = f"""samebits golden fingerprints, format 1, contract {CONTRACT_VERSION}
# A line has a case's name, and for each dtype or training step the first digits of a fingerprint.
# A line whose name ends in a condition, such as @torch<2.11 or @torch>=2.14, amends the plain one
# for those versions of PyTorch; "{ABSENT}" there says that they cannot run it.
"""
_CONDITION = re.compile(r"torch(<|>=)(\d+)\.(\d+)")

Prints = dict[str, str]
"""By dtype or by training step."""

Records = dict[str, Prints]
"""By the case's name, with its condition if it has one."""


def read() -> Records:
    title, *lines = PATH.read_text("ascii").splitlines() or [""]
    if title != _HEADER.partition("\n")[0]:
        raise ValueError(f"{PATH} is not a file of format 1 for contract {CONTRACT_VERSION}")
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: dict(field.split(":") for field in fields) for name, *fields in rows}


def write(records: Records) -> None:
    lines = [
        " ".join([name, *(f"{label}:{digits}" for label, digits in prints.items())]) + "\n"
        for name, prints in sorted(records.items(), key=lambda item: item[0].split("@"))
    ]
    PATH.write_bytes((_HEADER + "".join(lines)).encode("ascii"))


def holds(condition: str, torch_version: str) -> bool:
    found = _CONDITION.fullmatch(condition)
    if not found:
        raise ValueError(
            f"expected a condition such as torch<2.11 or torch>=2.14, not {condition!r}"
        )
    version = tuple(map(int, re.findall(r"\d+", torch_version)[:2]))
    compare = operator.lt if found[1] == "<" else operator.ge
    return compare(version, (int(found[2]), int(found[3])))


def for_torch(records: Records, torch_version: str) -> Records:
    """What that version of PyTorch should give, by the cases' plain names."""
    expected = {name: dict(prints) for name, prints in records.items() if "@" not in name}
    for key, prints in records.items():
        name, _, condition = key.partition("@")
        if condition and holds(condition, torch_version):
            expected.setdefault(name, {}).update(prints)
    return expected
