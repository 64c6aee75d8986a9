import re
import runpy
from pathlib import Path

import pytest
import torch


def test_the_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "op_table.py"))
    page = tool["PAGE"].read_text(encoding="utf-8")
    version = re.search(r"for PyTorch (\d+\.\d+);", page)[1]
    if not torch.__version__.startswith(f"{version}."):
        pytest.skip(f"the page lists the ops of PyTorch {version}")
    current = tool["page"](tool["recorded_errors"]())
    assert page.splitlines() == current.splitlines(), "run tools/op_table.py"
