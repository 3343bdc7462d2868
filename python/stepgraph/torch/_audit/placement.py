"""Follows, in a step that runs on the CPU, which tensors a GPU run would leave on the host.

Those are the ones that the step makes without naming a device, and all that is computed from them
alone. Where such a tensor meets the model's, a GPU would copy it, and a graph cannot repeat that.
Some ops also wait for the device within their CUDA code. The rules for both were found by capturing
each idiom with PyTorch's CUDA wheel, and the tests hold them against it.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch_compat as compat
from . import source_location
from .op_recorder import leaves, tensors_in
from .unsupported import ISLAND

UPLOAD = (
    "the step copies from the host to the device, which a graph cannot repeat. Make the tensor "
    "once outside, pass it as an argument, or use torch.full"
)
_STAYS = "a tensor that is made without device= stays on the CPU, and {}. Pass device=x.device"
_LIST_INDEX = (
    "a list, a range or an array as an index is copied from the host, which a graph cannot repeat. "
    "Use a slice, or make an index tensor once outside"
)
_NUMBER_ASSIGNED = (
    "before PyTorch 2.16, assigning a number to these elements copies it from the host, which a "
    "graph cannot repeat. Use fill_, index_fill_ or masked_fill_"
)
_MASK_ASSIGNED = "assigning a tensor through a mask counts the mask on the host. Use torch.where"
PACKING = (
    "packing reads the lengths on the host, and its result's shape depends on them. Pad and mask "
    "instead"
)
_WAITS = "{} waits for the device, which a graph cannot. {}"
UNKNOWN_WAIT = _WAITS.format(
    "a call here", "It may copy an index or a number from the host, or read a tensor's value"
)
_OUTSIDE = f"Move it out of the step, or into {ISLAND}"
# By op: what to do instead. Only their CUDA code, or their CUDA backward pass, shows the wait.
_ALWAYS_WAIT = {
    compat.LINALG_CHECK: "For linalg.inv, solve or cholesky, use the form that ends in _ex",
    compat.NESTED_MASK_CHECK: "Make the TransformerEncoder with enable_nested_tensor=False",
    "masked_scatter_backward": "Use torch.where",
    "linalg_matrix_exp": _OUTSIDE,
    "linalg_ldl_solve": _OUTSIDE,
    compat.EIGH: _OUTSIDE,
    compat.SVD: _OUTSIDE,
    "trace_backward": "Use diagonal().sum()",
}
_WAIT_BEFORE_2_16 = ("cholesky_solve", "cholesky_inverse")
_READ_THEIR_SCALAR = ("masked_fill", "index_fill", "linspace", "logspace")
_CONVERSIONS = ("to", "type_as", "as_tensor", "tensor", "new_tensor", "asarray")
_REFUSE_A_HOST_SCALAR = ("where", "clamp", "clamp_", "clip", "cat", "stack")


def _has_storage(tensor: Tensor) -> bool:
    """A sparse tensor has none, nor has the wrapper that vmap or grad puts around a tensor."""
    return not compat.is_functorch_wrapper(tensor) and tensor.layout is torch.strided


def _is_list_of_numbers(index: Any) -> bool:
    listed = getattr(index, "ndim", isinstance(index, list | range))
    return bool(listed) and not all(isinstance(x, slice | Tensor) for x in index)


def _is_mask(index: object) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool


class Placement:
    def __init__(self) -> None:
        self._on_host: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._call_is_on_host = False
        self._has_drawn = False

    def is_on_host(self, tensor: Tensor) -> bool:
        return _has_storage(tensor) and tensor.untyped_storage() in self._on_host

    def is_constant(self, tensor: Tensor) -> bool:
        """Whether it is on the host, and the same in each call, so that the step may read it."""
        return not self._has_drawn and self.is_on_host(tensor)

    def note_on_host(self, tensor: Tensor) -> None:
        if _has_storage(tensor):
            self._on_host.add(compat.for_weak_reference(tensor.untyped_storage()))

    def fault_of_call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
        """Why a graph on a GPU would refuse this call of a PyTorch function, if it would."""
        tensors = tensors_in(args, list(kwargs.values()))
        on_host = [tensor for tensor in tensors if self.is_on_host(tensor)]
        all_on_host = len(on_host) == len(tensors)
        self._call_is_on_host = all_on_host and not self._names_device(name, args, kwargs)
        if name in _CONVERSIONS:
            source = args[-1] if name == "new_tensor" else (args or [None])[0]
            from_host = not isinstance(source, Tensor) or self.is_on_host(source)
            has_values = any(x is not None for x in leaves(source))
            uploads = from_host and has_values and self._names_device(name, args, kwargs)
            return UPLOAD if uploads else None
        if all_on_host:
            return None
        if name in ("__getitem__", "__setitem__") and not self.is_on_host(args[0]):
            return self._fault_of_indexing(*args[1:], into=args[0])
        if name == "copy_" and self.is_on_host(args[1]):
            return UPLOAD
        if name.endswith("_as") or name in ("tensor_split", compat.PACK):
            return None  # They take only a shape from the host.
        if any(tensor.dim() or name in _REFUSE_A_HOST_SCALAR for tensor in on_host):
            return _STAYS.format(f"{name} would have to copy it")
        return None

    def fault_of_op(self, func: Any) -> str | None:
        """Why a graph would refuse this op, which the latest such call has dispatched."""
        if self._call_is_on_host and torch.Tag.nondeterministic_seeded in func.tags:
            self._has_drawn = True
            return _STAYS.format("a graph would keep one draw")
        return None

    def note_result(self, name: str, args: Sequence[Any], result: object) -> None:
        written = args[:1] if name == "__setitem__" else ()
        for tensor in filter(_has_storage, tensors_in(result, written)):
            if self._call_is_on_host:
                self.note_on_host(tensor)
            else:
                self._on_host.discard(tensor.untyped_storage())

    def _names_device(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the call names a device, or takes one from a tensor that is not the host's."""
        if kwargs.get("device") == "cpu" and compat.PACKING_FILE in source_location.torch_files():
            return False  # There it means the host, wherever the model is.
        named = [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]
        named += args[:1] if name == "new_tensor" else ()
        # With a default device, no tensor is made without one.
        named.append(compat.default_device() if name != "to" else None)
        return any(
            isinstance(x, str | torch.device) or (isinstance(x, Tensor) and not self.is_on_host(x))
            for x in named
        )

    def _fault_of_indexing(self, index: Any, *value: Any, into: Tensor) -> str | None:
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            if isinstance(part, Tensor):
                if part.dim() and self.is_on_host(part):
                    return _STAYS.format("indexing would copy it")
            elif _is_list_of_numbers(part):
                return _LIST_INDEX
        if not value:
            return None
        tensors = tensors_in(parts)
        from_host = not isinstance(value[0], Tensor) or self.is_on_host(value[0])
        if from_host and isinstance(value[0], Tensor) and value[0].dim():
            return UPLOAD
        if any(map(_is_mask, tensors)):
            return None if from_host else _MASK_ASSIGNED
        one_element = sum(isinstance(part, int) for part in parts) == into.dim()
        copies_number = compat.BEFORE_2_16 and from_host and (tensors or one_element)
        return _NUMBER_ASSIGNED if copies_number else None


def wait_in_op(func: Any, args: Sequence[Any], on_device: Sequence[Tensor]) -> str | None:
    """What to say of an op that is known to wait for a GPU. `on_device` are its tensors there."""
    name = func.overloadpacket.__name__.rstrip("_")
    if not on_device:
        return None
    if name in _ALWAYS_WAIT:
        return _WAITS.format(name.strip("_"), _ALWAYS_WAIT[name])
    if name == compat.PACK and any(args[1] is x for x in on_device):
        return PACKING
    if name in _READ_THEIR_SCALAR:
        scalars = args[:2] if name.endswith("space") else args[-1:]
        reads = any(x is y for x in scalars for y in on_device)
        remedy = "Pass a number, or use torch.where"
        return _WAITS.format(f"{name} with a tensor's value", remedy) if reads else None
    if name == "histc" and len(set([*args[2:], 0, 0][:2])) == 1:
        return _WAITS.format("histc without a range", "Pass min and max")
    if name == "normal" and tensors_in(args[1:2]) and compat.BEFORE_2_16:
        return _WAITS.format("before PyTorch 2.16, normal", "Use mean + std * randn_like(mean)")
    if name in _WAIT_BEFORE_2_16 and compat.BEFORE_2_16:
        return _WAITS.format(f"before PyTorch 2.16, {name}", _OUTSIDE)
    return None
