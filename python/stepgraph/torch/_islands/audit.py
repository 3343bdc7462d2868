"""Runs the islands of an audited call out of its sight, and makes a plan of each."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._host_state import places
from ..._host_state.footprint import Footprint, Touch, describe
from ..._host_state.values import is_plain, same
from .. import _torch_compat as compat
from .._audit import source_location
from .._audit.op_recorder import Op, tensors_in
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._runtime.autograd_graph import Gradients
from .plan import Plan
from .site import Like, Run, Site

if TYPE_CHECKING:
    from .._audit.hazards import Hazards

Agree = Callable[[Tensor, Tensor], bool]

_PLAIN_RESULT = (
    "returns a {}, and the graphs after it would keep the first. Return tensors on the step's "
    "device, or None"
)
_NOT_AN_ARGUMENT = "uses a tensor of the step that is not among its arguments. Pass it as one"
_IN_CHECKPOINT = "is called within a checkpoint, which would call it again. Call it outside"
_IN_BACKWARD = "is called in a module's backward pass. Call it in forward"
_SETS_RATE = "changes an optimizer's param_groups. Step the scheduler outside the graphed function"
_SHARES_STATE = (
    "changes {}, which the step uses too, and the graphs would keep one value. Return a tensor"
)
_READS_STORED = (
    "reads {}, which the step has changed, as a replay does only at its end. Pass it as an argument"
)
_REWOUND = (
    "a generator is set back to before an island, as by a checkpoint with dropout, and each graph "
    "draws on from where the last one stopped. Keep islands out of that stretch"
)


class OtherResultError(Exception):
    """Ends a replay of recorded ops. The audit of the same call says what is wrong."""


class _Repeat:
    """Stands for an island's pass among the recorded ops, which `check` replays."""

    def __init__(self, name: str, function: Callable[..., Sequence[Tensor]], keeps: bool) -> None:
        """If it `keeps` them, it has copies of the tensors of its latest call."""
        self.__name__ = name
        self.arguments: list[Tensor] = []
        self.results: list[Tensor] = []
        self._function = function
        self._keeps = keeps

    def __hash__(self) -> int:
        return hash(self.__name__)

    def __call__(self, *args: Any) -> Sequence[Tensor]:
        self.arguments = [x.detach().clone() for x in tensors_in(args) if self._keeps]
        results = self._function(*args)
        self.results = [x.clone() for x in results if self._keeps]
        return results


class IslandAudit:
    """That of one call."""

    def __init__(
        self, tracked: TrackedState, hazards: "Hazards", device: torch.device, for_check: bool
    ) -> None:
        self.plans: list[Plan] = []
        self.is_rehearsal = False  # The backward pass is one whose gradients are thrown away.
        self._tracked = tracked
        self._hazards: Hazards | None = hazards
        self._device = device
        self._for_check = for_check
        self._problems: list[tuple[str, str]] = []  # Found while the audit is paused; with lines.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with nesting.islands_handled(self._call):
                yield
            self._refuse_rewinding()
        finally:
            self._hazards = None  # A module's backward pass comes later, and is not audited.

    def shared_state(self, footprint: Footprint) -> Iterator[tuple[str, str, str]]:
        """The places that an island changes and the step uses: their names, lines and problems."""
        for plan in self.plans:
            writes, plan.writes = plan.writes, []
            for write in writes:
                if any(t.reads or t.writes for t in _overlapping(write, footprint)):
                    problem = plan.problem(_SHARES_STATE.format(write.label))
                    yield write.label, describe(write.position), problem

    def _call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        hazards = self._hazards
        assert hazards and hazards.trace.footprint
        recorder, known = hazards.recorder, hazards.trace.footprint.outside
        tensors: list[Tensor] = []
        with hazards.paused():
            site = Site(self._tracked, function, (args, kwargs), known, self._device, tensors)
            gradients = site.gradients_now()
        outside = known.keys() & map(id, site.constants)
        plan = Plan(site, source_location.here() or recorder.where, outside)
        if self.is_rehearsal or compat.hooks_saved_tensors():
            misplaced = _IN_BACKWARD if self.is_rehearsal else _IN_CHECKPOINT
            hazards.add_error(plan.problem(misplaced), plan.where)
            with hazards.paused(), nesting.island():
                return function(*args, **kwargs)
        self.plans.append(plan)
        plan.changed = _changed_so_far(hazards.trace.footprint)
        runs: list[Run] = []  # Until its backward pass.

        def forward(tensors: list[Tensor], gradients: Gradients, *_: object) -> Sequence[Tensor]:
            run = site.run(tensors, gradients, *[traced] * (self._hazards is not None))
            if self._hazards is None and plan.other_result(run.node, run.likes(), []):
                raise OtherResultError
            runs[:] = [run]
            return [Like.of(x).holding(x) for x in run.results()]

        def backward(gradients: Gradients, numbers: list[int]) -> Sequence[Tensor]:
            found: Gradients = [None] * len(like)
            if not self.is_rehearsal:
                given = dict(zip(numbers, tensors_in(gradients), strict=True))
                found = runs[0].differentiate(given, len(like), retained=True)
                warnings.update(dict.fromkeys(filter(None, [plan.warning_of(found)])))
            return list(map(Like.holding, like, found))

        def pass_back(gradients: Gradients) -> Gradients:
            given = plan.given(gradients)
            if self._hazards:
                first, was_used = len(like) - len(site.parameters), self._hazards.recorder.has_used
                plan.only_here = [
                    i for i, p in enumerate(site.parameters, first) if not was_used(p)
                ]
            found = self._record(
                f"{site.name}.backward", backward, [list(given.values()), list(given)]
            )
            if not (compat.backward_retains_graph() or self._for_check):
                runs.clear()
            return found

        def traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return self._run_traced(plan, function, args, kwargs)

        warnings, sources = hazards.warnings, site.sources(tensors)
        like = list(map(Like.of, sources))
        plain = list(filter(is_plain, site.constants))
        results = self._record(site.name, forward, [tensors, gradients, plain])
        self._note_result(plan, runs[0])
        return plan.result(results, sources, pass_back)

    def _record(
        self, name: str, function: Callable[..., Sequence[Tensor]], args: list[Any]
    ) -> Sequence[Tensor]:
        """Call it unwatched, and record that as one op."""
        if self._hazards is None:
            return function(*args)
        recorder = self._hazards.recorder
        before, repeat = recorder.position(), _Repeat(name, function, self._for_check)
        with self._hazards.paused(recorder.note_writes):
            results = repeat(*args)
        recorder.record_call(repeat, args, results, (before, recorder.position()))
        return results

    def _run_traced(
        self,
        plan: Plan,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        hazards, problems = self._hazards, []
        assert hazards and hazards.trace.footprint
        recorder, step = hazards.recorder, hazards.trace.footprint
        lent = {id(x.untyped_storage()) for x in tensors_in(plan.site.gradients_now())}

        def observe(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
            recorder.note_writes(func, args, kwargs)
            for x in tensors_in(args, list(kwargs.values())):
                is_the_steps = x.layout is torch.strided and not recorder.is_from_outside(x)
                if is_the_steps and id(x.untyped_storage()) not in lent:
                    problems.append((_NOT_AN_ARGUMENT, source_location.here()))

        rates = self._rates()
        with hazards.paused(observe):
            result, footprint = hazards.trace.aside(function, *args, **kwargs)
        if not same(rates, self._rates()):
            problems.append((_SETS_RATE, None))
        for touch in (each for each in footprint.touches.values() if each.reads):
            for theirs in _overlapping(touch, step):
                if theirs.place.can_be_stored and _is_lost_until_the_end(theirs):
                    problems.append((_READS_STORED.format(theirs.label), describe(touch.position)))
        # A place that is set once may get another value later. One that is set twice is set back.
        plan.writes = footprint.changes() + [t for t in footprint.touches.values() if t.writes == 1]
        written = {id(touch.place.holder) for touch in plan.writes}
        for cell in getattr(function, "__closure__", None) or ():
            plan.cells.append((cell, object() if id(cell) in written else places.Cell(cell).get()))
        self._problems += ((plan.problem(text), where or plan.where) for text, where in problems)
        return result

    def _note_result(self, plan: Plan, run: Run) -> None:
        assert self._hazards
        plan.node, plan.leaves = run.node, run.likes()
        plan.differentiable = run.differentiable()
        faults = [run.fault] * bool(run.fault)
        for leaf in run.leaves:
            is_tensor = isinstance(leaf, Tensor)
            if leaf is not None and not (is_tensor and leaf.device == self._device):
                kind = f"tensor on {leaf.device}" if is_tensor else type(leaf).__name__
                faults.append(_PLAIN_RESULT.format(kind))
        self._problems += ((plan.problem(fault), plan.where) for fault in faults)
        while self._problems:
            self._hazards.add_error(*self._problems.pop(0))

    def _rates(self) -> tuple[object, ...]:
        return tuple(group[place[2]] for place, group in self._tracked.hyperparameters.places())

    def _refuse_rewinding(self) -> None:
        assert self._hazards
        recorder, floor = self._hazards.recorder, 0
        for op in recorder.ops:
            if op.draws and op.draws[0] < floor and op.draws[0] != op.draws[1]:
                self._hazards.add_error(_REWOUND, op.where)
            if op.draws and isinstance(op.func, _Repeat):
                floor = op.draws[1]
        if self.plans and not self._tracked.whole_step:
            return  # A rehearsal's draws are refused in any case, and it ends by setting them back.
        if self.plans and recorder.position() < floor:
            self._hazards.add_error(_REWOUND, self.plans[-1].where)


def _changed_so_far(footprint: Footprint) -> list[tuple[places.Place, bool]]:
    changes = (touch for touch in footprint.changes() if touch.place.can_be_stored)
    return [
        (
            touch.place,
            type(touch.before) is int and not (touch.is_overwritten() and not touch.source),
        )
        for touch in changes
        if not _is_lost_until_the_end(touch)
    ]


def _is_lost_until_the_end(touch: Touch) -> bool:
    """Whether the step has put something there that a replay cannot lend to an island."""
    now = touch.place.get()
    return not same(touch.before, now) and (
        type(touch.place) is places.Contents or not is_plain(now)
    )


def _overlapping(touch: Touch, footprint: Footprint) -> Iterator[Touch]:
    """The footprint's touches of the same place, or of a whole container and a part of it."""
    place = touch.place
    for other in footprint.touches.values():
        if other.place.holder is place.holder:
            wholes = (places.Contents, places.Size, places.Truth)
            is_whole = type(place) in wholes or type(other.place) in wholes
            if is_whole or same(other.place.key, place.key):
                yield other


def explains_difference(replayed: Sequence[Op], real: Sequence[Op], agree: Agree) -> bool:
    """For `check`: whether an island made other results of the same arguments, as it may."""
    calls = ([op.func for op in ops if isinstance(op.func, _Repeat)] for ops in (replayed, real))
    for ours, theirs in zip(*calls, strict=False):
        if not all(map(agree, ours.arguments, theirs.arguments)):
            return False
        if not all(map(agree, ours.results, theirs.results)):
            return True
    return False
