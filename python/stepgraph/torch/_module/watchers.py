"""Sees how the caller uses a module's outputs: which get gradients, and which are changed."""

import collections
import functools
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _torch_compat as compat
from .._key.sharing import has_own_bytes
from .._runtime.autograd_graph import Gradients, linked
from . import inner_results
from .passes import BATCHED, IN_PARTS, TWICE, Passes

_SHARED = (
    "one of its results shares memory with another or with an argument, and the caller changes it "
    "in place. A replay's results are separate copies, so there the change reaches nothing else. "
    "Clone it first"
)
_CALLS_WATCHED = 16


def why_no_graph(gradients: Gradients) -> str:
    """Why no graph could make the backward pass that is running, if none could."""
    if torch.is_grad_enabled():
        return TWICE
    is_batched = any(x is not None and compat.is_batched(x) for x in gradients)
    return BATCHED * (is_batched or compat.is_under_transform())


class _AuditedCall:
    """Lives as long as a backward pass can still come to the call."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._pass_number = -1
        self._pattern: set[int] = set()
        self._is_freed = False
        weakref.finalize(self, setattr, passes, "settled", True).atexit = False

    def pass_back(self, output: int, gradients: Gradients) -> Gradients:
        passes = self._passes
        passes.settled = True
        if gradients[0] is None:
            return gradients
        if self._pass_number != compat.backward_pass_number():
            if self._is_freed:
                passes.refuse(IN_PARTS)
            self._pass_number, self._pattern = compat.backward_pass_number(), set()
            self._is_freed = not compat.backward_retains_graph()
            passes.seen.append(self._pattern)
        self._pattern.add(output)
        if reason := why_no_graph(gradients):
            passes.refuse(reason)
        return gradients


def watched(passes: Passes, outputs: Sequence[Tensor]) -> list[Tensor]:
    """An audited call's outputs, as aliases that tell which of them get gradients."""
    call, own = _AuditedCall(passes), [x for x in outputs if x.requires_grad]
    aliases = [linked(x, x, functools.partial(call.pass_back, i)) for i, x in enumerate(own)]
    remaining = iter(inner_results.guarded(aliases, passes.inner, passes.fail_for_inner_result))
    return [next(remaining) if x.requires_grad else x for x in outputs]


def sharing_memory(outputs: Sequence[Tensor], arguments: Sequence[Tensor]) -> list[int]:
    """The outputs that lie in the storage of another, or of an argument."""
    starts = [
        x.untyped_storage().data_ptr()
        if has_own_bytes(x) and x.layout is torch.strided and not x.is_nested
        else 0
        for x in (*outputs, *arguments)
    ]
    users = collections.Counter(starts)
    return [
        index for index, start in enumerate(starts[: len(outputs)]) if start and users[start] > 1
    ]


class SharedOutputs:
    """Finds, in a later call, that the caller has changed such an output of a recent one."""

    def __init__(self) -> None:
        self._calls = collections.deque[tuple[Passes, list[Tensor], list[int]]](
            maxlen=_CALLS_WATCHED
        )

    def add(self, passes: Passes, outputs: Sequence[Tensor]) -> None:
        handles = [outputs[i].detach() for i in passes.shared if not outputs[i].is_inference()]
        for handle in handles:  # It still shares the counter of changes.
            handle.data = handle.new_empty(0)
        if handles:
            self._calls.append((passes, handles, list(map(compat.version_of, handles))))

    def review(self) -> None:
        for passes, handles, versions in self._calls:
            if versions != list(map(compat.version_of, handles)):
                passes.refuse(_SHARED)
