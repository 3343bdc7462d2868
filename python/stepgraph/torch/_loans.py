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

from ._gradients import Box, buffer_of, is_unseen, refill
from ._hooks import untraced
from ._memory import LARGE_TENSOR


def lendable(parameters: Sequence[Tensor]) -> list[Tensor]:
    """Those that have a large buffer of ours."""
    boxes = ((p, buffer_of(p)) for p in parameters if p.requires_grad and p.nbytes >= LARGE_TENSOR)
    return [p for p, box in boxes if box[0] is not None and not box.is_users]


def _alias_gradient(parameter: Tensor) -> bool:
    """If its gradient is the buffer, put an alias in its place, which only the parameter holds."""
    box = buffer_of(parameter)
    if parameter.grad is not box[0]:
        return False
    with torch.inference_mode(False):
        parameter.grad, box.was_aliased = box[0].detach(), True
    return True


def _empty_if_unseen(box: Box, aliases: int = 0) -> None:
    if is_unseen(box, aliases):
        box[0].untyped_storage().resize_(0)


class EagerLoan:
    def __init__(self, parameters: Sequence[Tensor], device: torch.device) -> None:
        self._parameters = lendable(parameters)
        self._device = device
        self.bytes = sum(p.nbytes for p in self._parameters)
        self.used = 0  # The bytes that the forward pass took, once the step is over.

    @contextlib.contextmanager
    def open(self, no_graphs: Callable[[], bool]) -> Iterator[None]:
        """Empty each buffer when its gradient is dropped, as PyTorch would free it."""
        at_backward: list[tuple[int, int]] = []  # The bytes that were lent, and all in use.

        @untraced
        def on_drop(box: Box, aliases: int) -> None:
            if no_graphs():  # The step may call another graphed function, which may capture.
                _empty_if_unseen(box, aliases)

        @untraced
        def on_gradient(gradient: Tensor) -> None:
            if not at_backward:
                buffers = (buffer_of(p)[0] for p in self._parameters)
                lent = sum(x.nbytes for x in buffers if not x.untyped_storage().nbytes())
                at_backward.append((lent, torch.cuda.memory_allocated(self._device)))

        with contextlib.ExitStack() as stack:
            for parameter in self._parameters if no_graphs() else ():
                box = buffer_of(parameter)
                stack.enter_context(parameter.register_hook(on_gradient))
                if _alias_gradient(parameter):
                    dropped = weakref.finalize(parameter.grad, on_drop, box, aliases=1)
                    stack.callback(dropped.detach)
                else:
                    on_drop(box, aliases=0)
            yield
        for lent, in_use in at_backward:
            unused = torch.cuda.memory_allocated(self._device) - in_use
            self.used = min(lent, max(0, lent - unused))


@contextlib.contextmanager
def lent_to_capture(parameters: Sequence[Tensor], lent: Sequence[Tensor]) -> Iterator[None]:
    """The step must make the gradients of `lent` anew, without reading the old ones."""
    for parameter in set(parameters) - set(lent):
        refill(buffer_of(parameter))
    for parameter in lent:
        _empty_if_unseen(buffer_of(parameter), aliases=_alias_gradient(parameter))
    if lent:
        torch.cuda.empty_cache()  # A capture can take only what the device has free.
    try:
        yield
    except BaseException:
        for parameter in lent:
            parameter.grad = None
            _empty_if_unseen(buffer_of(parameter))
        raise
