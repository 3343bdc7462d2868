import weakref
from typing import Any

from . import _core


def new_cache(owner: object, gpu: "_core.GpuTimeline | None", *limits: Any) -> _core.Cache:
    """If the run ends within the steps that `profile` asks for, they are closed with `owner`."""
    cache = _core.Cache(gpu, *limits)
    if cache.has_window:
        weakref.finalize(owner, cache.close_window)
    return cache
