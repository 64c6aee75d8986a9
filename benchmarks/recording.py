"""What a receipt costs: `python benchmarks/recording.py` times recording, and `samebits diff`."""

import contextlib
import hashlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import models
import torch
from case import require_stock

import samebits
from samebits.cli.script import Script
from samebits.evidence.receipts.journal import Journal
from samebits.evidence.receipts.receipt import MAIN, Record, header_line, seal
from samebits.evidence.receipts.recorder import Recorder

OPS = 1_000_000
ROUNDS = 3
FACTS = Script(__file__, [], is_module=False).facts("samebits")


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_recording(name, prepare, journal):
    with samebits.enabled():
        torch.manual_seed(0)
        step = prepare()
    for label, switch in (("samebits", samebits.enabled), ("stock", contextlib.nullcontext)):
        plain, recorded = [], []
        require_stock()
        with switch():
            for _ in range(ROUNDS):
                step()
                plain.append(seconds(step))
                with Recorder(Journal(journal, is_root=True)).installed():
                    step()
                    recorded.append(seconds(step))
        a, b = min(plain), min(recorded)
        print(f"{name}, {label}: {1e3 * a:.1f} ms, recorded {1e3 * b:.1f} ms, {b / a:.2f} times")


def write_receipt(path, last, journal):
    details = {"at": "train.py:31", "module": "Net.layers.0 (Linear)", "tensors": "0" * 16}
    with journal.open("w") as lines:
        lines.write(header_line(FACTS, "running"))
        for i in (*range(OPS - 1), last):
            digest = hashlib.sha256(b"%d" % i).hexdigest()
            shapes = "float32[64,128] float32[128,128]", "float32[64,128]"
            lines.write(Record("aten::mm", *shapes, digest, details).line(MAIN))
    with path.open("wb") as out:
        seal(journal, out, FACTS, 0)


def time_diff(folder, journal):
    write_receipt(folder / "a", -1, journal)
    write_receipt(folder / "b", -2, journal)
    for label, other, status in (("equal", "a", 0), ("differing in the last", "b", 1)):
        command = [sys.executable, "-m", "samebits", "diff", folder / "a", folder / other]
        start = time.perf_counter()
        assert subprocess.run(command, stdout=subprocess.DEVNULL).returncode == status
        print(f"diff of {OPS:,} ops, {label}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        journal = Path(name, "journal")
        journal.touch()
        time_recording("AdamW step, distilgpt2, 256 tokens", models.gpt2_training, journal)
        time_recording("AdamW step, 64-128-10 network", models.small_training, journal)
        time_diff(Path(name), journal)
