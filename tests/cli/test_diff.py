import itertools
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from samebits.cli import app
from support.inputs.receipts import op, write


@pytest.fixture
def diff(tmp_path):
    def run(a, b, *options, first=None, second=None):
        paths = write(tmp_path / "a", a, **first or {}), write(tmp_path / "b", b, **second or {})
        return CliRunner().invoke(app, ["diff", *map(str, paths), *options])

    return run


def difference(result):
    assert result.exit_code == 1, result.output
    return json.loads(result.output)["difference"]


def test_equal_results_agree_whatever_the_details_and_versions(diff):
    result = diff([op(0), op(1)], [op(0), op(1, at="other.py:1")], second={"torch": "2.9.1"})
    assert result.exit_code == 0
    assert "agree: 2 ops" in result.output and "2.13.0 and 2.9.1" in result.output


def test_the_first_difference_is_shown_whole(diff):
    place = {"at": "my models/réseau.py:12", "module": "Net.fc (Linear)", "backward": "MmBackward0"}
    output = diff([op(0), op(1, **place), op(2)], [op(0), op(8, **place), op(9)]).output
    for part in (*place.values(), "aten::mm", "float32[2,3], float32[3,2]", "after 1 equal"):
        assert part in output


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({}, "op"),
        ({"torch": "2.9.1"}, "versions"),
        ({"contract": "1"}, "versions"),
        ({"mode": "stock"}, "mode"),
    ],
)
def test_other_software_is_blamed_for_an_op_but_not_for_data(diff, second, cause):
    assert difference(diff([op(0)], [op(1)], "--json", second=second))["cause"] == cause
    a, b = op(0, data={"load.py:3": "0"}), op(1, data={"load.py:3": "1"})
    found = difference(diff([a], [b], "--json", second=second))
    assert (found["cause"], found["at"]) == ("data", "load.py:3")


ARM = {"platform": "Linux aarch64"}


@pytest.mark.parametrize("order", list(itertools.permutations([1, 1, 2, 3]))[1::3])
@pytest.mark.parametrize("build", [ARM, {"torch": "2.9.1"}])
def test_another_build_may_reorder_the_ops_of_one_line(diff, order, build):
    a, b = ([op(n) for n in (0, *ns, 4, *ns)] for ns in ((1, 1, 2, 3), order))
    assert diff(a, b, second=build).exit_code == 0
    assert diff(a, b).exit_code == (a != b)
    assert difference(diff([*a, op(5)], [*b, op(6)], "--json", second=build))["index"] == len(a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([op(0), op(1, at="train.py:8")], [op(1), op(0)]),
        ([op(0), op(1)], [op(1), op(0, module="Net")]),
        ([op(0), op(0), op(1)], [op(1), op(1), op(0)]),
        ([op(0), op(1)], [op(1), op(0), op(0)]),
        ([op(0), op(1)], [op(1)]),
        ([op(0)], []),
        ([op(n) for n in range(1025)], [op(n) for n in (*range(1, 1025), 0)]),
    ],
)
def test_but_no_op_may_be_lost_or_move_further(diff, a, b):
    assert difference(diff(a, b, "--json", second=ARM))["cause"] != "incomplete"
    assert difference(diff(b, a, "--json", second=ARM))["cause"] != "incomplete"


def test_a_difference_among_reordered_ops_is_blamed_on_its_own_op(diff):
    a = [op(0, "aten::neg"), op(1, "aten::div"), op(2, "aten::exp")]
    b = [op(8, "aten::exp"), op(9, "aten::div"), op(0, "aten::neg")]
    found = difference(diff(a, b, "--json", second=ARM))
    assert (found["cause"], found["index"]) == ("op", 1)


def test_a_run_may_stop_among_reordered_ops(diff):
    stopped = ARM | {"status": None}
    a = [op(0), op(1), op(2)]
    assert difference(diff(a, [op(2)], "--json", second=stopped))["cause"] == "incomplete"
    assert difference(diff(a, [op(2), op(9)], "--json", second=stopped))["cause"] == "op"
    a = [op(0, "aten::neg"), op(1)]
    assert difference(diff(a, [op(9)], "--json", second=stopped))["cause"] == "op"


def test_ranks_may_interleave_but_not_swap(diff):
    a = [op(0, lane="rank 0"), op(1, lane="rank 0"), op(2, lane="rank 1"), op(3, lane="rank 1")]
    assert diff(a, [a[2], a[0], a[3], a[1]]).exit_code == 0
    found = difference(diff(a, [a[0], a[1], a[3], a[2]], "--json"))
    assert (found["lane"], found["index"]) == ("rank 1", 0)


def test_the_earliest_lane_is_the_one_reported(diff):
    def run(x):
        return [op(x, lane="rank 1", at="cause.py:1"), op(x, lane="rank 0"), op(x)]

    assert difference(diff(run(0), run(1), "--json"))["at"] == "cause.py:1"


def test_an_extra_op_in_a_thread_is_found_from_either_side(diff):
    few, more = [op(0, lane="other")], [op(1, lane="other"), op(0, lane="other")]
    for a, b in ((few, more), (more, few)):
        assert difference(diff(a, b, "--json"))["cause"] == "path"


@pytest.mark.parametrize("status", [1, -9, None])
def test_an_incomplete_receipt_never_agrees_and_is_not_blamed_for_stopping(diff, status):
    whole, cut = [op(0), op(1), op(2, lane="other")], {"status": status}
    assert difference(diff(whole, whole[:1], "--json", second=cut))["cause"] == "incomplete"
    assert difference(diff(whole, [op(5)], "--json", second=cut))["cause"] == "op"
    result = diff(whole, whole, first=cut, second=cut)
    assert result.exit_code == 1 and "is incomplete" in result.output


@pytest.mark.parametrize("ops", [[], [op(0, stock="yes"), op(1, lane="other", stock="yes")]])
def test_receipts_that_show_nothing_do_not_agree(diff, ops):
    result = diff(ops, ops, "--json")
    report = json.loads(result.output)
    assert (result.exit_code, report["agree"], report["difference"]["cause"]) == (2, False, "empty")
    assert diff([*ops, op(2)], [*ops, op(2)]).exit_code == 0
    assert diff(ops, [*ops, op(2)]).exit_code == 1


def test_numpy_values_that_no_op_reads_are_named_but_keep_the_status(diff):
    def run(*digests):
        places = (f"train.py:{line}" for line in itertools.count(1))
        return [op(0), *({"note": "variable", "op": x, "at": next(places)} for x in digests)]

    result = diff(run("a", "b", "c"), run("a", "x"))
    assert (
        result.exit_code == 0 and "NumPy values, which reach no op, at train.py:2" in result.output
    )
    for second, lines in ({}, ["train.py:2"]), ({"source": "1" * 64}, []):
        result = diff(run("a", "b", "c"), run("a", "x"), "--json", second=second)
        assert json.loads(result.output)["differing_variables"] == lines


def test_text_from_a_receipt_is_only_text(diff):
    text = "[red]x[/blue]\x1b[2J\x9b\n\u202e:smile:\ud800"
    note = {"note": "allow", "op": text, "at": text}
    output = diff(
        [note, op(0, at=text, module=text)], [op(1, at=text)], first={"torch": text}
    ).output
    assert output.replace("\n", "").isprintable()
    assert output.count(r"[red]x[/blue]\x1b[2J\x9b\n\u202e:smile:\ud800") >= 5


@pytest.mark.parametrize("command", ["diff", "verify"])
def test_a_bad_receipt_gets_one_line_and_status_2(tmp_path, command):
    path = tmp_path / "[b]été\n\x1b"
    path.write_text("hello")
    result = CliRunner().invoke(app, [command, "--json", str(path), __file__])
    assert result.exit_code == 2
    assert result.output == f"samebits: {tmp_path}/[b]été\\n\\x1b: not a samebits receipt\n"


def test_diff_does_not_import_torch(tmp_path):
    path = write(tmp_path / "a", [op(0)])
    command = [sys.executable, "-X", "importtime", "-m", "samebits", "diff", path, path]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "samebits.cli.diff" in run.stderr and " torch" not in run.stderr
