"""Gives each parameter's gradient one address, which all graphs agree on.

Autograd allocates a gradient wherever it likes, and under capture that is in the pool, where other
graphs keep temporaries. So each step ends by moving new gradients into buffers outside the pool.
A large one is moved as soon as it is made, so that a step never holds two sets of them.
"""

import contextlib
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from .._core import Error

_BUFFERS = WeakTensorKeyDictionary()
_LARGE = 4 << 20  # Bytes, whose copy takes longer than its launch.


class _Box(list[Any]):
    """Holds a buffer, or None until there is one. It lives as long as a step that uses it."""


def buffer_of(parameter: torch.Tensor) -> list[Any]:
    if (box := _BUFFERS.get(parameter, lambda: None)()) is None:
        box = _Box([None])
        _BUFFERS[parameter] = weakref.ref(box)
    return cast(_Box, box)


def _fits(buffer: torch.Tensor | None, gradient: torch.Tensor) -> bool:
    kind = (gradient.shape, gradient.dtype, gradient.device)
    return buffer is not None and (buffer.shape, buffer.dtype, buffer.device) == kind


def gather(parameters: Sequence[torch.Tensor]) -> None:
    """Move each gradient into its buffer, unless it is there."""
    buffers, gradients = [], []
    for parameter in parameters:
        gradient = parameter.grad
        box = buffer_of(parameter)
        if gradient is None or gradient is box[0]:
            continue
        if gradient.layout is not torch.strided:
            raise Error("a graph cannot hold a sparse gradient. Use sparse=False in the embedding")
        if not _fits(box[0], gradient):
            with torch.inference_mode(False):
                box[0] = torch.empty_like(parameter, dtype=gradient.dtype, requires_grad=False)
            parameter.grad = box[0].copy_(gradient.detach())  # Now, to free it before the next.
            continue
        buffers.append(box[0])
        gradients.append(gradient)
        parameter.grad = box[0]
    if buffers:
        with torch.no_grad():
            torch._foreach_copy_(buffers, gradients)


@contextlib.contextmanager
def gathered_early(parameters: Sequence[torch.Tensor]) -> Iterator[list[int]]:
    """Move large gradients during the backward pass. The list gains the ids of their parameters."""
    moved: list[int] = []

    def move(parameter: torch.Tensor) -> None:
        box, gradient = buffer_of(parameter), parameter.grad
        plain = gradient is not None and not gradient.requires_grad and not gradient.is_sparse
        if plain and _is_unseen(box):
            moved.append(id(parameter))
            gather([parameter])

    with contextlib.ExitStack() as hooks:
        for p in parameters:
            if p.requires_grad and buffer_of(p)[0] is not None and p.nbytes >= _LARGE:
                hooks.enter_context(p.register_post_accumulate_grad_hook(move))
        yield moved


def _is_unseen(box: list[Any]) -> bool:
    """Whether only the box holds the buffer. The step may have kept its last gradient to read."""
    probe = [object()]
    if sys.getrefcount(box[0]) > sys.getrefcount(probe[0]) or box[0]._use_count() > 1:
        return False
    storage = box[0].untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) <= 2  # The buffer's, and that variable's.


def gather_from_outside(parameters: Sequence[torch.Tensor]) -> None:
    """The same, except that gradients in a flat buffer of the user's stay there.

    A backward pass may also return views of a larger tensor, as cuDNN's RNNs and torch.cat do, but
    a new one each time. The difference is that only the gradients hold that one.
    """
    views = [
        (p, weakref.ref(p.grad.untyped_storage()), p.grad.storage_offset(), p.grad.stride())
        for p in parameters
        if p.grad is not None and p.grad is not buffer_of(p)[0] and _is_part_of_more(p.grad)
    ]
    gather(parameters)
    for parameter, flat, offset, stride in views:
        if (storage := flat()) is not None:
            box = buffer_of(parameter)
            with torch.inference_mode(False):
                view = box[0].new_empty(0).set_(storage, offset, parameter.shape, stride)
            parameter.grad = box[0] = view


def _is_part_of_more(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.untyped_storage().nbytes() > tensor.nbytes
