"""Posts steps to a module's ledger that the policy has no say in, such as backward passes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import cast

from ... import _core
from .._runtime.shared_gpu import Gpu
from .._runtime.timeline import Timeline


class _Untimed:
    """Stands in for the cache within another of its steps, whose time this one is a part of."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_: None


class ExtraSteps:
    """Hold `lock` around each."""

    def __init__(
        self, cache: _core.Cache, timeline: Timeline, gpu: Gpu, is_in_step: Callable[[], bool]
    ) -> None:
        self.lock = gpu.lock
        self._cache = cache
        self._timeline = timeline
        self._gpu = gpu
        self._is_in_step = is_in_step

    def begin(self, key: _core.Key) -> _core.Cache:
        """Returns the cache in which to mark the step's phases."""
        cache = cast(_core.Cache, _Untimed()) if self._is_in_step() else self._cache
        cache.open_window_if_due()
        cache.begin()
        self._timeline.stream = self._gpu.stream()
        cache.open(key)
        cache.mark(_core.OTHER)
        return cache

    @staticmethod
    def end(cache: _core.Cache, mode: int) -> None:
        cache.end(mode)
        cache.close_window_if_due()

    @contextlib.contextmanager
    def eager(self, key: _core.Key, reason: str) -> Iterator[None]:
        cache = self.begin(key)
        cache.explain_eager(reason)
        cache.before_launch()
        yield
        cache.mark(_core.DISPATCH)
        cache.after_launch()
        self.end(cache, _core.AS_EAGER)
