"""Gives each parameter's gradient one address, which all graphs agree on.

Autograd allocates a gradient wherever it likes, and under capture that is in the pool, where other
graphs keep temporaries. So each step ends by moving new gradients into buffers outside the pool.
A large one is moved as soon as it is made, so that a step never holds two sets of them. A gradient
that the user has placed in a flat buffer stays there, and that place serves as its buffer. While
it holds no gradient, a buffer may have no memory: see loans.py.
"""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ..._core import Error
from .._hooks import untraced
from .._torch_compat import base_of, foreach_copy_, has_other_holders
from .memory import LARGE_TENSOR

_HOLDERS = WeakTensorKeyDictionary()


class MoveFlag:
    """Tells a graphed function that a buffer was replaced, so its graphs write to the wrong one."""

    happened = False


class BufferHolder(list[Any]):
    """A parameter's buffer, or None, in a list of one for C++. TrackedStates keep it alive."""

    def __init__(self) -> None:
        super().__init__([None])
        self.move_flags: weakref.WeakSet[MoveFlag] = weakref.WeakSet()
        self.user_owned = False  # The buffer is a part of the user's flat buffer.
        self.was_hidden = False  # `hide_buffer` has made an alias of it.
        self.is_in_pool = False  # Its memory is a graph pool's, after a loan to a capture.
        self.step_may_place = True  # False once a step has moved it out of a flat buffer.

    def put(self, buffer: Tensor, *, user_owned: bool) -> None:
        if self[0] is not None:
            for flag in self.move_flags:
                flag.happened = True
        self[0], self.user_owned = buffer, user_owned


def holder_of(parameter: Tensor) -> BufferHolder:
    if (holder := _HOLDERS.get(parameter, lambda: None)()) is None:
        holder = BufferHolder()
        _HOLDERS[parameter] = weakref.ref(holder)
    return cast(BufferHolder, holder)


def count_buffers(parameters: Sequence[Tensor]) -> int:
    return sum(holder_of(parameter)[0] is not None for parameter in parameters)


def hide_buffer(parameter: Tensor) -> bool:
    """If its gradient is the buffer, put an alias in its place until the next `gather`.

    A step may then drop that, or assign to its `.data`, and the buffer stays where it is.
    """
    holder, gradient = holder_of(parameter), parameter.grad
    if gradient is None or gradient is not holder[0]:
        return False
    with torch.inference_mode(False):
        parameter.grad, holder.was_hidden = gradient.detach(), True
    return True


def refill(holder: BufferHolder) -> None:
    """Give a buffer memory again, if a loan has taken that."""
    if holder[0] is not None and not holder[0].untyped_storage().nbytes():
        holder[0].untyped_storage().resize_(holder[0].nbytes)


def gather(parameters: Sequence[Tensor], *, from_outside: bool = False) -> None:
    """Move each gradient into its buffer, unless it is there.

    A backward pass may return views of a larger tensor too, as cuDNN's RNNs and torch.cat do. The
    user's flat buffer differs in that it outlives the gradients.
    """
    misplaced = [p for p in parameters if p.grad is not None and not _is_in_place(p)]
    views = [(p, *_place_of(p.grad)) for p in misplaced if _may_be_user_owned(p, from_outside)]
    _copy_to_buffers(misplaced)
    for parameter, flat, geometry in views:
        if (storage := flat()) is not None:
            holder = holder_of(parameter)
            with torch.inference_mode(False):
                holder.put(holder[0].new_empty(0).set_(storage, *geometry), user_owned=True)
            parameter.grad = holder[0]


@contextlib.contextmanager
def gathered_early(
    parameters: Sequence[Tensor], was_used: Callable[[Tensor], bool]
) -> Iterator[dict[int, bool]]:
    """Move large gradients during the backward pass.

    Yields a dict of those moved, by their parameter's id: had the step used the buffer by then?
    """
    moved: dict[int, bool] = {}
    is_new: dict[int, bool] = {}  # The gradient is autograd's own, and no tensor of the step's.

    @untraced
    def before(parameter: Tensor, gradient: Tensor) -> None:
        is_new[id(parameter)] = parameter.grad is None

    @untraced
    def after(parameter: Tensor) -> None:
        gradient = parameter.grad
        plain = gradient is not None and not gradient.requires_grad and not gradient.is_sparse
        if plain and is_new.get(id(parameter)) and is_unshared(holder := holder_of(parameter)):
            moved.setdefault(id(parameter), was_used(holder[0]))
            _copy_to_buffers([parameter])
            hide_buffer(parameter)

    with contextlib.ExitStack() as hooks:
        for p in parameters:
            if p.requires_grad and holder_of(p)[0] is not None and p.nbytes >= LARGE_TENSOR:
                hide_buffer(p)
                hooks.enter_context(p.register_hook(functools.partial(before, p)))
                hooks.enter_context(p.register_post_accumulate_grad_hook(after))
        yield moved


def _place_of(tensor: Any) -> tuple[weakref.ref[torch.UntypedStorage], tuple[Any, ...]]:
    geometry = (tensor.storage_offset(), tensor.shape, tensor.stride())
    return weakref.ref(tensor.untyped_storage()), geometry


def _is_in_place(parameter: Any) -> bool:
    """Whether `.grad` is its buffer. An alias of the buffer counts, and is replaced by it."""
    holder = holder_of(parameter)
    if parameter.grad.layout is not torch.strided:
        raise Error("a graph cannot hold a sparse gradient. Use sparse=False in the embedding")
    may_be_alias = holder.user_owned or holder.was_hidden
    if may_be_alias and _place_of(parameter.grad) == _place_of(holder[0]):
        parameter.grad = holder[0]
    return parameter.grad is holder[0]


def _may_be_user_owned(parameter: Any, from_outside: bool) -> bool:
    holder, gradient = holder_of(parameter), parameter.grad
    if not from_outside:
        holder.step_may_place &= not holder.user_owned
        if base_of(gradient) is None or not holder.step_may_place:
            return False
    return bool(gradient.untyped_storage().nbytes() > gradient.nbytes)


def _copy_to_buffers(parameters: Sequence[Any]) -> None:
    """Copy small gradients together; others singly, so that each is freed before the next."""
    small = []
    for parameter in parameters:
        holder = holder_of(parameter)
        if holder[0] is None or holder.user_owned or _kind(holder[0]) != _kind(parameter.grad):
            with torch.inference_mode(False):
                new = torch.empty_like(parameter, dtype=parameter.grad.dtype, requires_grad=False)
            holder.put(new.copy_(parameter.grad.detach()), user_owned=False)
            parameter.grad = new
        elif parameter.nbytes >= LARGE_TENSOR:
            refill(holder)
            _copy_together([parameter])
        else:
            small.append(parameter)
    if small:
        _copy_together(small)


def _copy_together(parameters: Sequence[Any]) -> None:
    buffers = [holder_of(parameter)[0] for parameter in parameters]
    with torch.no_grad():
        foreach_copy_(buffers, [parameter.grad for parameter in parameters])
    for parameter, buffer in zip(parameters, buffers, strict=True):
        parameter.grad = buffer


def _kind(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device


def is_unshared(holder: BufferHolder, aliases: int = 0) -> bool:
    """Whether only the holder and `aliases` aliases hold the buffer, so that it may be reused."""
    probe = [object()]  # Has the reference count of an object that only a list holds.
    held_in_python = sys.getrefcount(holder[0]) > sys.getrefcount(probe[0])
    return not held_in_python and not has_other_holders(holder[0], aliases)
