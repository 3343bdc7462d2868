"""Warms up, captures and replays a module's forward pass. The backward pass comes later."""

import functools
import re
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _core, _keys, _tree
from ..._core import AS_CAPTURE, AS_EAGER, AS_WARMUP
from ..._host_state.footprint import Finding
from .._audit import source_location
from .._audit.audit import Audit
from .._audit.hazards import Hazards
from .._audit.host_audit import Conclusion
from .._audit.op_recorder import default_generators
from .._key.arguments import AmbientKey, Call
from .._key.tracked_state import TrackedState
from .._padding.advice import ShapesSeen
from .._runtime import exchange, nesting, shared_gpu
from .._runtime.exchange import Outcome
from .._runtime.fresh_leaves import new_leaf, stood_in
from .._runtime.memory import Pool
from .._runtime.recording import Memo
from .._runtime.replayer import Captured, EagerCall, Graph, KeyInfo, Limits, Replayer
from .._torch_compat import versions_of
from . import inner_results, watchers
from .audit import WRITES_ARGUMENT, ModuleAudit
from .backward import BackwardPasses
from .capture import ModuleCapture
from .extra_steps import ExtraSteps
from .inner_results import INNER_RESULT
from .passes import Passes, Pattern
from .recompute import Circumstances
from .room import Room

_WAITS = "it waits for the backward pass of a warm-up, to see which results get gradients"
_ELSEWHERE = (
    "an argument is on {}, and the parameters are on {}. A graph reads only its own device, so "
    "move the argument there first"
)
_NOT_PLAIN = (
    "an argument is a NumPy array or of a subclass of Tensor. Pass plain tensors on the module's "
    "GPU"
)
_LINE = re.compile(r"\S+:\d+( \(in [^)]*\))?")
_PASSES_NOTE = (
    "Each forward pass is a step here, and so is the backward pass of each that replayed. An eager "
    "call's backward pass counts as your code, as do the loss and the optimizer."
)


class ModuleReplayer(Replayer):
    SUBJECT = "the module"
    RESTS = True  # The user of a trainer may be unable to change what the module reads.

    def __init__(
        self, tracked: TrackedState, ambient: AmbientKey, device: torch.device, limits: Limits
    ) -> None:
        super().__init__(tracked, ambient, device, limits)
        self.notes.add(_PASSES_NOTE)
        self._findings_raise = not limits.fall_back
        self._room = Room(self._gpu.memory, self._client, device)
        self._patterns: dict[Hashable, dict[int, set[Pattern]]] = {}  # By kind of call.
        # By kind of call: what an audit has found, or "" once one has passed. New sizes of a kind
        # that has failed are spared their audits.
        self._verdicts: dict[Hashable, str] = {}
        self._steps = ExtraSteps(self.cache, self._timeline, self._gpu, self._is_running)
        self._backward = BackwardPasses(tracked, self._steps, self._room)
        self._shared = watchers.SharedOutputs()
        self._said: set[str] = set()
        self.shapes: ShapesSeen | None = None  # If it is set, it hears of each call.
        self.invalidations = 0

    def invalidate(self, reason: str, cause: Finding | None = None) -> None:
        self._verdicts.clear()
        self.invalidations += 1
        super().invalidate(reason, cause)

    def run_unpadded(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make an eager call that leads to no graph."""
        key, reason = _core.Key([("call", "unpadded")]), "its bucket was being checked"
        with self._gpu.lock, self._steps.eager(key, reason), nesting.graphed_call():
            return self._tracked.function(*args, **kwargs)

    def make_room(self, arguments: Sequence[Tensor]) -> None:
        """Before other eager passes over such arguments."""
        with self._gpu.lock:
            self._room.make_for(arguments)

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._room.note_call()
        self._shared.review()
        if reason := self._backward.take_news():
            self.cache.drop_graphs(reason)
        return super()._step(args, kwargs)

    def _more_fields(self, call: Call) -> tuple[tuple[str, str], ...]:
        if self.shapes:
            self.shapes.note(call.key, self._tracked.function, call.args, call.kwargs)
        fields = super()._more_fields(call)
        for x in call.arguments:
            if x.device != self.device or shared_gpu.is_on_host(x):
                return (*fields, ("device", str(x.device)))
        return fields

    def _register_key(self, call: Call, state: tuple[bytes, Any, Any]) -> KeyInfo:
        info = super()._register_key(call, state)
        where = source_location.here() or "the call"
        patterns = _keys.remember(self._patterns, info.kind, self._patterns.get(info.kind, {}))
        backward_key = self._tracked.key(call, *state[:2], (*state[2], ("pass", "backward")))
        passes = info.own = Passes(where, backward_key, patterns, self._verdicts.get(info.kind, ""))
        if info.refusal:
            passes.refuse(info.refusal)
        elif call.has_arrays() or call.has_subclasses():
            passes.refuse(_NOT_PLAIN)
        elif device := dict(state[2]).get("device"):
            passes.refuse(_ELSEWHERE.format(device, self.device))
        return info

    def _refusal(self, info: KeyInfo, mode: int) -> str:
        passes: Passes = info.own
        if mode == AS_CAPTURE:
            passes.review_patterns()
        return passes.refusal and f"{self.SUBJECT} cannot be replayed: {passes.refusal}"

    def _may_capture(self, info: KeyInfo) -> int:
        passes = info.own
        if passes.sources_of and not passes.settled:
            self.cache.put_off(_WAITS)
            return AS_EAGER
        return super()._may_capture(info)

    def _call_eagerly(
        self, call: Call, info: KeyInfo, audit: Audit, mode: int, stream: torch.cuda.Stream
    ) -> EagerCall:
        cache, passes = self.cache, info.own
        is_warmup = mode == AS_WARMUP and not cache.graphs_off
        with self._room.for_eager_call(call, info, self._tracked.parameters, is_warmup=is_warmup):
            cache.before_launch()
            if self._is_audited(mode):
                made = self._call_audited(call, info, stream)
            elif is_warmup:
                made = EagerCall(self._call_first(call, info))
            else:
                with nesting.graphed_call():
                    made = EagerCall(self._tracked.function(*call.args, **call.kwargs))
        cache.mark(_core.DISPATCH if mode == AS_EAGER else _core.WARMUP)
        cache.after_launch()
        if made.hazards or (passes.sources_of and not (passes.settled or passes.refusal)):
            self._room.note_return(passes.backward_bytes)
        return made

    def _call_first(self, call: Call, info: KeyInfo) -> Any:
        """The user's own program, which shows what an audited call could not make rightly."""
        passes, versions = info.own, versions_of(call.arguments)
        with nesting.graphed_call():
            result = self._tracked.function(*call.args, **call.kwargs)
        pairs = zip(call.arguments, versions, versions_of(call.arguments), strict=True)
        written = [x for x, before, after in pairs if before != after]
        if any(x.requires_grad for x in written):
            passes.refuse(WRITES_ARGUMENT)
        info.sharing.learn(call.arguments, bool(written), None)
        leaves: list[Any] = []
        _tree.flatten(result, leaves)
        outputs = list({id(x): x for x in leaves if isinstance(x, Tensor)}.values())
        inner_results.watch(outputs, call.arguments, functools.partial(passes.refuse, INNER_RESULT))
        passes.shared = watchers.sharing_memory(outputs, call.arguments)
        self._shared.add(passes, outputs)
        return result

    def _call_audited(self, call: Call, info: KeyInfo, stream: torch.cuda.Stream) -> EagerCall:
        tracked, passes = self._tracked, info.own
        buffers = exchange.buffers_for(call, self.device, in_place=True)
        self._feed(buffers, call, stream)
        hazards = Hazards(tracked, self.device, buffers, for_check=False)
        audit = ModuleAudit(tracked, passes, hazards, self._host.guards)
        with exchange.changes_mirrored(call, buffers):
            results, outputs, outcome = audit.run(call, buffers)
        exchange.write_back(call, buffers, outcome.written)
        info.sharing.learn(call.arguments, bool(outcome.written), hazards)
        if not hazards.errors:
            outputs = watchers.watched(passes, outputs)
            self._shared.add(passes, outputs)
        result = results.deliver(call, outputs)
        return EagerCall(result, hazards, outcome)

    def _review(
        self, info: KeyInfo, audit: Audit, hazards: Hazards, outcome: Outcome
    ) -> Conclusion:
        conclusion = super()._review(info, audit, hazards, outcome)
        if found := conclusion.problems + conclusion.findings:
            verdict = self._verdicts.get(info.kind, "\n".join(found))
            _keys.remember(self._verdicts, info.kind, verdict)
            return Conclusion(found, [], "")  # The policy then counts each call that falls back.
        if audit.passed:
            _keys.remember(self._verdicts, info.kind, "")
        return conclusion

    def _capture(
        self, call: Call, info: KeyInfo, flags: bytes, stream: torch.cuda.Stream
    ) -> Graph | None:
        passes = info.own

        def record(pool: Pool) -> Captured:
            capture = ModuleCapture(self._tracked, passes, pool, self.device)
            leaves = stood_in(passes.parameters, new_leaf)  # Whose gradients call no hook.
            program, inputs, forward = self._record(
                pool,
                info.audit,
                leaves,
                lambda recording: capture.record(call, recording, recorded),
            )
            self._room.require_beside_pool(forward.outputs, passes.parameters)
            return Captured(program, inputs, (forward, passes))

        recorded = functools.partial(self.cache.mark, _core.RECORD)
        return self._graph_of(call, info, flags, record)

    def _replay(self, graph: Graph, call: Call, mode: int, stream: torch.cuda.Stream) -> Any:
        forward, passes = graph.outcome
        written, memo = graph.audit.written_inputs, Memo()
        graph.pool.vacate()
        self._feed(graph.inputs, call, stream)
        then = self._circumstances(graph, call) if forward.differentiable else None
        self._launch(graph, memo)
        if graph.audit.calls_foreign_code:
            exchange.mirror(call, graph.inputs)
        exchange.write_back(call, graph.inputs, written)
        if then:
            earlier = None if forward.earlier is None else forward.earlier.clone()
            outputs = self._backward.attach(
                forward, passes, graph.pool, memo, then._replace(earlier=earlier)
            )
        else:
            outputs = forward.handed_out(forward.outputs)
        if passes.shared:
            self._shared.add(passes, outputs)
        return forward.results.deliver(call, outputs)

    def _circumstances(self, graph: Graph, call: Call) -> Circumstances:
        guards, review, kind = self._host.guards, graph.review(), self._device_type
        snapshot = call.snapshot(graph.audit.written_inputs)
        generators = (*default_generators(), *graph.audit.generators) * graph.audit.may_draw
        return Circumstances(
            snapshot,
            versions_of(snapshot.tensors),
            self._modes,
            torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None,
            [(generator, generator.get_state()) for generator in generators],
            (guards.fixed(), guards.in_key()),
            [effect.place for effect in review.effects] if review else [],
            None,
        )

    def _flags(self) -> bytes:
        self._modes = self._tracked.modes()
        return self._modes

    def _issue(self, warnings: list[str]) -> None:
        """One warning for each cause, however many shapes and lines meet it."""
        fresh = {
            _LINE.sub("", each.partition("will run eagerly: ")[2] or each): each
            for each in warnings
        }
        super()._issue([each for cause, each in fresh.items() if cause not in self._said])
        self._said.update(fresh)
