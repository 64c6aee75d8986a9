"""Receipts made without PyTorch, from the description of the format."""

import hashlib
import json

HEADER = {
    "format": "samebits-receipt",
    "version": 1,
    "state": "complete",
    "mode": "samebits",
    "samebits": "0.2.0",
    "contract": "2",
    "python": "3.11.7",
    "platform": "Linux x86_64",
    "script": "train.py",
    "source": "0" * 64,
}


def op(result, name="aten::mm", lane="main", shape="float32[2,2]", **details):
    digest = hashlib.sha256(repr(result).encode()).hexdigest()
    return [lane, name, "float32[2,3] float32[3,2]", shape, digest, {"at": "train.py:7"} | details]


def text(entries, status=0, torch="2.13.0", **header):
    """With no status, it is what a killed command leaves."""
    state = "running" if status is None else "incomplete" if status else "complete"
    values = [HEADER | {"state": state} | header, {"note": "libraries", "torch": torch}, *entries]
    body = "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)
    if status is None:
        return body
    checksum = hashlib.sha256(f"{body}{status}".encode()).hexdigest()
    return f'{body}{{"end":"{checksum}","status":{status}}}\n'


def write(path, entries, **options):
    path.write_bytes(text(entries, **options).encode())
    return path
