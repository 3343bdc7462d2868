"""Makes the C++ cache, which holds a step's policy, timer and ledger, and passes on its news."""

import multiprocessing.util
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _core, _frameworks
from ._report import Report

OnStep = Callable[[dict[str, Any]], object]
_PASS_CALLS_ON = (__package__, "torch")


class Warning(UserWarning):
    """The category of stepgraph's warnings, for `warnings.filterwarnings`.

    It is raised only if a filter says so:

    >>> import warnings
    >>> warnings.filterwarnings("error", category=stepgraph.Warning)
    """

    __module__ = "stepgraph"


class Notes:
    """A report's notes: fixed ones, and those that `sources` work out whenever it is made."""

    def __init__(self, *fixed: str) -> None:
        self.sources: list[Callable[[], Iterable[str]]] = []  # None may hold the cache's owner.
        self._fixed = set(fixed)

    def add(self, note: str) -> None:
        self._fixed.add(note)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._fixed.union(*(source() for source in self.sources))))


def new_cache(
    owner: object,
    name: str,
    notes: Iterable[str],
    gpu: "_core.GpuTimeline | None" = None,
    limits: tuple[Any, ...] = (),
) -> _core.Cache:
    """What the environment asks for is written when `owner` is deleted, with `notes` as then."""
    cache = _core.Cache(gpu, name, *limits)

    def adopt(owner: object) -> None:
        """A worker takes over a cache of its parent's, unless that holds the parent's steps."""
        if cache.steps == 0:
            finish = weakref.finalize(owner, _finish, cache, notes, os.getpid())
            # A worker ends without the interpreter's exit handlers.
            multiprocessing.util.Finalize(None, finish, exitpriority=0)

    if cache.has_outputs:
        adopt(owner)
        multiprocessing.util.register_after_fork(owner, adopt)
    return cache


def _finish(cache: _core.Cache, notes: Iterable[str], process: int) -> None:
    if process == os.getpid():
        cache.finish(_frameworks.versions(), list(notes))


def report_of(cache: _core.Cache, notes: Iterable[str]) -> Report:
    return Report(*_core.report(cache, _frameworks.versions(), list(notes)))


def checked_name(name: str | None, default: str) -> str:
    if not isinstance(name, str | None):
        raise _core.Error(f"name is {name!r}, and must be a text")
    return name or default


def checked_callback(callback: OnStep | None) -> OnStep | None:
    if callback is not None and not callable(callback):
        raise _core.Error(f"on_step takes a function or None, and not {callback!r}")
    return callback


def deliver_steps(cache: _core.Cache, callback: OnStep) -> None:
    """Hand over the steps that have finished. If the callback raises, the others are kept."""
    while step := cache.take_step():
        callback(step)


def issue(messages: list[str]) -> None:
    """Warn from the line that called the step. The cache itself sees to it that none repeats."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PASS_CALLS_ON:
        frame = frame.f_back
    file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
    for message in messages:
        warnings.warn_explicit(f"stepgraph: {message}", Warning, file, frame.f_lineno, module)
