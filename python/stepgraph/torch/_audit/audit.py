"""Decides, from two eager calls with one key, whether a graph may stand in for the step.

Hazards watches each call for what no graph can record. The Audit then compares the two calls' ops:
a graph freezes which ops run, on which storages and with which numbers, so all must be the same.
"""

import gc
import threading
import weakref
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _keys
from .._islands.plan import Plan
from .._key.arguments import is_plain
from .._key.change_watcher import derived_weights
from .._key.tracked_state import TrackedState
from .._runtime.exchange import Outcome
from .._torch_compat import SCALER_UNSCALE, SCALER_UPDATE
from .hazards import Hazards
from .op_recorder import Op, OpRecorder, View
from .remedies import with_remedy
from .unsupported import STEP_OUTSIDE

DETACHED = (
    "the step's result is detached. Call backward inside the step; or, for evaluation, use "
    "torch.no_grad()"
)
_OTHER_OPS = (
    "the step ran other operations than in its last call with this key. Pass what decides that as "
    "an argument, or return it from key="
)
_OTHER_TENSOR = (
    "{} was given another tensor than in the last call, and a graph would keep using the first. "
    "Update the tensor in place with copy_, or pass it as an argument"
)
_OTHER_NUMBER = (
    "a scalar or a size given to {} changed between steps (now {}), and a graph would freeze it. "
    "Pass it as a tensor argument; or, if it takes few values, as a plain one"
)


def _values(op: Op) -> list[Any]:
    constants = (x.tolist() if isinstance(x, Tensor) and not x.is_meta else x for x in op.leaves())
    return [x for x in constants if is_plain(x) or type(x) is list]


def _digest(op: Op) -> tuple[int, int, int]:
    views = [x for x in op.leaves() if isinstance(x, View)]
    blocks, geometries = tuple(view.block for view in views), [view[1:] for view in views]
    return hash(op.func), hash(blocks), hash(repr((_values(op), geometries)))


class Audit:
    """The audit of one key. Between calls it keeps only three hashes an op, to save memory."""

    def __init__(self) -> None:
        self.waits_at: set[str | None] = set()  # Where unaudited warm-ups waited for the GPU.
        self.threads: set[int] = set()  # Those that ran it eagerly, and so have cuDNN's handles.
        self.calls_foreign_code = False
        self.switches_streams = False
        self.may_draw = False  # Random numbers.
        self.scalers: list[torch.amp.GradScaler] = []
        self.islands: list[Plan] = []
        self.passed = False  # The latest two calls that could be compared have agreed.
        self.generators: list[torch.Generator] = []
        self.written_inputs: list[int] = []
        self.version_handles: list[Tensor] = []  # A replay advances their version counters.
        self.outside: list[weakref.ref[torch.UntypedStorage]] = []  # Used, and not made, by it.
        self._digests: array[int] | None = None
        self._gathered_early: dict[int, bool] = {}
        self._returned = ""
        self._drawn_from: list[int] = []
        self._changed: list[str] = []

    def allows_capture(self) -> bool:
        return self.passed and threading.get_ident() in self.threads

    def remakes_gradient(self, parameter: Tensor) -> bool:
        """Whether the step is known to overwrite the gradient's buffer before it reads it."""
        unseen = self.calls_foreign_code or self.islands
        return not unseen and self._gathered_early.get(id(parameter)) is False

    def review(
        self,
        tracked: TrackedState,
        hazards: Hazards,
        outcome: Outcome,
        stored: Sequence[Tensor] = (),
    ) -> list[str]:
        """Take in one call, and return all that is wrong. Warnings go to `hazards`.

        `stored` has the tensors that the step keeps, and of which replays will keep copies.
        """
        if outcome.made_state:
            self._digests = None
            return []
        if outcome.gathered_early != self._gathered_early:  # Our gradient copies change the ops.
            self._digests, self._gathered_early = None, outcome.gathered_early
        recorder = hazards.recorder
        earlier, self.islands = self.islands, hazards.islands.plans
        for plan, before in zip(self.islands, earlier, strict=False):
            if difference := plan.difference(before):
                hazards.add_error(plan.site.problem(difference), plan.site.where)
                self._digests = None  # The ops after it differ too, through no fault of theirs.
        problems = [f"{where}: {what}" for where, what in hazards.errors.items()]
        problems += _unfinished_scaler(recorder)
        digests = array("q", [number for op in recorder.ops for number in _digest(op)])
        returned = repr((outcome.node, [recorder.view(leaf) for leaf in outcome.leaves]))
        drawn_from = [hash(tuple(state.tolist())) for _, state in hazards.generators]
        if self._digests is not None:
            differences = self._differences(recorder, digests, self._digests)
            problems += [
                f"{at}: {what}" for at, what in differences.items() if at not in hazards.errors
            ]
            problems += _optimizer_counts(
                recorder.where, [*self._changed, *sorted(tracked.ignored)]
            )
            if drawn_from and drawn_from == self._drawn_from:
                problems.append(
                    f"{recorder.where}: the step's own generator is seeded anew for each call, "
                    "which a replay cannot do. Make the noise once, outside the step"
                )
            if not problems and returned != self._returned:
                problems.append(
                    f"{recorder.where}: {_keys.name_of(tracked.function)} returned another plain "
                    "value or tensor than in its last call, and a graph would always return the "
                    "first. Work it out outside the step"
                )
            self.passed = not problems
        self._digests, self._returned, self._drawn_from = digests, returned, drawn_from
        self.generators = [generator for generator, _ in hazards.generators]
        self.scalers = hazards.scalers
        self.may_draw = any(op.draws for op in recorder.ops)
        self.calls_foreign_code |= hazards.calls_foreign_code
        self.switches_streams |= hazards.switches_streams
        self._changed = tracked.changes()
        self.written_inputs, self.version_handles = outcome.written, outcome.version_handles
        self.outside = [ref for b, ref in recorder.storages.items() if b.origin == "outside"]
        if not problems and tracked.whole_step:  # Autograd keeps a forward pass's tensors.
            hazards.warnings.update(dict.fromkeys(_warnings(tracked, hazards, outcome, stored)))
        return list(map(with_remedy, problems))

    @staticmethod
    def _differences(
        recorder: OpRecorder, now: "array[int]", before: "array[int]"
    ) -> dict[str, str]:
        """By line. Once the ops themselves differ, the rest cannot be compared."""
        found: dict[str, str] = {}
        for index in (i for i, (a, b) in enumerate(zip(now, before, strict=False)) if a != b):
            op, part = recorder.ops[index // 3], index % 3
            if part == 0:
                found.setdefault(op.where, _OTHER_OPS)
                return found
            constant = any(isinstance(argument, Tensor) for argument in op.args)
            name = "torch.tensor" if constant else op.func.__name__.partition(".")[0]
            values = ", ".join(map(repr, _values(op)))[:60] or "another slice"
            problem = _OTHER_TENSOR if part == 1 else _OTHER_NUMBER
            found.setdefault(op.where, problem.format(name, values))
        if len(now) != len(before):
            extra = recorder.ops[len(before) // 3 :]
            found.setdefault(extra[0].where if extra else recorder.where, _OTHER_OPS)
        return found


def _optimizer_counts(last_line: str, changed: list[str]) -> list[str]:
    """Finds state of an optimizer's that each update replaces, such as a count in Python."""
    return [
        f"{last_line}: the step changes {name} and depends on it, and replays would not change "
        f"it. {STEP_OUTSIDE}"
        for name in changed
        if name.startswith("optimizer.")
    ][:1]


def _unfinished_scaler(recorder: OpRecorder) -> list[str]:
    unscaled = [op for op in recorder.ops if op.func is SCALER_UNSCALE]
    if not unscaled or any(op.func is SCALER_UPDATE for op in recorder.ops):
        return []
    return [
        f"{unscaled[0].where}: a GradScaler keeps notes in Python from unscale_ or step until "
        "update. Call all three in the same graphed function"
    ]


def _warnings(
    tracked: TrackedState, hazards: Hazards, outcome: Outcome, stored: Sequence[Tensor]
) -> list[str]:
    """Warnings of what a replay would not do as the eager step does, which may be harmless."""
    warnings = [DETACHED] * bool(outcome.awaiting_backward and not hazards.ran_backward)
    recorder = hazards.recorder
    derived = [getattr(m, name) for m in tracked.modules for name in derived_weights(m)]
    returned = {recorder.view(tensor).block for tensor in [*outcome.tensors(), *derived, *stored]}

    def kept() -> list[Op]:
        made = ((op, block) for op in recorder.ops for _, block in op.made if block not in returned)
        return [op for op, block in made if recorder.storages[block]() is not None]

    if kept():
        gc.collect()
    warnings += [
        f"{op.where}: the step keeps a tensor that is made here, and replays will overwrite it "
        "without running the code that keeps it. Return it instead"
        for op in kept()[-1:]
    ]
    return warnings
