"""`check`: tells, on any device, whether a step would survive being graphed.

It audits eager calls as the Replayer does. In place of a graph it replays the previous call's
recorded ops, takes that back, and compares what they gave with the results of the real call.
"""

import contextlib
import copy
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import _core, _tree
from ._audit import source_location, unsupported
from ._audit.audit import DETACHED, Audit
from ._audit.hazards import Hazards
from ._audit.host_audit import HostAudit, explain_unsettled
from ._audit.op_recorder import OpRecorder
from ._graphed import Graphed, KeyFunction, device_of, names_in
from ._islands.audit import OtherResultError, explains_difference
from ._key.arguments import AmbientKey, Call
from ._key.sharing import Sharing
from ._key.tracked_state import Models, Optimizers, TrackedState
from ._optim.overflow import state_tensors
from ._runtime import call_step, exchange, gradient_buffers
from ._torch_compat import BUFFERS, PARAMETERS
from ._undo import Undo

# The most extra calls that a shape gets to make its gradients and state, be recorded and replay.
_MOST_REPEATS = 48
_NEEDS_A_GPU = (
    "the capture itself, and rarer ops whose CUDA code waits for the device",
    "code that runs only on CUDA tensors, such as autocast or a GradScaler made for CUDA",
    "tensors from outside the step that would stay on the CPU while the model is on a GPU",
)
_ISLANDS = (
    "branches that islands did not take, and the ops after one whose results vary by themselves"
)
_ALWAYS: tuple[str, ...] = (
    "streams, and kernels that are not launched through PyTorch's dispatcher",
    "what torch.compile makes of the step, and values that first change in later steps",
)


@dataclass(frozen=True)
class CheckReport:
    """What `check` did. Print it. It raises nothing.

    >>> report = stepgraph.torch.check(step, [(x,)], model=model, optimizer=optimizer)
    >>> report.ok, report.warnings
    (True, ())
    """

    steps: int
    """The calls of the step."""
    replays: int
    """Those that were repeated from a recording, with the same results."""
    warnings: tuple[str, ...]
    """Why it is not `ok`; and what replays would leave out, which may not matter."""
    not_exercised: tuple[str, ...]
    """What this check cannot speak for."""
    ok: bool = True
    """Whether every batch was replayed, each replay agreed, and no GPU is known to refuse."""

    def __str__(self) -> str:
        agreed = f"{self.replays} of {self.steps} calls were replayed, and agreed."
        lines = [
            f"The step {'can be replayed' if self.ok else 'was not shown to replay'}: {agreed}"
        ]
        lines += [f"warning: {warning}" for warning in self.warnings]
        return "\n".join([*lines, "Not exercised:", *(f"- {x}" for x in self.not_exercised)])


@dataclass
class _RecordedCall:
    recorder: OpRecorder
    inputs: list[Tensor]
    outcome: exchange.Outcome


@dataclass
class _KeyInfo:
    audit: Audit = field(default_factory=Audit)
    warmed: bool = False
    recorded: _RecordedCall | None = None
    audits: int = 0


@contextlib.contextmanager
def _restored(tracked: TrackedState, undo: Undo) -> Iterator[None]:
    """Put back the models and optimizers, in the very objects that they have now."""
    containers: list[Any] = []
    for module in tracked.modules:
        containers += [vars(module), getattr(module, PARAMETERS), getattr(module, BUFFERS)]
    for optimizer in tracked.optimizers:
        containers += [vars(optimizer), optimizer.state, *optimizer.state.values()]
        containers += optimizer.param_groups
    contents = [(each, copy.copy(each)) for each in containers if isinstance(each, dict)]
    parameters = [(p, p.data, p.grad, p.requires_grad) for p in tracked.parameters]
    tensors = [*tracked.parameters, *(buffer for m in tracked.models for buffer in m.buffers())]
    for tensor in tensors + [x for each in tracked.optimizers for x in state_tensors(each)]:
        undo.save(tensor.untyped_storage())
    try:
        yield
    finally:
        undo.restore()
        for container, items in contents:
            container.clear()
            container.update(items)
        for parameter, data, gradient, requires_grad in parameters:
            parameter.data = data
            parameter.requires_grad_(requires_grad).grad = gradient


class _Checker:
    def __init__(self, tracked: TrackedState, host: HostAudit, device: torch.device) -> None:
        self.undo = Undo()
        self.generators: list[tuple[torch.Generator, Tensor]] = []  # The latest state first.
        self.steps = self.replays = 0
        self.has_islands = False
        self.last_change = ""  # Why graphs would last have been dropped.
        self.done: set[Hashable] = set()  # The `Call.key` of each batch that has a verdict.
        self.problems: dict[str, None] = {}  # What would make `graphed` raise.
        self.findings: dict[str, None] = {}  # What would make it run eagerly.
        self.warnings: dict[str, None] = {}
        self.objections: dict[str, None] = {}  # Warnings that keep the report from being ok.
        self._tracked = tracked
        self._host = host
        self._device = device
        self._gpus = [device] * (device.type == "cuda")
        self._infos: dict[Hashable, _KeyInfo] = {}
        self._sharing = Sharing(tracked, device, assumes_changes=True)

    @contextlib.contextmanager
    def forked_generators(self) -> Iterator[None]:
        with torch.random.fork_rng(self._gpus):
            try:
                yield
            finally:
                for generator, state in self.generators:
                    generator.set_state(state)

    def step(self, call: Call, *, is_repeat: bool) -> None:
        tracked = self._tracked
        if refusal := call.refusal(tracked.function):
            self.problems[refusal] = None
            self.done.add(call.key)
            return
        gradient_buffers.gather(tracked.parameters, from_outside=True)
        tracked.refresh()
        guards = self._host.guards
        if broken := guards.broken():
            self._start_again(f"{broken.label} changed")
        self._host.audit_may_follow = True
        now = self._host.ambient_now(call, self._device.type), guards.key()
        if guards.unsettled:
            self.findings[explain_unsettled(guards.unsettled)] = None
            self.done.add(call.key)
        batch, call = call.key, call.arranged(self._sharing) or call
        info = self._infos.setdefault((call.key, tracked.watch.flags(), now), _KeyInfo())
        expected = self._replay(info, call) if info.recorded else None

        inputs = exchange.buffers_for(call, self._device)
        _fill(inputs, call)
        hazards = Hazards(tracked, self._device, inputs, for_check=True)
        hazards.recorder.before_write = self.undo.save
        try:
            outcome = call_step.run(tracked, call, inputs, hazards, on_undeclared=_refuse)
        finally:
            self.generators[:0] = reversed(hazards.generators)
            for tensor, (_, gradient) in hazards.undeclared_tensors.items():
                tensor.grad = gradient
        self.steps += 1
        self._sharing.learn(call.arguments, outcome.changes_arguments(), hazards)
        if not info.warmed:
            info.warmed = True
            return
        problems, findings, restart = self._host.review(
            info.audit, hazards, outcome, asked_for=not is_repeat
        )
        info.audits += not outcome.made_state
        # A line is named once, though its numbers differ from call to call.
        named = {problem.partition(": ")[0] for problem in self.problems}
        self.problems |= dict.fromkeys(p for p in problems if p.partition(": ")[0] not in named)
        self.findings |= dict.fromkeys(findings)
        self.warnings |= hazards.warnings
        self.has_islands |= bool(hazards.islands.plans)
        for where, fault in () if outcome.made_state else hazards.gpu_faults.items():
            self.objections[f"{where}: on a GPU, {fault}"] = None
        if problems:
            info.recorded = None
        elif not hazards.recorder.replayable:
            self.objections["an op that takes functions kept the step from being replayed"] = None
            self.done.update([batch] * info.audit.passed)
        elif info.recorded and expected is not None and not outcome.made_state:
            eager = outcome.tensors() + list(info.recorded.recorder.written_outside().values())
            excused = explains_difference(info.recorded.recorder.ops, hazards.recorder.ops, _agree)
            agreed = excused or self._agrees(expected, eager, hazards.recorder.where)
            if agreed and info.audit.passed:
                self.replays += 1
                guards.new_values = 0
            self.done.update([batch] * info.audit.passed)
        elif not outcome.made_state:
            info.recorded = _RecordedCall(hazards.recorder, inputs, outcome)
        if (self.problems or findings) and info.audits > 1:  # It takes two to show a difference.
            self.done.add(batch)
        if restart:
            self._start_again(restart)

    def _start_again(self, reason: str) -> None:
        self.last_change = reason
        self._infos.clear()
        self._host.forget()

    def _replay(self, info: _KeyInfo, call: Call) -> list[Tensor] | None:
        """The results of the recorded ops, and all else that they write, which is then put back."""
        assert info.recorded
        recorder, undo = info.recorded.recorder, Undo()
        if any(ref() is None for ref in info.audit.outside):
            return None  # The audit of this call will report the tensor that was replaced.
        written = list(recorder.written_outside().values())
        for tensor in written:
            undo.save(tensor.untyped_storage())
        states = [(generator, generator.get_state()) for generator in info.audit.generators]
        _fill(info.recorded.inputs, call)
        writes = OpRecorder()  # Only so can those of an island be seen.
        writes.before_write = undo.save
        watched = writes if info.audit.islands else contextlib.nullcontext()
        results = None
        with contextlib.suppress(OtherResultError):
            with torch.random.fork_rng(self._gpus), watched:
                recorder.replay()
            results = [tensor.clone() for tensor in [*info.recorded.outcome.tensors(), *written]]
        undo.restore()
        for generator, state in states:
            generator.set_state(state)
        return results

    def _agrees(self, replayed: list[Tensor], eager: list[Tensor], where: str) -> bool:
        if all(_agree(a, b) for a, b in zip(replayed, eager, strict=True)):
            return True
        message = (
            f"{where}: replaying the step's PyTorch calls, which end here, gave other results than "
            "the step. It may work through NumPy or an extension. Keep host work outside the step"
        )
        if not self._gpus:
            self.problems[message] = None
            return False
        self.objections[
            f"{message}. A kernel of its own is recorded all the same, if it is launched on "
            "torch.cuda.current_stream(), but check cannot replay it"
        ] = None
        return False


def _agree(replayed: Tensor, eager: Tensor) -> bool:
    """Some GPU kernels sum in an order that varies, so there it is enough that norms are close."""
    close = torch.isclose(replayed, eager, rtol=1e-3, atol=1e-5, equal_nan=True)
    if close.all() or not eager.is_cuda or not eager.is_floating_point():
        return bool(close.all())
    gap = torch.where(close, 0, replayed.double() - eager.double()).norm()
    rounding = max(1e-3, 4 * torch.finfo(eager.dtype).eps)
    return bool(gap <= rounding * eager.double().nan_to_num(0, 0, 0).norm())


def _refuse(problem: str) -> None:
    raise _core.Error(f"the step cannot be replayed.\n{source_location.here()}: {problem}")


def _fill(buffers: list[Tensor], call: Call) -> None:
    for buffer, x in zip(buffers, call.tensors, strict=True):
        buffer.copy_(x.detach())


def _calls(step: Callable[..., Any], batches: Iterable[Sequence[Any]]) -> list[Call]:
    calls = []
    for batch in batches:
        if not isinstance(batch, tuple | list):
            raise _core.Error(
                f"a batch is a {type(batch).__name__}, and must be a tuple of the step's "
                "arguments, as in check(step, [(x1, y1), (x2, y2)])"
            )
        try:
            with contextlib.suppress(ValueError):  # It has no signature.
                inspect.signature(step).bind(*batch)
        except TypeError as error:
            raise _core.Error(
                f"a batch does not fit the step's arguments: {error}. For a step that takes a "
                "whole batch, pass [(batch,), ...]"
            ) from None
        calls.append(Call(tuple(batch), {}))
    if not calls:
        raise _core.Error("check needs at least one batch")
    return calls


def check(
    step: Callable[..., Any],
    batches: Iterable[Sequence[Any]],
    *,
    model: Models = None,
    optimizer: Optimizers = None,
    key: KeyFunction = None,
    strict: bool = False,
    excuse: Iterable[str] = (),
) -> CheckReport:
    """Find out, without a GPU, whether `graphed` could replay a step.

    It calls the step on each batch, a tuple of arguments, and again until every shape has been
    replayed from a recording. Models, optimizers and PyTorch's generators are left as they were.
    The other arguments are those of `graphed`; a graphed function brings its own.

    >>> stepgraph.torch.check(step, [(x,), (x[:5],)], model=model, optimizer=optimizer).ok
    True

    Raises:
        stepgraph.Error: With the file and line of all that a graph could not repeat.
    """
    ambient, excused = AmbientKey(key), names_in(excuse)
    if isinstance(step, Graphed):
        model = step._tracked.models if model is None else model
        optimizer = step._tracked.optimizers if optimizer is None else optimizer
        ambient = ambient if key else step._ambient
        strict, excused = strict or step._limits.strict, excused + step._limits.excused
        step = step._tracked.function
    tracked = TrackedState(step, model, optimizer)
    unsupported.require_no_collectives(tracked.modules)
    if any(map(torch.nn.parameter.is_lazy, tracked.parameters)):
        raise _core.Error("check could not undo a lazy module's first call. Make that call first")
    calls = _calls(step, batches)
    device = tracked.parameters[0].device if tracked.parameters else device_of(calls[0].args, {})
    checker = _Checker(tracked, HostAudit(tracked, ambient, excused), device)
    with _restored(tracked, checker.undo), checker.forked_generators():
        for call in calls:
            checker.step(call, is_repeat=False)
        for _ in range(_MOST_REPEATS):
            # In their given order, which a step that accumulates gradients may depend on.
            if waiting := [call for call in calls if call.key not in checker.done]:
                for call in {call.key: call for call in waiting}.values():
                    checker.step(call, is_repeat=True)
    findings = list(checker.findings)
    if any(call.key not in checker.done for call in calls):
        cause = checker.last_change or "their key or the optimizer's state changed"
        findings.append(f"some batches never settled: {cause} again and again")
    if checker.problems or (strict and (findings or checker.warnings.keys() - {DETACHED})):
        found = [*checker.problems, *findings, *checker.objections, *checker.warnings]
        raise _core.Error("\n".join(["the step cannot be replayed.", *found]))
    objections = [*checker.objections, *(f"it would run eagerly: {each}" for each in findings)]
    warnings = objections + list(checker.warnings)
    if varied := _varied_argument(calls):
        warnings.append(
            f"each value of a plain argument gets a graph of its own ({varied}). Pass one that "
            "changes on every step as a tensor, or leave it out"
        )
    limits = _ALWAYS if device.type == "cuda" else _NEEDS_A_GPU + _ALWAYS
    limits += (_ISLANDS,) * checker.has_islands
    return CheckReport(checker.steps, checker.replays, tuple(warnings), limits, not objections)


def _plain_values(argument: object) -> tuple[object, ...]:
    leaves: list[Any] = []
    _tree.flatten(argument, leaves)
    return tuple(leaf for leaf in leaves if type(leaf) in (int, float, str))


def _varied_argument(calls: list[Call]) -> str:
    for position, values in enumerate(zip(*(call.args for call in calls), strict=False)):
        if len(set(map(_plain_values, values))) > 2:
            return f"argument {position + 1}"
    return ""
