"""IPython, set to run cells with nobody watching, and in the same way each time."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

# %timeit without -n, as IPython has transformed it.
_TIMEIT = re.compile(r"""(_magic\('timeit', ['"])(?!(?:-\w+\s+(?:\w+\s+)?)*-[tcqo]*n\s*\d)""")


def _with_lines_kept(code: str, lines: list[str]) -> str:
    """IPython makes one line of a magic or a command that backslashes continue."""
    transformed = code.split("\n")
    for i, line in enumerate(lines[:-1]):
        is_joined = i < len(transformed) and not transformed[i].endswith("\\")
        if line.endswith("\\") and is_joined and "get_ipython()" in code:
            transformed.insert(i + 1, "")
    return "\n".join(transformed)


class _Compiler(CachingCompiler):
    cell_name = ""
    has_cell_lines = False
    """Whether the lines of the code that was last transformed are numbered as in its cell."""

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        if self.has_cell_lines:
            return self.cell_name
        return super().get_code_name(raw_code, transformed_code, number)

    def __call__(self, source: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
        if filename.startswith("<timed ") and self.has_cell_lines:
            filename = self.cell_name
        return super().__call__(source, filename, *args, **kwargs)


class Shell(InteractiveShell):
    compile: Any
    _source = ""
    _error: BaseException | None = None

    @classmethod
    def start(cls) -> "Shell":
        """Its namespace takes the place of the module `__main__`."""
        config = Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.colors = "nocolor"
        config.DisplayFormatter.active_types = ["text/plain"]
        # As a kernel does, so that `plt.show()` waits for no window.
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        shell = cls.instance(
            config=config, compiler_class=_Compiler, display_page=True, separate_out=""
        )
        shell.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)
        return shell

    def execute(self, name: str, source: str) -> BaseException | None:
        """Runs a cell under this file name, and gives its first uncaught exception."""
        self.compile.cell_name, self._source, self._error = name, source, None
        result = self.run_cell(source, store_history=True)
        return self._error or result.error_before_exec or result.error_in_exec

    def transform_cell(self, raw_cell: str) -> str:
        """IPython drops a cell's first blank lines, and a cell magic passes on only its body."""
        # Left to itself, %timeit loops as often as the clock allows, and no two runs agree.
        code = _TIMEIT.sub(r"\1-n1 ", super().transform_cell(raw_cell))
        lines, cell_lines = raw_cell.lstrip().split("\n"), self._source.split("\n")
        start = len(cell_lines) - len(lines)
        self.compile.has_cell_lines = "\n".join(cell_lines[start:]).strip() == raw_cell.strip()
        if self.compile.has_cell_lines:
            code = "\n" * start + _with_lines_kept(code, lines)
            self.compile.cache(code)  # for tracebacks and `inspect`
        return code

    def _keep_error(self, *args: Any, **kwargs: Any) -> None:
        """A magic such as %%capture would show an exception, and go on."""
        self._error = self._error or sys.exc_info()[1]

    showtraceback = showsyntaxerror = showindentationerror = _keep_error

    def system(self, cmd: str) -> None:
        """IPython's own would leave the process group, or go on after Ctrl-C."""
        sys.stdout.flush()
        shell = shutil.which("bash") if os.name == "posix" else None
        command = self.var_expand(cmd, depth=1)
        self.user_ns["_exit_code"] = subprocess.call(command, shell=True, executable=shell)

    def enable_matplotlib(self, gui: Any = None) -> Any:
        return super().enable_matplotlib("inline")

    def enable_gui(self, gui: Any = None) -> None:
        pass

    def _tee(self, channel: str) -> Any:
        """IPython would keep all that is printed in memory."""
        return contextlib.nullcontext()
