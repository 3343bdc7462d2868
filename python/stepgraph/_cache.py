"""Makes the C++ cache, which holds a step's policy, timer and ledger, and issues its warnings."""

import sys
import warnings
import weakref
from typing import Any

from . import _core


class Warning(UserWarning):
    """The category of stepgraph's warnings, for `warnings.filterwarnings`."""

    __module__ = "stepgraph"


def new_cache(owner: object, gpu: "_core.GpuTimeline | None", *limits: Any) -> _core.Cache:
    """If a run ends within the profiler's window, the window closes when `owner` is deleted."""
    cache = _core.Cache(gpu, *limits)
    if cache.has_window:
        weakref.finalize(owner, cache.close_window)
    return cache


def issue(messages: list[str]) -> None:
    """Warn from the line that called the step. The cache itself sees to it that none repeats."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame = frame.f_back
    file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
    for message in messages:
        warnings.warn_explicit(f"stepgraph: {message}", Warning, file, frame.f_lineno, module)
