"""A notebook's program: its code cells, without the outputs, the markdown and the metadata."""

import importlib
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

_TEXT_CELLS = ("markdown", "raw")


class NotebookError(Exception):
    """A file cannot be run as a notebook."""


class Cell(NamedTuple):
    source: str
    may_raise: bool


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def code_cells(path: Path) -> list[Cell]:
    """Those that Run All executes. So the nth is the one that Jupyter then labels [n]."""
    try:
        for library in "nbformat", "IPython":
            importlib.import_module(library)
    except ImportError:
        raise NotebookError(
            "a notebook needs nbformat and IPython: pip install 'samebits[notebook]'"
        ) from None
    content = _json(path)
    try:
        notebook = _upgraded(content)
        about = notebook.metadata
        language = about.get("kernelspec", {}).get("language")
        language = language or about.get("language_info", {}).get("name") or "python"
        if "python" not in language.lower():
            raise NotebookError(f"the notebook is in {language}, and samebits runs only Python")
        cells = [_code(cell, number) for number, cell in enumerate(notebook.cells, 1)]
    except NotebookError:
        raise
    except Exception as error:  # nbformat passes on whatever a wrong structure makes it raise
        raise NotebookError(f"a damaged notebook: {_flaw(content) or error}") from None
    return [cell for cell in cells if cell]


def _json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise NotebookError("not a notebook, but a directory or another kind of file")
    try:
        data = path.read_bytes()
        if not data.strip():
            raise NotebookError("the notebook is an empty file")
        content = json.loads(data)
    except OSError as error:
        raise NotebookError(f"the notebook cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise NotebookError(f"a damaged notebook: byte {error.start} is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise NotebookError(_why_not_json(error)) from None
    except (ValueError, RecursionError) as error:
        raise NotebookError(f"a damaged notebook: not valid JSON: {error}") from None
    if not isinstance(content, dict) or not content.keys() & {"cells", "worksheets"}:
        raise NotebookError("not a notebook: its JSON has no cells")
    return content


def _why_not_json(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :]
    if rest.startswith("<<<<<<<"):
        return f"a damaged notebook: its JSON has a merge conflict at line {error.lineno}"
    if not error.doc.lstrip().startswith("{"):
        return f"not a notebook, which is JSON: it begins with {error.doc.lstrip()[:40]!r}"
    if "\n" not in rest.rstrip() and not rest.rstrip().endswith("}"):
        return f"a damaged notebook: its JSON is truncated at line {error.lineno}"
    return f"a damaged notebook: not valid JSON at line {error.lineno}: {error.msg}"


def _upgraded(content: dict[str, Any]) -> Any:
    """Not validated: editors stray from the schema in ways that do not touch the code."""
    import nbformat

    version = content.setdefault("nbformat", 4 if "cells" in content else 3)
    if type(version) is not int or version not in nbformat.versions:
        raise NotebookError(f"nbformat {nbformat.__version__} reads no format version {version!r}")
    for part in (content, *content.get("cells", ())):
        part["metadata"] = part.get("metadata") or {}
    for cell in content.get("cells", ()):
        cell.pop("outputs", None)
    disabled = logging.root.manager.disable
    logging.disable()  # an upgrade validates, and logs pages of what it finds
    try:
        reader: Any = nbformat.versions[version]
        return nbformat.convert(reader.to_notebook_json(content), 4)
    finally:
        logging.disable(disabled)


def _code(cell: Any, number: int) -> Cell | None:
    kind, tags = cell.get("cell_type"), cell.metadata.get("tags") or ()
    if kind in _TEXT_CELLS or "skip-execution" in tags:
        return None
    damaged = f"a damaged notebook: cell {number} from the top"
    if kind != "code":
        raise NotebookError(f"{damaged} has the unknown cell_type {kind!r}")
    if not isinstance(cell.get("source"), str):
        raise NotebookError(f"{damaged} has no text as its source")
    source = cell.source.replace("\r\n", "\n").replace("\r", "\n").rstrip()
    return Cell(source + "\n", "raises-exception" in tags) if source else None


def _flaw(content: dict[str, Any]) -> str:
    cells = content.get("cells", [])
    if not isinstance(cells, list):
        return "its cells are not a list"
    for number, cell in enumerate(cells, 1):
        if not isinstance(cell, dict):
            return f"cell {number} from the top is not a JSON object"
        source = cell.get("source")
        if isinstance(source, list) and not all(isinstance(line, str) for line in source):
            return f"cell {number} from the top has no text as its source"
    return ""
