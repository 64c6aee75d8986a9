"""The file of fingerprints, and the tool and the command that use it."""

import json
import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

from samebits.cli import app
from samebits.evidence.golden import check, records

tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "golden.py"))["main"]
WRONG = "0" * 12


@pytest.fixture
def recorded(tmp_path, monkeypatch, on):
    """The true records, while the file in use is a copy that a test may spoil."""
    true = records.read()
    monkeypatch.setattr(records, "PATH", tmp_path / "fingerprints.txt")
    records.write(true)
    return true


def test_the_file_is_as_the_tool_writes_it(recorded):
    shipped = Path(records.__file__).with_name("fingerprints.txt")
    assert records.PATH.read_text() == shipped.read_text()


def test_another_contract_is_not_read(recorded):
    records.PATH.write_text(records.PATH.read_text().replace("contract 2", "contract 1"))
    with pytest.raises(ValueError, match="contract 2"):
        records.read()


def test_the_tool_adds_but_alters_only_when_told(recorded):
    spoilt = recorded | {"abs": recorded["abs"] | {"float32": WRONG}}
    records.write({name: prints for name, prints in spoilt.items() if name != "neg"})
    assert not tool(["^(abs|neg)$", "--write"])
    assert records.read() == spoilt
    assert not tool(["^abs$"])
    assert tool(["^abs$", "--write", "--change-contract"])
    assert records.read() == recorded
    assert tool(["^abs$"])


def test_verify_names_what_differs(recorded, monkeypatch):
    monkeypatch.setattr(check, "select", lambda: ["abs", "relu"])
    verify = ["verify", "--device", "cpu"]
    result = CliRunner().invoke(app, verify)
    assert result.exit_code == 0 and "cpu: 10 fingerprints match contract 2" in result.output
    records.write(recorded | {"relu": recorded["relu"] | {"float16": WRONG}})
    result = CliRunner().invoke(app, verify)
    assert result.exit_code == 1 and "relu float16: " in result.output
    report = json.loads(CliRunner().invoke(app, ["verify", "--json"]).output)
    assert not report["agree"] and report["devices"]["cpu"]["failures"][0]["case"] == "relu"


@pytest.mark.parametrize(
    "arguments",
    ["--device gpu", "--device xla", "--device cuda:99", "--device cpu a.receipt", "-m"],
)
def test_verify_rejects_what_it_cannot_check(arguments):
    result = CliRunner().invoke(app, ["verify", *arguments.split()])
    assert result.exit_code == 2 and result.output.count("\n") == 1


@pytest.mark.parametrize("damage", [Path.unlink, Path.touch, lambda path: path.write_text("x")])
def test_verify_without_its_records_is_no_mismatch(recorded, damage):
    records.PATH.write_text("")
    damage(records.PATH)
    result = CliRunner().invoke(app, ["verify", "--device", "cpu"])
    assert result.exit_code == 2 and result.output.count("\n") == 1
    assert "nothing is verified" in result.output and "fingerprints.txt" in result.output


def test_verify_says_that_it_leaves_a_gpu_out(recorded, monkeypatch):
    monkeypatch.setattr(check, "select", lambda: ["abs"])
    monkeypatch.setattr("samebits.cli.golden._gpu_obstacle", lambda: "it lacks the extra")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    result = CliRunner().invoke(app, ["verify", "--json"])
    assert (result.exit_code, list(json.loads(result.stdout)["devices"])) == (0, ["cpu"])
    assert "the GPU is left out: it lacks the extra" in result.stderr
    assert CliRunner().invoke(app, ["verify", "--device", "cuda"]).exit_code == 2
