"""Traces a PyTorch step's use of Python state, and leaves out what the wrapper sees to itself."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..._host_state import tracer, values
from ..._host_state.footprint import Footprint
from ..._host_state.tracer import Role
from .. import _torch_compat as compat
from .._key.change_watcher import derived_weights
from .._key.tracked_state import TrackedState
from .._undo import is_replaced
from . import native_state

T = TypeVar("T")

_MODULE_ENTRY, _ISLAND_ENTRY = "stepgraph.torch._graphed_module", "stepgraph.torch._eager"

values.declare(
    plain=(torch.dtype, torch.device, torch.memory_format),
    tensor=Tensor,
    # A storage is watched for being freed, so no guard may come to hold one. In PyTorch 2.11, a
    # weak reference to a CUDA stream or event goes on pointing at it after it is freed.
    never_held=(torch.UntypedStorage, torch.Stream, torch.Event),
)


def _role_of(module: str, function: str) -> Role | None:
    if module == torch.cuda.CUDAGraph.__module__:  # Its state is the capture's, and not the step's.
        return Role.OURS
    if module.startswith(compat.HIGHER_ORDER_MODULE):  # The user's functions are still followed.
        return Role.OURS
    if module == _MODULE_ENTRY and function in ("__call__", "__wrapped__"):
        return Role.STEP  # These lead on to a graphed module's own forward pass.
    if module == _ISLAND_ENTRY:
        return Role.SILENT
    if module.startswith("stepgraph."):
        return Role.RELAY if function == "__torch_function__" else None
    if module.partition(".")[0] != "torch":
        return None
    return Role.RELAY if module.startswith(compat.PLUMBING_MODULES) else Role.SUPPORT


class HostTrace:
    """That of one call. `footprint` is there from the start of `call`."""

    def __init__(self, tracked: TrackedState) -> None:
        self.footprint: Footprint | None = None
        self._tracked = tracked
        self._function = tracked.function
        # The key has the modules' modes. Hooks make derived weights anew before each use.
        self._managed_items = {
            (id(vars(module)), name)
            for module in tracked.modules
            for name in ("training", *derived_weights(module))
        }
        counter, name = native_state.HOOK_COUNTER  # It only tells handles apart.
        self._managed_items.add((id(counter), name))
        # The ChangeWatcher and the Hyperparameters look after these.
        self._managed_holders = {id(holder) for holder in self._optimizer_containers()}

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self.follow(
            self._function, args, kwargs, functools.partial(setattr, self, "footprint")
        )

    def follow(
        self,
        function: Callable[..., T],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        on_begin: Callable[[Footprint], object],
    ) -> T:
        """Trace any function, with what the step has been found to reach so far."""
        known = self.footprint.outside.values() if self.footprint else ()
        roots = [*self._roots(), *((name, value) for value, name in known)]
        framework = tracer.Framework(_role_of, self._is_managed)
        step = self.footprint

        def begin(footprint: Footprint) -> None:
            if step:  # The functions that the step has defined hold its own variables.
                footprint.closures = step.closures
            on_begin(footprint)

        return tracer.trace(function, args, kwargs, roots, framework, begin)[0]

    def aside(
        self, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> tuple[T, Footprint]:
        """Trace other code than the step, during its call or after it."""
        footprints: list[Footprint] = []
        return self.follow(function, args, kwargs, footprints.append), footprints[0]

    def take(self, was_used: Callable[[Tensor], bool]) -> Footprint:
        """Hand the footprint over, with the places in PyTorch's C++ that ops depend on."""
        footprint, self.footprint, tracked = self.footprint, None, self._tracked
        assert footprint is not None
        watched = {id(x) for model in tracked.models for x in model.buffers()}
        watched.update(map(id, tracked.parameters))
        for holder in self._optimizer_containers():
            watched.update(map(id, holder.values() if isinstance(holder, dict) else ()))
        for value, name in list(footprint.outside.values()):
            if type(value) in (Tensor, torch.nn.Parameter) and id(value) not in watched:
                assert isinstance(value, Tensor)
                if value.layout is torch.strided and not value.is_nested and was_used(value):
                    footprint.read(native_state.Layout, value, None, name)
        footprint.read(native_state.Hooks, tracked.parameters, None, "a parameter")
        for name, setting in compat.SETTINGS.items():
            footprint.read(native_state.Setting, setting, None, name)
        # One that outlives the call may have come from outside by way of C, as a hook's owner does.
        for ref in footprint.strangers.values():
            if (stranger := ref()) is not None:
                tracked.strangers[id(stranger)] = stranger
        return footprint

    def _optimizer_containers(self) -> Iterator[Any]:
        for optimizer in self._tracked.optimizers:
            yield from (optimizer.param_groups, optimizer.state)
            yield from (*optimizer.param_groups, *optimizer.state.values())

    def _is_managed(self, holder: object, key: object) -> bool:
        if id(holder) in self._managed_holders:
            return True
        return type(key) is str and (
            (id(holder), key) in self._managed_items or is_replaced(holder, key)
        )

    def _roots(self) -> Iterator[tuple[str, object]]:
        for name, model in self._tracked.named_models():
            yield from model.named_modules(prefix=name)
        for optimizer in self._tracked.optimizers:
            yield "optimizer", optimizer
        for stranger in list(self._tracked.strangers.values()):
            yield f"<{type(stranger).__name__}>", stranger
