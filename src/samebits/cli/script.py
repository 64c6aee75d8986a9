"""The program that a command runs, and the environment that puts samebits into it."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import sys
from pathlib import Path
from typing import Annotated

import typer

import samebits
from samebits.cli.output import fail, plain
from samebits.evidence.receipts.session import Session
from samebits.integrations import notebooks
from samebits.integrations.notebooks.reading import NotebookError, code_cells, is_notebook

_STARTUP = str(Path(__file__).with_name("startup"))
_NOTEBOOK_RUNNER = str(Path(notebooks.__file__).with_name("__main__.py"))

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SCRIPT [ARGS]",
        help="The script or notebook. All that follows it is the script's.",
        show_default=False,
    ),
]
ModuleFlag = Annotated[bool, typer.Option("-m", help="SCRIPT is a module, as in python -m.")]
StockFlag = Annotated[bool, typer.Option("--stock", help="Leave samebits off: plain PyTorch.")]


@dataclasses.dataclass(frozen=True)
class Script:
    name: str
    arguments: list[str]
    is_module: bool
    folder: Path = Path()  # the working directory

    @staticmethod
    def named(words: list[str] | None, is_module: bool) -> "Script":
        if not words:
            fail("name a script to run, or a module after -m")
        name, *arguments = words
        if not (is_module or os.path.exists(name)):
            fail(f"{plain(name)}: no such script")
        script = Script(name, arguments, is_module)
        try:
            script.source_digest  # noqa: B018  # a damaged notebook is refused before any run
        except NotebookError as error:
            fail(plain(f"{name}: {error}"))
        return script

    @property
    def is_notebook(self) -> bool:
        return not self.is_module and is_notebook(self.name)

    @functools.cached_property
    def source_digest(self) -> str:
        """Of the lines, whatever their ends; for a notebook, of those of its code cells."""
        path, source = self.folder / self.name, self.name.encode(errors="surrogatepass")
        if self.is_notebook:
            source = json.dumps([cell.source for cell in code_cells(path)]).encode()
        elif not self.is_module and path.is_file() and os.access(path, os.R_OK):
            source = b"\n".join(path.read_bytes().splitlines())
        return hashlib.sha256(source).hexdigest()

    @property
    def words(self) -> list[str]:
        """What follows the interpreter on the command line."""
        if self.is_module:
            return ["-m", self.name, *self.arguments]
        return [f".{os.sep}" * self.name.startswith("-") + self.name, *self.arguments]

    def facts(self, mode: str) -> dict[str, str]:
        """A receipt's header. The arguments stay out of it: they may be paths, or secrets."""
        return {
            "mode": mode,
            "samebits": importlib.metadata.version("samebits"),
            "contract": str(samebits.CONTRACT_VERSION),
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "script": f"-m {self.name}" if self.is_module else Path(self.name).name,
            "source": self.source_digest,
        }

    def command(self) -> list[str]:
        # By its path: with -m, a file of the working directory could hide a module of Python's.
        return [sys.executable, *[_NOTEBOOK_RUNNER] * self.is_notebook, *self.words]


def environment(session: Session) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
    variables = os.environ | session.environment() | {"PYTHONPATH": path}
    if session.journal and session.mode == "stock":  # compiled kernels are not ops
        variables["TORCH_COMPILE_DISABLE"] = variables["TORCHDYNAMO_DISABLE"] = "1"
    return variables
