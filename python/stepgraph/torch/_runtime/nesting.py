"""Tells code that is called from within a graphed call what is going on around it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

# Takes an island's function and arguments, and gives its result.
OnIsland = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class _Here(threading.local):
    is_in_graphed_call = False
    is_in_island = False
    on_island: OnIsland | None = None  # Set by an audit or a capture.


here = _Here()


@contextlib.contextmanager
def _set(**values: object) -> Iterator[None]:
    before = {name: getattr(here, name) for name in values}
    vars(here).update(values)
    try:
        yield
    finally:
        vars(here).update(before)


@contextlib.contextmanager
def graphed_call() -> Iterator[None]:
    """Around the user's code. A graphed module within it is a plain one.

    Backward passes stay on this thread. It holds the device's lock and any capture, and the audit
    sees there what a hook does, with its line.
    """
    with _set(is_in_graphed_call=True), torch.autograd.set_multithreading_enabled(False):
        yield


def islands_handled(handler: OnIsland) -> contextlib.AbstractContextManager[None]:
    return _set(on_island=handler)


@contextlib.contextmanager
def island() -> Iterator[None]:
    """Around an island's code. Another island within it is a plain call."""
    with graphed_call(), _set(is_in_island=True, on_island=None):
        yield
