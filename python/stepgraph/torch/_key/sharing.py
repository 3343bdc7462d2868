"""Keeps apart from copying what a copy would change: arguments that share memory.

A graph reads copies of its arguments. That is as good as the arguments themselves, unless one is
written while the step also reaches its memory in another way. So:

- A tensor that is passed twice is copied once.
- Arguments that overlap are copied as one span of bytes, of which the step gets views.
- An argument in memory that the step also uses from outside, such as a parameter, is not copied.
- An argument's gradient from earlier calls is copied with it.

The arrangement is part of the key. Overlap is common, as in `tokens[:, :-1], tokens[:, 1:]`, and
mostly harmless, so it is ignored once a step is known to write no argument.
"""

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn

from .._audit.op_recorder import serial_of
from .._torch_compat import TENSOR_HOOKS, storage_at_address

if TYPE_CHECKING:
    from .._audit.hazards import Hazards
    from .tracked_state import TrackedState

Storages = dict[int, weakref.ref[UntypedStorage]]  # By id.

# On the host, overlapping views are uploaded one by one if their span has more bytes of gaps.
_MOST_GAPS = 64 << 20
_storage_of = Tensor.untyped_storage


class Slot(NamedTuple):
    """Where the step finds one tensor argument. Buffers are numbered as `Call.tensors` is."""

    buffer: int | None  # None if it is passed as it is.
    offset: int | None = None  # In bytes, if the buffer is a span.
    same_as: int | None = None  # An earlier argument that is the very same tensor.
    gradient: int | None = None  # The buffer of its `.grad`.
    identity: tuple[int, int, int] | None = None  # Tells those apart that are passed as they are.


class _Range(NamedTuple):
    start: int
    end: int
    index: int  # type: ignore[assignment]


def extent_of(x: Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    steps = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return (steps + 1) * x.element_size() if x.numel() else 0


def has_own_bytes(x: Tensor) -> bool:
    """Whether its values are simply those in its storage."""
    return type(x) in (Tensor, nn.Parameter) and not (x.is_conj() or x.is_neg() or x.is_meta)


def bytes_at(x: Tensor, start: int, end: int) -> UntypedStorage:
    """Another storage for the memory between two addresses within the tensor's storage."""
    storage = x.untyped_storage()
    return storage[start - storage.data_ptr() : end - storage.data_ptr()]  # type: ignore[no-any-return]


def _overlapping(arguments: Sequence[Tensor], indices: Iterable[int]) -> list[list[_Range]]:
    groups: list[list[_Range]] = []
    plain = (i for i in indices if has_own_bytes(arguments[i]) and arguments[i].numel())
    starts = sorted((arguments[i].data_ptr(), i) for i in plain)
    end = 0
    for start, index in starts:
        if start >= end:
            groups.append([])
        groups[-1].append(_Range(start, start + extent_of(arguments[index]), index))
        end = max(end, groups[-1][-1].end)
    return [group for group in groups if len(group) > 1]


def _span_of(members: list[Tensor], start: int, end: int) -> Tensor:
    first = members[0]
    storage: Any
    if all(x.untyped_storage() is first.untyped_storage() for x in members):
        storage = bytes_at(first, start, end)
    else:  # As for views of one NumPy array.
        storage = storage_at_address(start, first.device, end - start)
        storage.owners = members
    with torch.inference_mode(False):
        return torch.empty(0, dtype=torch.uint8, device=first.device).set_(storage)


def _carries_gradient(x: Tensor) -> bool:
    """A hook must see the new gradient alone, so with one, that is added after the step."""
    dense = x.is_leaf and x.grad is not None and x.grad.layout is torch.strided
    return dense and not any(getattr(x, hooks) for hooks in TENSOR_HOOKS)


def _holds(storages: Storages, x: Tensor) -> bool:
    return (
        ref := storages.get(id(storage := x.untyped_storage()))
    ) is not None and ref() is storage


class Sharing:
    """What is known of the memory that one kind of call uses, whatever its sizes."""

    def __init__(
        self, tracked: "TrackedState", device: torch.device, *, assumes_changes: bool = False
    ) -> None:
        """With `assumes_changes`, overlap is never ignored, and it may serve all kinds of call."""
        declared = [*tracked.parameters, *(x for model in tracked.models for x in model.buffers())]
        self._declared = {id(x): index for index, x in enumerate(declared)}
        self._device = device
        self._copies_gradients = tracked.whole_step  # Else autograd passes them on.
        self._is_known = False
        self._changes_arguments = assumes_changes  # Their values, or their gradients.
        self._takes_declared = False
        self._outside: Storages = {}  # Those in which no argument may be copied.

    def is_irrelevant(self, arguments: Sequence[Tensor]) -> bool:
        """Whether plain copies are sure to do. It is quick, as each replay asks."""
        if self._changes_arguments or self._takes_declared or not self._is_known:
            return False
        storages = set(map(id, map(_storage_of, arguments)))
        distinct = len(storages) == len(arguments) or len(set(map(id, arguments))) == len(arguments)
        return distinct and self._outside.keys().isdisjoint(storages)

    def arrange(self, arguments: Sequence[Tensor]) -> tuple[list[Tensor], list[Slot]] | None:
        """What to copy, and where each argument then is; None if each is simply copied."""
        slots: dict[int, Slot] = {}
        firsts: dict[int, int] = {}
        for index, x in enumerate(arguments):
            if self._stays(x):
                place = serial_of(x.untyped_storage()), int(x.storage_offset())
                slots[index] = Slot(None, identity=(*place, self._declared.get(id(x), -1)))
            elif firsts.setdefault(id(x), index) != index:
                slots[index] = Slot(None, same_as=firsts[id(x)])
        copied = [index for index in range(len(arguments)) if index not in slots]
        tensors: list[Tensor] = []
        for group in _overlapping(arguments, copied) if self._may_change() else ():
            members = [arguments[each.index] for each in group]
            start, end = group[0].start, max(each.end for each in group)
            start -= start % max(x.element_size() for x in members)
            gaps = end - start - sum(x.nbytes for x in members)
            if members[0].device == self._device or gaps <= _MOST_GAPS:
                slots |= {each.index: Slot(len(tensors), each.start - start) for each in group}
                tensors.append(_span_of(members, start, end))
        with_gradients = [
            i for i in copied if self._copies_gradients and _carries_gradient(arguments[i])
        ]
        if not slots and not with_gradients:
            return None
        for index in itertools.filterfalse(slots.__contains__, copied):
            slots[index] = Slot(len(tensors))
            tensors.append(arguments[index])
        for index in with_gradients:
            slots[index] = slots[index]._replace(gradient=len(tensors))
            tensors.append(arguments[index].grad)  # type: ignore[arg-type]
        return tensors, [slots[index] for index in range(len(arguments))]

    def learn(self, arguments: Sequence[Tensor], changed: bool, hazards: "Hazards | None") -> None:
        """Take in an eager call, which has `changed` an argument's values or gradient, or not."""
        # Kernels other than PyTorch's may have written anything.
        changed |= self._device.type == "cuda" and bool(hazards and hazards.calls_foreign_code)
        self._changes_arguments |= changed or (
            self._copies_gradients and any(x.requires_grad for x in arguments)
        )
        self._takes_declared |= any(id(x) in self._declared for x in arguments)
        self._is_known = True
        if hazards is not None:
            recorder = hazards.recorder
            blocks = recorder.storages if changed else recorder.written
            refs = (recorder.storages[block] for block in blocks if block.origin == "outside")
            self._outside |= {id(storage): ref for ref in refs if (storage := ref()) is not None}

    def _may_change(self) -> bool:
        return self._changes_arguments or not self._is_known

    def _stays(self, x: Tensor) -> bool:
        if x.device != self._device or not has_own_bytes(x):
            return False
        return id(x) in self._declared or (not x.requires_grad and _holds(self._outside, x))
