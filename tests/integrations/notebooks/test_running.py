import json
import os
import subprocess
import sys

import pytest

from samebits.evidence.receipts.receipt import MAIN, Receipt
from support.inputs.notebooks import code, text, write


def samebits(*words, typed="", **variables):
    command, variables = [sys.executable, "-m", "samebits", *words], os.environ | variables
    return subprocess.run(command, env=variables, input=typed, capture_output=True, text=True)


def test_cells_run_as_in_jupyter_until_one_fails(tmp_path):
    (tmp_path / "beside.py").write_text("word = 'module'")
    name = write(
        tmp_path / "mon cahier é.ipynb",
        text("1 / 0"),
        "import asyncio, beside, os, pickle\nprint(beside.word, os.path.exists('beside.py'))",
        "!echo shell {6 * 7}\nawait asyncio.sleep(0, input())",
        "class A: pass\ntype(pickle.loads(pickle.dumps(A())));",
        "calls = []\n%timeit -q calls.append(1)\n%timeit -q -r 2 -n 3 calls.append(1)\nlen(calls)",
        code("1 / 0", tags=["raises-exception"]),
        "\n%%time\n\ndef f():\n    return {}['key']",
        "%%capture\nf()",
        "print('not reached')",
    )
    run = samebits("run", name, typed="typed\n")
    assert run.stdout.splitlines()[:4] == [
        "module True",
        "shell 42",
        "Out[2]: 'typed'",
        "Out[4]: 13",
    ]
    assert run.returncode == 1 and "not reached" not in run.stdout
    assert run.stderr.splitlines()[-1] == "mon cahier é.ipynb, cell 6, line 5: KeyError: 'key'"


@pytest.mark.classroom
@pytest.mark.parametrize(
    ("cell", "status", "said"),
    [
        ("import sys; sys.exit(7)", 7, ""),
        ("exit()", 0, ""),
        ("\nx = (1\n", 1, "cell 1, line 2: SyntaxError"),
        ("%%time\nx = 1\n  y = 2", 1, "cell 1, line 3: IndentationError"),
        ("x = 1\n%absent", 1, "cell 1, line 2: UsageError"),
        ("!echo a \\\n  b\n1 / 0", 1, "cell 1, line 3: ZeroDivisionError"),
        ("input()", 1, "cell 1, line 1: EOFError"),
    ],
)
def test_a_notebook_ends_as_a_script_does(tmp_path, cell, status, said):
    run = samebits("run", write(tmp_path / "n.ipynb", cell, "print('not reached')"))
    assert run.returncode == status and "not reached" not in run.stdout
    assert said in run.stderr.splitlines()[-1] if said else not run.stderr


@pytest.mark.classroom
def test_a_receipt_names_cells_and_outlasts_edits_of_text(tmp_path):
    cells = [
        "%matplotlib inline\nimport os, torch, matplotlib.pyplot as plt",
        "\nx = torch.tensor([2.0**24, 1, 1])\nx.sum().item()",
        "%timeit -q x + 1\nplt.plot(x); plt.show()",
        "%%time\n\nx * int(os.environ['N'])",
    ]
    name, receipt = write(tmp_path / "é 1.ipynb", *cells), str(tmp_path / "r")
    assert f"Out[2]: {2.0**24 + 2}" in samebits("run", "--record", receipt, name, N="1").stdout
    _, _, first = next(Receipt(tmp_path / "r").check().ops(MAIN))
    assert json.loads(first)[5]["at"] == "é 1.ipynb, cell 2, line 3"
    write(tmp_path / "é 1.ipynb", text("# New"), "", *cells)
    same = samebits("verify", receipt, name, N="1")
    assert same.returncode == 0 and "Note" not in same.stdout
    other = samebits("verify", receipt, name, N="2")
    assert other.returncode == 1 and "at é 1.ipynb, cell 4, line 3" in other.stdout


@pytest.mark.classroom
def test_math_is_covered_before_the_cell_that_imports_numpy(tmp_path):
    early = "import math, samebits  # no torch yet\nprint(math.exp(0), samebits.is_enabled())"
    assert (
        samebits("run", write(tmp_path / "n.ipynb", early, "import numpy")).stdout == "1.0 True\n"
    )


@pytest.mark.classroom
def test_a_spawned_worker_gets_the_notebooks_classes(tmp_path):
    name = write(
        tmp_path / "n.ipynb",
        """
        import collections, torch
        Item, x = collections.namedtuple("Item", "total"), torch.tensor([2.0**24, 1, 1])
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 1
            def __getitem__(self, i): return Item(x.cumsum(0)[-1])
        options = {"num_workers": 1, "multiprocessing_context": "spawn"}
        (item,) = torch.utils.data.DataLoader(Data(), **options)
        print(type(item) is Item, item.total.item())
        """,
    )
    run = samebits("run", name)
    assert run.stdout == f"True {2.0**24 + 2}\n", run.stderr


@pytest.mark.classroom
def test_a_live_kernel_survives_interrupts_and_reruns():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()

    def run(cell):
        printed = []

        def on_output(message):
            printed.append(message["content"].get("text", ""))
            if printed[-1].startswith("press"):
                manager.interrupt_kernel()

        reply = client.execute_interactive(cell, output_hook=on_output, timeout=300)
        return reply["content"].get("ename") or "".join(printed)

    enable = "import samebits; samebits.enable(); import torch"
    total = "print(torch.tensor([2.0**60, 1, -(2.0**60)]).cumsum(0)[-1].item())"
    press_in_torch = """
import sys, time
def press(event, args, left=[1]):
    if event == "import" and args[0] == "torch.nn" and left and left.pop():
        print("press", flush=True); time.sleep(2)
sys.addaudithook(press)
"""
    try:
        run(press_in_torch)
        assert run(enable) == "KeyboardInterrupt"
        assert [run(cell) for cell in (enable, enable, total)] == ["", "", "1.0\n"]
        loop = "x = torch.rand(500, 500); print('press', flush=True)\nwhile True: (x @ x).exp()"
        assert [run(cell) for cell in (loop, total)] == ["KeyboardInterrupt", "1.0\n"]
        assert run(f"samebits.disable(); {total}") == "0.0\n"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
