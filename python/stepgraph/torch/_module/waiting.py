"""A replayed call of a module, between its forward pass and its backward passes."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core import Error
from .. import _torch_compat as compat
from .._runtime.autograd_graph import Gradients
from .._runtime.memory import Pool
from .._runtime.recording import RETAINED, Memo
from .capture import Backward, BackwardGraph
from .passes import Pattern

_SECOND_TIME = (
    "Trying to backward through the graph a second time: a graphed module's call has freed what it "
    "saved. Pass retain_graph=True to the first backward pass"
)


def copies(tensors: list[Tensor]) -> list[Tensor]:
    """With one call, and few kernels."""
    return list(compat.foreach_mul(tensors, 1)) if tensors else []


class WaitingCall:
    """Autograd's node holds it. Its activations are in its pool, or in a copy, or gone.

    If they are gone, only a recomputation can give its gradients.
    """

    def __init__(
        self,
        pool: Pool,
        backward: Backward,
        memo: Memo,
        sources: int,
        differentiate: Callable[["WaitingCall", Gradients, Pattern], Gradients],
    ) -> None:
        self._pool: Pool | None = pool
        self._backward: Backward | None = backward
        self._memo = memo
        self._sources = sources
        self._differentiate: Callable[..., Gradients] | None = differentiate
        self._copy: list[Tensor] | None = None
        self._copied_on: torch.cuda.Stream | None = None
        self._freed: set[int] = set()  # The outputs whose part of the graph is gone.
        self.had_no_room = self.was_freed = False
        if backward.graphs:
            pool.occupant = weakref.ref(self)
        else:
            self.give_up_activations()

    def __call__(self, gradients: Gradients) -> Gradients:
        pattern = tuple(number for number, x in enumerate(gradients) if x is not None)
        if not pattern:
            return [None] * self._sources
        if self._differentiate is None:
            raise Error(_SECOND_TIME)
        return self._differentiate(self, gradients, pattern)

    def graph_for(self, pattern: Pattern) -> BackwardGraph | None:
        return self._backward.graphs.get(pattern) if self._backward else None

    def move_out(self) -> None:
        if self._backward is None or self._copy is not None:
            return
        try:
            self._copy = copies(self._backward.activations)
            self._copied_on = self._stream()
        except torch.OutOfMemoryError:
            self.give_up_activations(for_room=True)

    def feed(self, graph: BackwardGraph, gradients: Gradients, *, retained: bool) -> None:
        """Bring the activations back if they have moved out. Keep a copy if they are `retained`."""
        pool, backward = self._pool, self._backward
        assert pool and backward
        if pool.occupant is None or pool.occupant() is not self:
            pool.vacate()
            assert self._copy is not None
            if self._copy:
                compat.foreach_copy_(backward.activations, self._copy)
            for x in self._copy if self._stream() != self._copied_on else ():
                x.record_stream(self._stream())
        elif retained:
            self.move_out()
        pool.occupant = None  # The backward graph writes over the activations.
        for buffer, x in zip(graph.given, (x for x in gradients if x is not None), strict=True):
            buffer.copy_(x)
        self._memo[RETAINED] = retained

    def replay(self, graph: BackwardGraph) -> None:
        graph.program.replay(self._memo)

    def gradients_from(self, graph: BackwardGraph) -> Gradients:
        """The sources'. They are copies, as autograd may keep one as a `.grad`."""
        gradients: list[Tensor | None] = [None] * self._sources
        for number, x in zip(graph.receivers, copies(graph.gradients), strict=True):
            gradients[number] = x
        return gradients

    def give_up_activations(self, *, for_room: bool = False) -> None:
        self.had_no_room |= for_room
        self._pool = self._backward = self._copy = None

    def free(self, pattern: Pattern, unrelated: list[set[int]]) -> bool:
        """After a backward pass that retained nothing. Returns whether no other may follow.

        An old loss then keeps neither the pool nor the module.
        """
        self.give_up_activations()
        self.was_freed, self._memo = True, {}
        self._freed.update(pattern)
        if not set.intersection(*(unrelated[number] for number in self._freed)):
            self._differentiate = None
        return self._differentiate is None

    def _stream(self) -> Any:
        spans = self._backward.activations if self._backward else ()
        return torch.cuda.current_stream(spans[0].device) if spans else None
