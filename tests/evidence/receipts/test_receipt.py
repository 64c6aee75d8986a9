import codecs
import gzip
import os
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from samebits.cli import reports
from samebits.evidence.receipts import comparison
from samebits.evidence.receipts import receipt as receipt_format
from samebits.evidence.receipts.causes import judge
from samebits.evidence.receipts.receipt import LINE_LIMIT, Receipt, ReceiptError
from support.inputs.receipts import op, text, write

ENTRIES = [
    op(0, at="entraînement.py:3"),
    {"note": "stock", "op": "", "at": "train.py:4"},
    op(1, lane="other"),
    {"note": "batch", "digest": op(2)[4], "ops": [op(5)[1:]]},
    op(2, "DataLoader"),
    op(3, lane="rank 1", data={"train.py:2": "00"}),
]
GOOD = text(ENTRIES)


def read(tmp_path, content, name="r"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Receipt(tmp_path / name).check()


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r\r\n"),
        GOOD.replace("\n", " \t\n"),
        GOOD.rstrip(),
        f"\n{GOOD}\n\n\x1a",
        codecs.BOM_UTF8 + GOOD.encode(),
        codecs.BOM_UTF16_LE + GOOD.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + GOOD.encode("utf-16-be"),
        gzip.compress(GOOD.encode(), mtime=0),
    ],
    ids=range(9),
)
def test_a_receipt_reads_the_same_however_it_was_saved(tmp_path, saved):
    original, copy = read(tmp_path, GOOD, "original"), read(tmp_path, saved)
    assert copy.count == 4 and copy.notes == original.notes
    assert judge(original, copy).cause is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("\r\n", "empty"),
        ("import torch\n", "not a samebits receipt"),
        ('{"format":"other"}\n', "not a samebits receipt"),
        (bytes(range(256)) * 9, "not a samebits receipt"),
        ("[" * 50_000, "not a samebits receipt"),
        (text([], version=2), "newer version"),
        (text([], version="1"), "corrupt"),
        (text([], mode=None), "corrupt"),
        (text([{"note": ["stock"]}]), "corrupt"),
        (GOOD.replace(op(1)[4], op(9)[4]), "corrupt"),
        (GOOD.replace('"mode":"samebits"', '"mode":"stock"'), "corrupt"),
        (GOOD.replace('"status":0', '"status":1'), "corrupt"),
        ("".join(line for line in GOOD.splitlines(True) if "stock" not in line), "corrupt"),
        (GOOD + GOOD, "corrupt"),
        (GOOD.replace("aten::mm", "x" * LINE_LIMIT), "limit of 65536"),
        (gzip.compress(GOOD.encode())[:-20], "truncated"),
        (b"\x1f\x8b" + bytes(30), "corrupt"),
        (gzip.compress(text([], None).encode() + bytes(1 << 23)), "limit of 65536"),
        (gzip.compress(text([], None).encode() + b"\n" * (1 << 21)), "no records"),
    ],
    ids=range(20),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    with pytest.raises(ReceiptError, match=cause) as raised:
        read(tmp_path, content, "reçu 1")
    assert str(raised.value).startswith(f"{tmp_path / 'reçu 1'}: ")


def test_what_is_not_a_file_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("absent", "missing"), (".", "directory"), ("pipe", "not a regular")):
        with pytest.raises(ReceiptError, match=cause):
            Receipt(tmp_path / name)


def test_a_cut_anywhere_is_called_truncated(tmp_path):
    for length in range(3, len(GOOD) - 1):
        with pytest.raises(ReceiptError, match="truncated"):
            read(tmp_path, GOOD[:length])


def test_a_running_receipt_may_end_in_a_torn_line(tmp_path):
    receipt = read(tmp_path, text(ENTRIES, None)[:-9])
    assert receipt.count == 3 and not receipt.is_complete


def test_decompression_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(receipt_format, "SIZE_LIMIT", len(GOOD) - 1)
    with pytest.raises(ReceiptError, match="expands beyond the limit"):
        read(tmp_path, gzip.compress(GOOD.encode()))


def test_memory_does_not_grow_with_the_receipts(tmp_path, monkeypatch):
    monkeypatch.setattr(receipt_format, "_BLOCK", 1 << 14)
    peaks = []
    for count in (1_000, 5_000):
        ops = [op(i) for i in range(count)]
        paths = write(tmp_path / "a", [*ops, op("a")]), write(tmp_path / "b", [*ops, op("b")])
        tracemalloc.start()
        verdict = judge(*(Receipt(path).check() for path in paths))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert verdict.index == count
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("place", [0, 1, 63, 64, 65, 128, 499])
def test_skipping_ahead_misses_no_difference(tmp_path, monkeypatch, place):
    monkeypatch.setattr(receipt_format, "_BLOCK", 5_000)
    for module in (receipt_format, comparison):
        monkeypatch.setattr(module, "STRETCH", 64)
    a = [op(i, lane=lane) for i in range(500) for lane in ("rank 1", "main")]
    b = sorted(a, key=lambda entry: entry[0])  # the same lanes, in other lines
    b[place] = op("other", at="here.py:1")
    verdict = judge(read(tmp_path, text(a), "a"), read(tmp_path, text(b), "b"))
    assert (verdict.index, verdict.records[0].digest) == (place, op(place)[4])
    assert verdict.records[1].details["at"] == "here.py:1"


fuzz = settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
edits = st.lists(
    st.tuples(st.integers(0, len(GOOD)), st.integers(0, 40), st.binary(max_size=6)),
    min_size=1,
    max_size=3,
)
values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)
FIELDS = "at data draw name module backward numbers note op ops end status"
fields = st.sampled_from(FIELDS.split())


@fuzz
@given(edits, st.booleans())
def test_fuzzed_bytes_are_rejected_or_mean_the_same(tmp_path, changes, compressed):
    content = gzip.compress(GOOD.encode(), mtime=0) if compressed else GOOD.encode()
    for start, length, inserted in changes:
        start %= len(content) + 1
        content = content[:start] + inserted + content[start + length :]
    try:
        receipt = read(tmp_path, content)
    except ReceiptError:
        return
    original = read(tmp_path, GOOD, "original")
    assert judge(original, receipt).cause is None
    assert (receipt.header, receipt.notes) == (original.header, original.notes)


@fuzz
@given(
    st.integers(0, 5), st.dictionaries(fields, values, max_size=3), st.sampled_from([0, 1, None])
)
def test_fuzzed_fields_under_a_good_checksum_never_crash(tmp_path, capsys, place, changes, status):
    entries, entry = list(ENTRIES), ENTRIES[place]
    if isinstance(entry, dict):
        entries[place] = entry | changes
        entries[4] = op(2, "DataLoader", shape="int64[1]")
    else:
        entries[place] = [*entry[:4], "f" * 64, entry[5] | changes]
    try:
        receipts = read(tmp_path, text(entries, status)), read(tmp_path, GOOD, "original")
        report = reports.compare(*receipts, ("a", "b"))
    except ReceiptError:
        return
    reports.show(report, report["runs"])
    assert not report["agree"]
    assert capsys.readouterr().out.replace("\n", "").isprintable()
