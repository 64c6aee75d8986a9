"""Patches go in and come out whole, beside those of other libraries."""

import functools
import importlib
import pickle
import sys
import types
import zipfile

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
        assert row.reason.endswith("."), row
        try:
            importlib.import_module(row.module)
        except ModuleNotFoundError as error:  # allowed for an optional package, in it or under it
            assert error.name.partition(".")[0] not in ("torch", *sys.stdlib_module_names), row
            assert not table._is_missing(row.module), row
        else:
            assert row.locate(), row
            assert not isinstance(row, table.Revision) or row.built_in is not None, row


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


def test_another_library_may_lack_an_optional_target(module):
    table.patch("greetings:Style.wave", reason="None.", is_optional=True)(print)
    with samebits.enabled():
        assert module.greet() == "ours stock"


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


def test_a_module_in_an_archive_is_patched_once_it_is_whole(module, monkeypatch, tmp_path):
    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
        archive.writestr("packed.py", "import packed_before\ndef f(): return 1")
        archive.writestr("packed_before.py", "")
        archive.writestr("packed_after.py", "")
    monkeypatch.syspath_prepend(tmp_path / "bundle.zip")
    table.patch("packed:f", reason="None.")(lambda f: f() + 1)
    with samebits.enabled():
        assert importlib.import_module("packed").f() == 2
    importlib.import_module("packed_after")
    packed, *_ = [sys.modules.pop(f"packed{name}") for name in ("", "_before", "_after")]
    assert packed.f() == 1


def test_patched_methods_can_be_pickled(on):
    for function in torch.Tensor.new_tensor, torch.Tensor.__rtruediv__, torch.tensor:
        assert pickle.loads(pickle.dumps(function)) is function
    assert torch.tensor.__self__ is None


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


def test_a_function_is_redirected_below_a_wrapper_that_does_not_name_it(module):
    exec("def wave(): return 'stock'", vars(module))
    wave = module.wave
    module.wave = lambda: f"theirs {wave()}"
    table.add(table.Redirection("greetings:wave", "", lambda f: f"ours {f()}", scripted=print))
    for _ in range(2):
        with samebits.enabled():
            assert module.wave() == "theirs ours stock"
        assert module.wave() == "theirs stock"


def test_a_function_that_was_imported_by_name_follows_the_switch(module):
    with samebits.enabled():
        greet = module.greet
    assert greet() == "stock"
    with samebits.enabled():
        assert greet() == "ours stock"
