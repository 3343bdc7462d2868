"""Moves a call's arguments to where the step reads them, and its outcome back to the caller.

The step works on buffers, in containers that were made for it. All that it does to them is passed
on to the caller's own: changes in place, gradients, `requires_grad`, and what it stores.
"""

import contextlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from ... import _tree
from .._audit.op_recorder import OpRecorder
from .._key.arguments import Call, plain_attributes
from .._key.sharing import Slot, bytes_at, extent_of, has_own_bytes
from .._torch_compat import version_of
from . import shared_gpu
from .autograd_graph import linked
from .detached import marked

# Kernels are chosen and compiled by their operands' alignment, up to this many bytes.
_ALIGNMENT = 64
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # By size.


@dataclass(frozen=True)
class Original:
    """Stands for one of the caller's objects, by its place in a walk through the arguments."""

    place: int


class Edit(NamedTuple):
    """A container among the arguments, as the step has left it."""

    place: int
    node: _tree.Node | None


class TensorChange(NamedTuple):
    """What the step did to `Call.arguments[argument]`, other than to write its elements."""

    argument: int
    data: Tensor | None  # If it has other memory or another shape now, as after `x.data = ...`.
    gradient: Tensor | None
    replaces_gradient: bool  # Whether that takes the place of its `.grad`, or is added to it.
    requires_grad: bool


class Outcome(NamedTuple):
    node: _tree.Node | None
    leaves: list[Any]  # Of the result, and then of each edit. Its tensors are detached.
    edits: list[Edit]
    written: list[int]  # The buffers that the step changed.
    tensor_changes: list[TensorChange]
    awaiting_backward: list[int]  # Leaves that required a gradient, if no backward pass ran.
    updates: int  # Calls of an optimizer's `step`.
    made_state: bool  # Whether it allocated an optimizer's state, or a gradient's buffer.
    gathered_early: dict[int, bool]  # As the function of that name gives it.
    version_handles: list[Tensor]  # Of an audited call: see `OpRecorder.version_handles`.

    def changes_arguments(self) -> bool:
        return bool(self.written or self.tensor_changes)

    def tensors(self) -> list[Tensor]:
        changed = [x for change in self.tensor_changes for x in (change.data, change.gradient)]
        return [x for x in self.leaves + changed if isinstance(x, Tensor)]


def buffers_for(call: Call, device: torch.device, *, in_place: bool = False) -> list[Tensor]:
    """Tensors that can stand in for `call.tensors`.

    With `in_place`, each uses the caller's own memory if that is laid out as a copy would be. An
    eager step is then right however that is shared, and copying between the two does nothing. The
    storage is another object, by which an audit tells it from what the step reaches from outside.
    """
    buffers = []
    with torch.inference_mode(False):  # Inference tensors do not count changes in place.
        for x in call.tensors:
            if in_place and _is_like_copy(x, device, aligned=call.slots is None):
                storage = bytes_at(x, x.data_ptr(), x.data_ptr() + x.nbytes)
                empty = torch.empty(0, dtype=x.dtype, device=device)
                buffers.append(empty.set_(storage, 0, x.shape, x.stride()))
            else:
                buffers.append(torch.empty_like(x, device=device, requires_grad=False))
    return buffers


def _is_like_copy(x: Tensor, device: torch.device, *, aligned: bool) -> bool:
    if x.device != device or shared_gpu.is_on_host(x) or not has_own_bytes(x) or not x.numel():
        return False
    is_dense = (
        torch.empty_like(x, device="meta").stride() == x.stride() and extent_of(x) == x.nbytes
    )
    return is_dense and not (aligned and x.data_ptr() % _ALIGNMENT)


def was_cut_off(call: Call, device: torch.device, written: bool, recorder: OpRecorder) -> bool:
    """Whether an eager step used both a copy of an argument and its memory, and wrote to either."""
    for x in call.tensors:
        shared = x.device == device and has_own_bytes(x) and recorder.has_used(x)
        copied = shared and not _is_like_copy(x, device, aligned=call.slots is None)
        if copied and (written or recorder.view(x).block in recorder.written):
            return True
    return False


class Inputs:
    """The tensors that one call of the step gets, one for each of `Call.arguments`."""

    def __init__(self, call: Call, buffers: Sequence[Tensor]) -> None:
        self.tensors: list[Tensor] = []
        self._arguments = call.arguments
        self._versions = [(x, version_of(x)) for x in buffers]
        # The gradient and the place of each input that is not the caller's own tensor.
        self._before: dict[int, tuple[Tensor | None, object]] = {}
        for index, x in enumerate(call.arguments):
            slot = call.slots[index] if call.slots else Slot(index)
            if slot.buffer is None:
                self.tensors.append(x if slot.same_as is None else self.tensors[slot.same_as])
                continue
            given = buffers[slot.buffer]
            if slot.offset is not None:
                given = given[slot.offset : slot.offset + extent_of(x)].view(x.dtype)
                given = given.as_strided(x.shape, x.stride())
            # An alias, so that reshaping an argument in place leaves the buffer as it is.
            given = given.detach().requires_grad_(x.requires_grad)
            if slot.gradient is not None:
                given.grad = buffers[slot.gradient].detach()
            self.tensors.append(given)
            vars(given).update(plain_attributes(x))
            self._before[index] = given.grad, _place_of(given)

    def differentiable(self) -> list[int]:
        """The arguments that have a stand-in of their own, which requires a gradient."""
        return [index for index in self._before if self._arguments[index].requires_grad]

    def link(self) -> None:
        """Have gradients flow on from the stand-ins to the caller's tensors."""
        links = {
            id(self.tensors[i]): linked(self.tensors[i], self._arguments[i])
            for i in self.differentiable()
        }
        for x in self.tensors:
            vars(links.get(id(x), x)).update(vars(x))
        self.tensors = [links.get(id(x), x) for x in self.tensors]

    def written(self, recorder: OpRecorder | None) -> list[int]:
        """The buffers that have changed. Only a recorder sees a change through `.data`."""
        seen = {b.number for b in recorder.written if b.origin == "input"} if recorder else set()
        buffers = enumerate(self._versions)
        return [i for i, (x, version) in buffers if i in seen or version_of(x) != version]

    def changes(self) -> list[TensorChange]:
        changes = []
        for index, (old_gradient, place) in self._before.items():
            if not (x := self.tensors[index]).is_leaf:
                continue
            data = None if _place_of(x) == place else x.detach()
            is_new = x.grad is not old_gradient
            if (
                data is not None
                or is_new
                or x.requires_grad != self._arguments[index].requires_grad
            ):
                gradient = x.grad.detach() if is_new and x.grad is not None else None
                replaces = is_new and old_gradient is not None
                changes.append(TensorChange(index, data, gradient, replaces, x.requires_grad))
        return changes


def _place_of(x: Tensor) -> object:
    return has_own_bytes(x) and (x.data_ptr(), x.shape, x.stride(), x.dtype)


class Containers:
    """Finds what a step has stored in the containers that it was given."""

    def __init__(self, given: object, whole: Container[int] = ()) -> None:
        """Those whose ids are in `whole` are left out."""
        self._before = list(_tree.walk(given, whole))

    def edits(self) -> list[tuple[Edit, list[Any]]]:
        """Each container that has changed, with its leaves, of which old ones are Originals."""
        places = {id(value): place for place, (value, _) in enumerate(self._before)}
        edits = []
        for place, (value, parts) in enumerate(self._before):
            if parts and not _is_same(parts, _tree.split(value)):
                leaves: list[Any] = []
                edit = Edit(place, _tree.flatten(value, leaves, whole=places))
                edits.append(
                    (edit, [Original(places[id(x)]) if id(x) in places else x for x in leaves])
                )
        return edits


def _is_same(before: _tree.Parts, now: _tree.Parts | None) -> bool:
    if now is None or (before.names, before.context) != (now.names, now.context):
        return False
    return list(map(id, before.children)) == list(map(id, now.children))


def deliver(call: Call, buffers: Sequence[Tensor], written: list[int], outcome: Outcome) -> Any:
    """Pass the step's changes on to the arguments, and return a copy of its result."""
    node, leaves, edits, _, changes, awaiting_backward = outcome[:6]
    if not (node or edits or written or changes or awaiting_backward):  # The usual case.
        return leaves[0].clone() if isinstance(leaves[0], Tensor) else leaves[0]
    write_back(call, buffers, written)
    if outcome.tensor_changes:
        _pass_changes(call.arguments, outcome.tensor_changes)
    leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in outcome.leaves]
    for index in outcome.awaiting_backward:
        marked(leaves[index])
    return assemble(call, node, edits, leaves)


def write_back(call: Call, buffers: Sequence[Tensor], written: list[int]) -> None:
    for index in written:
        call.tensors[index].detach().copy_(buffers[index])
    if written and call.slots:  # A span has a version counter of its own.
        pairs = zip(call.arguments, call.slots, strict=True)
        increment_version([x for x, at in pairs if at.offset is not None and at.buffer in written])


def mirror(call: Call, buffers: Sequence[Tensor]) -> None:
    """Copy all arguments back, as other libraries' kernels write unseen and count no version."""
    with torch.inference_mode():
        for x, buffer in zip(call.tensors, buffers, strict=True):
            if _is_copied_on_device(x, buffer):
                x.data.copy_(buffer)


@contextlib.contextmanager
def changes_mirrored(call: Call, buffers: Sequence[Tensor]) -> Iterator[None]:
    """As `mirror`, around an eager call, of which it is not known what kernels it launches."""
    pairs = zip(call.tensors, buffers, strict=True)
    copies = [(x, now, now.clone()) for x, now in pairs if _is_copied_on_device(x, now)]
    yield
    with torch.inference_mode():
        for copy in copies:
            x, now, before = (each.data.view(_BITS.get(each.itemsize, each.dtype)) for each in copy)
            x.copy_(torch.where(now == before, x, now))


def _is_copied_on_device(x: Tensor, buffer: Tensor) -> bool:
    is_expanded = any(size > 1 and not step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.is_cuda and has_own_bytes(x) and not is_expanded and x.data_ptr() != buffer.data_ptr()


def assemble(call: Call, node: _tree.Node | None, edits: list[Edit], leaves: list[Any]) -> Any:
    """Make the result from the first leaves, and the edits of the caller's containers from more."""
    if not edits:
        return _tree.rebuild(node, iter(leaves))
    originals = [value for value, _ in _tree.walk((call.args, call.kwargs))]
    remaining = (originals[x.place] if isinstance(x, Original) else x for x in leaves)
    result = _tree.rebuild(node, remaining)
    for edit in edits:
        _tree.update(originals[edit.place], _tree.rebuild(edit.node, remaining))
    return result


def _pass_changes(arguments: Sequence[Tensor], changes: list[TensorChange]) -> None:
    sources, gradients = [], []
    for index, data, gradient, replaces, _ in changes:
        x = arguments[index]
        if data is not None and x.is_leaf:
            x.data = data.to(x.device, copy=True)
        copy = None if gradient is None else gradient.to(x.device, copy=True)
        if replaces or (copy is not None and not x.requires_grad and x.grad is None):
            x.grad = copy
        elif copy is not None:
            sources.append(x if x.requires_grad else x.requires_grad_())
            gradients.append(copy)
    if sources:
        # Autograd's own thread would wait for the device's lock, if it came to a graphed module.
        with torch.autograd.set_multithreading_enabled(False):
            torch.autograd.backward(sources, gradients)
    for index, *_, requires_grad in changes:
        if arguments[index].is_leaf and not arguments[index].is_inference():
            arguments[index].requires_grad_(requires_grad)
