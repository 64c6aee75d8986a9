"""A first run on a GPU tells all that it found, and leaves no process behind."""

import os
import runpy
import select
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOL = runpy.run_path(str(ROOT / "tools" / "gpu_checks.py"))

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")


@pytest.mark.parametrize(
    ("ending", "verdict"), [("wait", "ran out of time"), ("exit 3", "failed with status 3")]
)
def test_a_step_takes_its_whole_process_group_with_it(tmp_path, capsys, ending, verdict):
    # The child ignores Ctrl-C, and holds the pipe open for as long as it lives.
    os.mkfifo(pipe := tmp_path / "pipe")
    script = f"exec 3> '{pipe}'; (trap '' INT; exec sleep 600) & echo found so far; {ending}"
    reader, steps = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), TOOL["Steps"]()
    assert not steps.passes("step", ["sh", "-c", script], time.monotonic() + 2)
    assert steps.verdicts == {"step": verdict}
    assert "found so far" in capsys.readouterr().out
    assert select.select([reader], [], [], 60)[0] and os.read(reader, 1) == b""
    os.close(reader)


def test_the_steps_cover_every_file_and_shard():
    commands = " ".join(" ".join(command) for _, command, _ in TOOL["tests"]())
    folder = ROOT / TOOL["TESTS"]
    assert all(path.name in commands for path in folder.glob("test_*.py"))
    golden = (folder / "test_golden.py").read_text()
    assert f"SHARDS = {TOOL['GOLDEN_SHARDS']}\n" in golden and f"def {TOOL['GOLDEN']}(" in golden
