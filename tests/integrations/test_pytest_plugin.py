import pytest

import samebits

pytest_plugins = ["pytester"]

TESTS = """
import os, pytest, samebits, torch

@pytest.mark.parametrize("case", ["a/b", "A/b"])
def test_sum(same_bits, case):
    assert samebits.is_enabled()
    same_bits(torch.tensor([2.0**24, 1, 1, len(os.environ["EXTRA"])]).sum())
    same_bits(case)
    same_bits([1, 2], "pair")
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("EXTRA", "")
    return lambda *options: pytester.runpytest(
        "-p", "samebits.integrations.pytest_plugin", *options
    )


def test_fingerprints_are_stored_only_on_request_and_then_compared(pytester, run, monkeypatch):
    pytester.makepyfile(test_homework=TESTS)
    missing = run()
    missing.assert_outcomes(failed=2)
    missing.stdout.fnmatch_lines(["*no fingerprint is stored*--samebits-update*"])

    run("--samebits-update").assert_outcomes(passed=2)
    stored = list((pytester.path / "fingerprints" / "test_homework").iterdir())
    assert len({path.name.lower() for path in stored}) == 6
    for path in stored:
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    run().assert_outcomes(passed=2)

    monkeypatch.setenv("EXTRA", "xx")
    changed = run()
    changed.assert_outcomes(failed=2)
    changed.stdout.fnmatch_lines(["*the bits differ*"])


def test_the_option_switches_on_before_collection_and_off_at_the_end(pytester, run):
    pytester.makepyfile(f"""
        import samebits
        was_on = samebits.is_enabled()
        def test_on(same_bits):
            assert was_on
            same_bits(1, expected="{samebits.fingerprint(1)}")
    """)
    run().assert_outcomes(failed=1)
    run("--samebits").assert_outcomes(passed=1)
    assert not samebits.is_enabled()


def test_a_failure_names_entries_and_ulps_unless_the_values_are_withheld(
    pytester, run, monkeypatch
):
    pytester.makepyfile(f"""
        import os, torch
        def test_model(same_bits):
            model = torch.nn.Linear(2, 2).requires_grad_(False)
            model.weight.fill_(1), model.bias.zero_()
            model.weight[1, 0] += len(os.environ["EXTRA"]) * 2.0**-23
            same_bits(model)
        def test_given(same_bits):
            x = 1 + len(os.environ["EXTRA"]) * 2.0**-52
            same_bits(x, expected="{samebits.fingerprint(1.0).upper()}")
        def test_object(same_bits):
            same_bits([len(os.environ["EXTRA"])], expected=[0])
    """)
    run("--samebits-update").assert_outcomes(passed=3)
    assert {x.suffix for x in (pytester.path / "fingerprints").glob("*/*")} == {".sha256"}
    monkeypatch.setenv("EXTRA", "xxx")
    said = run().stdout.str()
    assert "weight, float32[2, 2]: 1 of 4 elements differ, by up to 3 ulps" in said
    assert f"[1, 0]: expected 1.0, got {1 + 3 * 2.0**-23} (3 ulps)" in said
    assert f"expected 1.0, got {1 + 3 * 2.0**-52} (3 ulps)" in said
    assert "[0]: expected 0, got 3" in said and "bias, " not in said
    for path in (pytester.path / "expected_values").glob("*/*"):
        path.write_bytes(b"damaged")
    withheld = run()
    withheld.assert_outcomes(failed=3)
    assert "expected 1.0" not in withheld.stdout.str()


def test_fixtures_that_come_first_run_with_samebits_on(pytester, run):
    pytester.makepyfile("""
        import pytest, samebits
        @pytest.fixture(scope="module")
        def data(): return samebits.is_enabled()
        @pytest.fixture(scope="module")
        def unrelated(): return samebits.is_enabled()
        @pytest.fixture
        def model(): return samebits.is_enabled()
        def test_earlier(data, unrelated, model): assert not (unrelated or model)
        def test_bits(data, model, same_bits): assert data and model
        def test_later(model): assert not model
    """)
    run().assert_outcomes(passed=3)
