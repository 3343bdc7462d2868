"""`eager`: marks a function that runs as Python on every call, between graphs."""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .._core import Error
from ._hooks import untraced
from ._runtime import nesting

P = ParamSpec("P")
R = TypeVar("R")


def eager(function: Callable[P, R], /) -> Callable[P, R]:
    """Make a function an island within a graphed step or module. Elsewhere it is a plain call.

    It runs on every call, on real values, so it may read tensors on the host and branch on them. It
    gets the step's tensors as arguments, and returns tensors of fixed shapes, or None. Gradients
    flow to its arguments, and to the parameters of the modules among them, such as `self`.

    >>> losses = []
    >>> @stepgraph.torch.eager
    ... def log(loss):
    ...     losses.append(loss.item())

    Raises:
        stepgraph.Error: If `function` cannot be called; and from a graphed call, if the island
            does what a replay cannot follow.
    """
    if not callable(function):
        raise Error(f"eager takes a function, not a {type(function).__name__}")

    @functools.wraps(function, updated=())
    def island(*args: P.args, **kwargs: P.kwargs) -> R:
        if (handler := nesting.here.on_island) is not None:
            result: R = handler(function, args, kwargs)
            return result
        with nesting.island() if nesting.here.is_in_graphed_call else contextlib.nullcontext():
            return function(*args, **kwargs)

    return untraced(island)
