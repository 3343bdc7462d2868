"""Lets a step take NumPy arrays, which it turns into tensors.

An array is copied to the device as a tensor on the host is. The step gets a stand-in for it, from
which PyTorch's conversions make that copy. Any other use of its values is host work, which a replay
would not repeat. The stand-in reports that, and then acts as the array.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..._core import Error
from .._undo import replaced

_HOST_USE = (
    "the step works on a NumPy argument on the host, and a replay runs no Python. Begin with "
    "torch.as_tensor(array, device=...), and work on that; or do this outside the step"
)
_METADATA = ("shape", "dtype", "ndim", "size", "itemsize", "nbytes")
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHER_OPERATORS = "getitem setitem iter contains bool int float index neg pos abs invert"
_OPERATORS = [side + name for name in _ARITHMETIC.split() for side in ("", "r", "i")]
_OPERATORS += f"{_OTHER_OPERATORS} eq ne lt le gt ge array repr format".split()


def tensor_of(leaf: Any) -> Tensor | None:
    """For an array of numbers: a tensor, which shares its memory if a tensor can."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(leaf) not in (numpy.ndarray, numpy.memmap):
        return None
    if not leaf.flags.writeable or any(x < 0 or x % max(1, leaf.itemsize) for x in leaf.strides):
        leaf = leaf.copy()
    try:
        return torch.from_numpy(leaf)
    except (TypeError, ValueError):  # PyTorch has no such dtype, or byte order.
        return None


class ArrayArgument:
    __slots__ = ("array", "on_problem", "tensor")

    def __init__(self, array: Any, tensor: Tensor, on_problem: Callable[[str], None]) -> None:
        self.array = array
        self.tensor = tensor
        self.on_problem = on_problem

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.array)  # For isinstance.

    def __len__(self) -> int:
        return len(self.array)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.array, name)
        if name not in _METADATA:
            self.on_problem(_HOST_USE)
        return found


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.__getattr__(name)(*args, **kwargs)


for _name in _OPERATORS:
    setattr(ArrayArgument, f"__{_name}__", _forward(f"__{_name}__"))


class _Conversions(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        converts = func in (torch.as_tensor, torch.asarray, torch.tensor, Tensor.new_tensor)
        if not converts or not args or type(args[-1]) is not ArrayArgument:
            return func(*args, **kwargs or {})
        if func in (torch.as_tensor, torch.asarray):
            return func(args[-1].tensor, **kwargs or {})
        # The other two warn when they are given a tensor.
        options = {name: getattr(x, name) for x in args[:-1] for name in ("dtype", "device")}
        options |= {name: x for name, x in (kwargs or {}).items() if x is not None}
        options.pop("pin_memory", None)
        return torch.asarray(args[-1].tensor.detach(), copy=True, **options)


@contextlib.contextmanager
def converted() -> Iterator[None]:
    """While the step runs: make PyTorch's conversions take an ArrayArgument."""
    real = torch.from_numpy

    def from_numpy(array: Any) -> Tensor:
        return array.tensor if type(array) is ArrayArgument else real(array)

    try:
        with _Conversions(), replaced(torch, from_numpy=from_numpy):
            yield
    except TypeError as error:
        if ArrayArgument.__name__ not in str(error):
            raise
        raise Error(f"{error}: {_HOST_USE}") from error
