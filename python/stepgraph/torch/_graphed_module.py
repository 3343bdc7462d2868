"""`graphed_module`: gives a module a `forward` that replays graphs of both of its passes."""

import collections
import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from .. import _cache, _core
from .._report import Report
from . import _torch_compat as compat
from ._graphed import Graphed, HostRunner, KeyFunction, names_in, require_counts
from ._key.arguments import AmbientKey
from ._key.tracked_state import TrackedState
from ._module.replayer import ModuleReplayer
from ._padding.advice import ShapesSeen
from ._padding.buckets import Buckets, Groups
from ._padding.padder import Padder
from ._runtime import nesting
from ._runtime.replayer import Limits, Replayer

M = TypeVar("M", bound=nn.Module)

_IN_FLIGHT = 64  # Passes. A loop may call a module many times for one step.
_COMPILED_AROUND = (
    "under torch.compile, a graphed module is a plain one. To have both, compile first: "
    "graphed_module(torch.compile(model))"
)
_WARNED: list[str] = []
# Those of a method that libraries ask for. Accelerate would take `__func__` to call in its place.
_OF_THE_METHOD = ("__name__", "__qualname__", "__code__", "__self__")


def _warn_of_compiler() -> None:
    if not nesting.here.is_in_graphed_call and not _WARNED:
        _WARNED.append(_COMPILED_AROUND)
        _cache.issue(_WARNED)


def _why_plain(dispatch_modes: int) -> str:
    """Why the call under way is the business of something around it, if it is."""
    if nesting.here.is_in_graphed_call:
        return "within another graphed call"
    if compat.backward_pass_number() != -1:
        return "within a backward pass"
    if compat.hooks_saved_tensors():
        return "within a checkpoint, or under other hooks on saved tensors"
    if compat.is_under_transform():
        return "under torch.func, forward-mode differentiation or tracing"
    if compat.dispatch_mode_count() > dispatch_modes or torch.is_anomaly_enabled():
        return "under a mode that must see each op"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "within another capture"
    return ""


def _notes_on(plain_calls: collections.Counter[str]) -> list[str]:
    return [
        f"Calls {why} ran as the plain module, and are in no figure here: {count}."
        for why, count in plain_calls.items()
    ]


class GraphedForward(Graphed[..., Any]):
    """A graphed module's `forward`. A copy of it, as in a copy of the module, has no graphs."""

    _module: nn.Module
    _earlier: Callable[..., Any] | None  # The `forward` that it had, unless that was its class's.
    _groups: Groups | None

    def __init__(
        self, module: nn.Module, ambient: AmbientKey, limits: Limits, groups: Groups | None
    ) -> None:
        earlier: Any = module.forward
        is_own = getattr(earlier, "__func__", None) is type(module).forward
        state = {"_module": module, "_earlier": None if is_own else earlier}
        self.__setstate__(state | {"_ambient": ambient, "_limits": limits, "_groups": groups})
        self._tracked.refresh()  # Raises now, not in the first call, for what cannot be graphed.

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: vars(self)[name]
            for name in ("_module", "_earlier", "_ambient", "_limits", "_groups")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # So that the compiler calls it as it traces. This imports the compiler, which takes time.
        torch.compiler.assume_constant_result(_warn_of_compiler)
        self._dispatch_modes = compat.dispatch_mode_count()
        self._plain_calls = collections.Counter[str]()

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self._earlier or types.MethodType(type(self._module).forward, self._module)

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_THE_METHOD:
            raise AttributeError(f"a graphed module's forward has no attribute {name!r}")
        return getattr(self.__wrapped__, name)

    @functools.cached_property
    def _tracked(self) -> TrackedState:
        self._function = self.__wrapped__
        return TrackedState(self._function, self._module, None, whole_step=False)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # No Python function may be called before this is known, as the compiler would trace it.
        if not (compiler := torch.compiler.is_dynamo_compiling()):
            compat.set_compiler_callback(callback := compat.set_compiler_callback(None))
            compiler = bool(callback)
        if compiler:
            _warn_of_compiler()
        elif (copy := self._shallow_copy_calling()) is not None:
            return (self._earlier or types.MethodType(type(copy).forward, copy))(*args, **kwargs)
        elif not self._is_plain():
            return self._call(args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def report(self) -> Report:
        if self._device is None and self._tracked.parameters:  # Every call may have been plain.
            self._move_to(self._tracked.parameters[0].device)
        return super().report()

    def _shallow_copy_calling(self) -> nn.Module | None:
        """One that `copy.copy` or DataParallel has made shares this object with its original."""
        caller = compat.module_calling(sys._getframe(2))
        if caller is self._module or not isinstance(caller, nn.Module):
            return None
        if vars(caller).get("forward") is not self:
            return None
        self._plain_calls["of a shallow copy"] += 1
        return caller

    def _is_plain(self) -> bool:
        if why := _why_plain(self._dispatch_modes):
            self._plain_calls[why] += 1
        return bool(why)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tracked = self._tracked
        if self._function != self.__wrapped__:  # Its class has been given another.
            self.invalidate()
            self._function = tracked.function = self.__wrapped__
        if isinstance(self._runner, HostRunner) and tracked.watch.changes():
            tracked.refresh()  # New parameters may be on a GPU.
        return super().__call__(*args, **kwargs)

    def _move_to(self, device: torch.device) -> None:
        super()._move_to(device)
        runner = self._runner
        runner.notes.sources.append(functools.partial(_notes_on, self._plain_calls))
        if self._groups:
            self._run = Padder(self._groups, self._tracked, runner, self._limits).call
        elif isinstance(runner, ModuleReplayer):
            runner.shapes = ShapesSeen()
            runner.notes.sources.append(runner.shapes.notes)

    def _runner_on(self, gpu: torch.device) -> HostRunner | Replayer:
        try:
            return ModuleReplayer(self._tracked, self._ambient, gpu, self._limits)
        except _core.Error as error:
            if not self._limits.fall_back:
                raise
            runner = HostRunner(self._tracked, self._ambient, self._limits, str(error))
            runner.cache.warn(f"the module will run eagerly: {error}")
            return runner


def _forward_of(module: nn.Module) -> GraphedForward | None:
    """Libraries wrap a module's `forward`, as Accelerate does for mixed precision."""
    forward = vars(module).get("forward")
    while forward is not None and not isinstance(forward, GraphedForward):
        forward = getattr(forward, "__wrapped__", None)
    return forward


def graphed_module(
    module: M,
    key: KeyFunction = None,
    max_graphs: int = 64,
    fall_back: bool = True,
    buckets: Buckets | Iterable[Buckets] | None = None,
    *,
    excuse: Iterable[str] = (),
    name: str | None = None,
) -> M:
    """Graph a module's forward and backward passes, once per shape. Returns the same module.

    Train it as before, under any trainer. The loss and the optimizer stay eager. `graphs_of` gives
    its report.

    >>> model = stepgraph.torch.graphed_module(model)
    >>> loss = step(x)

    Args:
        module: The largest part of the model whose forward pass reads no tensor on the host.
        key: Returns the plain values, other than arguments, that change what forward does. It
            takes forward's arguments, or none.
        max_graphs: The least recently used key makes room.
        fall_back: Run what cannot be replayed eagerly, with a warning. If False, raise instead.
        buckets: Pads arguments to a few sizes, and cuts the results back. Each bucket is checked on
            its first two calls, which raise if padding changes the results or the gradients.
        excuse: Names of Python state on which training does not depend, as warnings give them.
        name: For its warnings and reports, in place of its class's.

    Raises:
        stepgraph.Error: If it is no Module, is graphed already, or is a `DataParallel`.
    """
    if not isinstance(module, nn.Module):
        raise _core.Error(
            f"graphed_module takes a Module, not a {type(module).__name__}. For a function, use "
            "graphed"
        )
    require_counts(max_graphs=max_graphs)
    if isinstance(module, nn.DataParallel):
        raise _core.Error(
            "DataParallel copies its module for each call, so no graph would last. Use "
            "DistributedDataParallel"
        )
    inner = module.module if isinstance(module, nn.parallel.DistributedDataParallel) else module
    if _forward_of(inner):
        raise _core.Error(f"this {type(inner).__name__} is graphed already")
    limits = Limits(_IN_FLIGHT, max_graphs, bool(fall_back), excused=names_in(excuse))
    limits = limits._replace(name=_cache.checked_name(name, type(inner).__name__))
    groups = None if buckets is None else Groups(buckets)
    vars(inner)["forward"] = GraphedForward(inner, AmbientKey(key), limits, groups)
    return module


def graphs_of(module: nn.Module) -> Graphed[..., Any]:
    """What has a graphed module's `report`, `on_step` and `invalidate`.

    It may also be given a module that holds one graphed module, as a trainer's wrapper does.

    >>> model = stepgraph.torch.graphed_module(model)
    >>> report = stepgraph.torch.graphs_of(model).report()

    Raises:
        stepgraph.Error: If it holds none, or several.
    """
    found = [each for each in map(_forward_of, module.modules()) if each is not None]
    if len(found) == 1 or (found and found[0] is _forward_of(module)):
        return found[0]
    raise _core.Error(
        f"this {type(module).__name__} holds {len(found)} graphed modules. Pass one that "
        "graphed_module has returned"
    )
