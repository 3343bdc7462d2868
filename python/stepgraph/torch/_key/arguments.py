"""The parts of a key that come with each call: the arguments, and the modes that are in force."""

import copy
import enum
import inspect
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, strided

from ... import _core, _keys, _tree
from .._runtime import detached
from .._torch_compat import PYTREE_NODES
from . import arrays
from .sharing import Sharing, Slot

_tree.registries.append(PYTREE_NODES)

_PLAIN = (type(None), numbers.Number, str, bytes, enum.Enum, slice, range, type(...))
_PLAIN_IN_TORCH = (torch.dtype, torch.device, torch.memory_format)
_USUAL_TENSORS = (Tensor, torch.nn.Parameter, detached.DetachedResult)


def is_plain(value: object) -> bool:
    """Whether it cannot change, and its `repr` says all about it."""
    numpy_bool = type(value).__module__ == "numpy" and type(value).__name__.startswith("bool")
    return isinstance(value, _PLAIN + _PLAIN_IN_TORCH) or numpy_bool


def _is_dense(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout is strided and not value.is_nested


def _tensor_of(leaf: Any) -> Tensor | None:
    """The tensor that a graph copies for a leaf, if it copies one."""
    return detached.plain(leaf) if _is_dense(leaf) else arrays.tensor_of(leaf)


def _of_leaf(leaf: Any, x: Tensor | None) -> object:
    if x is None:
        return repr(leaf) if is_plain(leaf) else type(leaf)
    return x.shape, x.dtype, x.stride(), x.requires_grad, _unusual_class(leaf), _attribute_text(x)


def plain_attributes(x: Tensor) -> dict[str, object]:
    """The public attributes with plain values that a tensor was given. Its copy gets them too."""
    public = ((name, value) for name, value in vars(x).items() if not name.startswith("_"))
    return {n: v for n, v in public if all(map(is_plain, v if type(v) is tuple else (v,)))}


def _attribute_text(x: Tensor) -> str:
    return repr(attributes) if vars(x) and (attributes := plain_attributes(x)) else ""


def _unusual_class(leaf: object) -> type | None:
    return None if type(leaf) in _USUAL_TENSORS else type(leaf)


def _describe(name: str, leaf: Any) -> list[_keys.Field]:
    if (x := _tensor_of(leaf)) is None:
        return [(name, repr(leaf) if is_plain(leaf) else type(leaf).__name__)]
    fields: list[_keys.Field] = [(name, (str(x.dtype).removeprefix("torch."), list(x.shape)))]
    if not x.is_contiguous():
        fields.append((f"{name}.stride", str(x.stride())))
    if x.requires_grad:
        fields.append((f"{name}.requires_grad", "True"))
    if kind := _unusual_class(leaf):
        fields.append((f"{name}.type", kind.__name__))
    if text := _attribute_text(x):
        fields.append((f"{name}.attributes", text))
    return fields


def _refusal_of(name: str, value: object) -> str:
    leaves: list[Any] = []
    node = _tree.flatten(value, leaves)
    for path, leaf in zip(_tree.paths(node, name), leaves, strict=True):
        if _tensor_of(leaf) is None and not is_plain(leaf):
            kind = "sparse or nested tensor" if torch.is_tensor(leaf) else type(leaf).__name__
            return (
                f"the argument {path} is a {kind}, in which a graph would not notice a change. "
                "Pass dense tensors, arrays of numbers and plain values, in tuples, lists, dicts, "
                "dataclasses or classes registered with PyTorch's pytree. The step can reach "
                "anything else, such as its model, from outside"
            )
    try:
        _tree.rebuild(node, iter(leaves))
    except TypeError as error:
        return (
            f"the argument {name} cannot be made again from its contents ({error}). Pass a dict or "
            "a dataclass, or register its class with PyTorch's pytree"
        )
    return ""


class Call:
    """One call's arguments. Its `key` has their nesting, plain values and tensors' metadata.

    `arguments` has a tensor for each tensor or array among them, and `tensors` is what a graph
    copies. They are the same, unless `slots` says where each of the first is in the second.
    """

    __slots__ = (
        "_leaves",
        "_node",
        "args",
        "arguments",
        "key",
        "kwargs",
        "leaf_tensors",
        "slots",
        "tensors",
    )

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args = args
        self.kwargs = kwargs
        self.slots: list[Slot] | None = None
        self._node: _tree.Node | None = None
        self.leaf_tensors: list[Any]  # For each leaf: its tensor, or None.
        parts: list[object] = []
        for x in args:
            if type(x) is not Tensor or x.layout is not strided or x.is_nested or x.__dict__:
                break
            parts.append((x.shape, x.dtype, x.stride(), x.requires_grad))
        if not kwargs and len(parts) == len(args):  # The usual case, and the quick one.
            self._leaves = self.leaf_tensors = self.arguments = self.tensors = list(args)
        else:
            self._leaves = []
            self._node = _tree.flatten((args, kwargs), self._leaves)
            self.leaf_tensors = list(map(_tensor_of, self._leaves))
            self.arguments = self.tensors = [x for x in self.leaf_tensors if x is not None]
            parts = [self._node, *map(_of_leaf, self._leaves, self.leaf_tensors)]
        self.key = tuple(parts)

    def arranged(self, sharing: Sharing) -> "Call | None":
        """The same call under another key, if plain copies of its arguments would not do."""
        if sharing.is_irrelevant(self.arguments) or not (found := sharing.arrange(self.arguments)):
            return None
        call = copy.copy(self)
        call.tensors, call.slots = found
        call.key = (*self.key, *found[1])
        return call

    def snapshot(self, written: Iterable[int]) -> "Call":
        """For making the call again later. It has no container of the caller's, and has copies of
        the tensors that the call is about to write."""
        call = copy.copy(self)
        call.args, call.kwargs, call.tensors = (), {}, list(self.tensors)
        for index in written:
            call.tensors[index] = call.tensors[index].detach().clone()
        return call

    def kind(self) -> tuple[object, ...]:
        """Like `key` without the tensors' sizes. Memory is estimated for each kind of call."""
        pairs = zip(self._leaves, self.leaf_tensors, strict=True)
        return tuple(_of_leaf(leaf, x) if x is None else (x.dim(), x.dtype) for leaf, x in pairs)

    def has_containers(self) -> bool:
        parts = self._node.children if self._node else ()
        return any(any(part.children) for part in parts if part)

    def has_subclasses(self) -> bool:
        return any(_is_dense(leaf) and _unusual_class(leaf) for leaf in self._leaves)

    def has_arrays(self) -> bool:
        return sum(map(_is_dense, self._leaves)) < len(self.arguments)

    def with_tensors(
        self, tensors: list[Tensor], on_problem: Callable[[str], None] | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with other tensors in the places of its own.

        Arrays get stand-ins that report to `on_problem`. Without that, they stay as they are.
        """
        if self._node is None:
            return tuple(tensors), {}
        others, leaves = iter(tensors), []
        for leaf, ours in zip(self._leaves, self.leaf_tensors, strict=True):
            x = leaf if ours is None else next(others)
            if ours is not None and not _is_dense(leaf):
                x = arrays.ArrayArgument(leaf, x, on_problem) if on_problem else leaf
            leaves.append(x)
        args, kwargs = _tree.rebuild(self._node, iter(leaves))
        return args, kwargs

    def fields(self, function: Callable[..., Any]) -> list[_keys.Field]:
        arguments = _keys.named_arguments(function, self.args, self.kwargs)
        fields = [field for pair in arguments for field in _keys.fields_of(*pair, _describe)]
        if self.has_containers():  # The fields do not tell a list from a tuple, nor show one empty.
            fields.append(("nesting", _keys.checksum(self._node)))
        if self.slots:
            fields.append(("shared memory", _keys.checksum(self.slots)))
        return fields

    def refusal(self, function: Callable[..., Any]) -> str:
        """Why a graph cannot take these arguments; empty if it can."""
        arguments = _keys.named_arguments(function, self.args, self.kwargs)
        return next(filter(None, (_refusal_of(*pair) for pair in arguments)), "")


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
