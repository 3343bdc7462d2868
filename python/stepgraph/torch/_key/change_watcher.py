"""Notices changes to the Python objects that a step uses, and names them.

It chooses and labels what to watch. A `_core.Watch` does the comparing on each call, in C++.
"""

import contextlib
import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ... import _core
from .. import _torch_compat as compat
from .arguments import is_plain

_DEEPEST = 4  # Attributes or items to follow from a variable.
_MOST_ITEMS = 16  # Of a longer list or dict, only the length and the named items are watched.


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _plain_function(function: Any) -> FunctionType | None:
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(getattr(function, "__func__", function))
    return function if isinstance(function, FunctionType) else None


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for part in _codes(code) for each in dis.get_instructions(part)]


def where_read(function: Callable[..., Any], label: str) -> str | None:
    """The line where the function uses a variable that it also updates, as in `if n % 8 == 0`."""
    plain = _plain_function(function)
    if plain is None:
        return None
    word, code = label.rpartition(".")[2], plain.__code__
    line, loads, stores = code.co_firstlineno, [], 0
    for part in _codes(code):
        lines = dict(dis.findlinestarts(part))
        for each in dis.get_instructions(part):
            line = lines.get(each.offset) or line
            if each.argval == word and each.opname != "LOAD_CLOSURE":
                loads += [line] * each.opname.startswith("LOAD")
                stores += each.opname.startswith("STORE")
    return f"{code.co_filename}:{loads[-1]}" if len(loads) > max(stores, 1) else None


def derived_weights(module: nn.Module) -> list[str]:
    """Weights that a hook computes before each call, as for pruning, spectral and weight norm."""
    parameters = getattr(module, compat.PARAMETERS)
    stems = (name.rpartition("_")[0] for name in parameters if name.endswith(compat.DERIVED_FROM))
    return [name for name in stems if name in vars(module)]


class ChangeWatcher:
    def __init__(self, ignored: set[str]) -> None:
        self.watch = _core.Watch()
        self.variables: list[object] = []  # The objects that were reached from the step's code.
        self._ignored = ignored
        self._labels: list[str] = []
        self._modules: set[int] = set()

    def changes(self) -> list[str]:
        return list(dict.fromkeys(self._labels[label] for label in self.watch.changes()))

    def add_item(self, label: str, holder: dict[Any, Any], key: object) -> None:
        self._add(self.watch.add_item, label, holder, key)

    def add_model(self, name: str, model: nn.Module, *, with_modes: bool = False) -> None:
        for path, module in model.named_modules(prefix=name):
            if id(module) not in self._modules:
                self._modules.add(id(module))
                self._add_module(path, module, with_modes)

    def add_optimizer(self, optimizer: Optimizer) -> None:
        """Watch all of it but the hyperparameters, which TrackedState adds unless they are live."""
        for name in ("state", "param_groups"):
            self.add_item(f"optimizer.{name}", vars(optimizer), name)
        self._add(self.watch.add_size, "optimizer.param_groups", optimizer.param_groups)
        for group in optimizer.param_groups:
            self.add_item("optimizer.param_groups", group, "params")
            self._add(self.watch.add_size, "optimizer.param_groups", group["params"])
        self._add_dict("optimizer.state", optimizer.state)
        for state in optimizer.state.values():
            for name in state if isinstance(state, dict) else ():
                self.add_item(f'optimizer.state["{name}"]', state, name)
        for hooks in compat.STEP_HOOKS:
            self._add_dict("a hook of the optimizer", getattr(optimizer, hooks, {}))

    def add_function(self, function: Any) -> None:
        """Watch the variables in its bytecode, and their attributes and items that it names."""
        plain = _plain_function(function)
        if plain is None:
            return
        while isinstance(function, functools.partial):
            function = function.func
        found = {"self": function.__self__} if inspect.ismethod(function) else {}
        for name, cell in zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True):
            self._add(self.watch.add_cell, name, cell)
            with contextlib.suppress(ValueError):  # It may be assigned further down.
                found[name] = cell.cell_contents
        instructions = _instructions(plain.__code__)
        for name in {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}:
            if name in plain.__globals__:
                self.add_item(name, plain.__globals__, name)
                found[name] = plain.__globals__[name]
        words = {each.argval for each in instructions if isinstance(each.argval, str)}
        seen: set[int] = set()
        for _ in range(_DEEPEST):
            fresh = {name: value for name, value in found.items() if id(value) not in seen}
            seen.update(map(id, fresh.values()))
            self.variables += fresh.values()
            found = dict(part for pair in fresh.items() for part in self._add_parts(*pair, words))

    def _add(self, add: Callable[..., None], label: str, *what: object) -> None:
        if label not in self._ignored:
            add(*what, len(self._labels))
            self._labels.append(label)

    def _add_dict(self, label: str, holder: dict[Any, Any]) -> None:
        self._add(self.watch.add_size, label, holder)
        for key in holder:
            self.add_item(label, holder, key)

    def _add_module(self, path: str, module: nn.Module, with_mode: bool) -> None:
        attributes = vars(module)
        for kind in (compat.PARAMETERS, compat.BUFFERS, compat.SUBMODULES):
            members = attributes[kind]
            for name, value in members.items() if isinstance(members, dict) else ():
                self.add_item(f"{path}.{name}", members, name)
                if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
                    self._add(self.watch.add_call, f"the storage of {path}.{name}", value.data_ptr)
        if isinstance(layers := attributes[compat.SUBMODULES], dict) and layers:
            self._add(self.watch.add_size, f"the layers of {path}", layers)
        for hooks in compat.FORWARD_HOOKS:
            self._add_dict(f"a hook of {path}", attributes[hooks])
        skipped = derived_weights(module) + ["training"] * (not with_mode)
        for name in attributes:
            if not name.startswith("_") and name not in skipped:
                self.add_item(f"{path}.{name}", attributes, name)

    def _add_parts(self, name: str, value: Any, words: set[str]) -> Iterator[tuple[str, Any]]:
        """Watch a value's attributes and items that are among `words`, and yield them in turn."""
        if is_plain(value) or isinstance(value, torch.Tensor | Optimizer | FunctionType):
            return
        if isinstance(value, list):
            self._add(self.watch.add_call, name, lambda: (len(value), *value[:_MOST_ITEMS]))
            return
        if isinstance(value, dict):
            self._add(self.watch.add_size, name, value)
            for key in (key for key in value if key in words or len(value) <= _MOST_ITEMS):
                self.add_item(f"{name}.{key}", value, key)
                yield f"{name}.{key}", value[key]
            return
        if isinstance(value, nn.Module):
            self.add_model(name, value, with_modes=True)
        attributes = getattr(value, "__dict__", None)
        for word in sorted(words - {"training"}):
            label = f"{name}.{word}"
            if isinstance(attributes, dict) and word in attributes:
                self.add_item(label, attributes, word)
                yield label, attributes[word]
            elif not isinstance(value, ModuleType):
                # A class's own attribute, which an instance may come to override.
                default = inspect.getattr_static(value, word, len)
                if is_plain(default) or isinstance(default, tuple | torch.Tensor):
                    self._add(self.watch.add_call, label, functools.partial(getattr, value, word))
