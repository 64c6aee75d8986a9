"""Each test records a function twice, in this process, and reads what the verdict says."""

import contextlib
import inspect
import io
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

import samebits
from samebits.evidence.receipts import provenance
from samebits.evidence.receipts.causes import judge
from samebits.evidence.receipts.journal import Journal
from samebits.evidence.receipts.receipt import Receipt, header_line, seal
from samebits.evidence.receipts.recorder import Recorder
from samebits.primitives.bypass import bypass
from support.inputs.receipts import HEADER

FACTS = {key: value for key, value in HEADER.items() if key not in ("format", "version", "state")}

_library = torch.library.Library("recorded", "DEF")
_library.define("drifts(Tensor x) -> Tensor")
_calls = itertools.count()
_library.impl("drifts", lambda x: x + next(_calls), "CompositeExplicitAutograd")


@pytest.fixture
def record(tmp_path):
    """Gives a receipt of `program(run)` for each run."""

    def receipts(program, runs=(0, 1), seed=0):
        journal = tmp_path / "journal"
        journal.touch()
        torch.seed()
        with Recorder(Journal(journal, is_root=True)).installed():
            for i, run in enumerate(runs):
                journal.write_text(header_line(FACTS, "running"))
                if seed is not None:
                    torch.manual_seed(seed)
                program(run)
                with (tmp_path / str(i)).open("wb") as out:
                    seal(journal, out, FACTS, 0)
        return [Receipt(tmp_path / str(i)).check() for i in range(len(runs))]

    return receipts


def marked(code, mark="# here"):
    lines, first = inspect.getsourcelines(code)
    (number,) = [n for n, line in enumerate(lines, first) if line.rstrip().endswith(mark)]
    return f"test_recorder.py:{number}"


def assert_cause(receipts, kind, code):
    verdict = judge(*receipts)
    assert verdict.cause, "the runs agree"
    assert (verdict.cause.kind, verdict.cause.at.rpartition("/")[2]) == (kind, marked(code))
    return verdict


def assert_agree(receipts):
    assert receipts[0].count
    for other in receipts[1:]:
        assert judge(receipts[0], other).cause is None


def from_numpy(run):
    x = torch.from_numpy(np.full((3, 2), run, np.float32))  # here
    torch.ones(2).exp()
    return x.t().contiguous()[1].sum()


def from_a_list(run):
    x = torch.tensor([0.5, run])  # here
    return x.double()


def only_printed(run):
    x = torch.tensor([0.5, run])  # here
    return str(x)


def from_a_number(run):
    x = torch.ones(3)
    return x * (run + 0.5)  # here


def from_an_index(run):
    x = torch.arange(4.0)
    row = x[run]  # here
    return row + 1


def from_a_checkpoint(run):
    file, model = io.BytesIO(), nn.Linear(2, 2, bias=False)
    with bypass():
        torch.save({"weight": torch.full((2, 2), float(run))}, file)
    file.seek(0)
    state = torch.load(file)  # here
    model.load_state_dict(state)
    return model(torch.ones(2))


def changed_through_numpy(run):
    x = torch.ones(4)
    view = x.numpy()  # here
    x.sum()
    view[2] = run
    return x.sum()


def changed_in_its_array(run):
    array = np.arange(4.0)
    x = torch.from_numpy(array)  # here
    x.cumsum(0)
    array[:] = np.roll(array, run)
    return x.cumsum(0)


def changed_under_a_transpose(run):
    array = np.ones((3, 2))
    x = torch.from_numpy(array)  # here
    x.T.sum(1)
    array[1, 0] += run
    return x.T.sum(1)


def read_in_a_librarys_thread(run):
    with ThreadPoolExecutor(1) as pool:
        (x,) = pool.map(torch.tensor, [[0.5, run]])  # here
    return x.sum()


def rows_of_a_large_array(run):
    x = torch.from_numpy(np.full((1 << 16, 4), run))  # here
    return x[torch.arange(3)]


@pytest.mark.parametrize(
    "program",
    [
        from_numpy,
        from_a_list,
        only_printed,
        from_a_number,
        from_an_index,
        from_a_checkpoint,
        changed_through_numpy,
        changed_in_its_array,
        changed_under_a_transpose,
        read_in_a_librarys_thread,
        rows_of_a_large_array,
    ],
)
def test_outside_data_is_reported_where_it_entered(on, record, program):
    assert_cause(record(program), "data", program)


def test_an_op_that_differs_is_named_with_its_module(record):
    class Drifts(nn.Module):
        def forward(self, x):
            return torch.ops.recorded.drifts(x)  # here

    data = np.ones((4, 2), np.float32)
    receipts = record(lambda _: nn.Sequential(nn.Linear(2, 3), Drifts())(torch.from_numpy(data)))
    found = assert_cause(receipts, "op", Drifts.forward).records[0]
    assert (found.op, found.inputs) == ("recorded::drifts", "float32[4,3]")
    assert found.details["module"] == "Sequential.1 (Drifts)"


def test_a_backward_op_has_the_line_and_module_of_its_forward_op(on, record):
    class Scales(nn.Module):
        def forward(self, x):
            wide = x.expand(3, 2)  # here
            return wide * 2

    def program(_):
        loss = Scales()(torch.ones(2, requires_grad=True)).sum()
        loss.backward()

    (receipt,) = record(program, [0])
    last = receipt.record(*list(receipt.ops("main"))[-1][::2])
    assert (last.op, last.details["backward"]) == ("aten::sum", "ExpandBackward0")
    assert last.details["at"].endswith(marked(Scales.forward))
    assert last.details["module"] == "Scales"


def test_weights_from_a_mapped_file_are_hashed_once(on, record, tmp_path, monkeypatch):
    (tmp_path / "weights").write_bytes(bytes(4 * 64 * 32))
    sizes, digest = [], provenance.digest
    monkeypatch.setattr(provenance, "digest", lambda x: sizes.append(x.numel()) or digest(x))

    def program(_):
        storage = torch.UntypedStorage.from_file(str(tmp_path / "weights"), False, 4 * 64 * 32)
        weight = torch.asarray(storage, dtype=torch.uint8).view(torch.float32).view(64, 32)
        F.linear(torch.ones(1, 32), weight) @ weight

    record(program, [0])
    assert sizes.count(64 * 32) == 1


def test_different_paths(on, record):
    def program(run):
        x = torch.ones(2)
        if run == 0:
            return x.exp()  # here
        return x.log() if run == 1 else None

    first, other_op, shorter = record(program, range(3))
    assert_cause((first, other_op), "path", program)
    assert_cause((first, shorter), "path", program)


def test_no_seed_and_different_seeds(on, record):
    def program(seed):
        if seed is not None:
            torch.manual_seed(seed)
        return nn.Linear(2, 2)  # here

    a, b, c, d = record(program, [None, None, 1, 2], seed=None)
    assert "no seed was set" in assert_cause((a, b), "seed", program).cause.explanation
    assert "different seeds" in assert_cause((c, d), "seed", program).cause.explanation


def test_uninitialised_memory_is_no_difference(on, record):
    def program(run):
        with bypass():  # leaves the run's number behind in freed memory
            [torch.full((n,), run + 1.5) for n in (64, 64, 256)]
        buffer = torch.empty(64)
        buffer[:3] = 1
        buffer[torch.arange(5, 9)] = 2
        torch.add(torch.ones(4), 1, out=torch.empty(64)[:4])
        grown = torch.ones(2).resize_(256)
        torch.from_numpy(np.full(4, run, np.float32)).copy_(torch.ones(4))
        return torch.cat([buffer, grown, torch.Tensor(64), buffer.new_empty(64)]).double()

    assert_agree(record(program))


def test_layout_spelling_grad_mode_and_optimiser_route_are_no_difference(on, record):
    def program(run):
        layer, x = nn.Linear(4, 4), torch.randn(2, 3, 4)
        x = x.mT.contiguous().mT if run else x
        with torch.set_grad_enabled(run == 0):
            y = layer(x)
            F.scaled_dot_product_attention(y, y, y)
        x.add_(1) if run else x.add(1)
        layer(torch.ones(4)).sum().backward()
        torch.optim.Adam(layer.parameters(), foreach=bool(run)).step()

    assert_agree(record(program))


def test_an_optimiser_step_is_recorded(on, record):
    def program(run):
        weight = nn.Parameter(torch.ones(3))
        weight.sum().backward()
        torch.optim.AdamW([weight], lr=0.1 + run).step()  # here

    assert assert_cause(record(program), "data", program).records[0].op == "torch.optim.Adam"


@pytest.mark.parametrize("switch", [contextlib.nullcontext, samebits.enabled])
def test_recording_changes_no_bit(record, switch):
    class Subclass(torch.Tensor):
        pass

    def program(_=None):
        layers = nn.Linear(40, 32), nn.TransformerEncoderLayer(32, 2, 16), nn.MaxPool1d(2)
        model, x = nn.Sequential(*layers), torch.randn(7, 5, 40).transpose(0, 1)
        (model(x).prod(-1) / 3).sum().backward()
        torch.optim.Adam(model.parameters(), fused=True).step()
        slopes = torch.vmap(torch.func.grad(lambda v: (2 - v).exp().sum()))(x)
        sparse = torch.sparse.mm(x[0].relu().to_sparse(), x[1].T)
        found.append(samebits.fingerprint([model, slopes, sparse, x.half() * 1.0001]))
        assert type(Subclass([1.0]) + 1) is Subclass

    found = []
    with switch():
        torch.manual_seed(0)
        program()
        record(program, [0])
    assert found[0] == found[1]


def test_threads_agree_whichever_does_the_work_first(on, record):
    def work(value, delay):
        time.sleep(delay)
        return torch.full((3,), value).exp()  # here

    def program(run):
        workers, extra = run
        delays = [0.02, 0, 0.01] if workers == 3 else [0, 0, 0]
        with ThreadPoolExecutor(workers) as pool:
            torch.stack(list(pool.map(work, [1.0, 2.0, 3.0 + extra], delays))).sum()

    one, three, other = record(program, [(1, 0), (3, 0), (3, 1)])
    assert_agree([one, three])
    assert assert_cause((one, other), "data", work).lane == "other"


class Noisy(Dataset):
    def __init__(self, noise):
        self.table, self.noise = torch.arange(12.0).reshape(6, 2), noise

    def __len__(self):
        return 6

    def __getitem__(self, i):
        row = self.table[i] * 2
        return row + torch.tensor([self.noise, 0.0])  # here


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
def test_workers_are_no_difference_but_their_data_is(on, record):
    def program(run):
        workers, noise = run
        context = "fork" if workers else None
        loader = DataLoader(
            Noisy(noise), 2, True, None, None, workers, multiprocessing_context=context
        )
        for batch in itertools.islice(loader, 2):
            batch.sum()

    *equal, other = record(program, [(0, 0.0), (1, 0.0), (2, 0.0), (2, 0.5)])
    assert_agree(equal)
    assert_cause((equal[0], other), "data", Noisy.__getitem__)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
def test_nor_are_workers_that_draw_and_persist(on, record):
    def program(workers):
        options = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
        loader = DataLoader(
            range(6), 2, True, num_workers=workers, collate_fn=lambda _: torch.rand(2), **options
        )
        for batch in itertools.chain(itertools.islice(loader, 2), loader):
            (batch + torch.rand(2)).sum()

    assert_agree(record(program, [0, 1, 2]))


def test_a_loader_needs_a_seed_only_to_shuffle(on, record):
    def program(shuffle):
        for batch in DataLoader(Noisy(0.0), 6 if shuffle else 3, shuffle):  # here
            batch.sum()

    a, b, *shuffled = record(program, [False, False, *[True] * 4], seed=None)
    assert_agree([a, b])
    other = next(r for r in shuffled if judge(shuffled[0], r).cause)
    assert "no seed" in assert_cause((shuffled[0], other), "seed", program).cause.explanation


def test_each_exemption_is_noted_with_its_line(on, record):
    def in_stock():
        with samebits.stock():  # stock
            torch.ones(1)

    def program(_):
        in_stock()
        thread = threading.Thread(target=in_stock)
        thread.start(), thread.join()
        warned = pytest.warns(UserWarning, match="recorded::drifts")
        with warned, samebits.enabled(on_unsupported="warn"):  # warn
            torch.ops.recorded.drifts(torch.ones(1))  # unsupported
        samebits.allow("recorded::absent")  # allow

    (receipt,) = record(program, [0])
    notes = {(n.kind, n.op, n.at.rpartition("/")[2]): count for n, count in receipt.notes.items()}
    assert notes == {
        ("stock", "", marked(in_stock, "# stock")): 2,
        ("warn", "", marked(program, "# warn")): 1,
        ("unsupported", "recorded::drifts", marked(program, "# unsupported")): 1,
        ("allow", "recorded::absent", marked(program, "# allow")): 1,
    }
