"""Lends the memory of gradient buffers to the step that is about to make those gradients anew.

An eager loop's `zero_grad()` frees its gradients, and the forward pass uses their memory. A buffer
outlives that, so a graphed step would need room for both. A loan empties a large buffer's storage,
which gets new memory when the backward pass fills it. That moves it, so loans are made only while
the device has no graph.

In a capture, the new memory is the pool's, where the same graph keeps temporaries until then. That
graph is the pool's first, and later ones stay clear of what it has left allocated.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from .._audit.audit import Audit
from .._hooks import collector_watched, untraced
from .gradient_buffers import BufferHolder, hide_buffer, holder_of, is_unshared, refill
from .memory import LARGE_TENSOR


def _lendable(parameters: Sequence[Tensor]) -> list[Tensor]:
    """The parameters with a large buffer that is ours, on their device, and can be emptied."""
    holders = ((p, holder_of(p)) for p in parameters if p.nbytes >= LARGE_TENSOR)
    ours = ((p, each[0]) for p, each in holders if each[0] is not None and not each.user_owned)
    return [p for p, x in ours if x.device == p.device and x.untyped_storage().resizable()]


def _absent_bytes(parameters: Sequence[Tensor]) -> int:
    buffers = (holder_of(parameter)[0] for parameter in parameters)
    return sum(x.nbytes for x in buffers if not x.untyped_storage().nbytes())


def _empty_if_unshared(holder: BufferHolder, aliases: int = 0) -> None:
    if is_unshared(holder, aliases):
        holder[0].untyped_storage().resize_(0)
        holder.is_in_pool = False


def give_up_spare_memory(parameters: Sequence[Tensor]) -> None:
    """With no graph left: empty the buffers that hold no gradient, and take the rest out of pools.

    PyTorch can neither use nor free the rest of a pool's segment while one buffer lies in it.
    """
    holders = [holder_of(parameter) for parameter in _lendable(parameters)]
    for holder in holders:
        _empty_if_unshared(holder)
    with contextlib.suppress(torch.OutOfMemoryError):  # Then they stay where they are.
        for holder in holders:
            if holder.is_in_pool:
                holder[0].untyped_storage().resize_(holder[0].nbytes)  # It always makes a copy.
                holder.is_in_pool = False


class EagerLoan:
    def __init__(self, parameters: Sequence[Tensor], device: torch.device) -> None:
        self._parameters = _lendable(parameters)
        self._trained = [p for p in self._parameters if p.requires_grad]
        self._device = device
        # In bytes: what the buffers could lend, and what the step may have to give them back.
        self.available = sum(p.nbytes for p in self._parameters) - _absent_bytes(self._parameters)
        self.owed = _absent_bytes(self._trained)
        self.used = 0  # What the forward pass took of it, once the step is over.

    @contextlib.contextmanager
    def open(self, no_graphs: Callable[[], bool]) -> Iterator[None]:
        """Empty each buffer when its gradient is dropped, as PyTorch would free it."""
        if not self._parameters or not no_graphs():
            yield
            return
        at_backward: list[tuple[int, int]] = []  # The bytes that were lent, and all in use.

        @untraced
        def on_drop(holder: BufferHolder) -> None:
            # The step may call another graphed function, which may capture. And in PyTorch 2.6,
            # the collector may end a tensor's weak references while a parameter holds it.
            if no_graphs() and not collecting():
                _empty_if_unshared(holder, aliases=1)  # The alias that is being deleted.

        @untraced
        def on_gradient(gradient: Tensor) -> None:
            if not at_backward:
                in_use = torch.cuda.memory_allocated(self._device)
                at_backward.append((_absent_bytes(self._trained), in_use))

        give_up_spare_memory(self._parameters)
        with collector_watched() as collecting, contextlib.ExitStack() as stack:
            for parameter in self._trained:
                stack.enter_context(parameter.register_hook(on_gradient))
                if hide_buffer(parameter):
                    dropped = weakref.finalize(parameter.grad, on_drop, holder_of(parameter))
                    stack.callback(dropped.detach)
            yield
        for lent, in_use in at_backward:
            unused = torch.cuda.memory_allocated(self._device) - in_use
            self.used = min(lent, max(0, lent - unused))


def remade(parameters: Sequence[Tensor], audit: Audit) -> list[Tensor]:
    """The parameters whose buffers a capture of the audited step could borrow."""
    return list(filter(audit.remakes_gradient, _lendable(parameters)))


class CaptureLoan:
    def __init__(self, parameters: Sequence[Tensor], audit: Audit, *, wanted: bool) -> None:
        self._wanted = remade(parameters, audit) if wanted else []
        self._taken: list[Tensor] = []
        used = {id(ref()) for ref in audit.outside}
        others = set(_lendable(parameters)) - set(self._wanted)
        self._needed = [b for b in map(holder_of, others) if id(b[0].untyped_storage()) in used]

    def open(self) -> None:
        """Empty the buffers that are wanted. The others that the step uses get memory now."""
        for holder in self._needed:
            refill(holder)
        for parameter in self._wanted:
            holder = holder_of(parameter)
            if is_unshared(holder, aliases=hide_buffer(parameter)):
                self._taken.append(parameter)
                holder.is_in_pool = True
                holder[0].untyped_storage().resize_(0)
        if self._taken:
            torch.cuda.empty_cache()  # A capture can take only what the device has free.

    def cancel(self) -> None:
        """After a failed capture. The gradients that the step was about to drop are now zero."""
        for holder in map(holder_of, self._taken):
            holder[0].untyped_storage().resize_(0)
            holder.is_in_pool = False
        for parameter in self._taken:
            if parameter.grad is not None:
                refill(holder_of(parameter))
                parameter.grad.zero_()
