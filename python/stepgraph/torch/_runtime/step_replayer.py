"""Replays a whole step, whose gradients lie in buffers that all of its graphs share."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ... import _core
from ..._core import AS_EAGER, AS_REPLAY, AS_WARMUP
from .._audit import source_location
from .._audit.audit import Audit
from .._audit.hazards import Hazards
from .._audit.interception import waits_reported
from .._key.arguments import Call
from .._key.tracked_state import GRADIENT_ELSEWHERE
from . import call_step, exchange, gradient_buffers, loans
from .exchange import Outcome
from .fresh_leaves import fresh_leaves
from .memory import Pool, as_unowned
from .replayer import Captured, EagerCall, Graph, KeyInfo, Replayer

_ELSEWHERE = bytes(flag for flag in range(8) if flag & GRADIENT_ELSEWHERE)
# As a key's `own`: its capture ran out of memory with the device to itself.
_NEEDS_LOAN = object()


class StepReplayer(Replayer):
    _flags_in_order = b""  # The latest by which every gradient was in its buffer.

    def _flags(self) -> bytes:
        tracked = self._tracked
        flags = tracked.watch.flags()
        if flags is not self._flags_in_order:
            if len(flags.translate(None, _ELSEWHERE)) == len(flags):
                self._flags_in_order = flags
            else:
                gradient_buffers.gather(tracked.parameters, from_outside=True)
                flags = tracked.watch.flags()
        if tracked.buffer_move.happened:
            tracked.buffer_move.happened = False
            if self._infos:
                self.invalidate("a .grad was moved into or out of a flat buffer")
        return flags

    def _call_eagerly(
        self, call: Call, info: KeyInfo, audit: Audit, mode: int, stream: torch.cuda.Stream
    ) -> EagerCall:
        cache, tracked = self.cache, self._tracked
        for_capture, audited = mode != AS_EAGER and not cache.graphs_off, self._is_audited(mode)
        with self._room_for(call, info, mode):
            inputs = exchange.buffers_for(call, self.device, in_place=True)
            self._feed(inputs, call, stream)
            hazards = Hazards(tracked, self.device, inputs, for_check=False) if audited else None
            cache.before_launch()
            # The audit's modes turn some fast paths off, so only other warm-ups show their waits.
            waits = waits_reported(self.device, lambda: audit.waits_at.add(source_location.here()))
            with (
                exchange.changes_mirrored(call, inputs),
                waits if for_capture and not audited else contextlib.nullcontext(),
            ):
                outcome = call_step.run(tracked, call, inputs, hazards, adapt=for_capture)
        cache.mark(_core.DISPATCH if mode == AS_EAGER else _core.WARMUP)
        cache.after_launch()
        tracked.hyperparameters.updates += outcome.updates
        result = exchange.deliver(call, inputs, outcome.written, outcome)
        info.sharing.learn(call.arguments, outcome.changes_arguments(), hazards)
        return EagerCall(result, hazards, outcome)

    @contextlib.contextmanager
    def _room_for(self, call: Call, info: KeyInfo, mode: int) -> Iterator[None]:
        """Make room for an eager step, and learn from a warm-up how much the next will take."""
        memory, shapes = self._gpu.memory, [tuple(x.shape) for x in call.arguments]
        measured = mode == AS_WARMUP and not self.cache.graphs_off
        need = info.need if info.need < math.inf else self._client.estimate(info.kind, shapes)
        is_larger = measured and not self._client.has_seen_larger(info.kind, shapes)
        loan = loans.EagerLoan(self._tracked.parameters, self.device)
        memory.before_eager_step(
            self._client, max(need, loan.owed), lendable=loan.available, warmup=measured
        )
        with loan.open(memory.has_no_graphs):
            if is_larger:
                memory.empty_cache()
            yield
        if measured:
            # PyTorch's cache holds what this step took, and perhaps what a larger one did.
            taken = memory.cached() + loan.used
            info.need = taken if is_larger else min(need, taken)
            self._client.note_need(info.kind, shapes, info.need)

    def _capture(
        self, call: Call, info: KeyInfo, flags: bytes, stream: torch.cuda.Stream
    ) -> Graph | None:
        tracked, audit, graph = self._tracked, info.audit, None
        if info.own is _NEEDS_LOAN:
            self._gpu.memory.make_room("a capture needs the memory of the gradients")
        loan = loans.CaptureLoan(tracked.parameters, audit, wanted=info.own is _NEEDS_LOAN)
        inputs: list[Tensor] = []

        def step() -> Outcome:
            outcome = call_step.run(tracked, call, inputs)
            self.cache.mark(_core.RECORD)
            return outcome

        def record(pool: Pool) -> Captured:
            try:
                inputs.extend(pool.input_for(i, x, self.device) for i, x in enumerate(call.tensors))
                self._feed(inputs, call, stream)
                loan.open()
                program, outcome = self._record(
                    pool, audit, fresh_leaves(tracked.parameters), lambda each: each.program(step)
                )
            except BaseException:
                inputs.clear()
                raise
            leaves = [as_unowned(leaf) for leaf in outcome.leaves]
            return Captured(program, inputs, outcome._replace(leaves=leaves))

        try:
            graph = self._graph_of(call, info, flags, record)
        finally:
            if graph is None:
                loan.cancel()
        return graph

    def _does_not_fit(self, info: KeyInfo, reason: str) -> None:
        if info.own is _NEEDS_LOAN or not loans.remade(self._tracked.parameters, info.audit):
            super()._does_not_fit(info, reason)
        info.own = _NEEDS_LOAN

    def _replay(self, graph: Graph, call: Call, mode: int, stream: torch.cuda.Stream) -> Any:
        if mode == AS_REPLAY:  # A capture has fed its inputs.
            self._feed(graph.inputs, call, stream)
        if graph.pool.occupant:
            graph.pool.vacate()
        self._launch(graph, {})
        if graph.audit.calls_foreign_code:
            exchange.mirror(call, graph.inputs)
        self._tracked.hyperparameters.updates += graph.outcome.updates
        return exchange.deliver(call, graph.inputs, graph.audit.written_inputs, graph.outcome)
