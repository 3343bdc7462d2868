"""Times a step over a range of one parameter, for the diagnosis that `stepgraph sweep` gives."""

import math
import numbers
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from . import _core, _keys
from ._report import Report
from ._timed import HOST_NOTE, Wait, timed

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 200
_TIGHT_ENOUGH = 0.02
_BURST_S = 0.04
_SHORTEST_BURST = 3


def _out_of_memory(error: Exception) -> bool:
    words = f"{type(error).__name__} {error}".lower().replace("_", "").replace(" ", "")
    return any(sign in words for sign in ("memoryerror", "outofmemory", "resourceexhausted"))


class _Point:
    def __init__(self, value: float) -> None:
        self.value = value
        self.error = ""
        self.rounds: dict[str, list[float]] = defaultdict(list)
        self._step = timed(lambda: None)

    def attempt(self, action: Callable[..., None], *args: Any) -> None:
        """Run the action. If memory runs out, this point is given up and the others go on."""
        if self.error:
            return
        try:
            action(*args)
        except Exception as error:
            if not _out_of_memory(error):
                raise
            self.error = "out of memory"
            self._step = timed(lambda: None)

    def start(self, make_step: Callable[[Any], Callable[[], Any]], wait: Wait | None) -> None:
        step = make_step(self.value)
        if not callable(step):
            raise _core.Error(
                f"make_step returned a {type(step).__name__}, and must return a function that "
                "takes no arguments and runs one step"
            )
        self._step = timed(step, wait=wait)
        self._step()
        self.rounds["warmup"].append(self._step._last_us[1])

    def round(self, burst_s: float, per_sample: bool) -> None:
        calls: list[tuple[float, float]] = []
        deadline = time.perf_counter() + burst_s
        while len(calls) < _SHORTEST_BURST or time.perf_counter() < deadline:
            self._step()
            calls.append(self._step._last_us)
        dispatch, step = map(statistics.median, zip(*calls, strict=True))
        for name, us in (("dispatch", dispatch), ("execute", step), ("step", step)):
            self.rounds[name].append(us)
        if per_sample:
            self.rounds["sample"].append(step / self.value)

    def settled(self) -> bool:
        return bool(self.error) or _core.relative_interval(self.rounds["step"]) <= _TIGHT_ENOUGH

    def outcome(self) -> tuple[float, _core.Cache, dict[str, list[float]], str]:
        return float(self.value), self._step._cache, dict(self.rounds), self.error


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
    """
    name, values = _values(vary)
    if not 0 <= budget < math.inf:
        raise _core.Error(f"budget is {budget}, and must be a number of seconds")
    begin = time.perf_counter()
    points = [_Point(value) for value in values]
    for point in points:
        point.attempt(point.start, make_step, wait)
    deadline = time.perf_counter() + budget
    burst_s = min(_BURST_S, budget / _FEWEST_ROUNDS / len(points))
    for done in range(1, _MOST_ROUNDS + 1):
        for point in points:
            point.attempt(point.round, burst_s, name == "batch")
        finished = time.perf_counter() >= deadline or all(point.settled() for point in points)
        if done >= _FEWEST_ROUNDS and finished:
            break
    outcomes = [point.outcome() for point in points]
    wall_s = time.perf_counter() - begin
    title = _keys.name_of(make_step)
    return Report(*_core.sweep_report(title, name, outcomes, wall_s, [HOST_NOTE]))
