"""The receipt format, which docs/receipts.md describes. Nothing here needs PyTorch."""

import codecs
import collections
import contextlib
import dataclasses
import gzip
import hashlib
import io
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

FORMAT, VERSION = "samebits-receipt", 1
LINE_LIMIT = 1 << 16  # characters
SIZE_LIMIT = 1 << 32  # characters that a compressed receipt may expand to
KINDS_LIMIT = 1 << 14  # lanes, and different notes
KEY_BYTES = 16
STRETCH = 1 << 12

MAIN, POOL = "main", "other"
UNSEEDED = "unseeded"
DEPARTURE = "departure"
"""A verified run's note of the functions that called its last op, or that made data at a line."""
STOCK = {"stock": "yes"}
"""The last detail of an op that ran outside samebits, in a run that had it on."""
BATCH = "DataLoader"
ARRAYS = "NumPy"
"""The op of what a statement assigns or returns, in a program without PyTorch."""
VARIABLE = "variable"
"""The note, in a program of PyTorch's, of the NumPy value that is left in a global variable."""
GATHERS = frozenset(
    f"aten::{op}"
    for op in ("index", "_unsafe_index", "index_select", "embedding", "gather", "take")
)
"""These read a part of a table, which is not hashed if it is large."""

_BLOCK = 1 << 20
_OP = re.compile(r'\["(main|other|rank \d{1,9})",("[^"]*","[^"]*","[^"]*","[0-9a-f]{64}"),\{.*\}\]')
_STATES = ("running", "incomplete", "complete")
_HEADER_TEXTS = ("state", "mode", "samebits", "contract", "python", "platform", "script", "source")
_json = json.JSONEncoder(separators=(",", ":")).encode
_STOCK_ENDING = _json(STOCK)[1:] + "]"

Progress = Callable[[int], None]


class ReceiptError(Exception):
    """A file cannot be read as a receipt."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


class Record(NamedTuple):
    """One op. Runs are compared by all but the details, which serve to explain a difference."""

    op: str
    inputs: str
    outputs: str
    digest: str
    details: dict[str, Any]

    @property
    def key(self) -> str:
        return f'"{self.op}","{self.inputs}","{self.outputs}","{self.digest}"'

    def line(self, lane: str) -> str:
        return f'["{lane}",{self.key},{_json(self.details)}]\n'


class Note(NamedTuple):
    kind: str
    op: str
    at: str


def pool_key(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()[:KEY_BYTES]


def object_line(**fields: Any) -> str:
    return _json(fields) + "\n"


def header_line(facts: dict[str, str], state: str) -> str:
    return object_line(format=FORMAT, version=VERSION, state=state, **facts)


def seal(journal: Path, out: IO[bytes], facts: dict[str, str], status: int) -> None:
    """Copies a running receipt, with its final state at the top and a checksum at the end."""
    header = header_line(facts, "incomplete" if status else "complete").encode()
    checksum = hashlib.sha256(header)
    out.write(header)
    with journal.open("rb") as lines:
        lines.readline()
        while block := lines.read(_BLOCK) + lines.readline():
            block = block[: block.rfind(b"\n") + 1]
            checksum.update(block)
            out.write(block)
    checksum.update(b"%d" % status)
    out.write(object_line(end=checksum.hexdigest(), status=status).encode())


@dataclasses.dataclass
class Lane:
    """Sums up ops in order, with marks by which a search skips those that are known to agree."""

    count: int = 0
    digest: Any = dataclasses.field(default_factory=hashlib.sha256)
    marks: list[bytes] = dataclasses.field(default_factory=list)  # the digest every STRETCH ops
    blocks: list[tuple[int, int]] = dataclasses.field(default_factory=list)  # ops before, line

    def extend(self, keys: list[str], first_line: int) -> None:
        self.blocks.append((self.count, first_line))
        while keys:
            room = STRETCH - self.count % STRETCH
            part, keys = keys[:room], keys[room:]
            self.count += len(part)
            self.digest.update("".join(part).encode())
            if len(part) == room:
                self.marks.append(self.digest.digest())


class Receipt:
    """A receipt's header, and its ops on demand. `check` reads it through and sums it up."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lanes: dict[str, Lane] = {}  # the ordered ones
        self.pool = bytearray()  # the keys of the other threads' and processes' ops
        self.notes: collections.Counter[Note] = collections.Counter()
        self.libraries: dict[str, str] = {}
        self.status: int | None = None
        self.stock_count = 0  # of ops inside stock(), or after disable()
        self.header = self._read_header()

    @property
    def is_complete(self) -> bool:
        return self.header["state"] == "complete"

    @property
    def count(self) -> int:
        return sum(lane.count for lane in self.lanes.values()) + len(self.pool) // KEY_BYTES

    def _error(self, cause: str) -> ReceiptError:
        return ReceiptError(self.path, cause)

    @contextlib.contextmanager
    def _text(self) -> Iterator[tuple[IO[str], bool]]:
        """The text, as Git or an editor may have saved it, and whether it was compressed."""
        try:
            if self.path.exists() and not self.path.is_file():
                raise self._error("a directory" if self.path.is_dir() else "not a regular file")
            with self.path.open("rb") as file:
                is_compressed = file.peek(2)[:2] == b"\x1f\x8b"
                raw: Any = gzip.GzipFile(fileobj=file) if is_compressed else file
                is_wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
                encoding = "utf-16" if is_wide else "utf-8-sig"
                yield io.TextIOWrapper(raw, encoding, errors="replace"), is_compressed
        except FileNotFoundError:
            raise self._error("no such file: the receipt is missing") from None
        except EOFError:
            raise self._error("truncated: the compressed data ends too soon") from None
        except (gzip.BadGzipFile, zlib.error):
            raise self._error("corrupt: the compressed data is damaged") from None
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror}") from None

    def _read_header(self) -> dict[str, str]:
        with self._text() as (text, _):
            start = text.read(LINE_LIMIT + 1)
        line, is_ended, _ = start.lstrip().partition("\n")
        if not line and len(start) <= LINE_LIMIT:
            raise self._error("the file is empty")
        header = _parsed(line)
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            opening = _json({"format": FORMAT})[:-1]
            if not (line.startswith(opening) or (len(line) > 2 and opening.startswith(line))):
                raise self._error("not a samebits receipt")
            if not is_ended and len(start) > LINE_LIMIT:
                raise self._too_long(1)
            raise self._error("corrupt: bad header" if is_ended else "truncated in its header")
        version = header.get("version")
        if type(version) is int and version > VERSION:
            raise self._error(
                f"a newer version of the format ({version}) than this samebits reads ({VERSION}): "
                "upgrade samebits"
            )
        are_texts = all(isinstance(header.get(key), str) for key in _HEADER_TEXTS)
        if version != VERSION or not are_texts or header["state"] not in _STATES:
            raise self._error("corrupt: bad header")
        return {key: header[key] for key in _HEADER_TEXTS}

    def _too_long(self, number: int) -> ReceiptError:
        return self._error(f"line {number} is longer than the limit of {LINE_LIMIT} characters")

    def _blocks(self, start: int = 1) -> Iterator[tuple[int, list[str]]]:
        """Lists of stripped lines, each with the number of its first, from line `start` on."""
        number, size = 1, 0
        with self._text() as (text, is_compressed):
            while block := text.read(_BLOCK) + text.readline(LINE_LIMIT + 1):
                size += len(block)
                if is_compressed and size > SIZE_LIMIT:
                    raise self._error(f"it expands beyond the limit of {SIZE_LIMIT >> 30} GiB")
                if number < start:
                    number += block.count("\n")
                    continue
                lines = block.split("\n")
                if max(map(len, lines)) > LINE_LIMIT:
                    lengths = enumerate(map(len, lines), number)
                    raise self._too_long(next(n for n, length in lengths if length > LINE_LIMIT))
                if len(lines) > _BLOCK // 8:  # no record is so short
                    raise self._error(f"corrupt: no records from line {number} on")
                # A DOS editor ends a file with Ctrl-Z.
                yield number, [line.strip(" \t\x1a") for line in lines]
                number += len(lines) - 1

    def check(self, progress: Progress | None = None) -> "Receipt":
        checksum, end, damaged = hashlib.sha256(), None, 0
        has_header = False
        for first, lines in self._blocks():
            keys: dict[str, list[str]] = collections.defaultdict(list)
            kept = []
            for number, line in enumerate(lines, first):
                if not line:
                    continue
                if damaged or end is not None:
                    raise self._error(f"corrupt: line {damaged or number} is damaged or misplaced")
                if match := _OP.fullmatch(line):
                    keys[match[1]].append(match[2])
                    self.stock_count += line.endswith(_STOCK_ENDING)
                elif not has_header:
                    has_header = True
                elif not isinstance(fields := _parsed(line), dict):
                    damaged = number
                elif "end" in fields:
                    end = fields
                    continue
                else:
                    self._take_note(fields, number)
                kept.append(line)
            checksum.update("\n".join([*kept, ""]).encode())
            self._take_ops(keys, first)
            if progress:
                progress(self.count)
        if self.header["state"] == "running" and end is None:
            return self  # nothing could finish it, so its last line may be torn
        if end is None:
            raise self._error("truncated: its last line is missing or damaged")
        checksum.update(str(end.get("status")).encode())
        if end["end"] != checksum.hexdigest() or type(end.get("status")) is not int:
            raise self._error("corrupt: its contents do not match its checksum")
        self.status = end["status"]
        return self

    def _take_ops(self, keys: dict[str, list[str]], first_line: int) -> None:
        self.pool += b"".join(map(pool_key, keys.pop(POOL, ())))
        for name, found in keys.items():
            self.lanes.setdefault(name, Lane()).extend(found, first_line)
        if len(self.lanes) > KINDS_LIMIT:
            raise self._error(f"it has more than the limit of {KINDS_LIMIT} ranks")

    def _take_note(self, fields: dict[str, Any], number: int) -> None:
        kind = fields.pop("note", None)
        if kind == "batch":
            return
        if not all(isinstance(text, str) for text in (kind, *fields.values())):
            raise self._error(f"corrupt: line {number} is damaged")
        if kind == "libraries":
            self.libraries = self.libraries or fields
            return
        note = Note(kind, fields.get("op", ""), fields.get("at", ""))
        if note not in self.notes and len(self.notes) >= KINDS_LIMIT:
            raise self._error(f"it has more than the limit of {KINDS_LIMIT} different notes")
        self.notes[note] += 1

    def ops(self, lane: str, start: int = 0) -> Iterator[tuple[int, str, str]]:
        """The number, the key and the text of each line of a lane, less its first `start`."""
        blocks = self.lanes.get(lane, Lane()).blocks
        before, line = max((block for block in blocks if block[0] <= start), default=(0, 1))
        return itertools.islice(self._ops(lane, line), start - before, None)

    def _ops(self, lane: str, first_line: int) -> Iterator[tuple[int, str, str]]:
        opening = f'["{lane}",'
        for first, lines in self._blocks(first_line):
            for number, line in enumerate(lines, first):
                if line.startswith(opening) and (match := _OP.fullmatch(line)):
                    yield number, match[2], line

    def record(self, number: int, line: str) -> Record:
        fields = _parsed(line)
        return self._record(fields[1:] if isinstance(fields, list) else None, number)

    def _record(self, fields: Any, number: int) -> Record:
        if isinstance(fields, list) and len(fields) == 5 and isinstance(fields[4], dict):
            details = dict(fields[4])
            data = details.pop("data", {})
            if isinstance(data, dict):
                texts = (*fields[:4], *details.values(), *data.values())
                if all(isinstance(text, str) for text in texts):
                    return Record(*fields)
        raise self._error(f"corrupt: line {number} is damaged")

    def trail(self, digest: str) -> list[Record]:
        """What the dataset's code did to make the batch with this digest."""
        opening = _json({"note": "batch", "digest": digest})[:-1]
        for first, lines in self._blocks():
            for number, line in enumerate(lines, first):
                if line.startswith(opening) and isinstance(fields := _parsed(line), dict):
                    ops = fields.get("ops")
                    return [self._record(op, number) for op in ops] if type(ops) is list else []
        return []


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
