"""What a step declares besides its arguments: its models and optimizers.

What a loop changes routinely is part of the key, so each case gets its own graph. `watch.flags()`
returns it as bytes: one for each parameter, made of the three bits below, and then one for each
module, which is 1 while it is training. A step may change flags too, as `zero_grad()` does. Since
a replay runs no Python, the capture's changes are kept as Effects, and applied after each replay.

A replaced layer or optimizer state shows in `watch.changes()`, and drops all graphs.
"""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer

from ... import _core, _keys
from ..._host_state.places import Cell
from .._audit import unsupported
from .._optim.hyperparameters import Hyperparameters
from .._optim.wrappers import unwrapped
from .._runtime import gradient_buffers
from .arguments import AmbientKey, Call
from .change_watcher import ChangeWatcher

T = TypeVar("T")
Models = nn.Module | Iterable[nn.Module] | None
Optimizers = Optimizer | Iterable[Optimizer] | None
Effects = list[tuple[int, int, int]]  # A flag's index, its old value and its new value.

# GRADIENT_ELSEWHERE says that `.grad` is not the parameter's buffer (see gradient_buffers.py).
REQUIRES_GRAD, HAS_GRADIENT, GRADIENT_ELSEWHERE = 1, 2, 4


def _listed(given: T | Iterable[T] | None, kind: type[T], name: str) -> list[T]:
    items: list[Any] = [] if given is None else [given]
    if isinstance(given, Iterable) and not isinstance(given, kind):
        items = list(given)
    for item in items:
        if not isinstance(item, kind):
            raise _core.Error(
                f"{name}= takes a {kind.__name__} or a list of them, not a {type(item).__name__}"
            )
    return items


def _unique(items: Iterable[T]) -> list[T]:
    return list({id(item): item for item in items}.values())


def _count(flags: Iterable[object]) -> str:
    bits = [bool(flag) for flag in flags]
    if all(bits) or not any(bits):
        return "all" if any(bits) else "none"
    return f"{sum(bits)} of {len(bits)} {_keys.checksum(bits)}"


def _differences(before: bytes, after: bytes) -> Effects:
    pairs = enumerate(zip(before, after, strict=True)) if before != after else ()
    return [(index, old, new) for index, (old, new) in pairs if old != new]


def plain_function(function: Any) -> FunctionType | None:
    """The Python function behind a method, a partial or a decorator."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(getattr(function, "__func__", function))
    return function if isinstance(function, FunctionType) else None


def _variables(step: object) -> list[object]:
    """The values of the enclosing and global variables that the step itself names."""
    function = plain_function(step)
    if function is None:
        return []
    cells = [Cell(cell).get() for cell in function.__closure__ or ()]
    return cells + [function.__globals__.get(name) for name in function.__code__.co_names]


class TrackedState:
    def __init__(
        self,
        function: Callable[..., Any],
        model: Models,
        optimizer: Optimizers,
        *,
        whole_step: bool = True,
    ) -> None:
        """Unless it is a `whole_step`, the function is a forward pass, and leaves `.grad` alone."""
        if not callable(function):
            raise _core.Error(f"the step must be a function, not a {type(function).__name__}")
        self.function = function
        self.whole_step = whole_step
        self.models = _listed(model, nn.Module, "model")
        if isinstance(function, nn.Module):
            self.models.append(function)
        self.optimizers = unwrapped(_listed(optimizer, Optimizer, "optimizer"))
        self.hyperparameters = Hyperparameters(self.optimizers)
        self.ignored: set[str] = set()  # Labels of what the step itself changes. Not watched.
        # Objects that the step has used and that outlived it, though no known place holds them.
        self.strangers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.buffer_move = gradient_buffers.MoveFlag()
        self.refresh()

    def refresh(self) -> None:
        """List the modules and parameters anew, and watch for changes from their present state."""
        self.modules = _unique(module for model in self.models for module in model.modules())
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        self.parameters: list[torch.Tensor] = _unique(
            [parameter for model in self.models for parameter in model.parameters()]
            + [parameter for group in groups for parameter in group["params"]]
        )
        self._holders = [gradient_buffers.holder_of(parameter) for parameter in self.parameters]
        watcher = self._watcher = ChangeWatcher(self.ignored)
        self.watch = watcher.watch
        for parameter, holder in zip(self.parameters, self._holders, strict=True):
            self.watch.add_parameter(parameter, holder)
            holder.move_flags.add(self.buffer_move)
        for module in self.modules:
            self.watch.add_module(vars(module))
        for name, model in self.named_models():
            watcher.add_model(name, model)
        for optimizer in self.optimizers:
            unsupported.require_capturable(optimizer)
            watcher.add_optimizer(optimizer)
        for place, group in self.hyperparameters.places():
            if place not in self.hyperparameters.live:
                watcher.add_item(f'param_groups["{place[2]}"]', group, place[2])
        unsupported.require_no_own_graphs(
            [self.function, *self.modules, *_variables(self.function)]
        )

    def named_models(self) -> list[tuple[str, nn.Module]]:
        alone = len(self.models) == 1
        return [("model" if alone else f"model[{i}]", each) for i, each in enumerate(self.models)]

    def flags(self) -> bytes:
        return self.watch.flags() if self.whole_step else self.modes()

    def modes(self) -> bytes:
        """The flags without those of gradients: what is frozen, and what is training."""
        return self.watch.modes()

    @contextlib.contextmanager
    def in_modes(self, modes: bytes) -> Iterator[None]:
        now = self.modes()
        self._set_modes(_differences(now, modes))
        try:
            yield
        finally:
            self._set_modes(_differences(modes, now))

    def changes(self) -> list[str]:
        return self._watcher.changes()

    def effects(self, before: bytes) -> Effects:
        """What the step has done to the flags."""
        return _differences(before, self.flags())

    def apply(self, effects: Effects) -> None:
        self._set_modes(effects)
        parameters = self.parameters
        for index, _, new in effects if self.whole_step else ():
            if index < len(parameters):
                parameters[index].grad = self._holders[index][0] if new & HAS_GRADIENT else None

    def _set_modes(self, effects: Effects) -> None:
        parameters = self.parameters
        for index, old, new in effects:
            if index >= len(parameters):
                self.modules[index - len(parameters)].training = bool(new)
            elif (old ^ new) & REQUIRES_GRAD:
                parameters[index].requires_grad_(bool(new & REQUIRES_GRAD))

    def key(
        self, call: Call, flags: bytes, now: tuple[Any, ...], host: Iterable[_keys.Field] = ()
    ) -> _core.Key:
        """The key of a call as the policy and the report know it, in readable fields."""
        parameters, modules = flags[: len(self.parameters)], flags[len(self.parameters) :]
        counts = {
            "frozen": _count(not flag & REQUIRES_GRAD for flag in parameters),
            "gradients": _count(flag & HAS_GRADIENT for flag in parameters),
            "eval": _count(not flag for flag in modules),
        }
        own = [(name, text) for name, text in counts.items() if text != "none"]
        return _core.Key([*call.fields(self.function), *own, *AmbientKey.fields(now), *host])
