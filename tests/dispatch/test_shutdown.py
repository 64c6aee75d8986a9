"""What a script does while Python ends gets our bits, and no traceback of ours."""

import subprocess
import sys

import pytest

from samebits.evidence.receipts.receipt import Receipt

BESIDE = """
import torch

def total():
    return int(torch.tensor([2.0**24, 1, 1]).sum()) - 2**24

class Report:
    def __init__(self, name):
        self.name, self.layer = name, torch.nn.Linear(1, 1)

    def __del__(self):
        self.layer(torch.ones(1))
        print(self.name, total())

kept = Report("imported")
"""
SCRIPT = """
import atexit, os, signal, sys, threading
atexit.register(lambda: print("handler", total()))  # before PyTorch's and ours
import samebits, torch
samebits.enable()
from beside import Report, total

report, cycle = Report("global"), Report("cycle")
cycle.itself = cycle
signal.signal(signal.SIGTERM, lambda *_: report)
threading.Thread(target=threading.Event().wait, daemon=True).start()
# This one outlives the modules of PyTorch and samebits.
own = {}
exec("class Last:\\n def __del__(s): s.write(1, b'last %d\\\\n' % s.x.exp().sum())", own)
sys.last = own["Last"]()
sys.last.x, sys.last.write = torch.zeros(3), os.write
sys.held = [module for name, module in sys.modules.items() if "samebits" in name]  # so are emptied
sys.exit(3)
"""


@pytest.mark.parametrize(
    ("command", "first"),
    [
        ([], ""),
        ([], "import __main__, json; json.script = __main__"),  # a library holds it, as dill does
        (["-m", "samebits", "run", "--record", "receipt"], ""),
    ],
)
def test_exit_handlers_and_destructors(tmp_path, command, first):
    (tmp_path / "beside.py").write_text(BESIDE)
    (tmp_path / "script.py").write_text(first + SCRIPT)
    run = subprocess.run(
        [sys.executable, *command, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.returncode, len(run.stderr.splitlines())) == (3, bool(command)), run.stderr
    lines = ["cycle 2", "global 2", "handler 2", "imported 2", "last 3"]
    assert sorted(run.stdout.splitlines()) == lines
    if command:
        ops = Receipt(tmp_path / "receipt").check().ops("main")
        assert sum(key.startswith('"aten::sum"') for _, key, _ in ops) == 4
