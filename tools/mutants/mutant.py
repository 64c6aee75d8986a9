"""A mutant, and how it is written into a source file."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path

_WITHIN_A_FUNCTION = r"(?:(?!\n\}).)*?"


@dataclass(frozen=True)
class Mutant:
    """A change to the expression that «» marks in `text`, which must occur once in the file.

    In the text, white space is free and … skips ahead within a function. Without a `replacement`
    the expression is a bound: it is divided by `by`, or multiplied if it `grows`. `tests` are the
    starts of pytest ids, with * for the instruction set, of which one must fail.
    """

    file: str
    text: str
    tests: tuple[str, ...]
    replacement: str | None = None
    by: float = 16
    grows: bool = False

    @property
    def number(self):
        return zlib.crc32(f"{self.file} {self.text} {self.replacement}".encode())

    def __str__(self):
        return f"{Path(self.file).name}: {self.text}"

    def span(self, source):
        marks = {"«": r"((?!\s)", "»": r"(?<!\s))", "…": _WITHIN_A_FUNCTION}
        tokens = re.findall(r"\w+|\S", self.text)
        pattern = r"\s*".join(marks.get(token, re.escape(token)) for token in tokens)
        found = list(re.finditer(pattern, source, re.DOTALL))
        if len(found) != 1:
            raise LookupError(f"{self} occurs {len(found)} times, not once")
        return found[0].span(1)

    def brackets(self):
        """What goes before and after the expression."""
        if self.replacement is None:
            return f" mutation_scaled({self.number}, ", ")"
        if self.file.endswith(".py"):
            return f" mutation_choice({self.number}, ", f", {self.replacement})"
        return " (MutationChoice{", f", {self.replacement}}}.of({self.number}))"


def mutated(source, mutants):
    """The source of one file with all its mutants in it. They may nest."""
    insertions = []
    for order, mutant in enumerate(mutants):
        (start, end), (before, after) = mutant.span(source), mutant.brackets()
        insertions += [(start, 1, -end, order, before), (end, 0, -start, -order, after)]
    for place, *_, text in sorted(insertions, reverse=True):
        source = source[:place] + text + source[place:]
    return source if mutants[0].file.endswith(".py") else f'#include "mutation.h"\n{source}'
