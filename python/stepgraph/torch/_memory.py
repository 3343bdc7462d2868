"""Shares a GPU's memory between graphs and eager steps, so that what fits eagerly fits graphed.

A graph's temporaries lie in a private pool of PyTorch's allocator. The pool's free blocks serve
later captures, but no eager step, and go back to the device only with the pool's last graph. So an
eager step beside a pool needs its activations a second time. Where they would not fit, the pools'
graphs are dropped first. Their keys stay warm, and are captured again on their next call.

Graphs of one model share a pool. Those of several models do too, once they have crowded each other.
"""

import math
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from .. import _keys

Shapes = list[tuple[int, ...]]

LARGE_TENSOR = 4 << 20  # Bytes. It is worth some work not to hold such a tensor twice.
_TRIFLE = 256 << 20  # Fewer bytes are not worth the wait of freeing them.
# Pools under this share of the unused memory are kept for a step whose need is unknown.
_SMALL_SHARE = 0.1
# A function's first few warm-ups that would take this much beside as large a pool get the pool's
# memory, even if both would fit. So a short batch or an evaluation does not double a run's peak.
_LARGE, _FAVOURS = 1 << 30, 6
_SLACK = 1.1  # Blocks never pack alike twice.
# A graph that was replayed less often than this did not pay for its capture.
_REPLAYS_THAT_PAY = 16
_LONGEST_WAIT = 4096


class _Largest(NamedTuple):
    shapes: Shapes
    bytes: float


def _growth(shapes: Shapes, before: Shapes) -> float:
    """The most that any tensor has grown, counting only the axes that have."""
    pairs = zip(shapes, before, strict=True)
    growths = ([max(1, new / max(1, old)) for new, old in zip(*p, strict=True)] for p in pairs)
    return max(map(math.prod, growths), default=1)


class Tenant:
    """One graphed function: what its eager steps need, and how its graphs have fared."""

    def __init__(self, drop_graphs: Callable[[str], None]) -> None:
        self.drop_graphs = drop_graphs
        self.replays = self.captures = 0  # Since its graphs last had to make room.
        self.favours_left = _FAVOURS
        self._wasted_rounds = 0  # How often running they were dropped before they had paid.
        self._calls_to_wait = 0
        self._largest: dict[Hashable, _Largest] = {}  # By kind of call, whatever its sizes.

    def estimate(self, kind: Hashable, shapes: Shapes) -> float:
        """An upper bound on an eager step's need, which is infinite for a new kind of call."""
        if (largest := self._largest.get(kind)) is None:
            return math.inf
        return largest.bytes * _growth(shapes, largest.shapes) ** 2  # As attention grows.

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
        # The first three times cost nothing, as a new shape needs three eager steps.
        self._calls_to_wait = min(2**self._wasted_rounds // 16, _LONGEST_WAIT)
        self.replays = self.captures = 0

    def waits(self) -> bool:
        """Whether to put a capture off by one more call."""
        self._calls_to_wait = max(0, left := self._calls_to_wait - 1)
        return left >= 0


class Pool:
    """Each graph in it holds it, and nothing else does."""

    def __init__(self) -> None:
        self.handle = torch.cuda.graph_pool_handle()
        self.bytes = 0  # With its graphs' inputs.
        self.largest_need = 0.0  # Of the graphs that it has grown for.
        self.needs: weakref.WeakKeyDictionary[Tenant, float] = weakref.WeakKeyDictionary()


class Memory:
    """Of one device. Its methods need the device's lock."""

    def __init__(self, device: torch.device, lock: "threading.RLock") -> None:
        self._device = device
        self._lock = lock
        self._pools: weakref.WeakValueDictionary[Hashable, Pool] = weakref.WeakValueDictionary()
        self._one_pool = False

    def before_eager_step(self, tenant: Tenant, need: float, *, warmup: bool, tidy: bool) -> None:
        """With `tidy`, it also empties PyTorch's cache, so that `cached` can measure the step."""
        reason = "an eager step needs its memory"
        if pooled := self._pooled():
            free = self._free() + self.cached()
            if need * _SLACK > free and (
                need < math.inf or pooled > _SMALL_SHARE * (free + pooled)
            ):
                self.make_room(reason)
            elif warmup and tenant.favours_left and min(need, pooled) > _LARGE:
                tenant.favours_left -= 1
                self._drop(list(self._pools), reason)
        if tidy and self.cached() > _TRIFLE:
            torch.cuda.empty_cache()

    def cached(self) -> int:
        """What PyTorch holds for later eager steps. That is at least what the last one needed."""
        reserved = torch.cuda.memory_reserved(self._device)
        return max(0, reserved - torch.cuda.memory_allocated(self._device) - self._pooled())

    def pool_for(self, owner: Hashable, need: float) -> Pool:
        """The pool for a capture, with what room can be made for it."""
        torch.cuda.empty_cache()  # A capture cannot take back what eager steps left in the cache.
        mine = None if self._one_pool else owner
        if need > _SLACK * getattr(self._pools.get(mine), "largest_need", 0):
            # A pool's blocks can be split for a smaller step, but not joined for a larger one.
            if getattr(self._pools.get(mine), "bytes", 0) > _TRIFLE:
                self._drop([mine], "a larger step needs a new pool, which it will share")
            if need * _SLACK > self._free() and self._pools:
                self._one_pool |= any(key != mine for key in self._pools)
                self.make_room("another step's graph needs its memory")
        return self._pools.setdefault(None if self._one_pool else owner, Pool())

    def note_capture(self, pool: Pool, tenant: Tenant, need: float, added_bytes: int) -> None:
        tenant.captures += 1
        pool.bytes += added_bytes
        pool.largest_need = max(pool.largest_need, need)
        pool.needs[tenant] = max(pool.needs.get(tenant, 0), need)

    def abandon(self, pool: Pool) -> None:
        """After a failed capture, whose memory goes back only with the whole pool."""
        keys = [key for key, other in self._pools.items() if other is pool]
        self._drop(keys, "a capture in its pool failed")

    def make_room(self, reason: str) -> bool:
        """Drop all graphs, and say whether there were any."""
        tenants = self._drop(list(self._pools), reason)
        for tenant in tenants:
            tenant.note_crowded_out()
        return bool(tenants)

    def shrink(self, leaving: Tenant | None = None) -> None:
        """Give back each pool that grew for a function which no longer has graphs in it."""
        if not self._lock.acquire(blocking=False):  # The collector calls this, on any thread.
            return
        try:
            oversized = []
            for key, pool in self._pools.items():
                if leaving is not None:
                    pool.needs.pop(leaving, None)
                unused = pool.largest_need - _SLACK * max(pool.needs.values(), default=0)
                oversized += [key] * (unused > _TRIFLE)
            self._drop(oversized, "its pool had grown for graphs that are gone")
        finally:
            self._lock.release()

    def _drop(self, keys: list[Hashable], reason: str) -> list[Tenant]:
        tenants = [tenant for key in keys for tenant in self._pools.pop(key).needs]
        for tenant in tenants:
            tenant.drop_graphs(reason)
        if keys:
            torch.cuda.empty_cache()
        return tenants

    def _pooled(self) -> int:
        return sum(pool.bytes for pool in self._pools.values())

    def _free(self) -> int:
        free, total = torch.cuda.mem_get_info(self._device)
        share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)(self._device)
        return min(free, int(share * total) - torch.cuda.memory_reserved(self._device))
