"""NVRTC, the inspection of its output, and the cache."""

import pytest

pytest.importorskip("cuda.bindings", reason="the extra samebits[cuda] is not installed")

from samebits.primitives.cuda import cache, compiler, headers, runtime
from support.cuda.cuda_host import ptx


def kernel(expression, kind="float"):
    return f"""
    #include "cuda/thread.h"
    struct Job {{ {kind}* x; }};
    SB_KERNEL(one, Job, job) {{ {kind}* x = job.x; x[0] = {expression}; }}
    """


PLAIN = "samebits::sqrt(x[0] * x[1] + x[2]) / x[3] - 1 / x[4]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache.folder()


@pytest.mark.parametrize("kind", ["float", "double"])
def test_plain_arithmetic_is_rounded_at_each_step(kind):
    ptx.check(kernel(PLAIN, kind))
    assert b"fma." not in compiler.compile_for(kernel(PLAIN, kind), "compute_80")


@pytest.mark.parametrize(
    "expression", ["__expf(x[1])", "__fdividef(x[1], x[2])", "atomicAdd(x, 1)"]
)
def test_inexact_instructions_are_found(expression):
    with pytest.raises(AssertionError, match=r"approx|atom"):
        ptx.check(kernel(expression))


@pytest.mark.parametrize("wrong", ["--fmad=true", "--ftz=true", "--prec-div=false"])
def test_wrong_options_are_found(wrong, monkeypatch):
    name = wrong.partition("=")[0]
    options = [wrong if x.startswith(name) else x for x in compiler._OPTIONS]
    monkeypatch.setattr(compiler, "_OPTIONS", options)
    with pytest.raises(AssertionError, match=r"\.f32"):
        ptx.check(kernel(PLAIN))


def test_a_device_newer_than_nvrtc_gets_ptx():
    assert compiler.image(kernel("1"), (9, 0)).startswith(b"\x7fELF")
    assert b".entry one" in compiler.image(kernel("1"), (99, 0))


@pytest.mark.parametrize(("source", "capability"), [("nonsense", (9, 0)), ("1", (2, 0))])
def test_what_cannot_be_compiled_says_why(source, capability):
    with pytest.raises(runtime.Unavailable, match=r"nonsense|architecture"):
        compiler.image(kernel(source), capability)


def test_a_kernel_is_compiled_once_for_each_source_and_device(monkeypatch):
    made = []
    monkeypatch.setattr(
        compiler, "compile_for", lambda *job: made.append(job) or repr(job).encode()
    )
    jobs = [(kernel("1"), (9, 0)), (kernel("2"), (9, 0)), (kernel("1"), (8, 0))]
    images = [compiler.image(*job) for job in jobs]
    assert [compiler.image(*job) for job in jobs] == images
    assert len(made) == len(set(images)) == 3


def test_a_changed_header_changes_the_key(monkeypatch):
    before, read = headers.digest(kernel("1")), headers._read
    monkeypatch.setattr(headers, "_read", lambda name: read(name) + " " * ("lanes" in name))
    assert headers.digest(kernel("1")) != before


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: bytes(len(x))]
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.remembered("key", lambda: b"first")
    (folder / "key").write_bytes(damage((folder / "key").read_bytes()))
    assert cache.remembered("key", lambda: b"second") == b"second"
    assert cache.remembered("key", lambda: b"third") == b"second"
    assert [x.name for x in folder.iterdir()] == ["key"]


def test_an_entry_under_another_name_is_not_used(folder):
    cache.remembered("key", lambda: b"first")
    (folder / "key").rename(folder / "other")
    assert cache.remembered("other", lambda: b"second") == b"second"


def test_an_unwritable_cache_warns_once(folder):
    folder.parent.touch()
    with pytest.warns(UserWarning, match="XDG_CACHE_HOME") as warned:
        assert [cache.remembered(x, x.encode) for x in "ab"] == [b"a", b"b"]
    assert len(warned) == 1
