"""The life of a step on a GPU: warm up, audit, capture, replay."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core, _keys
from .._core import AS_AUDIT, AS_CAPTURE, AS_EAGER, AS_REPLAY, AS_WARMUP
from .._window import Window
from . import _audit, _blame, _gradients, _harness, _pool, _refusals
from ._flights import Flights
from ._harness import Outcome
from ._hazards import Hazards
from ._scope import GRADIENT_ELSEWHERE, Effects, Scope
from ._signature import Call, Circumstances

# Graphs that were dropped this many times running, before any replay, are not going to settle.
_RESTLESS = 8
_ELSEWHERE = bytes(flag for flag in range(8) if flag & GRADIENT_ELSEWHERE)


class Limits(NamedTuple):
    in_flight: int
    max_graphs: int
    fall_back: bool


@dataclass(slots=True)
class _Known:
    """A key that has been seen."""

    key: _core.Key
    refusal: str  # Of its arguments; empty if there is none.
    audit: _audit.Audit = field(default_factory=_audit.Audit)


class _Graph(NamedTuple):
    cuda: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outcome: Outcome
    effects: Effects
    audit: _audit.Audit


def _switch_profiler(flights: Flights, on: bool) -> None:
    flights.drain()
    switch: Callable[[], None] = torch.cuda.profiler.start if on else torch.cuda.profiler.stop
    switch()


class Replayer:
    def __init__(
        self, scope: Scope, circumstances: Circumstances, device: torch.device, limits: Limits
    ) -> None:
        scope.refresh()
        _refusals.require_no_collectives(scope.modules)
        if elsewhere := {str(p.device) for p in scope.parameters if p.device != device}:
            raise _core.Error(
                f"a graph runs on one device, and there are parameters on {device} and on "
                f"{', '.join(sorted(elsewhere))}. Move them all to one GPU"
            )
        gpu = torch.cuda.get_device_properties(device)
        major, minor = map(int, (torch.version.cuda or "0.0").split(".")[:2])
        description = (gpu.name, gpu.major * 10 + gpu.minor, major * 1000 + minor * 10)
        self.cache = _core.Cache(description, *limits)
        self.device = device
        self._scope = scope
        self._circumstances = circumstances
        self._fall_back = limits.fall_back
        self._pool = _pool.Pool.of((scope.models or scope.optimizers or [self])[0], device)
        self._flights = Flights(self.cache, limits.in_flight, self._pool.stream())
        switch = functools.partial(_switch_profiler, self._flights)
        self._window = Window(self.cache, switch) if self.cache.has_window else None
        self._profiled = _core.under_profiler()
        self._known: dict[Hashable, _Known] = {}
        self._freed: list[object] = []  # Gains an item when a storage that a graph uses is freed.
        self._drops = 0
        self._warned: set[str] = set()
        scope.settings.review(device)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._pool.in_use.acquire(blocking=False):
            raise _core.Error(
                "a graphed function was called while another on the same model was running. "
                "Graph only the outer one, and call it from one thread at a time"
            )
        try:
            if self._window and self._window.before_step():
                self.cache.drop_graphs("the profiler must see it recorded")
            if self._profiled:
                with torch.cuda.nvtx.range(f"step {self.cache.steps + 1}"):
                    result = self._step(args, kwargs)
            else:
                result = self._step(args, kwargs)
            if self._window:
                self._window.after_step()
            return result
        finally:
            self._pool.in_use.release()

    def drain(self) -> None:
        self._flights.drain()
        self._flights.align_clocks(self._pool.stream())

    def invalidate(self, reason: str) -> None:
        self._known.clear()
        self.cache.clear(reason)
        self._freed.clear()
        self._scope.settings.review(self.device)
        self._scope.refresh()
        self._drops += 1
        if self._drops == _RESTLESS:
            self._warn(
                f"steps keep running eagerly, because {reason} again and again. If the step needs "
                "the value, pass it as a tensor argument, or update the tensor in place"
            )

    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cache, flights = self.cache, self._flights
        cache.begin()
        flights.make_room()
        stream = self._pool.stream()
        cache.mark(_core.OTHER)
        flags = self._notice_changes()
        call = Call(args, kwargs)
        now = self._circumstances.now(call, self.device.type)
        known = self._known.get((call.signature, flags, now)) or self._meet(call, flags, now)
        mode, graph = cache.decide(known.key)
        if known.refusal and mode != AS_EAGER and not cache.graphs_off:
            cache.give_up(known.refusal)
            mode, graph = cache.decide(known.key)  # It raises, unless it may fall back.
        if mode == AS_CAPTURE and not known.audit.passed:  # It has been forgotten since.
            mode = AS_WARMUP
        if mode == AS_CAPTURE:
            with self._range("capture"):
                graph = self._capture(call, known.audit, flags, stream)
            mode = AS_CAPTURE if graph else AS_EAGER
        if mode not in (AS_REPLAY, AS_CAPTURE):
            audit = graph.audit if mode == AS_AUDIT else known.audit
            with self._range("warmup" if mode == AS_WARMUP else "eager"):
                return self._run_eagerly(call, audit, mode, stream)

        if mode == AS_REPLAY:
            self._feed(graph.inputs, call, stream)
        flights.start(stream)
        graph.cuda.replay()
        cache.mark(_core.DISPATCH)
        starved = flights.end(stream)
        if graph.effects and mode == AS_REPLAY:
            self._scope.apply(graph.effects)
        result = self._deliver(call, graph.inputs, graph.audit.written_inputs, graph.outcome)
        self._drops = 0
        flights.push(mode, starved)
        return result

    def _notice_changes(self) -> bytes:
        """Returns the flags."""
        scope = self._scope
        if scope.watch.changes():
            self.invalidate(f"{scope.changes()[0]} changed")
        elif scope.settings.live and (name := scope.settings.upload()):
            self.invalidate(f'param_groups["{name}"] changed to or from 0')
        flags = scope.watch.flags()
        if len(flags.translate(None, _ELSEWHERE)) != len(flags):
            _gradients.gather_from_outside(scope.parameters)
            flags = scope.watch.flags()
        if self._freed:
            self.invalidate("a tensor that it uses was freed or replaced")
            flags = scope.watch.flags()
        return flags

    def _meet(self, call: Call, flags: bytes, now: tuple[Any, ...]) -> _Known:
        function = self._scope.function
        fields = call.fields(function) + self._scope.fields(flags) + Circumstances.fields(now)
        known = _Known(_core.Key(fields), call.refusal(function))
        return _keys.remember(self._known, (call.signature, flags, now), known)

    def _feed(self, buffers: list[Tensor], call: Call, stream: torch.cuda.Stream) -> None:
        tensors = call.tensors
        if any(map(_pool.is_on_host, tensors)):
            tensors = self._pool.upload(tensors, stream)
        for buffer, x in zip(buffers, tensors, strict=True):
            buffer.copy_(x.detach() if x.requires_grad else x)
        self.cache.mark(_core.FEED)

    def _deliver(
        self, call: Call, inputs: list[Tensor], written: list[int], outcome: Outcome
    ) -> Any:
        """Give the caller all that the step left in tensors that are ours."""
        self._scope.settings.updates += outcome.updates
        for index in written:
            call.tensors[index].detach().copy_(inputs[index])
        if outcome.input_gradients:
            sources = [call.tensors[index] for index, _ in outcome.input_gradients]
            gradients = [
                g.to(call.tensors[i].device, copy=True) for i, g in outcome.input_gradients
            ]
            torch.autograd.backward(sources, gradients)
        return outcome.result()

    def _run_eagerly(
        self, call: Call, audit: _audit.Audit, mode: int, stream: torch.cuda.Stream
    ) -> Any:
        cache, scope = self.cache, self._scope
        inputs = _harness.buffers_for(call, self.device)
        self._feed(inputs, call, stream)
        versions = [x._version for x in inputs]
        audited = mode != AS_EAGER and audit.started and not cache.graphs_off
        hazards = Hazards(scope, self.device, inputs) if audited else None
        self._flights.start(stream)
        with self._pool.aside(stream):
            outcome = _harness.run(
                scope, call, inputs, hazards, adapt=mode != AS_EAGER and not cache.graphs_off
            )
        cache.mark(_core.WARMUP if mode == AS_WARMUP else _core.DISPATCH)
        starved = self._flights.end(stream)
        written = [i for i, x in enumerate(inputs) if x._version != versions[i]]
        result = self._deliver(call, inputs, written, outcome)
        cache.mark(_core.OTHER)
        problems = self._review(audit, hazards, outcome) if hazards else []
        audit.started = True
        if audit.passed or cache.graphs_off:
            cache.mark_warm()
        if scope.watch.changes():
            scope.refresh()
        cache.mark(_core.AUDIT if audited else _core.OTHER)
        if problems:
            cache.give_up(f"the step cannot be replayed: {problems[0]}")
        self._flights.push(AS_WARMUP if mode == AS_WARMUP else AS_EAGER, starved)
        if problems and not self._fall_back:
            raise _core.Error(
                f"the step cannot be replayed. This call ran eagerly, and is complete.\n"
                f"{_audit.summary(problems)}"
            )
        return result

    def _review(self, audit: _audit.Audit, hazards: Hazards, outcome: Outcome) -> list[str]:
        problems = audit.review(self._scope, hazards, outcome)
        if not outcome.made_state:
            self._scope.ignored.update(self._scope.changes())
        for warning in hazards.warnings:
            self._warn(warning)
        if audit.passed:
            storages = [ref() for ref in audit.outside]
            audit.outside = [weakref.ref(s, self._freed.append) for s in storages if s is not None]
        return problems

    def _capture(
        self, call: Call, audit: _audit.Audit, flags: bytes, stream: torch.cuda.Stream
    ) -> _Graph | None:
        """None if the step is to run eagerly instead."""
        cache, scope = self.cache, self._scope
        inputs = _harness.buffers_for(call, self.device)
        self._feed(inputs, call, stream)

        def body() -> Outcome:
            outcome = _harness.run(scope, call, inputs)
            cache.mark(_core.RECORD)
            return outcome

        try:
            with self._pool.aside(stream):
                cuda_graph, outcome = self._pool.capture(body, audit.generators)
        except BaseException as error:
            scope.apply([(index, new, old) for index, old, new in scope.effects(flags)])
            if not isinstance(error, RuntimeError) or isinstance(error, torch.OutOfMemoryError):
                raise
            message = _explain(error)
            cache.give_up(message)
            cache.mark(_core.RECORD)
            if self._fall_back:
                return None
            raise _core.Error(message) from error
        cache.mark(_core.INSTANTIATE)
        graph = _Graph(cuda_graph, inputs, outcome, scope.effects(flags), audit)
        cache.admit(graph)
        return graph

    def _range(self, name: str) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.nvtx.range(name) if self._profiled else contextlib.nullcontext()

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.cache.warn(message)


def _explain(error: RuntimeError) -> str:
    cause = str(error).strip().partition("\n")[0]
    remedy = (
        "Look there for a wait for the device, a copy from the host, or a stream that is not "
        "joined before the step returns"
    )
    if "legacy stream" in str(error) or "AccumulateGrad" in str(error):
        remedy = (
            "Autograd remembers the stream of an earlier eager step for as long as its loss or "
            "output is held. Delete or detach those"
        )
    if "CUDAGeneratorImpl" in str(error):
        remedy = (
            "This PyTorch cannot save or seed a generator in a capture. For checkpointing, use "
            "2.10 or later, or preserve_rng_state=False if the block draws no random numbers"
        )
    where = _blame.source_of(error) or "the step"
    return f"{where}: the capture failed, and nothing ran: {cause}. {remedy}"
