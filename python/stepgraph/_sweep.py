"""Times a step over a range of one parameter, for the diagnosis that `stepgraph sweep` gives."""

import contextlib
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _core, _frameworks, _keys
from ._report import Report
from ._timed import HOST_NOTE, Wait, timed


@contextlib.contextmanager
def _as_memory_error() -> Iterator[None]:
    """Each framework has an exception of its own for this, which C++ does not know."""
    try:
        yield
    except Exception as error:
        words = f"{type(error).__name__} {error}".lower().replace("_", "").replace(" ", "")
        if any(sign in words for sign in ("outofmemory", "resourceexhausted")):
            raise MemoryError from error
        raise


def _values(vary: dict[str, Iterable[float]]) -> tuple[str, list[float]]:
    if len(vary) != 1:
        raise _core.Error("sweep varies one parameter, as in sweep(make_step, batch=[8, 16, 32])")
    ((name, given),) = vary.items()
    values = list(given) if isinstance(given, Iterable) else []
    if not values or not all(isinstance(x, numbers.Real) and 0 < x < math.inf for x in values):
        raise _core.Error(f"{name} is {given!r}, and must be a list of numbers above 0")
    return name, sorted(set(values))


def sweep(
    make_step: Callable[[Any], Callable[[], Any]],
    /,
    *,
    wait: Wait | None = None,
    budget: float = 20,
    **vary: Iterable[float],
) -> Report:
    """Time a step at each value of one parameter, and diagnose the curve.

    In `sweep(make_step, batch=[8, 16, 32])`, `make_step(8)` returns a function that takes no
    arguments and runs one step. `wait` is as for `timed`. All steps are in memory together and take
    turns: five rounds, and more for up to `budget` seconds while the intervals are wide.

    >>> def make_step(size):
    ...     return lambda: sum(range(size))
    >>> report = stepgraph.sweep(make_step, size=[1000, 4000], budget=0)
    >>> [point["value"] for point in report.to_dict()["points"]]
    [1000, 4000]

    Raises:
        stepgraph.Error: Unless one parameter is given, with a list of numbers above 0.
    """
    name, values = _values(vary)
    if not 0 <= budget < math.inf:
        raise _core.Error(f"budget is {budget}, and must be a number of seconds")
    notes_at: dict[float, dict[str, str]] = {}

    @_as_memory_error()
    def set_up(index: int) -> tuple[Callable[[], object], _core.Cache]:
        function = make_step(values[index])
        if not callable(function):
            raise _core.Error(
                f"make_step returned a {type(function).__name__}, and must return a function that "
                "takes no arguments and runs one step"
            )
        step = timed(function, wait=wait, name=f"{name} {values[index]}")
        notes_at[values[index]] = step._notes
        return _as_memory_error()(step), step._cache

    def describe() -> tuple[dict[str, str], list[str]]:
        notes = [HOST_NOTE]
        for value, of_point in notes_at.items():
            if recompilations := of_point.get("recompilations"):
                notes.append(f"At {name} {value}: {recompilations}")
        notes += {of_point["wait"] for of_point in notes_at.values() if "wait" in of_point}
        return {"clock": "host"} | _frameworks.versions(), notes

    title = _keys.name_of(make_step)
    return Report(*_core.sweep(title, name, list(map(float, values)), budget, set_up, describe))
