"""Places in PyTorch's C++ that decide what a step's ops do, and that no tracing shows."""

from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ..._core import Watch
from ..._host_state import places
from .._torch_compat import TENSOR_HOOKS

HOOK_COUNTER = RemovableHandle, "next_id"
_HOOK_FIELDS = [getattr(torch.Tensor, name) for name in TENSOR_HOOKS]


class Setting(places.Derived):
    """A global setting that chooses kernels. Its holder is the function that reads it."""

    __slots__ = ()

    def get(self) -> object:
        return self.holder()

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_call(self.holder, number)


class Layout(places.Opaque):
    """Where a tensor's elements are and whether it is frozen, which may change in place."""

    __slots__ = ()
    label = "the storage of {holder}"

    def get(self) -> tuple[object, ...]:
        tensor = self.holder
        return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.requires_grad


class Hooks(places.Opaque):
    """What the backward pass calls for the gradients of a list of tensors."""

    __slots__ = ()
    label = "a hook of {holder}"

    def get(self) -> tuple[object, ...]:
        return tuple((id(table), *table.values()) for table in self._tables() if table)

    def add_to(self, watch: Watch, number: int) -> None:
        # Asking each tensor would be slow, and every hook that is added anywhere gets a number.
        watch.add_item(places.class_dict(RemovableHandle), HOOK_COUNTER[1], number)
        for table in filter(None, self._tables()):
            watch.add_contents(table, number)

    def _tables(self) -> list[Any]:
        return [field.__get__(tensor) for tensor in self.holder for field in _HOOK_FIELDS]
