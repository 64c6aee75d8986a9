"""The `--samebits` option and the `same_bits` fixture. pytest finds it when samebits is installed.

It loads in every pytest run, so it imports PyTorch only when one of the two is used.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import samebits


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


@pytest.fixture
def same_bits(request: pytest.FixtureRequest) -> Iterator[Callable[..., None]]:
    """`same_bits(obj)` fails unless `obj` has the fingerprint that `--samebits-update` stored.

    `name=` tells several in one test apart, which are otherwise numbered. `expected=` gives the
    fingerprint in place of a file. samebits is on during the test.
    """
    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    folder = request.path.parent / "fingerprints" / request.path.stem
    unnamed = 0

    def compare(obj: Any, name: str = "", *, expected: str | None = None) -> None:
        nonlocal unnamed
        __tracebackhide__ = True
        found, source = samebits.fingerprint(obj), "the test"
        if expected is None:
            unnamed += not name
            suffix = f".{name or unnamed}" if name or unnamed > 1 else ""
            path = folder / _file_name(test + suffix)
            if request.config.getoption("samebits_update"):
                folder.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{found}\n")
            expected, source = _stored(path), str(path)
        if expected is None:
            pytest.fail(f"no fingerprint is stored in {source}: run pytest --samebits-update once")
        if found != expected:
            pytest.fail(f"the bits differ: the fingerprint is {found}, but {source} has {expected}")

    if samebits.is_enabled():
        yield compare
    else:
        with samebits.enabled():
            yield compare
