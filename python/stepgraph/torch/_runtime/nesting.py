"""Tells code that is called from within a graphed call what is going on around it."""

import contextlib
import threading
from collections.abc import Iterator

import torch


class _Here(threading.local):
    is_in_graphed_call = False


here = _Here()


@contextlib.contextmanager
def graphed_call() -> Iterator[None]:
    """Around the user's code. A graphed module within it is a plain one.

    Backward passes stay on this thread. It holds the device's lock and any capture, and the audit
    sees there what a hook does, with its line.
    """
    before, here.is_in_graphed_call = here.is_in_graphed_call, True
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        here.is_in_graphed_call = before
