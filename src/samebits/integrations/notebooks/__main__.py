"""Runs the notebook that is its first argument, in that notebook's folder, as Jupyter would.

It ends as a script does: at the first uncaught exception, or with the status of `sys.exit`.
"""

import importlib
import os
import re
import sys
import traceback
import warnings
from pathlib import Path

from samebits.integrations.notebooks.reading import Cell, NotebookError, code_cells
from samebits.integrations.notebooks.spawning import send_definitions_by_value


def _report(error: BaseException, notebook: str, cell: str) -> None:
    """Python's traceback without IPython's frames, and last a line that says where and what."""
    ipython = str(Path(sys.modules["IPython"].__path__[0]))
    report = traceback.TracebackException.from_exception(error)
    frames = list(report.stack)
    own = [frame for frame in frames if frame.filename.startswith(f"{notebook}, cell ")]
    shown = frames[frames.index(own[0]) :] if own else []
    report.stack[:] = [frame for frame in shown if not frame.filename.startswith(ipython)]
    place = f"{own[-1].filename}, line {own[-1].lineno}" if own else cell
    message = str(error)
    if isinstance(error, SyntaxError) and not str(error.filename).endswith(".py"):
        message = error.msg
        is_in_cell = not own or error.filename in (cell, "<unknown>")
        place = f"{cell}, line {error.lineno}" if is_in_cell else place
    summary = ": ".join(filter(None, [place, type(error).__name__, message.partition("\n")[0]]))
    sys.stdout.flush()
    print(*report.format(), summary, sep="", file=sys.stderr)


def _uses_only_math(cell: Cell) -> bool:
    """Importing NumPy or PyTorch switches samebits on. `math` has been imported already."""
    uses_math = re.search(r"\bmath(\.| as | import )", cell.source)
    return bool(uses_math) and not re.search(r"(?m)^(import|from) (numpy|torch)\b", cell.source)


def main() -> None:
    del sys.argv[0]
    path = Path(sys.argv[0]).absolute()
    try:
        cells = code_cells(path)
    except NotebookError as error:
        sys.exit(f"{sys.argv[0]}: {error}")
    from samebits.integrations.notebooks.shell import Shell

    shell = Shell.start()
    os.chdir(path.parent)
    sys.path.insert(0, str(path.parent))
    send_definitions_by_value()
    warnings.filterwarnings("ignore", "To exit: use")
    for number, cell in enumerate(cells, 1):
        name = f"{path.name}, cell {number}"
        if _uses_only_math(cell):
            importlib.import_module("torch")
        failure = shell.execute(name, cell.source)
        if isinstance(failure, SystemExit):
            raise failure
        if failure:
            _report(failure, path.name, name)
            if isinstance(failure, KeyboardInterrupt):
                sys.exit(130)
            if not cell.may_raise:
                sys.exit(1)


if __name__ == "__main__":
    if sys.path[0] == os.path.dirname(__file__):
        del sys.path[0]
    _this = sys.modules[__name__]  # the notebook's namespace takes its name
    main()
