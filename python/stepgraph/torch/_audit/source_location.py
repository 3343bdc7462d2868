"""Finds the line of the user's code that is behind what PyTorch is doing."""

import contextlib
import functools
import itertools
import os
import sys
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import TypeVar

import torch

from ..._host_state.footprint import path_in_library
from .._optim.wrappers import is_facade

T = TypeVar("T")

_PACKAGE = Path(__file__).parents[2]
_OURS = f"{_PACKAGE}{os.sep}"
_TORCH = f"{Path(torch.__file__).parent}{os.sep}"
_MADE_BY_FX = "<eval_with_key>"
_CALL_STEP = str(_PACKAGE / "torch/_runtime/call_step.py")
IN_LIBRARY, IN_OPTIMIZER = " (in ", ", under an optimizer's step"


@functools.cache
def _is_internal(file: str) -> bool:
    return (
        file.startswith((_OURS, _TORCH, _MADE_BY_FX))
        or file in (contextlib.__file__, warnings.__file__)
        or file.endswith("_py_warnings.py")
    )


def _is_updating(frame: FrameType) -> bool:
    """Whether this is the `step` of an optimizer that does work of its own."""
    owner = frame.f_locals.get("self")
    return isinstance(owner, torch.optim.Optimizer) and not is_facade(owner)


def _first_of(places: Iterable[tuple[FrameType, int]]) -> str | None:
    """The user's innermost `file:line`, with the line of any library that it has called into."""
    library, within = None, ""
    for frame, line in places:
        file = frame.f_code.co_filename
        if file == _CALL_STEP:
            break
        if _is_internal(file):
            continue
        if (path := path_in_library(file)) is None:
            return (
                f"{file}:{line}"
                if library is None
                else f"{file}:{line}{IN_LIBRARY}{library}{within})"
            )
        library = library or f"{path}:{line}"
        if frame.f_code.co_name == "step" and not within and _is_updating(frame):
            within = IN_OPTIMIZER
    return library


def here() -> str | None:
    """The user's current `file:line`, or None if only stepgraph and PyTorch are running."""
    return _first_of(traceback.walk_stack(sys._getframe(1)))


def torch_files() -> list[str]:
    """PyTorch's files on the step's stack, the innermost first, by their paths within `torch`."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    inside = itertools.takewhile(lambda file: file != _CALL_STEP, files)
    return [file.removeprefix(_TORCH) for file in inside if file.startswith(_TORCH)]


def is_under(module: str) -> bool:
    """Whether a function of the named module is on the stack."""
    frames = traceback.walk_stack(sys._getframe(1))
    return any(frame.f_globals.get("__name__") == module for frame, _ in frames)


def called_internally() -> bool:
    """Whether PyTorch or stepgraph made the call that a function mode is handling."""
    return _is_internal(_calling_file())


def called_by_us() -> bool:
    return _calling_file().startswith(_OURS)


def _calling_file() -> str:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
    between = ("__torch_function__", "handle_torch_function", "__repr__", "__format__", "__array__")
    caller = next(frame for frame in frames if frame.f_code.co_name not in between)
    return caller.f_code.co_filename


def source_of(error: BaseException) -> str | None:
    places = traceback.walk_tb(error.__traceback__)
    outer = itertools.takewhile(lambda at: at[0].f_code.co_name != "__torch_dispatch__", places)
    return _first_of(reversed(list(outer)))


def callers(kind: type[T]) -> list[T]:
    """The objects of this class that have one of PyTorch's methods on the stack."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    owners = (f.f_locals.get("self") for f in frames if f.f_code.co_filename.startswith(_TORCH))
    return [owner for owner in owners if isinstance(owner, kind)]


def calling_module() -> torch.nn.Module | None:
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code.co_filename == _CALL_STEP:
            break
        if frame.f_code.co_name == "forward":
            module = frame.f_locals.get("self")
            return module if isinstance(module, torch.nn.Module) else None
    return None
