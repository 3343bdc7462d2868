"""Makes the C++ cache, which holds a step's policy, timer and ledger."""

import weakref
from typing import Any

from . import _core


def new_cache(owner: object, gpu: "_core.GpuTimeline | None", *limits: Any) -> _core.Cache:
    """If a run ends within the profiler's window, the window closes when `owner` is deleted."""
    cache = _core.Cache(gpu, *limits)
    if cache.has_window:
        weakref.finalize(owner, cache.close_window)
    return cache
