"""Sees what a step does that no op shows: waits, switches of stream, seeding, and native code."""

import contextlib
import ctypes
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

import torch

from .._hooks import collector_watched
from .._torch_compat import OPTIMIZER_FILE, PROTOTYPE_WARNING, WAIT_WARNING
from .._undo import replaced
from . import source_location

# Packages whose native functions launch no kernel of their own. A function that pybind11 or Cython
# made has its extension's name as `__module__`, and so counts as foreign.
_KNOWN_PACKAGES = {*sys.stdlib_module_names, "numpy", "stepgraph", "torch", "optree"}
# These launch kernels through operators and compiled methods, which no hook can see.
_UNSEEN_LAUNCHERS = {"cupy", "numba.cuda", "pycuda", "cuda.core"}


@contextlib.contextmanager
def waits_reported(device: torch.device, report: Callable[[], None]) -> Iterator[None]:
    """Call `report` from wherever one of PyTorch's ops has made this thread wait for the GPU."""
    if device.type != "cuda" or torch.cuda.get_sync_debug_mode():  # The user's own setting stays.
        yield
        return
    thread, show = threading.get_ident(), warnings.showwarning

    def report_if_ours() -> None:
        # The collector may wait as it destroys an old graph, but it is off during a capture.
        if threading.get_ident() == thread and not collecting():
            report()

    def show_or_report(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message).startswith(WAIT_WARNING):
            report_if_ours()
        elif not str(message).startswith(PROTOTYPE_WARNING):
            show(message, *details, **more)

    # Never removed, as catch_warnings would also remove the filters that the step's imports add.
    warnings.filterwarnings("always", f"{WAIT_WARNING}|{PROTOTYPE_WARNING}")
    with (
        collector_watched() as collecting,
        replaced(warnings, showwarning=show_or_report),
        calls_reported("synchronize", on_call=report_if_ours),
    ):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


@contextlib.contextmanager
def waits_unreported() -> Iterator[None]:
    mode = torch.cuda.is_initialized() and torch.cuda.get_sync_debug_mode()
    with contextlib.ExitStack() as stack:
        if mode:
            stack.callback(torch.cuda.set_sync_debug_mode, mode)
            torch.cuda.set_sync_debug_mode("default")
        yield


@contextlib.contextmanager
def foreign_calls_reported(device: torch.device, report: Callable[[], None]) -> Iterator[None]:
    """Call `report` if this thread may have called a native function of some other package's."""
    # Assume that it has on a CPU, where it does not matter, and where calls cannot be seen.
    if device.type != "cuda" or sys.getprofile() or _UNSEEN_LAUNCHERS & sys.modules.keys():
        report()
        yield
        return

    def notice(frame: FrameType, event: str, function: Any) -> None:
        module = event == "c_call" and getattr(function, "__module__", None)
        if module and module.partition(".")[0] not in _KNOWN_PACKAGES:
            report()

    def call_through_ctypes(function: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == thread:
            report()
        return foreign_function.__call__(function, *args, **kwargs)

    thread = threading.get_ident()
    foreign_function: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]
    with contextlib.ExitStack() as stack:
        # sys.setprofile misses calls through ctypes, so patch each library's class of functions.
        for kind in foreign_function.__subclasses__():
            if "__call__" not in vars(kind):
                kind.__call__ = call_through_ctypes
                stack.callback(delattr, kind, "__call__")
        stack.callback(sys.setprofile, None)
        sys.setprofile(notice)
        yield


def calls_reported(*names: str, on_call: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `on_call` before each call that this thread makes of these functions of torch.cuda."""
    thread = threading.get_ident()

    def reporting(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                on_call()
            return function(*args, **kwargs)

        return call

    return replaced(torch.cuda, **{name: reporting(getattr(torch.cuda, name)) for name in names})


def pretended_capture(unless: Callable[[], bool]) -> AbstractContextManager[None]:
    """Claim to be capturing, so that libraries skip their reads of tensors, as in a capture."""
    thread, really = threading.get_ident(), torch.cuda.is_current_stream_capturing

    def is_current_stream_capturing() -> bool:
        # Optimizers get the truth, as one that was not declared would raise in mid-step.
        asks_to_refuse = source_location.torch_files()[:1] == [OPTIMIZER_FILE]
        return (threading.get_ident() == thread and not asks_to_refuse and not unless()) or really()

    return replaced(torch.cuda, is_current_stream_capturing=is_current_stream_capturing)
