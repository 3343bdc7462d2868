"""The life of a step on a GPU: warm up, audit, capture, replay.

The C++ policy (policy.h) owns each key's state and graph. On each call the Replayer asks it how to
run the key, does that, and reports what happened. These events move the key on:

    cold --warmed--> auditing --audited--> ready --captured--> replaying

A cold key's call is eager, and may compile and allocate. While auditing, calls are eager and are
watched, until two agree. A ready key's call is captured, which runs nothing, and then replayed.
Dropping a graph, as for its memory, makes the key ready again. A key that has failed raises or
falls back, and one that is too large runs eagerly, until `invalidate` makes all keys cold.

What an eager call, a capture and a replay are is left to a subclass: one is for a whole step, and
the other for a module's two passes.

Each `cache.mark` gives the time since the last to a phase of the ledger (step_timer.h).
"""

import abc
import contextlib
import math
import threading
import traceback
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ... import _core, _keys
from ..._cache import Notes, issue, new_cache
from ..._core import AS_AUDIT, AS_CAPTURE, AS_EAGER, AS_REPLAY, AS_WARMUP
from ..._frameworks import torch_compilations
from ..._host_state import effects as host_effects
from ..._host_state.footprint import Finding
from ..._host_state.review import Review
from .._audit import unsupported
from .._audit.audit import DETACHED, Audit
from .._audit.hazards import Hazards
from .._audit.host_audit import Conclusion, HostAudit, explain_unsettled
from .._islands.capture import IslandCapture
from .._key.arguments import AmbientKey, Call
from .._key.sharing import Sharing
from .._key.tracked_state import Effects, TrackedState
from .._torch_compat import advance_versions
from . import capture, loans, nesting, shared_gpu
from .exchange import Outcome
from .memory import Demand, MemoryClient, NoRoomError, Pool, as_unowned
from .recording import Memo, Program, Recording
from .timeline import Timeline

T = TypeVar("T")

# Graphs that are invalidated this often with no replay in between are not going to settle.
_DROPS_BEFORE_WARNING = 8
_LONGEST_REST = 1024  # Calls. Shorter ones last half as long as the run has so far.
_CROWDED = "its graphs kept being dropped to make room for eager steps, so it waits"
_NOTHING = Conclusion([], [], "")
_NO_ROOM = "its capture ran out of memory"
_UNGUARDED = (
    "A capture did not forbid the default stream, as {}. Any kernel that is not PyTorch's, and "
    "that names no stream, is missing from the graph."
)
_AUDITS_NOTE = (
    "Some calls after the capture were audits, which run eagerly and slowly, and count as "
    "warm-ups. They grow rarer as a run goes on, unless STEPGRAPH_CHECK=1 makes every call one."
)
_ISLANDS_NOTE = (
    "Replays run eager islands. Their time on the host, with any wait for the device, is part of "
    "dispatch, and execute includes the gaps that they leave."
)
# The ids of the models, or else optimizers, that a graphed function is running on now.
_RUNNING: set[int] = set()


class Limits(NamedTuple):
    in_flight: int
    max_graphs: int
    fall_back: bool
    recurring: bool = False
    strict: bool = False
    excused: tuple[str, ...] = ()
    name: str = ""

    def for_cache(self) -> tuple[int, int, bool, bool]:
        return self.in_flight, self.max_graphs, self.fall_back, self.recurring


@dataclass(slots=True)
class KeyInfo:
    """What Python knows of a key, beside its state in the policy."""

    key: _core.Key
    refusal: str  # Why a graph cannot take its arguments; empty if it can.
    kind: Hashable  # The key without the tensors' sizes.
    sharing: Sharing  # Of all keys of its kind.
    audit: Audit = field(default_factory=Audit)
    need: float = math.inf  # The most bytes that its eager steps take, once one has been measured.
    eager_reason: str = ""  # What tracing has found that a replay cannot repeat.
    own: Any = None  # What the subclass knows of it.


class Captured(NamedTuple):
    program: Program
    inputs: list[Tensor]
    outcome: Any  # From which the subclass makes a replay's result.


class Graph(NamedTuple):
    program: Program
    inputs: list[Tensor]
    outcome: Any
    effects: Effects
    audit: Audit
    review: "weakref.ref[Review]"  # Weak, for the reason that `HostAudit.reviews` gives.
    pool: Pool
    stored: list[Tensor]  # Those that the step keeps outside itself.


class EagerCall(NamedTuple):
    result: Any
    hazards: Hazards | None = None  # These two are there if it was audited.
    outcome: Outcome | None = None


class Replayer(abc.ABC):
    SUBJECT = "the step"
    RESTS = False  # Whether it runs plain eager calls for a while, if its graphs do not last.

    def __init__(
        self, tracked: TrackedState, ambient: AmbientKey, device: torch.device, limits: Limits
    ) -> None:
        tracked.refresh()
        unsupported.require_no_collectives(tracked.modules)
        unsupported.require_own_allocator(device)
        if elsewhere := {str(p.device) for p in tracked.parameters if p.device != device}:
            raise _core.Error(
                f"a graph runs on one device, and there are parameters on {device} and on "
                f"{', '.join(sorted(elsewhere))}. Move them all to one GPU"
            )
        self._gpu = shared_gpu.gpu_of(device)
        self._timeline = Timeline(device, self._gpu.stream())
        self.notes = Notes()
        self.cache = new_cache(self, limits.name, self.notes, self._timeline, limits.for_cache())
        self.device, self._device_type = device, device.type
        self._tracked = tracked
        self._host = HostAudit(tracked, ambient, limits.excused)
        self._strict = limits.strict
        self._fall_back = limits.fall_back
        self._findings_raise = limits.strict
        self._owner = id((tracked.models or tracked.optimizers or [self])[0])
        self._client = MemoryClient(self.cache.drop_graphs)
        weakref.finalize(self._client, self._gpu.memory.shrink).atexit = False
        self._profiled = _core.under_profiler()
        self._infos: dict[Hashable, KeyInfo] = {}
        self._sharings: dict[Hashable, Sharing] = {}  # By kind of call.
        self._freed: list[object] = []  # Gains an item when a storage that a graph uses is freed.
        self._drops = self._calls_to_rest = 0
        self._why_resting = ""
        self._warned: set[Hashable] = set()
        tracked.hyperparameters.review(device)

    @abc.abstractmethod
    def _call_eagerly(
        self, call: Call, info: KeyInfo, audit: Audit, mode: int, stream: torch.cuda.Stream
    ) -> EagerCall:
        """Make the call without a graph. If `_is_audited(mode)`, watch it for hazards."""

    @abc.abstractmethod
    def _capture(
        self, call: Call, info: KeyInfo, flags: bytes, stream: torch.cuda.Stream
    ) -> Graph | None:
        """Capture the call through `_graph_of`. Returns None if it is to run eagerly instead."""

    @abc.abstractmethod
    def _replay(self, graph: Graph, call: Call, mode: int, stream: torch.cuda.Stream) -> Any:
        """Feed the graph, `_launch` it, and return the call's result."""

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._gpu.lock:
            if nesting.here.is_in_island:  # Its graphs might share a pool with those around it.
                raise _core.Error("a graphed function was called within an island. Call it outside")
            if self._is_running():
                raise _core.Error(
                    "a graphed function was called while another on the same model was running. "
                    "Graph only the outer one"
                )
            _RUNNING.add(self._owner)
            try:
                self.cache.open_window_if_due()
                if self._profiled:
                    with torch.cuda.nvtx.range("step"):
                        torch.cuda.nvtx.mark(f"step {self.cache.steps + 1}")
                        result = self._step(args, kwargs)
                else:
                    result = self._step(args, kwargs)
                self.cache.close_window_if_due()
                if warnings := self.cache.take_warnings():
                    self._issue(warnings)
                return result
            finally:
                _RUNNING.remove(self._owner)

    def drain(self) -> None:
        with self._gpu.lock:
            self._timeline.stream = self._gpu.stream()
            self.cache.drain()

    def invalidate(self, reason: str, cause: Finding | None = None) -> None:
        with self._gpu.lock:
            self._infos.clear()
            self._sharings.clear()
            self._host.forget()
            self._client.forget_needs()
            self.cache.clear(reason)
            self._gpu.memory.shrink(leaving=self._client)
            if self._gpu.memory.has_no_graphs():
                loans.give_up_spare_memory(self._tracked.parameters)
        self._freed.clear()
        self._tracked.hyperparameters.review(self.device)
        self._tracked.refresh()
        self._drops += 1
        if self._drops >= _DROPS_BEFORE_WARNING and not self._calls_to_rest:
            self._calls_to_rest = min(self.cache.steps // 2, _LONGEST_REST) * self.RESTS
            self._why_resting = f"it waits before the next warm-up, as {reason} again and again"
        if self._drops == _DROPS_BEFORE_WARNING:
            self._warn(
                explain_unsettled(cause._replace(what=f"{reason} again and again"))
                if cause
                else f"steps keep running eagerly, because {reason} again and again. If the step "
                "needs the value, pass it as a tensor argument, or update the tensor in place",
                cause and cause.name,
            )

    def _is_running(self) -> bool:
        return self._owner in _RUNNING

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cache = self.cache
        cache.begin()
        stream = self._timeline.stream = self._gpu.stream()
        cache.mark(_core.OTHER)
        flags = self._notice_changes()
        call = Call(args, kwargs)
        now, guards = self._host.ambient_now(call, self._device_type), self._host.guards
        state = flags, now, self._more_fields(call)
        info = self._infos.get((call.key, state)) or self._register_key(call, state)
        if arranged := call.arranged(info.sharing):
            call = arranged
            info = self._infos.get((call.key, state)) or self._register_key(call, state)
        mode, graph = cache.decide(info.key)
        review = graph.review() if graph else None
        if info.eager_reason or guards.unsettled:
            mode = self._put_off(info)
        elif self._calls_to_rest:
            self._calls_to_rest -= 1
            cache.put_off(self._why_resting)
            mode = AS_EAGER
        elif review and review.untried and not all(guard.holds() for guard in review.untried):
            mode = AS_AUDIT  # To see whether the user's key does speak for them.
        if mode == AS_CAPTURE:
            mode = self._may_capture(info)
        if mode != AS_EAGER and (refusal := self._refusal(info, mode)) and not cache.graphs_off:
            cache.failed(refusal)
            if not self._fall_back:
                raise _core.Error(refusal)
            mode = AS_EAGER
        if mode == AS_CAPTURE:
            with self._range("capture"):
                graph = self._capture(call, info, flags, stream)
            mode = AS_CAPTURE if graph else AS_EAGER
        if mode not in (AS_REPLAY, AS_CAPTURE):
            audit = graph.audit if mode == AS_AUDIT else info.audit
            del graph, review  # Its memory may be needed.
            with self._range("eager" if mode == AS_EAGER else "warmup"):
                return self._run_eagerly(call, info, audit, mode, stream)

        result = self._replay(graph, call, mode, stream)
        self._drops = guards.new_values = 0
        self._client.replays += 1
        cache.end(mode)
        return result

    def _launch(self, graph: Graph, memo: Memo) -> None:
        """Replay a graph that has been fed, and repeat what its Python did."""
        cache = self.cache
        review = graph.review()
        cache.before_launch()
        graph.program.replay(memo)
        cache.mark(_core.DISPATCH)
        cache.after_launch()
        if graph.effects:
            self._tracked.apply(graph.effects)
        for action in review.actions if review else ():
            action()
        advance_versions(graph.audit.version_handles)

    def _put_off(self, info: KeyInfo) -> int:
        """The call runs eagerly, for the sake of the step's Python state."""
        unsettled = self._host.guards.unsettled
        reason = explain_unsettled(unsettled) if unsettled else info.eager_reason
        if self._findings_raise:
            strict = " is strict, and" * self._strict
            raise _core.Error(f"{self.SUBJECT}{strict} cannot be replayed: {reason}")
        if unsettled:
            self._warn(reason, cause=unsettled.name)
        else:
            self._warn(f"{self.SUBJECT} will run eagerly: {reason}")
        self.cache.put_off(reason)
        return AS_EAGER

    def _refusal(self, info: KeyInfo, mode: int) -> str:
        """Why the key can have no graph, as far as that is known before a call."""
        return info.refusal

    def _may_capture(self, info: KeyInfo) -> int:
        """Tell the policy of anything that stands in a capture's way, and return the new mode."""
        if not info.audit.allows_capture():  # The thread is new, or `_infos` forgot the audit.
            self.cache.audit_lapsed()
            return AS_WARMUP
        if self._client.waits():
            self.cache.put_off(_CROWDED)
            return AS_EAGER
        return AS_CAPTURE

    def _notice_changes(self) -> bytes:
        """Drop the graphs if anything that they froze has changed. Returns the key's flags."""
        tracked = self._tracked
        broken = self._host.guards.broken()
        if tracked.watch.changes():
            self.invalidate(f"{tracked.changes()[0]} changed")
        elif broken:
            self.invalidate(f"{broken.label} changed", broken.finding(""))
        elif tracked.hyperparameters.live and (name := tracked.hyperparameters.upload()):
            self.invalidate(f'param_groups["{name}"] changed to or from 0')
        flags = self._flags()
        if self._freed:
            self.invalidate("a tensor that it uses was freed or replaced")
            flags = tracked.flags()
        return flags

    def _flags(self) -> bytes:
        return self._tracked.flags()

    def _more_fields(self, call: Call) -> tuple[tuple[str, str], ...]:
        """The fields of the call's key that its arguments, flags and modes do not give."""
        guards = self._host.guards
        return guards.key() if guards.keyed else ()

    def _register_key(self, call: Call, state: tuple[bytes, Any, Any]) -> KeyInfo:
        """`state` has the flags, the ambient key, and `_more_fields`."""
        key = self._tracked.key(call, *state)
        kind = (call.kind(), *state[:2])
        sharing = self._sharings.get(kind) or Sharing(self._tracked, self.device)
        _keys.remember(self._sharings, kind, sharing)
        info = KeyInfo(key, call.refusal(self._tracked.function), kind, sharing)
        return _keys.remember(self._infos, (call.key, state), info)

    def _feed(self, buffers: list[Tensor], call: Call, stream: torch.cuda.Stream) -> None:
        tensors = call.tensors
        if any(map(shared_gpu.is_on_host, tensors)):
            tensors = self._gpu.upload(tensors, stream)
        for index, x in enumerate(tensors):
            buffers[index].copy_(x.detach() if x.requires_grad else x)
        self.cache.mark(_core.FEED)

    def _run_eagerly(
        self, call: Call, info: KeyInfo, audit: Audit, mode: int, stream: torch.cuda.Stream
    ) -> Any:
        cache, tracked = self.cache, self._tracked
        self._host.audit_may_follow = mode != AS_EAGER and not cache.graphs_off
        compiled_before = torch_compilations()
        result, hazards, outcome = self._call_eagerly(call, info, audit, mode, stream)
        cache.mark(_core.OTHER)
        doubt = cache.replays_in_doubt()
        problems, findings, restart = (
            self._review(info, audit, hazards, outcome) if hazards and outcome else _NOTHING
        )
        # After a call that compiled, the next may compile again, which a capture must not.
        if compiled_before == torch_compilations() or cache.graphs_off:
            cache.warmed()
        audit.threads.add(threading.get_ident())
        if tracked.watch.changes():
            tracked.refresh()
        cache.mark(_core.AUDIT if hazards else _core.OTHER)
        if problems or (findings and self._findings_raise):
            problems += findings + [doubt] * bool(doubt)
            cache.failed(f"{self.SUBJECT} cannot be replayed: " + "\n".join(problems))
        elif findings:
            more = f". stepgraph.torch.check lists {len(findings) - 1} more" * (len(findings) > 1)
            info.eager_reason = findings[0] + more + f". {doubt}" * bool(doubt)
            self._put_off(info)
            if mode == AS_AUDIT:
                cache.drop_graphs("an audit failed")
        elif restart or (mode == AS_AUDIT and not audit.passed):
            self.invalidate(restart or "the step's use of Python state changed")
        if mode == AS_AUDIT:
            self.notes.add(_AUDITS_NOTE)
        # An audited call is far slower than an eager one, and must not pass for what a graph saves.
        cache.end(AS_EAGER if mode == AS_EAGER else AS_WARMUP)
        if problems and not self._fall_back:
            heading = f"{self.SUBJECT} cannot be replayed. This call ran eagerly, and is complete."
            raise _core.Error("\n".join([heading, *problems]))
        return result

    def _is_audited(self, mode: int) -> bool:
        return mode == AS_AUDIT or (mode == AS_WARMUP and self.cache.is_auditing)

    def _review(
        self, info: KeyInfo, audit: Audit, hazards: Hazards, outcome: Outcome
    ) -> Conclusion:
        conclusion = self._host.review(audit, hazards, outcome)
        if not outcome.made_state:
            self._tracked.ignored.update(self._tracked.changes())
        for warning in hazards.warnings:
            self._warn(warning)
        if audit.passed and not conclusion.findings:
            self.cache.audited()
            storages = [ref() for ref in audit.outside]
            audit.outside = [weakref.ref(s, self._freed.append) for s in storages if s is not None]
        return conclusion

    def _graph_of(
        self, call: Call, info: KeyInfo, flags: bytes, record: Callable[[Pool], Captured]
    ) -> Graph | None:
        """Find a pool, have `record` capture in it, and hand the graph to the policy."""
        cache, tracked, audit = self.cache, self._tracked, info.audit
        demand = Demand(info.need, sum(x.nbytes for x in call.tensors))
        pool = self._gpu.memory.pool_for(self._owner, self._client, demand)
        stored: list[Tensor] = []
        review = self._host.reviews[audit]

        def copier(tensor: Tensor) -> Callable[[], object]:
            stored.append(as_unowned(tensor.detach()))
            source = weakref.proxy(stored[-1])  # It must go with the graph, to free the pool.
            return lambda: source.clone()

        try:
            with host_effects.capturing(review.effects, copier) as review.actions:
                captured = record(pool)
        except BaseException as error:
            tracked.apply([(index, new, old) for index, old, new in tracked.effects(flags)])
            self._recover(error, info, pool)
            return None
        cache.mark(_core.INSTANTIATE)
        pool.note_capture(self._client, demand)
        graph = Graph(*captured, tracked.effects(flags), audit, weakref.ref(review), pool, stored)
        cache.captured(graph)
        return graph

    def _record(
        self,
        pool: Pool,
        audit: Audit,
        leaves: contextlib.AbstractContextManager[None],
        body: Callable[[Recording], T],
    ) -> T:
        def unguarded(reason: str) -> None:
            (self._warn if audit.calls_foreign_code else self.notes.add)(_UNGUARDED.format(reason))

        def with_islands(recording: Recording) -> T:
            islands = IslandCapture(audit.islands, recording, pool, self._host.guards, self._warn)
            with nesting.islands_handled(islands.call):
                return body(recording)

        if audit.islands:
            self.notes.add(_ISLANDS_NOTE)
        return capture.capture(self._gpu, pool, with_islands, audit, leaves, unguarded)

    def _recover(self, error: BaseException, info: KeyInfo, pool: Pool) -> None:
        """Free what a failed capture took. It raises, unless the call is to run eagerly."""
        memory = self._gpu.memory
        traceback.clear_frames(error.__traceback__)  # They hold tensors of the pool.
        self.cache.mark(_core.RECORD)
        if isinstance(error, torch.OutOfMemoryError):
            reason = str(error) if isinstance(error, NoRoomError) else _NO_ROOM
            if not memory.make_room("a capture needs its memory"):
                self._does_not_fit(info, reason)
            self.cache.put_off(reason)
            return
        memory.abandon(pool)
        if not isinstance(error, RuntimeError):
            raise error
        message = capture.explain(error, info.audit)
        self.cache.failed(message)
        if not self._fall_back:
            raise _core.Error(message) from error

    def _does_not_fit(self, info: KeyInfo, reason: str) -> None:
        """The key's graph has had the device to itself."""
        self.cache.too_large(reason)
        self._warn(f"this key will run eagerly: {reason}")

    def _range(self, name: str) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.nvtx.range(name) if self._profiled else contextlib.nullcontext()

    def _issue(self, warnings: list[str]) -> None:
        grave = [each for each in warnings if self._strict and not each.endswith(DETACHED)]
        if grave:
            raise _core.Error("the step is strict, so a warning is an error: " + "\n".join(grave))
        issue(warnings)

    def _warn(self, message: str, cause: Hashable = None) -> None:
        """Once for each cause, which is the message unless it is given."""
        if (cause or message) not in self._warned:
            self._warned.add(cause or message)
            self.cache.warn(message)
