"""Keeps a module's graphs from taking the memory that the rest of the user's loop needs.

Eagerly, the loss and the optimizer reuse the memory of the module's activations. A pool keeps that
to itself, and where the loop's own code runs out, nothing of ours could make room. So a graph is
kept only if what the loop was seen to need still fits beside it.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .._key.arguments import Call
from .._runtime.memory import Memory, MemoryClient, NoRoomError, allocated_so_far
from .._runtime.replayer import KeyInfo

# In sizes of the parameters: copies of the gradients, and the state and the temporaries of an
# optimizer such as Adam, which under accumulation takes its first step after the capture.
_FOR_UPDATES = 4
_WITH_BACKWARD = 2  # The most that both passes are taken to need, in sizes of the forward's need.


class Room:
    def __init__(self, memory: Memory, client: MemoryClient, device: torch.device) -> None:
        self._memory = memory
        self._client = client
        self._device = device
        self._largest = (0.0, 0)  # The greatest need so far, with the bytes of its arguments.
        self._outside = 0  # A bound on the bytes that the loop needs between two calls.
        self._without_loop: int | None = None  # What `allocated_so_far` would be at the next call.

    def note_return(self, backward_bytes: int) -> None:
        """An eager call has ended, whose backward pass will allocate so much in all."""
        self._without_loop = allocated_so_far(self._device) + backward_bytes

    def note_call(self) -> None:
        if self._without_loop is not None:
            allocated = allocated_so_far(self._device) - self._without_loop
            self._outside = max(self._outside, min(allocated, self._memory.cached()))
            self._without_loop = None

    def make_for(self, arguments: Sequence[Tensor]) -> None:
        """For an eager call that has no key. It may compute in twice the precision."""
        need, size = self._largest
        growth = max(1, sum(x.nbytes for x in arguments) / max(1, size))
        self._make(2 * need * growth**2 if need else math.inf, is_warmup=False)

    def _make(self, need: float, *, is_warmup: bool) -> None:
        """Drop graphs if an eager call needs their memory."""
        need = need * _WITH_BACKWARD + self._outside
        self._memory.before_eager_step(self._client, need, lendable=0, warmup=is_warmup)

    @contextlib.contextmanager
    def for_eager_call(
        self, call: Call, info: KeyInfo, parameters: Sequence[Tensor], *, is_warmup: bool
    ) -> Iterator[None]:
        """Make room, and learn from a warm-up how much the key's forward pass takes."""
        memory, client = self._memory, self._client
        shapes = [tuple(x.shape) for x in call.arguments]
        need = info.need if info.need < math.inf else client.estimate(info.kind, shapes)
        self._make(need, is_warmup=is_warmup)
        if not is_warmup or info.need < math.inf:
            yield
            return
        is_larger = not client.has_seen_larger(info.kind, shapes)
        if is_larger:
            memory.empty_cache()
        before = torch.cuda.memory_allocated(self._device)
        yield
        taken = torch.cuda.memory_allocated(self._device) - before + memory.cached()
        taken += sum(p.nbytes for p in parameters if p.requires_grad and torch.is_grad_enabled())
        info.need = taken if is_larger else min(need, taken)
        client.note_need(info.kind, shapes, info.need)
        self._largest = max(self._largest, (info.need, sum(x.nbytes for x in call.arguments)))

    def require_beside_pool(self, outputs: Sequence[Tensor], parameters: Sequence[Tensor]) -> None:
        """Call it after a capture."""
        copies = sum(x.nbytes for x in outputs) + _FOR_UPDATES * sum(p.nbytes for p in parameters)
        if self._memory.free() < self._outside + copies:
            raise NoRoomError("its graphs would leave too little memory for the rest of the loop")
