"""The commands that run a script. Most scripts leave out PyTorch, which takes seconds to load."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from samebits.cli.script import environment
from samebits.evidence.receipts.receipt import Receipt, seal
from samebits.evidence.receipts.session import Session

COMMAND = [sys.executable, "-m", "samebits"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (path := tmp_path / "mes données").mkdir()
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def script(folder):
    def write(source, name="le script é.py"):
        (folder / name).write_text(textwrap.dedent(source).lstrip(), encoding="utf-8")
        return name

    return write


def samebits(*words, **variables):
    variables = os.environ | variables
    return subprocess.run([*COMMAND, *words], env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("options", [[], ["--record", "r"]])
def test_run_is_as_python_would(script, options):
    source = "import sys; print(sys.argv, sys.path, __name__, 'torch' in sys.modules); sys.exit(7)"
    arguments = ["--stock", "-m", "--help", "--", "a b"]
    for words in ([script(source)], ["-m", script(source, "module.py")[:-3]]):
        run = samebits("run", *options, *words, *arguments)
        python = subprocess.run(
            [sys.executable, *words, *arguments], capture_output=True, text=True
        )
        assert (run.returncode, run.stdout) == (7, python.stdout)


def test_run_keeps_the_users_sitecustomize(script, folder):
    script("print('mine')", "sitecustomize.py")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    assert samebits("run", script("pass"), PYTHONPATH=path).stdout.split() == ["mine", "mine"]


def test_a_crash_spares_an_earlier_receipt(script, folder):
    name = script("import os, sys; len(sys.argv) > 1 and os.kill(os.getpid(), 9)")
    assert samebits("run", "--record", "r.gz", name, "crash").returncode == -signal.SIGKILL
    assert not Receipt(folder / "r.gz").check().is_complete
    assert samebits("run", "--record", "r.gz", name).returncode == 0
    complete = (folder / "r.gz").read_bytes()
    assert "r.gz.incomplete" in samebits("run", "--record", "r.gz", name, "crash").stderr
    assert (folder / "r.gz").read_bytes() == complete and complete.startswith(b"\x1f\x8b")
    assert Receipt(folder / "r.gz.incomplete").check().status == -signal.SIGKILL


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends an orphan")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killing_the_command_ends_the_script(script, folder, number):
    name = script("import time; print(flush=True); time.sleep(600)")
    command = [*COMMAND, "run", "--record", "r", name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert "another run is writing" in samebits("run", "--record", "r", name).stderr
        process.send_signal(number)
        process.communicate(timeout=60)  # the pipe stays open while the script lives
    assert process.returncode == -number
    assert not Receipt(folder / "r").check().is_complete


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "absent.py"], "absent.py: no such script"),
        (["run", "--record", "crash.py", "crash.py"], "would overwrite this script"),
        (["run", "--record", "absent/r", "crash.py"], "cannot write the receipt"),
        (["check", "--python", "absent", "crash.py"], "absent: no such interpreter"),
        (["run", "work.ipynb"], "work.ipynb: not a notebook"),
        (["check", "crash.py"], "the script exited with status 1"),
        (["ops", "crash.py"], "the list is incomplete"),
    ],
)
def test_a_job_that_cannot_be_done_is_status_2(script, words, message):
    script("1 / 0", "crash.py")
    script("{}", "work.ipynb")
    run = samebits(*words)
    assert run.returncode == 2 and message in run.stderr.splitlines()[-1]


def test_verify_passes_and_then_stops_at_the_departure(script, folder):
    name = script("""
        import os, torch, samebits
        with samebits.stock(): torch.ones(1)
        x = torch.tensor([2.0**24, 1, float(os.environ["SECRET"])])
        print(x.sum().item())
        open(f"reached {os.environ['SECRET']}", "w")
    """)
    run = samebits("run", "--record", "mon reçu", str(folder / name), SECRET="1.0000")
    assert run.stdout == f"{2.0**24 + 2}\n"
    text = (folder / "mon reçu").read_text("ascii")
    assert not any(part in text for part in ("SECRET", "1.0000", "16777", str(folder.parent)))

    same = samebits("verify", "mon reçu", name, SECRET="1", SAMEBITS_KERNELS="baseline")
    assert same.returncode == 0 and f"used samebits.stock() at {name}:2" in same.stdout
    other = samebits("verify", "mon reçu", "--json", name, SECRET="5")
    found = json.loads(other.stdout)["difference"]
    assert (other.returncode, found["cause"], found["at"]) == (1, "data", f"{name}:3")
    assert (folder / "reached 1").exists() and not (folder / "reached 5").exists()


@pytest.fixture
def verify_edited(script, folder):
    """Verifies additions in a given order, against the edited receipt of another order."""
    name = script("""
        import sys, torch
        x = torch.ones(1)
        [x + int(n) for n in sys.argv[1]]
        open("reached", "w")
        x * 2
    """)
    assert samebits("run", "--record", "r", name, "1123").returncode == 0
    header, (*lines, _) = Receipt(folder / "r").header, (folder / "r").read_bytes().splitlines(True)
    del header["state"]

    def verify(order, old=b"", new=b"", **facts):
        (folder / "reached").unlink(missing_ok=True)
        (folder / "journal").write_bytes(b"".join(lines).replace(old, new))
        with (folder / "edited").open("wb") as out:
            seal(folder / "journal", out, header | facts, 0)
        return samebits("verify", "edited", "--json", name, order), (folder / "reached").exists()

    return verify


def test_verify_lets_only_another_build_reorder_the_ops_of_one_line(verify_edited):
    for run, has_gone_on in (
        verify_edited("3121", platform="Another"),
        verify_edited("2113", b'"torch":"', b'"torch":"1'),
    ):
        assert run.returncode == 0 and has_gone_on, run.stderr
    for run, has_gone_on in verify_edited("3121"), verify_edited("3122", platform="Another"):
        assert run.returncode == 1 and not has_gone_on, run.stderr
        assert json.loads(run.stdout)["difference"]["at"].endswith(":3")


def test_verify_raises_nothing_in_the_script_for_a_damaged_op(verify_edited):
    run, has_gone_on = verify_edited("3121", b'"at":', b'"odd":0,"at":')
    assert run.returncode == 2 and not has_gone_on
    assert "is damaged" in run.stderr and "Traceback" not in run.stderr


def test_ops_counts_what_would_be_refused_in_child_processes_too(script):
    name = script("""
        import subprocess, sys, torch, samebits
        samebits.enable()
        library = torch.library.Library("mine", "DEF")
        library.define("f(Tensor x) -> Tensor")
        library.impl("f", torch.clone, "CPU")
        for _ in range(2):
            torch.ops.mine.f(torch.ones(1))
        torch.ops.mine.f(torch.ones(1).exp())
        print("not JSON")
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """)
    run = samebits("ops", "--json", name)
    assert run.returncode == 1, run.stderr
    assert json.loads(run.stdout)["refused"] == [{"op": "mine::f", "count": 6, "at": f"{name}:7"}]


def test_check_tells_which_runs_differ(script):
    name = script("""
        import os, torch
        x = torch.ones(3)
        x * (os.environ.get("ATEN_CPU_CAPABILITY") == "default")
        y = torch.tensor(len(os.environ.get("NPY_ENABLE_CPU_FEATURES", "unset")))
        x * y
    """)
    run = samebits("check", "--stock", "--json", "--python", sys.executable, name)
    rows = {row["name"]: row for row in json.loads(run.stdout)["runs"]}
    assert run.returncode == 1 and len(rows) >= 5
    assert rows.pop("baseline instruction set")["difference"]["at"] == f"{name}:3"
    assert rows.pop("baseline NumPy and libm")["difference"]["at"] == f"{name}:4"
    assert all(row["agree"] for row in rows.values()) and sys.executable in rows


def test_a_python_without_samebits_stops_when_it_imports_torch(script):
    script("", "torch.py")
    variables = environment(Session("samebits"))
    variables["PYTHONPATH"] = variables["PYTHONPATH"].split(os.pathsep)[0]
    code = "import sitecustomize; print('before'); import torch; print('after')"
    command = [sys.executable, "-S", "-c", code]
    run = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "before\n")
    assert "No module named 'samebits'" in run.stderr


def test_an_exit_handler_may_start_a_thread(script):
    name = script("""
        import atexit, threading
        @atexit.register
        def end():
            try:
                threading.Thread().start()
            except RuntimeError as error:  # some versions of Python allow none
                assert "new thread" in str(error)
    """)
    assert samebits("run", "--record", "r", name).stderr == ""


def test_a_run_without_ops_passes_nothing(script):
    name = script('{"cells": []}', "work.json")
    assert samebits("run", "--record", "r", name).returncode == 0
    for words in ["verify", "r", name], ["diff", "r", "r"], ["check", "--stock", name]:
        run = samebits(*words)
        assert run.returncode == 2 and "ran no PyTorch op" in run.stdout + run.stderr


def test_nor_does_one_that_is_all_outside_samebits(script):
    name = script("""
        import samebits, torch
        with samebits.stock(): torch.ones(1)
        samebits.disable()
        torch.ones(1)
    """)
    run = samebits("check", name)
    assert run.returncode == 2 and "every op ran outside samebits" in run.stderr
