"""Patches go in and come out whole, beside those of other libraries."""

import functools
import importlib
import sys
import types

import pytest
import torch

import samebits
from samebits.dispatch.patches import table
from samebits.dispatch.patches.table import Scope
from samebits.dispatch.tracing import boundaries, call_sites, watching  # noqa: F401


@pytest.fixture
def module(monkeypatch):
    """A module whose `greet` has a row, in a table that is put back afterwards."""
    table.rows(Scope.ENABLED)
    for name in ("ROWS", "_attributes", "_watchers"):
        monkeypatch.setattr(table, name, dict(getattr(table, name)))
    module = types.ModuleType("greetings")
    module.greet = lambda: "stock"
    monkeypatch.setitem(sys.modules, "greetings", module)
    table.patch("greetings:greet", reason="Manners.")(lambda greet: f"ours {greet()}")
    yield module
    samebits.disable()


def theirs(function):
    return functools.wraps(function)(lambda: f"theirs {function()}")


@pytest.mark.parametrize("scope", Scope)
def test_every_target_exists_and_has_a_reason(scope):
    assert table.rows(scope)
    for row in table.rows(scope):
        if not importlib.util.find_spec(row.module.partition(".")[0]):  # an optional package
            continue
        importlib.import_module(row.module)
        assert row.locate() and row.reason.endswith("."), row


def test_a_row_for_other_versions_has_no_target_in_this_one():
    table.rows(Scope.ENABLED)
    for row in [row for row in table.ROWS.values() if not row.has_target]:
        with pytest.raises((ImportError, table.MissingTarget)):
            importlib.import_module(row.module)
            row.locate()


@pytest.mark.parametrize(
    "target", ["torch.optim.sgd:_fused_sgd", "torch.optim.adam:_multi_tensor_adam", "torch:seeds"]
)
def test_a_missing_target_is_named_and_pytorch_stays_stock(module, monkeypatch, target):
    divide, greet = torch.Tensor.__rtruediv__, module.greet
    if (target, Scope.ENABLED) in table.ROWS:
        owner, name = target.split(":")
        monkeypatch.delattr(sys.modules[owner], name)
    else:
        table.patch(target, reason="None.")(print)
    with pytest.raises(RuntimeError, match=f"cannot hook.*has no {target.replace(':', '.')},"):
        samebits.enable()
    assert not samebits.is_enabled()
    assert (torch.Tensor.__rtruediv__, module.greet) == (divide, greet)


def test_a_missing_module_is_noticed_before_it_is_imported(module):
    table.patch("torch._inductor.renamed:function", reason="None.")(print)
    with pytest.raises(RuntimeError, match=r"has no torch\._inductor\.renamed\.function"):
        samebits.enable()


def test_a_module_is_patched_when_it_is_imported(module, monkeypatch, tmp_path):
    for name, text in (("late", "def f(): return 1"), ("renamed", "")):
        (tmp_path / f"{name}.py").write_text(text)
        table.patch(f"{name}:f", reason="None.")(lambda f: f() + 1)
    monkeypatch.syspath_prepend(tmp_path)
    with samebits.enabled():
        late = importlib.import_module("late")
        assert late.f() == 2
        with pytest.raises(RuntimeError, match=r"has no renamed\.f"):
            importlib.import_module("renamed")
    assert sys.modules.pop("late").f() == 1


def test_a_target_has_one_row(module):
    with pytest.raises(AssertionError, match="patched twice"):
        table.patch("greetings:greet", reason="Again.")(print)


def test_scopes_share_one_wrapper_and_may_end_in_any_order(module):
    greet = module.greet
    row = table.add(
        table.Patch("greetings:greet", "", lambda f: f"seen {f()}", scope=Scope.WATCHING)
    )
    row.apply()
    samebits.enable()
    assert module.greet() == "seen ours stock" and module.greet.__wrapped__ is greet
    row.restore()
    assert module.greet() == "ours stock"
    samebits.disable()
    assert module.greet is greet


def test_what_another_library_patched_on_top_is_kept(module):
    samebits.enable()
    ours = module.greet
    module.greet = theirs(ours)
    assert module.greet() == "theirs ours stock"
    samebits.disable()
    assert module.greet() == "theirs stock"
    samebits.enable()
    assert module.greet() == "ours theirs stock"
    module.greet = ours  # the library undoes its patch
    assert module.greet() == "ours stock"
    samebits.disable()
    assert module.greet() == "stock"


def test_a_function_that_was_imported_by_name_follows_the_switch(module):
    with samebits.enabled():
        greet = module.greet
    assert greet() == "stock"
    with samebits.enabled():
        assert greet() == "ours stock"
