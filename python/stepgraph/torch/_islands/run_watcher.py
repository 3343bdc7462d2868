"""Watches one run of an island in an audited call, and fills in its plan."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ..._host_state import places
from ..._host_state.footprint import describe
from ..._host_state.values import same
from .._audit import source_location
from .._audit.op_recorder import Block, aten, tensors_in
from .._runtime.autograd_graph import linked
from . import python_state
from .arguments import stand_in_for, ways_of
from .plan import Plan
from .site import ESCAPES, Run, Site

if TYPE_CHECKING:
    from .._audit.hazards import Hazards

_PLAIN_RESULT = (
    "returns a {}, and the graphs after it would keep the first. Return tensors on the step's "
    "device, or None"
)
_NOT_AN_ARGUMENT = "uses a tensor of the step that is not among its arguments. Pass it as one"
_SETS_RATE = "changes an optimizer's param_groups. Step the scheduler outside the graphed function"


class Shared(NamedTuple):
    """A result that is a copy here, where eagerly it would share its memory."""

    site: Site
    blocks: set[Block]  # Its own, and that of the argument that it would lie in.
    written_before: set[Block]


class RunWatcher:
    def __init__(
        self,
        plan: Plan,
        hazards: "Hazards",
        tensors: list[Tensor],
        refuse: Callable[[str, str], None],
    ) -> None:
        """Make it while the audit is paused. `refuse` takes a problem and its line."""
        assert hazards.trace.footprint
        site, recorder = plan.site, hazards.recorder
        self._plan = plan
        self._hazards: Hazards | None = hazards
        self._refuse_at = refuse
        self._outside: set[int] = set()  # The ids of the objects from outside that the run reached.
        self._lasting: set[int] = set()  # And of the storages of those that are tensors.
        self._lent = {id(x.untyped_storage()) for x in tensors_in(site.gradients_now())}
        # By these, a gradient that escapes still reaches the step in this call.
        self._anchors = [
            linked(stand_in_for(x), x) if x.requires_grad else x.new_empty(0) for x in tensors
        ]
        site.ways = ways_of(
            tensors, lambda x: recorder.is_from_outside(x) or id(x.untyped_storage()) in self._lent
        )
        plan.changed = python_state.changed_so_far(hazards.trace.footprint)

    def on_escape(self, number: int, gradient: Tensor) -> None:
        self._refuse(ESCAPES)
        with self._hazards.paused() if self._hazards else contextlib.nullcontext():
            self._anchors[number].backward(gradient, retain_graph=True)

    def is_from_before(self, leaf: Tensor) -> bool:
        assert self._hazards
        return id(leaf) in self._outside or self._hazards.recorder.has_used(leaf)

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        hazards, plan = self._hazards, self._plan
        assert hazards and hazards.trace.footprint
        rates = self._rates()
        with hazards.paused(self._observe):
            result, footprint = hazards.trace.aside(function, *args, **kwargs)
        if not same(rates, self._rates()):
            self._refuse(_SETS_RATE)
        self._outside = set(footprint.outside)
        reached = tensors_in([value for value, _ in footprint.outside.values()])
        self._lasting = {id(x.untyped_storage()) for x in reached if x.layout is torch.strided}
        for touch in (each for each in footprint.touches.values() if each.reads):
            for theirs in python_state.overlapping(touch, hazards.trace.footprint):
                if python_state.cannot_be_lent(theirs):
                    self._refuse(
                        python_state.READS_STORED.format(theirs.label), describe(touch.position)
                    )
        # A place that is set once may get another value later. One that is set twice is set back.
        plan.writes = footprint.changes() + [t for t in footprint.touches.values() if t.writes == 1]
        written = {id(touch.place.holder) for touch in plan.writes}
        for cell in getattr(function, "__closure__", None) or ():
            plan.cells.append((cell, object() if id(cell) in written else places.Cell(cell).get()))
        return result

    def conclude(self, run: Run, tensors: list[Tensor], results: Sequence[Tensor]) -> list[Shared]:
        """`results` are the step's copies of the run's."""
        assert self._hazards
        plan, recorder = self._plan, self._hazards.recorder
        with self._hazards.paused():
            plan.node, plan.leaves, plan.differentiable = (
                run.node,
                run.likes(),
                run.differentiable(),
            )
        self._hazards = None  # The island may keep an argument, which holds this object.
        if run.fault:
            self._refuse(run.fault)
        for leaf in run.leaves:
            is_tensor = isinstance(leaf, Tensor)
            if leaf is not None and not (is_tensor and leaf.device == plan.site.device):
                self._refuse(
                    _PLAIN_RESULT.format(
                        f"tensor on {leaf.device}" if is_tensor else type(leaf).__name__
                    )
                )
        blocks = [recorder.view(x).block for x in tensors]
        for number in run.written:
            recorder.note_writes(aten.zero_.default, [tensors[number]], {})
        inputs = (number for number, block in enumerate(blocks) if block.origin == "input")
        plan.unwritten_inputs = set(inputs) - set(run.written)
        shared = []
        for number, (x, copy) in enumerate(zip(run.results(), results, strict=True)):
            argument = {blocks[run.returned[number]]} if number in run.returned else set()
            if argument or id(x.untyped_storage()) in self._lasting:
                ours = {block for block in argument if block.origin != "outside"}
                shared.append(
                    Shared(plan.site, ours | {recorder.view(copy).block}, set(recorder.written))
                )
        return shared

    def _refuse(self, problem: str, where: str | None = None) -> None:
        self._refuse_at(self._plan.site.problem(problem), where or self._plan.site.where)

    def _observe(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        assert self._hazards
        recorder = self._hazards.recorder
        recorder.note_writes(func, args, kwargs)
        for x in tensors_in(args, list(kwargs.values())):
            is_the_steps = x.layout is torch.strided and not recorder.is_from_outside(x)
            if is_the_steps and id(x.untyped_storage()) not in self._lent:
                self._refuse(_NOT_AN_ARGUMENT, source_location.here())

    def _rates(self) -> tuple[object, ...]:
        places = self._plan.site.tracked.hyperparameters.places()
        return tuple(group[place[2]] for place, group in places)
