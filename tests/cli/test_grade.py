"""Most submissions here leave out PyTorch, which takes seconds to load."""

import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from samebits.cli.script import Script
from support.inputs import notebooks, receipts

COMMAND = [sys.executable, "-m", "samebits"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends an orphan")

# It leaves one child in its process group and one outside, and both ignore a polite request.
STUBBORN = """
import os, signal, time
for leaves in False, True:
    if not os.fork():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        leaves and os.setsid()
        os.write(os.open("../pids", os.O_WRONLY | os.O_APPEND), b"%d\\n" % os.getpid())
        time.sleep(600)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submit(name, source="pass", ops=1, **header):
    (folder := Path(name)).mkdir()
    (folder / "solution.py").write_text(source)
    header = {"source": Script("solution.py", [], False, folder).source_digest} | header
    receipts.write(folder / "solution.receipt", [receipts.op(i) for i in range(ops)], **header)
    return folder


def rows():
    with open("marks.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def grade(*words, **variables):
    command = [*COMMAND, "grade", "--csv", "marks.csv", *map(str, words)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def is_alive(pid):
    return Path("/proc", pid.strip()).exists()


def test_each_fault_is_a_no_with_its_reason():
    (submit("missing") / "solution.receipt").unlink()
    (submit("empty") / "solution.receipt").write_text("")
    (submit("no script") / "solution.py").unlink()
    (submit("damaged") / "solution.py").rename("damaged/solution.ipynb")
    noise = r"import os; os.write(2, b'\xff\x1b[31m=1\x07\n'); os._exit(3)"
    reasons = {
        "missing": "solution.receipt: no such file",
        "empty": "the file is empty",
        "no script": "no solution.py or solution.ipynb",
        "damaged": "solution.ipynb: not a notebook",
        "absent é": "no such folder",
        submit("stock", mode="stock"): "--stock",
        submit("idle", ops=0): "ran no PyTorch op",
        submit("unfinished", status=1): "incomplete",
        submit("edited"): "only one of them goes on",
        submit("crash", "\ninput()"): "status 1: EOFError",
        submit("noise", noise): "\\x1b[31m=1\\x07",
        submit("=1+1", "import os; os.remove('solution.receipt')"): "no such file",
    }
    Path("edited/solution.py").write_text("pass # edited")
    run = grade(*reasons, "missing")
    assert run.returncode == 1 and not run.stderr and "\x1b" not in run.stdout
    assert [row["folder"] for row in rows()] == [*map(str, list(reasons)[:-1]), "'=1+1", "missing"]
    for row, reason in zip(rows(), reasons.values(), strict=False):
        assert row["verified"] == "no" and reason in row["reason"] and reason in run.stdout, row
    by_name = {row["folder"]: row for row in rows()}
    assert "was edited" in by_name["edited"]["reason"]
    assert by_name["crash"]["line"] == "solution.py:2"


@on_linux
def test_a_timeout_ends_all_that_a_submission_started():
    Path("pids").touch()
    flood = submit("flood", "while True: print('x' * 999, end='')")
    assert grade("--timeout", 1, submit("forks", STUBBORN), flood).returncode == 1
    assert ["timed out" in row["reason"] for row in rows()] == [True, True]
    assert not any(map(is_alive, Path("pids").read_text().split()))


@on_linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupt_keeps_the_finished_rows_and_no_process(number):
    os.mkfifo("pids")
    command = [*COMMAND, "grade", "--csv", "marks.csv", "first", submit("forks", STUBBORN), "last"]

    def heed():  # a background job ignores it
        signal.signal(number, signal.SIG_DFL)

    with (
        open(os.open("pids", os.O_RDWR)) as pipe,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as process,
    ):
        pids = [pipe.readline(), pipe.readline()]
        process.send_signal(number)
        said = process.communicate(timeout=60)[0]
    assert process.returncode == 128 + number and not any(map(is_alive, pids))
    assert [row["folder"] for row in rows()] == ["first"] and "2 not graded" in said


@pytest.mark.parametrize("words", [["--timeout", "nan"], ["--csv", "."], ["--csv", "a.py"]])
def test_a_bad_option_is_status_2(words):
    run = grade(*words, "folder")
    assert run.returncode == 2 and run.stderr.count("\n") == 1


def record(folder, name="solution.py", **variables):
    command = [*COMMAND, "run", "--record", "solution.receipt", name]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True)


NUMPY_ALONE = """import os, sys, numpy as np, torch
def step(w):
    out = np.empty(2)
    for i in range(2):
        out[i] = w * int(os.environ["N"])
    return out
w = np.exp(
    np.float64(1))
print(step(w).sum().round(3), sys.modules["samebits"].is_enabled())
"""


def test_homework_without_pytorch_is_verified():
    record(submit("a", NUMPY_ALONE), N="1")
    assert grade("a", N="1").returncode == 0
    assert [rows()[0][key] for key in ("verified", "ops", "output")] == ["yes", "3", "5.437 True"]


HALF_NUMPY = """import mmap, os, numpy as np, torch
w = 0
closed = np.ndarray(1, buffer=(memory := mmap.mmap(-1, 8)))
view, huge, same = closed[:], np.broadcast_to(1.0, 2**40), np.ones(2)
memory.close()
w = np.exp(np.arange(2.0) * int(os.environ["N"]))
def unused():
    w = 1
"""


@pytest.mark.parametrize(
    "use", ["torch.ones(1)", pytest.param("torch.manual_seed(0)", marks=pytest.mark.classroom)]
)
def test_numpy_values_that_reach_no_op_are_compared(use):
    record(submit("a", HALF_NUMPY + use), N="1")
    assert grade("a", N="1").returncode == 0
    assert grade("a", N="2").returncode == 1 and rows()[0]["line"] == "solution.py:6"


@pytest.mark.classroom
def test_a_class_of_scripts_and_notebooks():
    source = "import os, torch\nprint((torch.ones(2) * int(os.environ['N'])).sum().item())"
    record(submit("same", source), N="1")
    record(submit("other", source), N="2")
    record(submit("numpy", NUMPY_ALONE), N="2")
    record(submit("comment", source), N="1")
    Path("comment/solution.py").write_text(f"{source} # later")
    exempt = "import samebits, torch\ntorch.ones(1)\nwith samebits.stock(): torch.ones(1)"
    record(submit("exempt", exempt))
    for name, cells in ("notebook", [source]), ("numpy notebook", ["1", NUMPY_ALONE]):
        notebooks.write(submit(name, "1 / 0") / "solution.ipynb", *cells)
        record(name, "solution.ipynb", N="1" if name == "notebook" else "2")
    notebooks.write(submit("half") / "solution.ipynb", "import torch; torch.ones(1)", HALF_NUMPY)
    record("half", "solution.ipynb", N="2")
    names = "same", "other", "numpy", "comment", "exempt", "notebook", "numpy notebook", "half"
    assert grade(*names, N="1").returncode == 1
    assert [(row["verified"], row["line"], row["output"]) for row in rows()] == [
        ("yes", "", "2.0"),
        ("no", "solution.py:2", ""),
        ("no", "solution.py:6", ""),
        ("no", "", ""),
        ("yes", "", ""),
        ("yes", "", "2.0"),
        ("no", "solution.ipynb, cell 2, line 6", ""),
        ("no", "solution.ipynb, cell 2, line 6", ""),
    ]
    assert "used samebits.stock() at solution.py:3" in rows()[4]["reason"]
