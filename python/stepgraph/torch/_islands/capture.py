"""Adds the islands of a call to the program that is being captured, without running them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..._core import Error
from ..._host_state.guards import Guard, Guards
from .. import _torch_compat as compat
from .._audit.op_recorder import tensors_in
from .._runtime.autograd_graph import Gradients
from .._runtime.memory import Pool
from .._runtime.recording import RETAINED, Memo, Recording
from .plan import Plan
from .python_state import READS_STORED, Loan
from .site import Like, Site, filled

_WRITES_INPUT = "changed an argument of the step, as it did not in the audit. Return the new value"
_CHANGED = "changed {}, which the graphs depend on. Return a tensor, or change it outside the step"


def _half_done(site: Site, fault: str) -> str:
    return (
        f"{site.where}: {site.problem(fault)}. The step is half done: the graphs before the island "
        "have run, and no others"
    )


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
        self._at_start = {id(x.place): x.place.get() for plan in plans for x in plan.changed}

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not self._plans:
            raise Error("an island was called that the audit did not see")
        plan, tensors = self._plans.pop(), list[Tensor]()
        site = plan.site.again(function, (args, kwargs), plan.outside, tensors)
        loan = Loan(plan.changed, self._at_start, _half_done(site, READS_STORED))
        results = [x.new() for x in plan.leaves if type(x) is Like]
        gradients = self._pool.aliases(site.gradients_now())
        given, targets = self._pool.aliases(tensors), self._pool.aliases(results)
        for x in tensors_in(gradients, given):
            if (
                not x.untyped_storage().resizable()
            ):  # It owns no memory, and the island may keep it.
                vars(x.untyped_storage())["owner"] = self._recording.graphs[0]
        self._recording.split(_Forward(plan, site, given, gradients, targets, loan, self._guards))
        sources = site.sources(tensors)
        like = list(map(Like.of, sources))

        def pass_back(gradients: Gradients) -> Gradients:
            numbered, found = plan.given(gradients), [each.new() for each in like]
            given = dict(zip(numbered, self._pool.aliases(list(numbered.values())), strict=True))
            retained, targets = compat.backward_retains_graph(), self._pool.aliases(found)
            self._recording.split(_Backward(plan, given, targets, retained, self._warn))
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
    loan: Loan
    guards: Guards

    def __call__(self, memo: Memo) -> None:
        plan, in_key = self.plan, self.guards.in_key()
        with self.loan.open() as overwritten:
            run = self.site.run(self.given, self.gradients)
        fault = run.fault or plan.other_result(run.node, run.likes(), run.differentiable())
        fault = fault or _WRITES_INPUT * (not plan.unwritten_inputs.isdisjoint(run.written))
        if not fault and (changed := self._changed(in_key) or overwritten):
            fault = _CHANGED.format(changed[0])
        if fault:
            raise Error(_half_done(self.site, fault))
        for buffer, x in zip(self.results, run.results(), strict=True):
            filled(buffer, x)
        if plan.differentiable:
            memo[id(plan)] = run

    def _changed(self, in_key: list[Guard]) -> list[str]:
        tracked = self.site.tracked
        guards = [self.guards.changed(), *(guard for guard in in_key if not guard.holds())]
        labels = [guard.label for guard in guards if guard] + tracked.changes()
        if name := tracked.hyperparameters.upload():
            labels.append(f'param_groups["{name}"]')
        return labels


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
        for buffer, x in zip(self.found, found, strict=True):
            filled(buffer, x)
