"""Keeps a process group's collectives in order while some of them run in the background.

An exact reduction is several real collectives, of which the later ones start when the earlier have
ended. Ranks match collectives by their order alone. So a group's asynchronous reductions run one by
one on a thread of its own, and any other collective on that group first waits for them.
"""

import concurrent.futures
import datetime
import functools
import threading
import weakref
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

Job = Callable[[], list[Tensor]]

_queues: weakref.WeakKeyDictionary[Any, "JobQueue"] = weakref.WeakKeyDictionary()
_tasks: weakref.WeakKeyDictionary[Any, concurrent.futures.Future[Any]] = weakref.WeakKeyDictionary()


class _Thread(threading.local):
    queue: object = None  # the mark of the queue that this thread serves
    blocks = False
    newest: Any = None  # a Work that must keep its Python object until the caller has it


_thread = _Thread()


class JobQueue:
    def __init__(self) -> None:
        self.has_greeted = False
        self._mark = object()
        self._executor = concurrent.futures.ThreadPoolExecutor(
            1, "samebits-collectives", functools.partial(setattr, _thread, "queue", self._mark)
        )
        self._last: concurrent.futures.Future[Any] | None = None

    def drain(self) -> None:
        # A callback on the queue's own thread has its turn right after the job that it follows.
        if _thread.queue is not self._mark:
            while (last := self._last) is not None and not last.done():
                concurrent.futures.wait([last])

    def run(self, job: Job, *, in_background: bool, gpus: Collection[Any] = ()) -> Any:
        """The boxed Work of a job, whose future gives the job's result.

        A job on `gpus` is queued at once on the caller's streams, for which the future then waits.
        """
        start: Any = torch.futures.Future(devices=list(gpus))
        if gpus or not in_background or _thread.blocks or _thread.queue is self._mark:
            self.drain()
            start.set_result(job())
            return _work_of(start).boxed()
        # Only an error inside `then` makes a future fail in a way that C++ sees too.
        end = start.then(lambda _: job())

        def task() -> None:
            start.set_result(None)
            end.wait()

        work = _thread.newest = _work_of(end)
        _tasks[work] = self._last = self._executor.submit(task)
        return work.boxed()


def _work_of(future: Any) -> Any:
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]


def has_work() -> bool:
    """Whether the program still holds a Work of ours, for which it may wait at any time."""
    return bool(_tasks)


def wait(stock_wait: Any, work: Any, timeout: datetime.timedelta = datetime.timedelta(0)) -> bool:
    """`Work.wait`, with a timeout and the job's error for a Work of ours too."""
    task = _tasks.get(work)
    if task is None:
        return stock_wait(work, timeout)
    if _thread.newest is work:
        _thread.newest = None
    if work.is_completed() and _thread.queue is not None:  # from one of its own callbacks
        work.get_future().wait()
        return True
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    try:
        task.result(seconds or None)
    except concurrent.futures.TimeoutError:
        raise RuntimeError("Operation timed out!") from None
    return True


def queue_of(group: Any) -> JobQueue:
    return _queues.get(group) or _queues.setdefault(group, JobQueue())


def drain(group: Any) -> None:
    if queue := _queues.get(group):
        queue.drain()


def drain_all() -> None:
    for queue in list(_queues.values()):
        queue.drain()


def blocking(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function whose reductions end before they return, since C++ will wait for them."""
    before, _thread.blocks = _thread.blocks, True
    try:
        return function(*args)
    finally:
        _thread.blocks = before
