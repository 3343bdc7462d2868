"""Runs the islands of an audited call out of its sight, and makes a plan of each."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._host_state.footprint import Footprint, describe
from ..._host_state.values import is_plain
from .. import _torch_compat as compat
from .._audit import source_location
from .._audit.op_recorder import Block, Op, View, tensors_in
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._runtime.autograd_graph import Gradients
from .plan import Plan
from .python_state import overlapping
from .run_watcher import RunWatcher, Shared
from .site import Like, Run, Site

if TYPE_CHECKING:
    from .._audit.hazards import Hazards

Agree = Callable[[Tensor, Tensor], bool]

_IN_CHECKPOINT = "is called within a checkpoint, which would call it again. Call it outside"
_IN_BACKWARD = "is called in a module's backward pass. Call it in forward"
_SHARES_STATE = (
    "changes {}, which the step uses too, and the graphs would keep one value. Return a tensor"
)
_RETURNS_SHARED = (
    "returns a view of an argument or of a tensor from outside, and the step then changes one of "
    "the two in place. The step gets a copy, so return a clone"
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
        # Hears of what a module's real backward pass shows, which comes after the audit.
        self.on_late_problem: Callable[[str], None] = lambda problem: None
        self._tracked = tracked
        self._hazards: Hazards | None = hazards
        self._device = device
        self._for_check = for_check
        self._shared: list[Shared] = []
        self.problems: list[tuple[str, str]] = []  # Found while the audit is paused; with lines.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with nesting.islands_handled(self._call):
                yield
            assert self._hazards
            self._refuse_changes_to_shared()
            for problem, where in self.problems:
                self._hazards.add_error(problem, where)
            self._refuse_rewinding()
        finally:
            self._hazards = None  # A module's backward pass comes later, and is not audited.

    def shared_state(self, footprint: Footprint) -> Iterator[tuple[str, str, str]]:
        """The places that an island changes and the step uses: their names, lines and problems."""
        for plan in self.plans:
            writes, plan.writes = plan.writes, []
            for write in writes:
                if any(t.reads or t.writes for t in overlapping(write, footprint)):
                    problem = plan.site.problem(_SHARES_STATE.format(write.label))
                    yield write.label, describe(write.position), problem

    def _call(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        hazards = self._hazards
        assert hazards and hazards.trace.footprint
        known, tensors = hazards.trace.footprint.outside, list[Tensor]()
        with hazards.paused():
            site = Site(self._tracked, function, (args, kwargs), known, self._device, tensors)
            site.where = source_location.here() or hazards.recorder.where
            if not (
                misplaced := _IN_BACKWARD * self.is_rehearsal
                or _IN_CHECKPOINT * compat.hooks_saved_tensors()
            ):
                plan = Plan(site, known.keys() & map(id, site.constants))
                watcher = RunWatcher(plan, hazards, tensors, self._refuse)
        if misplaced:
            hazards.add_error(site.problem(misplaced), site.where)
            with hazards.paused(), nesting.island():
                return function(*args, **kwargs)
        self.plans.append(plan)
        return self._run(plan, tensors, watcher)

    def _run(self, plan: Plan, tensors: list[Tensor], watcher: RunWatcher) -> Any:
        assert self._hazards
        site, recorder, warnings = plan.site, self._hazards.recorder, self._hazards.warnings
        runs: list[Run] = []  # Until its backward pass.

        def forward(tensors: list[Tensor], gradients: Gradients, *_: object) -> Sequence[Tensor]:
            runs[:] = [run := site.run(tensors, gradients, watcher if self._hazards else None)]
            if self._hazards is None and plan.other_result(run.node, run.likes(), []):
                raise OtherResultError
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
                used = _blocks_used(self._hazards.recorder.ops)
                plan.only_here = {
                    i: names[i] for i, block in enumerate(blocks) if block not in used
                }
            found = self._record(
                f"{site.name}.backward", backward, [list(given.values()), list(given)]
            )
            if not (compat.backward_retains_graph() or self._for_check):
                runs.clear()
            return found

        sources = site.sources(tensors)
        with self._hazards.paused():
            like = list(map(Like.of, sources))
        blocks = [recorder.view(x).block for x in sources]
        known = {
            id(p): name
            for path, model in self._tracked.named_models()
            for name, p in model.named_parameters(path)
        }
        names = [known.get(id(x), "an argument") for x in sources]
        plain = list(filter(is_plain, site.constants))
        results = self._record(site.name, forward, [tensors, site.gradients_now(), plain])
        self._shared += watcher.conclude(runs[0], tensors, results)
        if runs[0].has_other_sources and not sources:  # Its node must be there all the same.
            sources.append(torch.zeros((), device=self._device, requires_grad=True))
            like.append(Like.of(sources[0]))
        return plan.result(results, sources, pass_back)

    def _record(
        self, name: str, function: Callable[..., Sequence[Tensor]], args: list[Any]
    ) -> Sequence[Tensor]:
        """Call it unwatched, and record that as one op."""
        if self._hazards is None:
            return function(*args)
        recorder = self._hazards.recorder
        before, repeat = recorder.position(), _Repeat(name, function, self._for_check)
        with self._hazards.paused():
            results = repeat(*args)
        recorder.record_call(repeat, args, results, (before, recorder.position()))
        return results

    def _refuse(self, problem: str, where: str) -> None:
        """The audit may be paused now, or over."""
        self.problems.append((problem, where))
        if self._hazards is None:
            self.on_late_problem(f"{where}: {problem}")

    def _refuse_changes_to_shared(self) -> None:
        assert self._hazards
        for site, blocks, written_before in self._shared:
            if (blocks - written_before) & self._hazards.recorder.written:
                self._refuse(site.problem(_RETURNS_SHARED), site.where)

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
            self._hazards.add_error(_REWOUND, self.plans[-1].site.where)


def _blocks_used(ops: Sequence[Op]) -> set[Block]:
    """By the graphs."""
    graphed = (op for op in ops if not isinstance(op.func, _Repeat))
    return {x.block for op in graphed for x in op.leaves() if isinstance(x, View)}


def explains_difference(replayed: Sequence[Op], real: Sequence[Op], agree: Agree) -> bool:
    """For `check`: whether an island made other results of the same arguments, as it may."""
    calls = ([op.func for op in ops if isinstance(op.func, _Repeat)] for ops in (replayed, real))
    for ours, theirs in zip(*calls, strict=False):
        if not all(map(agree, ours.arguments, theirs.arguments)):
            return False
        if not all(map(agree, ours.results, theirs.results)):
            return True
    return False
