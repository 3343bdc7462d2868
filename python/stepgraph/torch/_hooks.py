"""Helpers for hooks: functions of ours that are called in the middle of a user's step."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch

F = TypeVar("F", bound=Callable[..., Any])


def untraced(hook: F) -> F:
    """Hide a hook from torch.compile, which would compile it with the step, and warn of it."""
    return cast(F, torch.compiler.disable(hook))


@contextlib.contextmanager
def collector_watched() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether the garbage collector is running."""
    phases = ["stop"]

    def note(phase: str, details: object) -> None:
        phases[0] = phase

    gc.callbacks.append(note)
    try:
        yield lambda: phases[0] == "start"
    finally:
        gc.callbacks.remove(note)
