"""Runs families in a child process, which a crash or a model that is not tiny ends alone."""

import contextlib
import multiprocessing
import os
import resource
import signal
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
from report import Outcome, Verdict

import samebits
from samebits.dispatch.core import refusal

MEMORY = 6 << 30
_BELOW_MODELS = tuple(os.path.join(package.__path__[0], "") for package in (samebits, torch))

_families = {}  # the child inherits them, so they need not be picklable


def _start_child():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    samebits.enable(on_unsupported="warn")  # so that one run meets all of a family's refusals


def _attempt(name, seconds, on_stock):
    """The refused ops, the error if any, and the time."""
    refused, error, start = [], "", time.process_time()
    refusal.observers[:] = [refused.append]
    signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends the process
    try:
        with samebits.stock() if on_stock else contextlib.nullcontext():
            torch.manual_seed(0)
            _families[name]()
    except Exception as caught:
        frames = traceback.extract_tb(caught.__traceback__)
        frame = [f for f in frames if not f.filename.startswith(_BELOW_MODELS)][-1]
        message = " ".join(str(caught).split())[:200]
        error = f"{type(caught).__name__} at {Path(frame.filename).name}:{frame.lineno}: {message}"
    return tuple(sorted(set(refused))), error, time.process_time() - start


def _place(error):
    """An error's type and line. Its message may be worded otherwise, or hold other numbers."""
    return error.partition(": ")[0]


def _new_child():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start_child)


def outcomes(families, seconds):
    """Each family's name and outcome. An error is ours unless stock PyTorch has it too."""
    _families.clear()
    _families.update(families)
    child = _new_child()

    def attempt(name, on_stock):
        nonlocal child
        try:
            return child.submit(_attempt, name, seconds, on_stock).result()
        except BrokenProcessPool:
            child = _new_child()
            return (), f"the process crashed, or took more than {seconds:g} seconds", 0

    try:
        for name in families:
            refused, error, taken = attempt(name, on_stock=False)
            if error and _place(error) != _place(attempt(name, on_stock=True)[1]):
                verdict = Verdict.FAILS
            elif refused:
                verdict = Verdict.REFUSED
            else:
                verdict = Verdict.FAILS_ON_STOCK if error else Verdict.RUNS
            yield name, Outcome(verdict, refused, error, taken)
    finally:
        child.shutdown()
