"""Replays a module's forward pass when it is called, and its backward pass when autograd asks.

Each is a step in the ledger. The backward pass has the forward's key, with one more field.
"""

import functools
import math
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from ... import _core, _keys, _tree
from ..._core import AS_CAPTURE, AS_EAGER, AS_REPLAY, AS_WARMUP
from ..._host_state.footprint import Finding
from .. import _torch_compat as compat
from .._audit import source_location
from .._audit.audit import Audit
from .._audit.hazards import Hazards
from .._audit.host_audit import Conclusion
from .._audit.op_recorder import default_generators
from .._key.arguments import AmbientKey, Call
from .._key.tracked_state import TrackedState
from .._padding.advice import ShapesSeen
from .._runtime import exchange, nesting, shared_gpu
from .._runtime.autograd_graph import Gradients, joined
from .._runtime.exchange import Outcome
from .._runtime.fresh_leaves import new_leaf, stood_in
from .._runtime.memory import Pool
from .._runtime.recording import Memo
from .._runtime.replayer import Captured, EagerCall, Graph, KeyInfo, Limits, Replayer
from . import watchers
from .audit import WRITES_ARGUMENT, ModuleAudit
from .capture import Forward, ModuleCapture
from .passes import IN_PARTS, INNER_RESULT, MANY_PATTERNS, MOST_PATTERNS, TWICE, Passes, Pattern
from .recompute import Circumstances, recompute, versions_of
from .room import Room
from .waiting import WaitingCall

_WAITS = "it waits for the backward pass of a warm-up, to see which results get gradients"
_ELSEWHERE = (
    "an argument is on {}, and the parameters are on {}. A graph reads only its own device, so "
    "move the argument there first"
)
_NOT_PLAIN = (
    "an argument is a NumPy array or of a subclass of Tensor. Pass plain tensors on the module's "
    "GPU"
)
_LEFT_OUT = (
    "a parameter with a hook, or an argument, affects only results that get no gradient, and would "
    "be passed None for one. Leave those results out, or detach them"
)
_NEW_PATTERN = "other results got gradients than before"
_CHANGED_BETWEEN = "its backward pass reads {}, which changes after the forward pass"
_NO_ROOM_TO_WAIT = "there was no memory for the activations of its waiting calls"
_MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace "
    "operation: a tensor of shape {} was changed between a graphed module's two passes"
)
_PASSES_NOTE = (
    "Each forward pass is a step here, and so is the backward pass of each that replayed. An eager "
    "call's backward pass counts as your code, as do the loss and the optimizer."
)


class _Known(NamedTuple):
    """A key's `own`."""

    passes: Passes
    backward_key: _core.Key


class _Replayed(NamedTuple):
    """What the backward passes of one call need, besides its activations."""

    known: _Known
    inner: watchers.InnerResults
    circumstances: Circumstances
    constants: list[int]  # The versions that `Passes.constants` had.


class ModuleReplayer(Replayer):
    SUBJECT = "the module"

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
        self._stale = ""  # Why a backward pass has found the graphs wanting.
        self._said: set[str] = set()
        # Not in autograd's nodes, where the collector could not see that these hold the module.
        self._replayed = weakref.WeakKeyDictionary[WaitingCall, _Replayed]()
        self.shapes: ShapesSeen | None = None  # If it is set, it hears of each call.
        self.invalidations = 0

    def invalidate(self, reason: str, cause: Finding | None = None) -> None:
        self._verdicts.clear()
        self.invalidations += 1
        super().invalidate(reason, cause)

    def run_unpadded(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make an eager call that leads to no graph."""
        with self._gpu.lock:
            cache = self._begin(_core.Key([("call", "unpadded")]))
            cache.explain_eager("its bucket was being checked")
            cache.before_launch()
            with nesting.graphed_call():
                result = self._tracked.function(*args, **kwargs)
            self._end(cache, AS_EAGER)
        return result

    def make_room(self) -> None:
        """Before eager work of unknown size."""
        with self._gpu.lock:
            self._room.make(math.inf, is_warmup=False)

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._room.note_call()
        if self._stale:
            self.cache.drop_graphs(self._stale)
            self._stale = ""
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
        passes = Passes(where, patterns, refusal=self._verdicts.get(info.kind, ""))
        if info.refusal:
            passes.refuse(info.refusal)
        elif call.has_arrays() or call.has_subclasses():
            passes.refuse(_NOT_PLAIN)
        elif device := dict(state[2]).get("device"):
            passes.refuse(_ELSEWHERE.format(device, self.device))
        fields = (*state[2], ("pass", "backward"))
        info.own = _Known(passes, self._tracked.key(call, *state[:2], fields))
        return info

    def _refusal(self, info: KeyInfo, mode: int) -> str:
        passes = info.own.passes
        if passes.inner_targets:
            passes.refuse(INNER_RESULT)
        if mode == AS_CAPTURE:
            self._refuse_patterns(passes)
        return passes.refusal and f"{self.SUBJECT} cannot be replayed: {passes.refusal}"

    @staticmethod
    def _refuse_patterns(passes: Passes) -> None:
        """Our node gives each source a gradient, if only None, where eagerly nothing would come."""
        patterns, reachable = passes.known_patterns(), set().union(*passes.sources_of)
        if len(patterns) > MOST_PATTERNS:
            passes.refuse(MANY_PATTERNS)
        for pattern in patterns:
            for source in reachable.difference(*(passes.sources_of[each] for each in pattern)):
                index = source - passes.arguments
                if index < 0 or getattr(passes.parameters[index], compat.GRADIENT_HOOKS):
                    passes.refuse(_LEFT_OUT)

    def _may_capture(self, info: KeyInfo) -> int:
        passes = info.own.passes
        if passes.sources_of and not passes.settled:
            self.cache.put_off(_WAITS)
            return AS_EAGER
        return super()._may_capture(info)

    def _call_eagerly(
        self, call: Call, info: KeyInfo, audit: Audit, mode: int, stream: torch.cuda.Stream
    ) -> EagerCall:
        cache, passes = self.cache, info.own.passes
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
        cache.mark(_core.WARMUP if mode == AS_WARMUP else _core.DISPATCH)
        cache.after_launch()
        if made.hazards or (passes.sources_of and not (passes.settled or passes.refusal)):
            self._room.note_return(passes.backward_bytes)
        return made

    def _call_first(self, call: Call, info: KeyInfo) -> Any:
        """The user's own program, which shows what an audited call could not make rightly."""
        passes, versions = info.own.passes, versions_of(call.arguments)
        with nesting.graphed_call():
            result = self._tracked.function(*call.args, **call.kwargs)
        pairs = zip(call.arguments, versions, versions_of(call.arguments), strict=True)
        written = [x for x, before, after in pairs if before != after]
        if any(x.requires_grad for x in written):
            passes.refuse(WRITES_ARGUMENT)
        info.sharing.learn(call.arguments, bool(written), None)
        leaves: list[Any] = []
        _tree.flatten(result, leaves)
        outputs = {id(x): x for x in leaves if isinstance(x, Tensor)}
        watchers.watch_first_call(passes, list(outputs.values()), call.arguments)
        return result

    def _call_audited(self, call: Call, info: KeyInfo, stream: torch.cuda.Stream) -> EagerCall:
        tracked, passes = self._tracked, info.own.passes
        buffers = exchange.buffers_for(call, self.device, in_place=True)
        self._feed(buffers, call, stream)
        hazards = Hazards(tracked, self.device, buffers, for_check=False)
        audit = ModuleAudit(tracked, passes, hazards, self._host.guards)
        results, outputs, outcome = audit.run(call, buffers)
        exchange.write_back(call, buffers, outcome.written)
        info.sharing.learn(call.arguments, bool(outcome.written), hazards)
        result = results.deliver(
            call, outputs if hazards.errors else watchers.watched(passes, outputs)
        )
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
        passes = info.own.passes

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
            return Captured(program, inputs, (forward, info.own))

        recorded = functools.partial(self.cache.mark, _core.RECORD)
        return self._graph_of(call, info, flags, record)

    def _replay(self, graph: Graph, call: Call, mode: int, stream: torch.cuda.Stream) -> Any:
        forward: Forward = graph.outcome[0]
        written, memo = graph.audit.written_inputs, Memo()
        graph.pool.vacate()
        self._feed(graph.inputs, call, stream)
        then = self._circumstances(graph, call) if forward.differentiable else None
        self._launch(graph, memo)
        exchange.write_back(call, graph.inputs, written)
        if then:
            earlier = None if forward.earlier is None else forward.earlier.clone()
            outputs = self._attached(graph, call, memo, then._replace(earlier=earlier))
        else:
            outputs = [x.clone() for x in forward.outputs]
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

    def _attached(self, graph: Graph, call: Call, memo: Memo, then: Circumstances) -> list[Tensor]:
        """Copies of the outputs. The differentiable ones come from one node of autograd's.

        Each copy has a node of its own too, so its hooks are not called if it gets no gradient.
        """
        forward, known = graph.outcome
        passes, outputs = known.passes, list(forward.outputs)
        sources = [call.arguments[index] for index in forward.arguments] + passes.parameters
        waiting = WaitingCall(graph.pool, forward.backward, memo, len(sources), self._differentiate)
        roots = joined([outputs[i].detach() for i in forward.differentiable], sources, waiting)
        for number, x in zip(forward.differentiable, roots, strict=True):
            outputs[number] = x
        outputs = [x.clone() for x in outputs]
        differentiable = [outputs[number] for number in forward.differentiable]
        inner = watchers.InnerResults(differentiable, passes.dependents)
        constants = list(map(compat.version_of, passes.constants))
        self._replayed[waiting] = _Replayed(known, inner, then, constants)
        return outputs

    def _differentiate(
        self, waiting: WaitingCall, gradients: Gradients, pattern: Pattern
    ) -> Gradients:
        replayed = self._replayed[waiting]
        passes, retained = replayed.known.passes, compat.backward_retains_graph()
        if replayed.inner.are_wanted(pattern):
            raise watchers.inner_result_error(passes)
        with self._gpu.lock:
            cache = self._begin(replayed.known.backward_key)
            surprise = self._surprise(waiting, passes, pattern)
            if surprise or (graph := waiting.graph_for(pattern)) is None:
                if not retained:
                    waiting.give_up_activations()
                cache.explain_eager(f"the forward pass was run again, as {surprise}")
                self.make_room()
                cache.before_launch()
                found = recompute(
                    self._tracked, passes, replayed.circumstances, replayed.constants, gradients
                )
                self._end(cache, AS_EAGER)
            else:
                _require_unchanged(passes.constants, replayed.constants, graph.reads)
                waiting.feed(graph, gradients, retained=retained)
                cache.mark(_core.FEED)
                cache.before_launch()
                found = waiting.replay(graph, launched=lambda: self._launched(cache))
                cache.end(AS_REPLAY)
                cache.close_window_if_due()
        if not retained and waiting.free(pattern, passes.unrelated):
            del self._replayed[waiting]
        return found

    def _surprise(self, waiting: WaitingCall, passes: Passes, pattern: Pattern) -> str:
        """Why no graph can make this backward pass, if none can. Later calls learn from it."""
        if torch.is_grad_enabled():
            reason = TWICE
        elif changed := passes.backward_guards.changed():
            reason = _CHANGED_BETWEEN.format(changed.label)
        elif waiting.had_no_room:
            reason = _NO_ROOM_TO_WAIT
            for other in list(self._replayed):  # They hold the pool, whose memory is needed.
                other.give_up_activations(for_room=True)
        elif waiting.was_freed:
            reason = IN_PARTS
        elif waiting.graph_for(pattern) is None:
            passes.known_patterns().add(pattern)
            reason = _NEW_PATTERN
        else:
            return ""
        if reason is not _NEW_PATTERN:
            passes.refuse(reason)
        self._stale = reason
        return reason

    def _begin(self, key: _core.Key) -> _core.Cache:
        """Begin a step that the policy has no say in. Within another, it has no time of its own."""
        stream = self._gpu.stream()
        if self._is_running():
            return cast(_core.Cache, _Untimed())
        self.cache.open_window_if_due()
        self.cache.begin()
        self._timeline.stream = stream
        self.cache.open(key)
        self.cache.mark(_core.OTHER)
        return self.cache

    @staticmethod
    def _launched(cache: _core.Cache) -> None:
        cache.mark(_core.DISPATCH)
        cache.after_launch()

    def _end(self, cache: _core.Cache, mode: int) -> None:
        self._launched(cache)
        cache.end(mode)
        cache.close_window_if_due()

    def _issue(self, warnings: list[str]) -> None:
        """One warning for each cause, however many shapes meet it."""
        fresh = {each.partition("will run eagerly: ")[2] or each: each for each in warnings}
        super()._issue([each for cause, each in fresh.items() if cause not in self._said])
        self._said.update(fresh)


class _Untimed:
    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_: None


def _require_unchanged(tensors: list[Tensor], versions: list[int], which: list[int]) -> None:
    now = list(map(compat.version_of, tensors))
    for index in which if now != versions else ():
        if now[index] != versions[index]:
            raise _core.Error(_MODIFIED.format(list(tensors[index].shape)))
