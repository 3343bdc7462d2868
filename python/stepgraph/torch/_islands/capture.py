"""Adds the islands of a call to the program that is being captured, without running them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..._core import Error
from ..._host_state.guards import Guard, Guards
from ..._host_state.places import Place
from ..._host_state.values import same
from .. import _torch_compat as compat
from .._runtime.autograd_graph import Gradients
from .._runtime.memory import Pool
from .._runtime.recording import RETAINED, Memo, Recording
from .plan import Plan
from .site import Like, Site

_HALF_DONE = "{}: {}. The step is half done: the graphs before the island have run, and no others"
_CHANGED = "changed {}, which the graphs depend on. Return a tensor, or change it outside the step"


def _fill(buffers: Sequence[Tensor], values: Gradients) -> None:
    """None counts as zeros, since the graphs around an island take the same path every time."""
    for buffer, x in zip(buffers, values, strict=True):
        if x is None:
            buffer.zero_()
        else:
            buffer.copy_(x.detach())


class IslandCapture:
    def __init__(
        self,
        plans: Sequence[Plan],
        recording: Recording,
        pool: Pool,
        guards: Guards,
        warn: Callable[[str], None],
    ) -> None:
        """Make it before the step's Python runs."""
        self._plans = list(reversed(plans))
        self._recording = recording
        self._pool = pool
        self._guards = guards
        self._warn = warn
        self._at_start = {id(place): place.get() for plan in plans for place, _ in plan.changed}

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not self._plans:
            raise Error("an island was called that the audit did not see")
        plan, tensors = self._plans.pop(), list[Tensor]()
        site = plan.site.again(function, (args, kwargs), plan.outside, tensors)
        values = [
            (place, counts, place.get() - self._at_start[id(place)] if counts else place.get())
            for place, counts in plan.changed
        ]
        results = [x.new() for x in plan.leaves if type(x) is Like]
        gradients = self._pool.aliases(site.gradients_now())
        for x in filter(lambda x: x is not None, gradients):  # The island may keep one.
            x.untyped_storage().owner = self._recording.graphs[0]  # type: ignore[union-attr]
        given, filled = self._pool.aliases(tensors), self._pool.aliases(results)
        self._recording.split(_Forward(plan, site, given, gradients, filled, values, self._guards))
        sources = site.sources(tensors)
        like = list(map(Like.of, sources))

        def pass_back(gradients: Gradients) -> Gradients:
            numbered, found = plan.given(gradients), [each.new() for each in like]
            given = dict(zip(numbered, self._pool.aliases(list(numbered.values())), strict=True))
            retained, filled = compat.backward_retains_graph(), self._pool.aliases(found)
            self._recording.split(_Backward(plan, given, filled, retained, self._warn))
            return found

        return plan.result(results, sources, pass_back)


@dataclass(eq=False)
class _Forward:
    """Runs the island in a replay, between two graphs."""

    plan: Plan
    site: Site
    given: list[Tensor]
    gradients: Gradients
    results: list[Tensor]
    # What the step's Python has stored by then, or has added if it counts there.
    values: list[tuple[Place, bool, Any]]
    guards: Guards

    def __call__(self, memo: Memo) -> None:
        plan, in_key = self.plan, self.guards.in_key()
        with self._lent() as overwritten:
            run = self.site.run(self.given, self.gradients)
        fault = run.fault or plan.other_result(run.node, run.likes(), run.differentiable())
        if not fault and (changed := self._changed(in_key) or overwritten):
            fault = _CHANGED.format(changed[0])
        if fault:
            raise Error(_HALF_DONE.format(plan.where, plan.problem(fault)))
        _fill(self.results, run.results())
        if plan.differentiable:
            memo[id(plan)] = run

    def _changed(self, in_key: list[Guard]) -> list[str]:
        tracked = self.site.tracked
        guards = [self.guards.changed(), *(guard for guard in in_key if not guard.holds())]
        labels = [guard.label for guard in guards if guard] + tracked.changes()
        if name := tracked.hyperparameters.upload():
            labels.append(f'param_groups["{name}"]')
        return labels

    @contextlib.contextmanager
    def _lent(self) -> Iterator[list[str]]:
        """A replay repeats the step's Python only at its end, and the island must see it now."""
        before = [place.get() for place, *_ in self.values]
        pairs = zip(self.values, before, strict=True)
        lent = [(place, old + value if counts else value) for (place, counts, value), old in pairs]
        overwritten: list[str] = []
        for place, value in lent:
            place.put(value)
        try:
            yield overwritten
        finally:
            for (place, value), old in zip(lent, before, strict=True):
                if not same(place.get(), value):
                    overwritten.append(str(place.key or "a variable"))
                place.put(old)


@dataclass(eq=False)
class _Backward:
    """Differentiates the eager graph that the island has built in the same call."""

    plan: Plan
    given: dict[int, Tensor]
    found: list[Tensor]
    retained: bool
    warn: Callable[[str], None]

    def __call__(self, memo: Memo) -> None:
        retained = self.retained or memo.get(RETAINED, False)
        run = memo[id(self.plan)] if retained else memo.pop(id(self.plan))
        given = {number: x.clone() for number, x in self.given.items()}
        found = run.differentiate(given, len(self.found), retained=retained)
        if warning := self.plan.warning_of(found):
            self.warn(warning)
        _fill(self.found, found)
