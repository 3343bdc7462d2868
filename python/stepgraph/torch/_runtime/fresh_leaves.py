"""Keeps the streams of earlier eager steps out of a capture.

Autograd has one node for each parameter, which adds up its gradient on the stream where the node
was made. The node lives for as long as anything holds it: an old loss, a pruned layer's weight, or
DDP. A backward pass under capture would then cross to that stream, and fail. So for the capture,
such a parameter is swapped for a new leaf over the same memory, which gets a node of its own.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from .._torch_compat import TENSOR_HOOKS, swap_tensor_impl

_KEPT_ATTRIBUTES = ("requires_grad", "grad_dtype", "grad")


def _node_of(parameter: Tensor) -> Any:
    return get_gradient_edge(parameter).node


def _held_node(parameter: Tensor) -> Any:
    """Its node, if anything else holds it. Only then does a mark outlive our own reference."""
    _node_of(parameter).metadata[__name__] = True
    node = _node_of(parameter)
    return node if node.metadata.pop(__name__, False) else None


def _hooks_beside(handle: Any) -> list[Any]:
    """Remove a dummy hook and return the node's others of its kind, which no API lists."""
    hooks = handle.hooks_dict_ref()
    handle.remove()
    return list(hooks.values())


def _swap(parameter: Tensor, other: Tensor) -> None:
    """Swap the C++ tensors behind two Python objects. `parameter` keeps its gradient and flags."""
    kept = {name: getattr(parameter, name) for name in _KEPT_ATTRIBUTES if hasattr(parameter, name)}
    swap_tensor_impl(parameter, other)
    for name, value in kept.items():
        setattr(parameter, name, value)
    other.grad = None
    torch.clear_autocast_cache()


@contextlib.contextmanager
def fresh_leaves(parameters: Sequence[Tensor]) -> Iterator[None]:
    """Enter it on the capture's stream. Hooks that were set from Python go to the new leaves."""
    nodes = []  # The new ones, which must live to keep their hooks.
    with contextlib.ExitStack() as swapped:
        with torch.inference_mode(False), torch.enable_grad():
            for parameter in parameters:
                trained = parameter.requires_grad and not parameter.is_inference()
                if not trained or (old := _held_node(parameter)) is None:
                    continue
                twin = parameter.detach()
                _swap(parameter, twin)
                swapped.callback(_swap, parameter, twin)
                for name in TENSOR_HOOKS:
                    if (hooks := getattr(parameter, name)) is not None:
                        setattr(parameter, name, hooks)
                nodes.append(_node_of(parameter))
                for kind in ("register_prehook", "register_hook"):
                    for hook in _hooks_beside(getattr(old, kind)(lambda *_: None)):
                        getattr(nodes[-1], kind)(hook)
        yield


def new_leaf(like: Tensor) -> Tensor:
    return like.detach().requires_grad_()


@contextlib.contextmanager
def stood_in(parameters: Sequence[Tensor], make: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Put a tensor that `make` gives behind each parameter. It has none of its hooks or nodes.

    A swap in the module's own table would miss a parameter that a list holds too.
    """

    def swap_back(parameter: Tensor, other: Tensor) -> None:
        torch.clear_autocast_cache()  # Its weak references would forbid the swap.
        swap_tensor_impl(parameter, other)
        if other.is_leaf and parameter.is_leaf:
            parameter.grad = other.grad
        if other.data_ptr() != parameter.data_ptr():
            parameter.data = other.data

    torch.clear_autocast_cache()
    with contextlib.ExitStack() as swapped:
        with torch.inference_mode(False), torch.enable_grad():
            for parameter in parameters:
                other = make(parameter)
                other.grad = parameter.grad if parameter.is_leaf else None
                swap_tensor_impl(parameter, other)
                swapped.callback(swap_back, parameter, other)
        yield
