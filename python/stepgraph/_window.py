import weakref
from collections.abc import Callable

from . import _core


class Window:
    """The steps that `profile` asks for. It closes at their end, or else with its owner."""

    def __init__(self, cache: _core.Cache, switch: Callable[[bool], None] | None = None) -> None:
        """`switch` finishes the steps in flight, and turns the profiler on or off."""
        self._cache = cache
        self._switch = switch or (lambda on: None)
        self._close: Callable[[], object] = lambda: None

    def before_step(self) -> bool:
        """Whether this opened it."""
        if not self._cache.claim_window():
            return False
        self._switch(True)
        self._cache.open_window()
        self._close = weakref.finalize(self, _close, self._cache, self._switch)
        return True

    def after_step(self) -> None:
        if self._cache.window_ends():
            self._close()


def _close(cache: _core.Cache, switch: Callable[[bool], None]) -> None:
    switch(False)
    cache.close_window()
