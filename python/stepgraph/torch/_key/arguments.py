"""The parts of a key that come with each call: the arguments, and the modes that are in force."""

import enum
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import torch

from ... import _core, _keys, _tree

_PLAIN = (type(None), numbers.Number, str, bytes, enum.Enum, slice, range, type(...))
_PLAIN_IN_TORCH = (torch.dtype, torch.device, torch.memory_format)


def is_plain(value: object) -> bool:
    """Whether it cannot change, and its `repr` says all about it."""
    numpy_bool = type(value).__module__ == "numpy" and type(value).__name__.startswith("bool")
    return isinstance(value, _PLAIN + _PLAIN_IN_TORCH) or numpy_bool


def _is_dense(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_nested


def _of_leaf(leaf: Any) -> object:
    if _is_dense(leaf):
        return leaf.shape, leaf.dtype, leaf.stride(), leaf.requires_grad
    return repr(leaf) if is_plain(leaf) else type(leaf)


def _describe(name: str, leaf: Any) -> list[_keys.Field]:
    if not _is_dense(leaf):
        return [(name, repr(leaf) if is_plain(leaf) else type(leaf).__name__)]
    fields: list[_keys.Field] = [(name, (str(leaf.dtype).removeprefix("torch."), list(leaf.shape)))]
    if not leaf.is_contiguous():
        fields.append((f"{name}.stride", str(leaf.stride())))
    if leaf.requires_grad:
        fields.append((f"{name}.requires_grad", "True"))
    return fields


class Call:
    """One call's arguments. Its `key` has their nesting, plain values and tensors' metadata."""

    __slots__ = ("_leaves", "_node", "args", "key", "kwargs", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs
        self._node: _tree.Node | None = None
        parts: list[object] = []
        for x in args:
            if type(x) is not torch.Tensor or x.layout is not torch.strided or x.is_nested:
                break
            parts.append((x.shape, x.dtype, x.stride(), x.requires_grad))
        if not kwargs and len(parts) == len(args):  # The usual case, and the quick one.
            self._leaves = self.tensors = list(args)
        else:
            self._leaves = []
            self._node = _tree.flatten((args, kwargs), self._leaves)
            self.tensors = [leaf for leaf in self._leaves if _is_dense(leaf)]
            parts = [self._node, *map(_of_leaf, self._leaves)]
        self.key = tuple(parts)

    def kind(self) -> tuple[object, ...]:
        """Like `key` without the tensors' sizes. Memory is estimated for each kind of call."""
        return tuple((x.dim(), x.dtype) if _is_dense(x) else _of_leaf(x) for x in self._leaves)

    def with_tensors(self, tensors: list[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with other tensors in the places of its own."""
        if self._node is None:
            return tuple(tensors), {}
        others = iter(tensors)
        leaves = (next(others) if _is_dense(leaf) else leaf for leaf in self._leaves)
        args, kwargs = _tree.rebuild(self._node, leaves)
        return args, kwargs

    def fields(self, function: Callable[..., Any]) -> list[_keys.Field]:
        arguments = _keys.named_arguments(function, self.args, self.kwargs)
        fields = [field for pair in arguments for field in _keys.fields_of(*pair, _describe)]
        # The fields do not tell a list from a tuple, nor show an empty one.
        nested = self._node and any(any(part.children) for part in self._node.children if part)
        return [*fields, ("nesting", _keys.checksum(self._node))] if nested else fields

    def refusal(self, function: Callable[..., Any]) -> str:
        """Why a graph cannot take these arguments; empty if it can."""
        for name, value in _keys.named_arguments(function, self.args, self.kwargs):
            leaves: list[Any] = []
            paths = _tree.paths(_tree.flatten(value, leaves), name)
            for path, leaf in zip(paths, leaves, strict=True):
                if _is_dense(leaf) or is_plain(leaf):
                    continue
                kind = "sparse or nested tensor" if torch.is_tensor(leaf) else type(leaf).__name__
                return (
                    f"the argument {path} is a {kind}, in which a graph would not notice a change. "
                    "Pass dense tensors and plain values, in tuples, lists, dicts or dataclasses. "
                    "The step can reach anything else, such as its model, from outside"
                )
        return ""


class AmbientKey:
    """The part of a key that is not in the arguments: autograd's mode, autocast, and `key=`."""

    def __init__(self, key: Callable[..., object] | None) -> None:
        if key is not None and not callable(key):
            raise _core.Error("key must be a function, as in key=lambda: phase")
        self.key = key
        parameters = inspect.signature(key).parameters.values() if key else ()
        self._key_takes_arguments = any(each.default is each.empty for each in parameters)

    def now(self, call: Call, device_type: str) -> tuple[Any, ...]:
        return (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type),
            self.key and self._user_key(self.key, call),
        )

    @staticmethod
    def fields(now: tuple[Any, ...]) -> list[_keys.Field]:
        grad, inference, autocast, user_key = now
        fields = {
            "autograd": "inference" if inference else not grad and "off",
            "autocast": autocast and str(autocast).removeprefix("torch."),
            "key": user_key,
        }
        return [(name, text) for name, text in fields.items() if text]

    def _user_key(self, key: Callable[..., object], call: Call) -> str:
        value = key(*call.args, **call.kwargs) if self._key_takes_arguments else key()
        leaves: list[Any] = []
        _tree.flatten(value, leaves)
        for leaf in leaves:
            if not is_plain(leaf):
                raise _core.Error(
                    f"key= returned a {type(leaf).__name__}, and must return numbers, text or "
                    "tuples of them"
                )
        return repr(value)
