import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "model_families"
LIBRARY = """
import os

import torch
from passes import backward

from samebits.dispatch.core.stock import is_active

library = torch.library.Library("made_up", "DEF")
for name in "rare", "common":
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, torch.clone, "CPU")
ops, x = torch.ops.made_up, torch.ones(2)


def families():
    return {
        "plain": lambda: backward({"y": [torch.nn.Linear(2, 2)(x)]}),
        "crashing": lambda: is_active() and os._exit(1),
        "both": lambda: ops.rare(ops.common(x)),
        "one": lambda: ops.common(x),
        "broken": lambda: backward(x),
        "partial": lambda: backward(ops.rare(x)),
        "worse": lambda: backward(x[int(is_active()) * 2]),
    }
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the tool forks, and limits memory")
def test_it_tells_refusals_from_failures(tmp_path):
    shutil.copytree(TOOL, tmp_path / "tool")
    (tmp_path / "tool" / "of_made_up.py").write_text(LIBRARY)
    command = [sys.executable, tmp_path / "tool", "made_up"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.splitlines()[-3:] == [
        "refused in   2  made_up::common  made_up/both made_up/one",
        "refused in   2  made_up::rare  made_up/both made_up/partial",
        "made_up: 7 families, 1 run, 3 refused, 2 fail, 1 fail on stock too",
    ], done.stderr
