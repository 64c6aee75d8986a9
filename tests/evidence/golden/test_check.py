import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from samebits.evidence.golden import check, records, trainings
from samebits.evidence.golden.case import OP_CASES, case
from samebits.evidence.golden.cases import op_cases
from samebits.ops.losses import regression
from samebits.ops.nn import softmax
from samebits.ops.random import layers
from samebits.primitives import cpu
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import exp, fma, row_max, row_sum
from support.inputs import golden_skips


def test_every_fingerprint_matches(kernels):
    report = check.check()
    assert report.failures == []
    assert {skip.case for skip in report.skips} == golden_skips.without_an_op()
    assert report.matches > 4000


def test_every_record_has_a_case():
    assert set(records.read()) == set(check.select())


def test_every_declared_op_and_dtype_has_a_fingerprint():
    """The only gaps that are found are those that this test makes."""
    script = Path(__file__).parents[2] / "support/processes/golden_coverage.py"
    forgotten = "special_entr", "hspmm/sparse:complex64", "_foreach_sinh", "tensordot:float16"
    run = subprocess.run([sys.executable, script, *forgotten], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == [
        "aten::_foreach_sinh dense",
        "aten::_foreach_sinh.out dense",
        "aten::_foreach_sinh_ dense",
        "aten::hspmm sparse complex64",
        "aten::special_entr dense",
        "aten::tensordot autograd float16",
    ]


@Formula
def softmax_by_reciprocal(x):
    e = exp(x - row_max(x))
    return e * (1 / row_sum(e))


@pytest.mark.parametrize(
    ("name", "module", "attribute", "variant"),
    [
        ("_softmax", softmax, "_softmax", softmax_by_reciprocal),
        (
            "mse_loss",
            regression,
            "_squared_error",
            Formula(lambda x, t: fma(x, x - t, -t * (x - t))),
        ),
        (
            "native_dropout",
            layers,
            "_masked",
            Formula(lambda x, kept, scale: x * kept / (1 / scale)),
        ),
    ],
)
def test_an_equivalent_formula_changes_a_fingerprint(monkeypatch, name, module, attribute, variant):
    monkeypatch.setattr(module, attribute, variant)
    monkeypatch.setattr(cpu.native, "run_fast_path", lambda *call: None)  # it has the old program
    failures = check.check([name]).failures
    assert failures and all("expected" in failure.detail for failure in failures)


def test_a_training_run_says_where_it_forked(monkeypatch):
    rate = trainings._warm_up_and_decay
    monkeypatch.setattr(
        trainings, "_warm_up_and_decay", lambda step: rate(step) * (1 + (step == 14) * 2**-20)
    )
    report = check.check(["train/autocast"])
    [(_, step, detail)] = report.failures
    assert (report.matches, step) == (4, "step16") and detail.endswith("it forked after step8")


def test_a_missing_op_is_skipped_but_a_missing_record_fails(monkeypatch):
    cases = op_cases()
    for name in "no_such_op", "abs/new":
        case(name, 1.0)
        monkeypatch.setitem(cases, name, OP_CASES.pop(name))
    report = check.check(["no_such_op", "abs/new"])
    assert list(map(str, report.skips)) == ["no_such_op: this PyTorch has no such op"]
    assert list(map(str, report.failures)) == ["abs/new: no fingerprint is recorded"]


def test_shards_divide_the_selection():
    shards = [check.select("^_foreach", i, 3) for i in range(3)]
    assert all(shards) and sorted(name for s in shards for name in s) == check.select("^_foreach")


def test_the_random_stream_is_put_back():
    before = torch.get_rng_state()
    assert check.check(["rand"]).matches
    assert torch.equal(torch.get_rng_state(), before)
