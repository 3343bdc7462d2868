"""Notices changes to the make-up of a step's models and optimizers, and names them.

That decides which parameters and modules there are, so it is watched from the first call, whether
the step reads it or not. All else is left to `_host_state`. A `_core.Watch` does the comparing.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ... import _core
from .. import _torch_compat as compat


def derived_weights(module: nn.Module) -> list[str]:
    """Weights that a hook computes before each call, as for pruning, spectral and weight norm."""
    parameters = getattr(module, compat.PARAMETERS)
    stems = (name.rpartition("_")[0] for name in parameters if name.endswith(compat.DERIVED_FROM))
    return [name for name in stems if name in vars(module)]


class ChangeWatcher:
    def __init__(self, ignored: set[str]) -> None:
        self.watch = _core.Watch()
        self._ignored = ignored
        self._labels: list[str] = []
        self._modules: set[int] = set()

    def changes(self) -> list[str]:
        return list(dict.fromkeys(self._labels[label] for label in self.watch.changes()))

    def add_item(self, label: str, holder: dict[Any, Any], key: object) -> None:
        self._add(self.watch.add_item, label, holder, key)

    def add_model(self, name: str, model: nn.Module) -> None:
        for path, module in model.named_modules(prefix=name):
            if id(module) not in self._modules:
                self._modules.add(id(module))
                self._add_module(path, module)

    def add_optimizer(self, optimizer: Optimizer) -> None:
        """Watch all of it but the hyperparameters, which TrackedState adds unless they are live."""
        for name in ("state", "param_groups"):
            self.add_item(f"optimizer.{name}", vars(optimizer), name)
        self._add(self.watch.add_size, "optimizer.param_groups", optimizer.param_groups)
        for group in optimizer.param_groups:
            self._add(self.watch.add_size, "the names in param_groups", group)
            self.add_item("optimizer.param_groups", group, "params")
            self._add(self.watch.add_size, "optimizer.param_groups", group["params"])
        self._add_dict("optimizer.state", optimizer.state)
        for state in optimizer.state.values():
            for name in state if isinstance(state, dict) else ():
                self.add_item(f'optimizer.state["{name}"]', state, name)

    def _add(self, add: Callable[..., None], label: str, *what: object) -> None:
        if label not in self._ignored:
            add(*what, len(self._labels))
            self._labels.append(label)

    def _add_dict(self, label: str, holder: dict[Any, Any]) -> None:
        self._add(self.watch.add_size, label, holder)
        for key in holder:
            self.add_item(label, holder, key)

    def _add_module(self, path: str, module: nn.Module) -> None:
        attributes = vars(module)
        for kind in (compat.PARAMETERS, compat.BUFFERS, compat.SUBMODULES):
            members = attributes[kind]
            for name, value in members.items() if isinstance(members, dict) else ():
                self.add_item(f"{path}.{name}", members, name)
                if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
                    self._add(
                        self.watch.add_address, f"the storage of {path}.{name}", value.data_ptr
                    )
        if isinstance(layers := attributes[compat.SUBMODULES], dict) and layers:
            self._add(self.watch.add_size, f"the layers of {path}", layers)
