"""Shares a GPU's memory between graphs and eager steps, to stay near an eager loop's peak.

A graph's temporaries lie in a private pool of PyTorch's allocator. The pool's free blocks serve
later captures, but no eager step, and go back to the device only with the pool's last graph. So an
eager step beside a pool needs its activations a second time. Where they would not fit, the pools'
graphs are dropped first. Their keys stay warm, and are captured again on their next call.

Graphs of one model share a pool. Those of several models do too, once they have crowded each other.
Every step also copies its arguments and results, so a loop that only just fits eagerly may not fit.
"""

import math
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

from ... import _keys
from .._torch_compat import storage_at_address

T = TypeVar("T")
Shapes = list[tuple[int, ...]]

LARGE_TENSOR = 4 << 20  # Bytes. It is worth some work not to hold such a tensor twice.
_NEGLIGIBLE = 256 << 20  # Fewer bytes are not worth the wait of freeing them.
# Before a step of unknown need, pools are kept if they hold less than this share of what is unused.
_SMALL_SHARE = 0.1
# If a warm-up and the pools each take over _LARGE bytes, the pools are dropped even if both fit, up
# to _EARLY_DROPS times a function. So a short batch or an evaluation does not double a run's peak.
_LARGE, _EARLY_DROPS = 1 << 30, 6
_SLACK = 1.1  # A margin on needs, as the allocator may pack the same tensors differently.
# A graph that was replayed less often than this did not pay for its capture.
_REPLAYS_THAT_PAY = 16
_LONGEST_WAIT = 4096  # Calls by which a capture is put off.


class NoRoomError(torch.OutOfMemoryError):
    """A graph would fit, and leave too little for other work. Its text is the reason to record."""


def allocated_so_far(device: torch.device) -> int:
    """The sum of the sizes of all tensors that there have ever been."""
    return int(torch.cuda.memory_stats(device)["allocated_bytes.all.allocated"])


class _Largest(NamedTuple):
    shapes: Shapes
    bytes: float


def _growth(shapes: Shapes, before: Shapes) -> float:
    """The most that any tensor has grown, counting only the axes that have."""
    pairs = zip(shapes, before, strict=True)
    growths = ([max(1, new / max(1, old)) for new, old in zip(*p, strict=True)] for p in pairs)
    return max(map(math.prod, growths), default=1)


class MemoryClient:
    """One graphed function: what its eager steps need, and how its graphs have fared."""

    def __init__(self, drop_graphs: Callable[[str], None]) -> None:
        self.drop_graphs = drop_graphs
        self.replays = self.captures = 0  # Since its graphs last had to make room.
        self.early_drops_left = _EARLY_DROPS
        self._wasted_rounds = 0  # Times in a row that its graphs were dropped before they paid.
        self._calls_to_wait = 0
        self._largest: dict[Hashable, _Largest] = {}  # By kind of call, whatever its sizes.

    def estimate(self, kind: Hashable, shapes: Shapes) -> float:
        """An upper bound on an eager step's need, which is infinite for a new kind of call."""
        if (largest := self._largest.get(kind)) is None:
            return math.inf
        return largest.bytes * _growth(shapes, largest.shapes) ** 2  # Attention is quadratic.

    def has_seen_larger(self, kind: Hashable, shapes: Shapes) -> bool:
        other = self._largest[kind].shapes if kind in self._largest else shapes
        return other != shapes and _growth(shapes, other) == 1

    def note_need(self, kind: Hashable, shapes: Shapes, need: float) -> None:
        if kind not in self._largest or need >= self._largest[kind].bytes:
            _keys.remember(self._largest, kind, _Largest(shapes, need))

    def forget_needs(self) -> None:
        self._largest.clear()

    def note_crowded_out(self) -> None:
        """If its graphs keep being dropped before they have paid, it waits ever longer."""
        paid = self.replays >= _REPLAYS_THAT_PAY * max(1, self.captures)
        self._wasted_rounds = 0 if paid else self._wasted_rounds + 1
        # The wait starts at the fourth round, as a new shape needs three eager steps, and doubles.
        self._calls_to_wait = min(2**self._wasted_rounds // 16 * self.captures, _LONGEST_WAIT)
        self.replays = self.captures = 0

    def waits(self) -> bool:
        """Whether to put a capture off by one more call."""
        self._calls_to_wait = max(0, left := self._calls_to_wait - 1)
        return left >= 0


class Demand(NamedTuple):
    """The bytes that a call's eager step needs, and the bytes of its arguments."""

    need: float
    arguments: int


class Occupant(Protocol):
    """A call whose activations lie in a pool, between its forward and its backward pass."""

    def move_out(self) -> None: ...


class Block(NamedTuple):
    segment: int  # The address of the allocation that it is a part of.
    address: int
    size: int


class Pool:
    """A private pool of PyTorch's allocator. The graphs in it keep it alive."""

    def __init__(self) -> None:
        self.handle = torch.cuda.graph_pool_handle()
        self.bytes = 0
        self.largest_need = 0.0  # Of the graphs that it has grown for.
        # For each function: the greatest need, and the largest arguments, of any of its graphs.
        self.demands: weakref.WeakKeyDictionary[MemoryClient, Demand] = weakref.WeakKeyDictionary()
        self._inputs: dict[int, torch.UntypedStorage] = {}  # By position among the arguments.
        self.occupant: weakref.ref[Occupant] | None = None  # Weak, so a dropped call costs nothing.

    def vacate(self) -> None:
        """Call it before anything is written to the pool's memory."""
        reference, self.occupant = self.occupant, None
        if reference and (occupant := reference()):
            occupant.move_out()

    def blocks(self) -> set[Block]:
        """Those that a tensor owns."""
        found = set()
        for segment in torch.cuda.memory_snapshot():
            start = address = segment["address"]
            for block in segment["blocks"] if segment["segment_pool_id"] == self.handle else ():
                if block["state"] != "inactive":
                    found.add(Block(start, address, block["size"]))
                address += block["size"]
        return found

    def aliases(self, tensors: Sequence[T]) -> list[T]:
        """The tensors, detached. Those that lie in the pool own no memory."""
        ours = {block.address for block in self.blocks()}

        def alias(x: Any) -> Any:
            in_pool = x.untyped_storage().data_ptr() in ours
            return _unowned(x) if in_pool else x.detach()

        return [x if x is None else alias(x) for x in tensors]

    def can_serve(self, client: MemoryClient, demand: Demand) -> bool:
        """Whether a step fits. Blocks can be split for a smaller one, but never joined."""
        larger = demand.arguments > self.demands.get(client, demand).arguments
        return demand.need * (_SLACK if larger else 1 / _SLACK) <= self.largest_need

    def note_capture(self, client: MemoryClient, demand: Demand) -> None:
        client.captures += 1
        segments = torch.cuda.memory_snapshot()
        self.bytes = sum(s["total_size"] for s in segments if s["segment_pool_id"] == self.handle)
        self.largest_need = max(self.largest_need, demand.need)
        need, arguments = self.demands.get(client, demand)
        self.demands[client] = Demand(max(need, demand.need), max(arguments, demand.arguments))

    def input_for(self, position: int, like: torch.Tensor, device: torch.device) -> torch.Tensor:
        """A graph's input. Large ones share memory, as each is filled just before its replay."""
        with torch.inference_mode(False):
            shape = torch.empty_like(like, device="meta", requires_grad=False)
            if like.nbytes < LARGE_TENSOR:
                return torch.empty_like(shape, device=device)
            if position not in self._inputs or self._inputs[position].nbytes() < like.nbytes:
                self._inputs[position] = torch.empty_like(shape, device=device).untyped_storage()
            empty = torch.empty(0, dtype=like.dtype, device=device)
            return empty.set_(self._inputs[position], 0, shape.shape, shape.stride())


def as_unowned(result: Any) -> Any:
    """An alias of a graph's large result that owns no memory, so that later captures reuse it.

    It is valid from its graph's replay until the pool's next one, and is copied in between.
    """
    if not isinstance(result, torch.Tensor) or not result.is_cuda or result.nbytes < LARGE_TENSOR:
        return result
    return _unowned(result)


def _unowned(x: torch.Tensor) -> torch.Tensor:
    if type(x) is not torch.Tensor or x.is_conj() or x.is_neg():
        return x.detach()
    owned = x.untyped_storage()
    alias = storage_at_address(owned.data_ptr(), x.device, owned.nbytes())
    return over(alias, x.dtype, x.storage_offset(), x.shape, x.stride())


def over(storage: Any, dtype: torch.dtype, *geometry: Any) -> torch.Tensor:
    """A tensor over a storage: over all of it, or with this offset, shape and strides."""
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)


class Memory:
    """The pools of one device, by the model that owns each. Its methods need the device's lock."""

    def __init__(self, device: torch.device, lock: "threading.RLock") -> None:
        self._device = device
        self._lock = lock
        self._pools: weakref.WeakValueDictionary[Hashable, Pool] = weakref.WeakValueDictionary()
        self._one_pool = False

    def has_no_graphs(self) -> bool:
        return not any(pool.demands for pool in self._pools.values())

    def before_eager_step(
        self, client: MemoryClient, need: float, *, lendable: int, warmup: bool
    ) -> None:
        """Drop graphs if the step needs the room. That also frees `lendable` bytes of gradients."""
        reason = "an eager step needs its memory"
        if not self.has_no_graphs():
            pooled = self._pooled()
            free, held = self.free() + self.cached(), pooled + lendable
            if need * _SLACK > free and (need < math.inf or held > _SMALL_SHARE * (free + held)):
                self.make_room(reason)
            elif warmup and client.early_drops_left and min(need, pooled) > _LARGE:
                client.early_drops_left -= 1
                self._drop(list(self._pools), reason)

    def empty_cache(self) -> None:
        """Empty PyTorch's cache, so that `cached` can measure the next step."""
        if self.cached() > _NEGLIGIBLE:
            torch.cuda.empty_cache()

    def cached(self) -> int:
        """What PyTorch holds for later eager steps. That is at least what the last one needed."""
        reserved = torch.cuda.memory_reserved(self._device)
        return max(0, reserved - torch.cuda.memory_allocated(self._device) - self._pooled())

    def pool_for(self, owner: Hashable, client: MemoryClient, demand: Demand) -> Pool:
        """The pool for a capture, with what room can be made for it."""
        torch.cuda.empty_cache()  # A capture cannot take back what eager steps left in the cache.
        mine = None if self._one_pool else owner
        if mine not in self._pools or not self._pools[mine].can_serve(client, demand):
            if mine in self._pools and self._pools[mine].bytes > _NEGLIGIBLE:
                dropped = self._drop([mine], "a larger step needs a new pool, which it will share")
                for other in set(dropped) - {client}:
                    other.note_crowded_out()
            if demand.need * _SLACK > self.free() and self._pools:
                self._one_pool |= any(key != mine for key in self._pools)
                self.make_room("another step's graph needs its memory")
        return self._pools.setdefault(None if self._one_pool else owner, Pool())

    def abandon(self, pool: Pool) -> None:
        """Drop a pool after a failed capture, whose memory goes back only with the whole pool."""
        keys = [key for key, other in self._pools.items() if other is pool]
        self._drop(keys, "a capture in its pool failed")

    def make_room(self, reason: str) -> bool:
        """Drop all graphs, and say whether there were any."""
        clients = self._drop(list(self._pools), reason)
        for client in clients:
            client.note_crowded_out()
        return bool(clients)

    def shrink(self, leaving: MemoryClient | None = None) -> None:
        """Give back each pool that grew for a function which no longer has graphs in it."""
        if not self._lock.acquire(blocking=False):  # The collector calls this, on any thread.
            return
        try:
            oversized = []
            for key, pool in self._pools.items():
                if leaving is not None:
                    pool.demands.pop(leaving, None)
                needed = max((demand.need for demand in pool.demands.values()), default=0)
                oversized += [key] * (pool.largest_need - _SLACK * needed > _NEGLIGIBLE)
            self._drop(oversized, "its pool had grown for graphs that are gone")
        finally:
            self._lock.release()

    def _drop(self, keys: list[Hashable], reason: str) -> list[MemoryClient]:
        # The collector may have taken a pool since its key was listed.
        pools = (self._pools.pop(key, None) for key in keys)
        clients = [client for pool in pools if pool for client in pool.demands]
        for client in clients:
            client.drop_graphs(reason)
        if keys:
            torch.cuda.empty_cache()
        return clients

    def _pooled(self) -> int:
        return sum(pool.bytes for pool in self._pools.values())

    def free(self) -> int:
        free, total = torch.cuda.mem_get_info(self._device)
        share = torch.cuda.get_per_process_memory_fraction(self._device)
        return min(free, int(share * total) - torch.cuda.memory_reserved(self._device))
