"""Notebooks made without nbformat, from the description of the format."""

import json
import textwrap


def code(source, **metadata):
    lines = textwrap.dedent(source).splitlines(keepends=True)
    cell = {"cell_type": "code", "execution_count": None, "outputs": []}
    return cell | {"metadata": metadata, "source": lines}


def text(source, kind="markdown"):
    return {"cell_type": kind, "metadata": {}, "source": source}


def content(*cells):
    cells = [code(cell) if isinstance(cell, str) else cell for cell in cells]
    return {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}


def write(path, *cells):
    path.write_text(json.dumps(content(*cells), indent=1))
    return str(path)
