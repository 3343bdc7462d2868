"""Holds back a DataLoader's thread that pins batches, which cannot be given a stream of its own."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

from .._torch_compat import PINNING_MODULE
from .._undo import replaced


@contextlib.contextmanager
def pinning_paused() -> Iterator[None]:
    """Pinning asks about the default stream, which fails while that has a guard."""
    pin, over, waiting = PINNING_MODULE.pin_memory, threading.Event(), {threading.get_ident()}
    this_thread = threading.get_ident()

    def pin_later(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != this_thread:
            waiting.add(threading.get_ident())
            over.wait()
        return pin(*args, **kwargs)

    def is_under_way() -> bool:
        frames = (top for thread, top in sys._current_frames().items() if thread not in waiting)
        return any(f.f_code is pin.__code__ for top in frames for f, _ in traceback.walk_stack(top))

    try:
        with replaced(PINNING_MODULE, pin_memory=pin_later):
            while is_under_way():
                time.sleep(1e-4)
            yield
    finally:
        over.set()
