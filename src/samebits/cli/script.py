"""The program that a command runs, and the environment that puts samebits into it."""

import dataclasses
import hashlib
import importlib.metadata
import os
import platform
import sys
from pathlib import Path
from typing import Annotated

import typer

import samebits
from samebits.cli.output import fail, plain
from samebits.evidence.receipts.session import Session

_STARTUP = str(Path(__file__).with_name("startup"))

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SCRIPT [ARGS]",
        help="The script. All that follows it is the script's.",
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

    @staticmethod
    def named(words: list[str] | None, is_module: bool) -> "Script":
        if not words:
            fail("name a script to run, or a module after -m")
        name, *arguments = words
        if not (is_module or os.path.exists(name)):
            fail(f"{plain(name)}: no such script")
        if not is_module and name.lower().endswith(".ipynb"):  # its JSON may pass for Python
            fail(f"{plain(name)}: a notebook is no script; see `jupyter nbconvert --to script`")
        return Script(name, arguments, is_module)

    @property
    def words(self) -> list[str]:
        """What follows the interpreter on the command line."""
        if self.is_module:
            return ["-m", self.name, *self.arguments]
        return [f".{os.sep}" * self.name.startswith("-") + self.name, *self.arguments]

    def facts(self, mode: str) -> dict[str, str]:
        """A receipt's header. The arguments stay out of it: they may be paths, or secrets."""
        source = self.name.encode(errors="surrogatepass")
        if not self.is_module and os.path.isfile(self.name) and os.access(self.name, os.R_OK):
            source = b"\n".join(Path(self.name).read_bytes().splitlines())
        return {
            "mode": mode,
            "samebits": importlib.metadata.version("samebits"),
            "contract": str(samebits.CONTRACT_VERSION),
            "python": platform.python_version(),
            "platform": f"{platform.system()} {platform.machine()}",
            "script": f"-m {self.name}" if self.is_module else Path(self.name).name,
            "source": hashlib.sha256(source).hexdigest(),
        }

    def command(self) -> list[str]:
        return [sys.executable, *self.words]


def environment(session: Session) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [_STARTUP, os.environ.get("PYTHONPATH")]))
    variables = os.environ | session.environment() | {"PYTHONPATH": path}
    if session.journal and session.mode == "stock":  # compiled kernels are not ops
        variables["TORCH_COMPILE_DISABLE"] = variables["TORCHDYNAMO_DISABLE"] = "1"
    return variables
