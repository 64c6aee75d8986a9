"""The file of golden fingerprints, which is a stored format. Its header describes it."""

from pathlib import Path

from samebits.contract import CONTRACT_VERSION

PATH = Path(__file__).with_name("fingerprints.txt")

_HEADER = f"""samebits golden fingerprints, format 1, contract {CONTRACT_VERSION}
# A line has a case's name, and for each dtype or training step the first digits of a fingerprint.
"""

Prints = dict[str, str]
"""By dtype or by training step."""

Records = dict[str, Prints]
"""By the case's name."""


def read() -> Records:
    title, *lines = PATH.read_text("ascii").splitlines() or [""]
    if title != _HEADER.partition("\n")[0]:
        raise ValueError(f"{PATH} is not a file of format 1 for contract {CONTRACT_VERSION}")
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: dict(field.split(":") for field in fields) for name, *fields in rows}


def write(records: Records) -> None:
    lines = [
        " ".join([name, *(f"{label}:{digits}" for label, digits in prints.items())]) + "\n"
        for name, prints in sorted(records.items())
    ]
    PATH.write_bytes((_HEADER + "".join(lines)).encode("ascii"))
