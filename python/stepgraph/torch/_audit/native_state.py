"""Places in PyTorch's C++ that decide what a step's ops do, and that no tracing shows."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from ..._core import Watch
from ..._host_state import places
from .._torch_compat import TENSOR_HOOKS

HOOK_COUNTER = RemovableHandle, "next_id"
_HOOK_FIELDS = [getattr(torch.Tensor, name) for name in TENSOR_HOOKS]


def _attribute(path: str) -> tuple[str, Callable[[], object]]:
    *owners, name = path.split(".")
    owner: Any = functools.reduce(getattr, owners, torch)
    # Going straight to `__getattr__` spares each replay the lookup that fails before it.
    read = getattr if hasattr(type(owner), name) else type(owner).__getattr__
    return f"torch.{path}", functools.partial(read, owner, name)


def _settings() -> dict[str, Callable[[], object]]:
    # A PyTorch that has the newer names raises if the older are read after those were set.
    if hasattr(torch.backends.cudnn, "conv"):
        precisions = ["cuda.matmul.fp32_precision", "cudnn.conv.fp32_precision"]
    else:
        precisions = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32"]
    flags = [*precisions, "cudnn.enabled", "cudnn.deterministic"]
    cuda = torch.backends.cuda
    attention = [cuda.flash_sdp_enabled, cuda.mem_efficient_sdp_enabled, cuda.math_sdp_enabled]
    return {
        **dict(_attribute(f"backends.{flag}") for flag in flags),
        **{f"torch.backends.cuda.{f.__name__}()": f for f in (*attention, cuda.cudnn_sdp_enabled)},
        "torch.are_deterministic_algorithms_enabled()": torch.are_deterministic_algorithms_enabled,
        "torch.get_default_dtype()": torch.get_default_dtype,
    }


SETTINGS = _settings()  # By name, a function that reads each.


class Setting(places.Derived):
    """One of the SETTINGS, which choose kernels."""

    __slots__ = ()

    def get(self) -> object:
        return self.holder()

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_call(self.holder, number)


class Layout(places.Opaque):
    """Where a tensor's elements are, which may change in place."""

    __slots__ = ()
    label = "the storage of {holder}"

    def get(self) -> tuple[object, ...]:
        return self.holder.data_ptr(), self.holder.shape, self.holder.stride()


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
