"""The comparison of two builds fails on each kind of difference, and excuses no bits."""

import json
import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "samples.py"))
CASE = "clamp float32 plain 0"
RAN = {"values": "a", "form": [], "order": [[1, 2, 3]], "gradients": "b"}
LACKING = {"values": "a", "error": "RuntimeError: derivative for aten::clamp is not implemented"}


@pytest.fixture
def compare(tmp_path, capsys):
    def compare(own, other):
        paths = tmp_path / "own", tmp_path / "other"
        for path, cases in zip(paths, (own, other), strict=True):
            path.write_text(json.dumps(cases))
        return TOOL["compare"](*paths), capsys.readouterr().out

    return compare


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({CASE: RAN | {"values": "c"}}, "other values"),
        ({CASE: RAN | {"gradients": "c"}}, "other gradients"),
        ({CASE: RAN | {"order": [[1, 3, 2]]}}, "another order"),
        ({CASE: {"error": "KeyError: 7"}}, "did not run: KeyError: 7"),
        ({CASE: {"values": "a"}}, "did not run: it has no gradient"),
        ({}, "did not run: it is absent"),
    ],
)
def test_one_case_in_a_hundred_fails(compare, other, words):
    rest = {f"abs float32 plain {i}": RAN for i in range(99)}
    failed, text = compare(rest | {CASE: RAN}, rest | other)
    assert failed and f"FAILED: {words}" in text and "clamp: float32 plain 0" in text


def test_an_excuse_covers_an_error_but_no_bits(compare, monkeypatch):
    excuse = TOOL["Excuse"]("clamp float32 .*", "derivative for", "it is too old")
    monkeypatch.setitem(TOOL["fault"].__globals__, "EXCUSES", [excuse])
    failed, text = compare({CASE: RAN}, {CASE: LACKING})
    assert not failed and "excused: did not run: it is too old" in text
    assert compare({CASE: RAN}, {CASE: LACKING | {"values": "c"}})[0]
    assert compare({CASE: RAN}, {CASE: {"error": "KeyError: 7"}})[0]


def test_what_raises_in_the_reference_is_listed_and_proves_nothing(compare):
    cases = {CASE: {"error": "KeyError: 7"}}
    failed, text = compare(cases, cases)
    assert failed and "raised in the reference: KeyError: 7" in text
    assert not compare(cases | {"abs float32 plain 0": RAN}, {"abs float32 plain 0": RAN})[0]
