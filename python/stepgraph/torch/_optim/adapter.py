"""Makes optimizers capturable while the step runs, and leaves them as the user made them."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._audit import source_location
from .._hooks import untraced
from .._key.tracked_state import TrackedState
from .._runtime import nesting
from .._torch_compat import CAPTURABLE_DEVICES, SCALER_FILE, SKIPS_OVERFLOW, WARNED_UNCAPTURED
from .._undo import replaced
from .hyperparameters import Group, LiveValue
from .overflow import can_fuse, skipped_on_overflow, state_tensors
from .scalar_rewrite import LiveScalars
from .wrappers import is_facade

OnProblem = Callable[[str], None]

_ACCELERATE_OPTIMIZER = "accelerate.optimizer"
_HIDDEN_SKIP = (
    "an update that overflows is skipped on the device, as by a fused optimizer. So Accelerate's "
    "step_was_skipped stays false, and its scheduler counts those updates too. bf16 skips none"
)


def _builtin_module(optimizer: Optimizer) -> Any:
    """The module of torch.optim that its `step` comes from, if any."""
    name = type(optimizer).step.__module__
    return sys.modules[name] if name.startswith("torch.optim.") else None


class _WatchedGroup(dict[str, Any]):
    """Stands in for a parameter group, to notice what a replay would not repeat."""

    def __init__(self, group: Group, values: Group, live: set[str], on_problem: OnProblem) -> None:
        super().__init__(values)
        self._original = group
        self._live = live
        self._on_problem = on_problem

    def __getitem__(self, name: str) -> Any:
        if name in self._live:
            self._on_problem(
                f'the step reads param_groups["{name}"], which changes between steps, and a graph '
                "would keep one value. Read it outside, or pass it in as a tensor"
            )
        return super().__getitem__(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._on_problem(
            f'the step assigns param_groups["{name}"], and a replay runs no Python. Step the '
            "scheduler, or assign it, outside the graphed function"
        )
        super().__setitem__(name, value)
        self._original[name] = value


class _TrueForScalers:
    """Tells a GradScaler that an optimizer unscales and skips by itself, and others the truth.

    Lightning, for one, would otherwise leave the gradients scaled for its hooks and its clipping.
    """

    def __init__(self, truth: bool) -> None:
        self._truth = truth

    @untraced
    def __bool__(self) -> bool:
        is_adapted = not nesting.here.is_in_island
        return self._truth or (is_adapted and SCALER_FILE in source_location.torch_files())


class Adapter:
    """Patches the optimizers for one call of the step, and counts their updates."""

    def __init__(
        self, tracked: TrackedState, on_problem: OnProblem, on_undeclared: OnProblem
    ) -> None:
        """`on_undeclared` is told of an optimizer that was not declared, before it steps."""
        self._on_undeclared = on_undeclared
        self.updates = 0
        self.warnings: list[str] = []
        self.stepped: set[Optimizer] = set()
        self.made_state = False  # An optimizer allocated state, which a graph must not repeat.
        self._optimizers = optimizers = tracked.optimizers
        self._groups = [optimizer.param_groups for optimizer in optimizers]
        self._scales_itself = [getattr(o, SKIPS_OVERFLOW, False) for o in optimizers]
        self._hyperparameters = tracked.hyperparameters
        self._on_problem = on_problem

    @contextlib.contextmanager
    def installed(self, *, watch_groups: bool) -> Iterator[None]:
        thread = threading.get_ident()
        # A subclass's `step` may call its parent's, and the hooks then run twice.
        updates: list[tuple[Optimizer, contextlib.ExitStack]] = []

        @untraced
        def before(optimizer: Optimizer, *_: object) -> None:
            if threading.get_ident() != thread or nesting.here.is_in_island:
                return
            nested = any(optimizer is other for other, _ in updates)
            updates.append((optimizer, contextlib.ExitStack()))
            if is_facade(optimizer):
                return
            if optimizer not in self._optimizers:
                self._on_undeclared(
                    f"the step uses an optimizer ({type(optimizer).__name__}) that stepgraph was "
                    "not given. Add it to optimizer=, which also takes a list"
                )
            elif not nested:
                updates[-1][1].enter_context(self._updating(self._optimizers.index(optimizer)))

        @untraced
        def after(*_: object) -> None:
            if threading.get_ident() == thread and not nesting.here.is_in_island:
                updates.pop()[1].close()

        with contextlib.ExitStack() as stack:
            stack.enter_context(register_optimizer_step_pre_hook(before))
            stack.enter_context(register_optimizer_step_post_hook(after))
            for which, optimizer in enumerate(self._optimizers):
                # So that a GradScaler leaves the decision to skip an update to the device.
                claim = _TrueForScalers(bool(self._scales_itself[which]))
                stack.enter_context(replaced(optimizer, **{SKIPS_OVERFLOW: claim}))
                stack.enter_context(replaced(optimizer, **{WARNED_UNCAPTURED: True}))
                if watch_groups:
                    stack.enter_context(replaced(optimizer, param_groups=self._watched(which)))
            try:
                yield
            finally:
                while updates:  # An update that raised.
                    updates.pop()[1].close()

    def _live_values(self, which: int, index: int) -> dict[str, LiveValue]:
        live = self._hyperparameters.live
        return {place[2]: live[place] for place in live if place[:2] == (which, index)}

    def _watched(self, which: int) -> list[Group]:
        return [
            _WatchedGroup(group, group, set(self._live_values(which, index)), self._on_problem)
            for index, group in enumerate(self._groups[which])
        ]

    def _capturable(self, which: int, index: int, fuse: bool) -> Group:
        group = self._groups[which][index]
        live_values = self._live_values(which, index)
        values = group | {name: live.for_optimizer() for name, live in live_values.items()}
        if "capturable" in values:
            values["capturable"] = True
        if _builtin_module(self._optimizers[which]) and "foreach" in values:
            if fuse:
                values["fused"] = True
            # Of all hyperparameters, fused kernels can read only `lr` from the device.
            if values.get("fused") and set(live_values) - {"lr"}:
                values["fused"] = False
            # The one-by-one kernels of a capturable Adam make NaNs at a learning rate of 0.
            values["foreach"] = not values.get("fused")
        return _WatchedGroup(group, values, set(), self._on_problem)

    @contextlib.contextmanager
    def _updating(self, which: int) -> Iterator[None]:
        optimizer = self._optimizers[which]
        builtin = _builtin_module(optimizer)
        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(optimizer, param_groups=self._groups[which]))
            only_rates = all(name == "lr" for *_, name in self._hyperparameters.live)
            fuse = only_rates and can_fuse(optimizer)
            groups = [self._capturable(which, i, fuse) for i in range(len(self._groups[which]))]
            stack.enter_context(replaced(optimizer, param_groups=groups))
            capturable = any("capturable" in group for group in groups)
            _move_to_device(optimizer, only_counts=not builtin)
            # So that `check` runs the same code on a CPU.
            anywhere = {CAPTURABLE_DEVICES: lambda *_, **__: ["cuda", "cpu"]}
            for module in _device_checkers(type(optimizer).__mro__) if capturable else ():
                stack.enter_context(replaced(module, **anywhere))
            if isinstance(getattr(optimizer, "found_inf", None), torch.Tensor):
                self.warnings += [_HIDDEN_SKIP] * source_location.is_under(_ACCELERATE_OPTIMIZER)
            fused = all(group.get("fused") for group in groups)
            if not (fused if builtin else self._scales_itself[which]):
                stack.enter_context(skipped_on_overflow(optimizer))
            live_values = self._hyperparameters.live.values()
            stack.enter_context(LiveScalars(live_values, counts_on_device=bool(builtin)))
            states_before = len(state_tensors(optimizer))
            yield
            if len(state_tensors(optimizer)) != states_before:
                self.made_state = True
                _move_to_device(optimizer, only_counts=True)
            self.updates += 1
            self.stepped.add(optimizer)


@functools.lru_cache(maxsize=64)
def _device_checkers(classes: tuple[type, ...]) -> list[ModuleType]:
    """The modules that may list the devices on which these optimizers can be capturable.

    Libraries such as timm have a copy of PyTorch's function for that, beside their optimizers.
    """
    packages = {base.__module__.rpartition(".")[0] or base.__module__ for base in classes}
    near = (
        m for name, m in list(sys.modules.items()) if {name, name.rpartition(".")[0]} & packages
    )
    return [module for module in near if CAPTURABLE_DEVICES in getattr(module, "__dict__", ())]


def _move_to_device(optimizer: Optimizer, *, only_counts: bool) -> None:
    """Put its state beside the parameters. Most optimizers count their steps on the host."""
    for parameter in (p for group in optimizer.param_groups for p in group["params"]):
        state = optimizer.state.get(parameter, {})
        for name, value in state.items() if isinstance(state, dict) else ():
            wanted = torch.is_tensor(value) and (name == "step" or not only_counts)
            if wanted and value.device != parameter.device:
                state[name] = value.to(parameter.device)


@contextlib.contextmanager
def without_waits(optimizers: Sequence[Optimizer]) -> Iterator[None]:
    """Keep optimizers capturable in an eager step, if their step counts are on the device.

    Otherwise each update would read every count back to the host, and wait for the GPU.
    """
    with contextlib.ExitStack() as stack:
        for optimizer in filter(_builtin_module, optimizers):
            stack.enter_context(replaced(optimizer, **{WARNED_UNCAPTURED: True}))
            for group in optimizer.param_groups:
                counts = (optimizer.state.get(p, {}).get("step") for p in group["params"])
                moved = [count.is_cuda for count in counts if count is not None]
                if group.get("capturable") is False and moved and all(moved):
                    old = {name: group[name] for name in ("capturable", "foreach")}
                    stack.callback(group.update, old)
                    group.update(capturable=True, foreach=not group.get("fused"))
        yield
