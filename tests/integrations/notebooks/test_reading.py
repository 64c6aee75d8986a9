import json
import sys

import pytest

from samebits.integrations.notebooks.reading import NotebookError, code_cells
from support.inputs.notebooks import code, content, text

SOURCES = ["é = 1\nb = 2\n", "\n%time b\n"]
PLAIN = content(*SOURCES)
COLAB = {"colab": {"provenance": []}, "kernelspec": {"name": "python3", "display_name": "Python 3"}}


def old(version):
    cells = [
        {"cell_type": "code", "input": source.splitlines(version == 3), "outputs": []}
        for source in SOURCES
    ]
    heading = {"cell_type": "heading", "level": 1, "source": ["Title"]}
    return {"metadata": {}, "nbformat": version, "worksheets": [{"cells": [heading, *cells]}]}


def read(tmp_path, saved):
    path = tmp_path / "mon cahier é.ipynb"
    path.write_bytes(saved if isinstance(saved, bytes) else json.dumps(saved).encode())
    return [cell.source for cell in code_cells(path)]


SAVED = {
    "without ids": PLAIN,
    "Colab": content(*(code(x, id="Zq", outputId="1") for x in SOURCES))
    | {"metadata": COLAB, "nbformat_minor": 0},
    "strings": content(*({"cell_type": "code", "source": x.rstrip()} for x in SOURCES)),
    "CRLF in cells": content(*(x.replace("\n", "\r\n") for x in SOURCES)),
    "Windows": json.dumps(PLAIN, indent=1, ensure_ascii=False)
    .replace("\n", "\r\n")
    .encode("utf-8-sig"),
    "UTF-16": json.dumps(PLAIN, ensure_ascii=False).encode("utf-16"),
    "other cells": content(
        text("# 1 / 0"),
        code(SOURCES[0]) | {"outputs": [{"output_type": "later", "text": [1]}]},
        text(["1 / 0"], "raw"),
        "",
        " \n",
        code("1 / 0", tags=["skip-execution"]),
        SOURCES[1],
    ),
    "version 3": old(3),
    "version 2": old(2),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_each_way_of_saving_reads_alike(tmp_path, saved, caplog):
    assert read(tmp_path, saved) == SOURCES
    assert not caplog.records


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "empty file"),
        (json.dumps(PLAIN, indent=1).encode()[:-30], "truncated at line"),
        (b'{\n<<<<<<< HEAD\n"cells": []}', "merge conflict at line 2"),
        (b'{\n"cells": [,]\n}', "not valid JSON at line 2"),
        (b"<!DOCTYPE html>", "begins with '<!DOCTYPE html>'"),
        (b'{"cells": "\xe9"}', "byte 11 is not UTF-8"),
        pytest.param(b"[" * 100_000, "JSON", id="deep"),
        ([], "no cells"),
        (PLAIN | {"nbformat": 5}, "no format version 5"),
        (PLAIN | {"cells": 3}, "cells are not a list"),
        (content("1", 7), "cell 2 from the top is not a JSON object"),
        (content(code("") | {"source": [1]}), "cell 1 from the top has no text"),
        (content({"cell_type": "code"}), "cell 1 from the top has no text"),
        (content({"source": "1"}), "unknown cell_type None"),
        (PLAIN | {"metadata": {"kernelspec": {"language": "R"}}}, "is in R"),
    ],
)
def test_a_damaged_notebook_gets_its_cause(tmp_path, saved, message):
    with pytest.raises(NotebookError, match=message):
        read(tmp_path, saved)


@pytest.mark.parametrize("library", ["nbformat", "IPython"])
def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(NotebookError, match=r"pip install 'samebits\[notebook\]'"):
        read(tmp_path, PLAIN)
