"""The `--samebits` option and the `same_bits` fixture. pytest finds it when samebits is installed.

It loads in every pytest run, so it imports PyTorch only when one of the two is used.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import pytest

import samebits

_VALUES = "expected_values"
_SWITCH = pytest.StashKey[contextlib.ExitStack]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("samebits")
    group.addoption("--samebits", action="store_true", help="run all tests with samebits on")
    group.addoption(
        "--samebits-update",
        action="store_true",
        help="store the fingerprints that the same_bits fixture sees, instead of comparing them",
    )


def pytest_configure(config: pytest.Config) -> None:
    # Before collection, since a test module may build its model when it is imported.
    if config.getoption("samebits") and not samebits.is_enabled():
        samebits.enable()
        config.add_cleanup(samebits.disable)


def pytest_report_header(config: pytest.Config) -> str | None:
    if config.getoption("samebits"):
        return "samebits: on, contract {contract}, {kernels} kernels".format(**samebits.info())
    return None


def _switched_on() -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if samebits.is_enabled() else samebits.enabled()


def _compares_bits(item: pytest.Item) -> bool:
    return "same_bits" in getattr(item, "fixturenames", ())


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Before any fixture, whatever the order in which the test lists them."""
    if _compares_bits(item):
        item.stash.setdefault(_SWITCH, contextlib.ExitStack()).enter_context(_switched_on())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Iterator[None]:
    with item.stash.get(_SWITCH, contextlib.ExitStack()):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Iterator[None]:
    """A fixture of a module or a session may be built for an earlier test, without `same_bits`."""
    is_shared = fixturedef.scope != "function" and any(
        _compares_bits(item)
        and fixturedef.argname in getattr(item, "fixturenames", ())
        and request.node in item.listchain()
        for item in request.session.items
    )
    with _switched_on() if is_shared else contextlib.nullcontext():
        yield


def _file_name(name: str) -> str:
    """A name that every file system takes, and that no other test has, even ignoring case."""
    if re.fullmatch(r"[a-z0-9_.-]{1,100}", name):
        return f"{name}.sha256"
    tag = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', name)[:100]}~{tag}.sha256"


def _stored(path: Path) -> str | None:
    """The digits alone, whatever an editor has put around or between them."""
    if not path.is_file():
        return None
    return re.sub(rb"[^0-9a-f]", b"", path.read_bytes().lower()).decode()


def _keep_values(path: Path, obj: Any, fingerprint: str) -> None:
    import torch

    from samebits.evidence.differences import entries

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        torch.save({"fingerprint": fingerprint, "entries": entries(obj)}, file)


def _kept_values(path: Path, fingerprint: str) -> Any:
    import torch

    try:
        kept = torch.load(path, map_location="cpu", weights_only=True)
        return kept["entries"] if kept["fingerprint"] == fingerprint else None
    except Exception:  # they only explain a failure, which must be reported in any case
        return None


def _fail(found: str, wanted: str, source: str, obj: Any, values: Any) -> NoReturn:
    from samebits.evidence.differences import entries, explain

    __tracebackhide__ = True
    lines = [f"the bits differ: the fingerprint is {found}, but {source} has {wanted}"]
    if values is None:
        lines.append(
            f"To see which entries differ, and by how many ulps, {_VALUES}/ needs the expected "
            "values. pytest --samebits-update stores them from code that is right."
        )
    else:
        lines += explain(values, entries(obj))
    pytest.fail("\n".join(lines))


@pytest.fixture
def same_bits(request: pytest.FixtureRequest) -> Iterator[Callable[..., None]]:
    """`same_bits(obj)` fails unless `obj` has the fingerprint that `--samebits-update` stored.

    `name=` tells several in one test apart, which are otherwise numbered. `expected=` gives the
    fingerprint, or an object that has it, in place of a file. samebits is on during the test and
    its fixtures.
    """
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    # Apart, since fingerprints can be handed out without giving the answers away.
    fingerprints, values = (
        request.path.parent / kind / request.path.stem for kind in ("fingerprints", _VALUES)
    )
    is_update = request.config.getoption("samebits_update")
    unnamed = 0

    def compare(obj: Any, name: str = "", *, expected: Any = None) -> None:
        nonlocal unnamed
        __tracebackhide__ = True
        found = samebits.fingerprint(obj)
        if expected is None:
            unnamed += not name
            suffix = f".{name or unnamed}" if name or unnamed > 1 else ""
            path = fingerprints / _file_name(test + suffix)
            if is_update:
                fingerprints.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{found}\n")
            wanted, source, stem = _stored(path), str(path), path.stem
            if wanted is None:
                pytest.fail(
                    f"no fingerprint is stored in {path}: run pytest --samebits-update once"
                )
        elif isinstance(expected, str):
            wanted = stem = expected.strip().lower()
            source = "the test"
            if not re.fullmatch("[0-9a-f]{64}", wanted):
                pytest.fail(
                    f"expected={expected!r} is not 64 hex digits; the fingerprint is {found}"
                )
        else:
            from samebits.evidence.differences import entries

            if found != (wanted := samebits.fingerprint(expected)):
                _fail(found, wanted, "the expected object", obj, entries(expected))
            return
        if found != wanted:
            _fail(found, wanted, source, obj, _kept_values(values / f"{stem}.pt", wanted))
        if is_update:
            _keep_values(values / f"{stem}.pt", obj, found)

    with _switched_on():  # the hooks miss a test that asks with `getfixturevalue`
        yield compare
