"""`graphed`: hands each call to a Replayer on a GPU, and just times it on any other device."""

import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, Literal, ParamSpec, TypeVar, overload

import torch

from .. import _cache, _core, _keys, _tree
from .._report import Report
from ._key.arguments import AmbientKey, Call
from ._key.tracked_state import Models, Optimizers, TrackedState
from ._runtime import shared_gpu
from ._runtime.replayer import Limits, Replayer
from ._runtime.step_replayer import StepReplayer

P = ParamSpec("P")
R = TypeVar("R")
KeyFunction = Callable[..., object] | None

_CPU = torch.device("cpu")
_NO_GPU = (
    "The step's tensors are not on a CUDA device, so it runs eagerly, without graphs, and its "
    "times are as seen from the host. They do not show what a graph would gain on a GPU. "
    "stepgraph.torch.check tells whether a GPU could replay it."
)

# A step that 0.1 pickled, as within a saved model, looks for two classes where they were then.
_MOVED = types.ModuleType("stepgraph.torch._signature")
vars(_MOVED).update(Circumstances=AmbientKey, Limits=Limits)
sys.modules[_MOVED.__name__] = sys.modules["stepgraph.torch._replayer"] = _MOVED


class HostRunner:
    """Calls the step as it is, and keeps the ledger."""

    def __init__(
        self, tracked: TrackedState, ambient: AmbientKey, limits: Limits, reason: str = ""
    ) -> None:
        """`reason` is why, if it is not that the step's tensors are on the CPU."""
        self.notes = _cache.Notes(reason or _NO_GPU)
        self.cache = _cache.new_cache(self, limits.name, self.notes, None, limits.for_cache())
        self._reason = reason or "its tensors are not on a CUDA device"
        self._tracked = tracked
        self._ambient = ambient
        self._keys: dict[Hashable, _core.Key] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cache, tracked = self.cache, self._tracked
        with cache:
            call = Call(args, kwargs)
            flags = tracked.modes()
            now = self._ambient.now(call, "cpu")
            if (key := self._keys.get((call.key, flags, now))) is None:
                key = _keys.remember(
                    self._keys, (call.key, flags, now), tracked.key(call, flags, now)
                )
            first = cache.launch_on_host(key)
            if first:
                cache.explain_eager(self._reason)
            result = tracked.function(*args, **kwargs)
            cache.mark(_core.DISPATCH)
            cache.end_on_host(_core.AS_WARMUP if first else _core.AS_EAGER)
        return result


class Graphed(Generic[P, R]):
    """What `graphed` returns: call it as the function itself, from one thread at a time.

    >>> train = stepgraph.torch.graphed(step, model=model, optimizer=optimizer)
    >>> losses = [train(x) for _ in range(10)]
    >>> train.report().to_dict()["totals"]["steps"]
    10

    Raises:
        stepgraph.Error: In a call, if a replay would not do what the function does.
    """

    def __init__(self, tracked: TrackedState, ambient: AmbientKey, limits: Limits) -> None:
        """@private"""
        functools.update_wrapper(self, tracked.function, updated=())
        self._recipe = (tracked.function, tracked.models, tracked.optimizers)
        self._tracked = tracked
        self._ambient = ambient
        self._limits = limits
        # Raises now, not in the first call, if an option is bad.
        _core.Cache(None, limits.name, *limits.for_cache())

    _device: torch.device | None = None
    _run: Callable[[tuple[Any, ...], dict[str, Any]], Any]  # Once there is a device.
    _on_step: _cache.OnStep | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no graphs. It makes the rest on first use, when its model is complete."""
        return {name: vars(self)[name] for name in ("_recipe", "_ambient", "_limits")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _ambient=state.get("_ambient") or state["_circumstances"])

    @functools.cached_property
    def _tracked(self) -> TrackedState:
        return TrackedState(*self._recipe)

    @functools.cached_property
    def _runner(self) -> HostRunner | Replayer:
        return HostRunner(self._tracked, self._ambient, self._limits)

    def __get__(self, instance: object, owner: type | None = None) -> "Graphed[P, R]":
        code = getattr(self._recipe[0], "__code__", None)
        if instance is not None and code and code.co_varnames[:1] == ("self",):
            raise _core.Error(
                "graphed cannot decorate a method, as it needs each instance's model. In __init__, "
                "write self.step = graphed(self.step, model=..., optimizer=...)"
            )
        return self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        parameters = self._tracked.parameters
        device = parameters[0].device if parameters else device_of(args, kwargs, self._device)
        if device != self._device:
            self._move_to(device)
        result: R = self._run(args, kwargs)
        if self._on_step:
            _cache.deliver_steps(self._runner.cache, self._on_step)
        return result

    def on_step(self, callback: _cache.OnStep | None) -> None:
        """Call `callback` for each finished step, with a dict of its mode, key and phases.

        It is called in order, from a later call of the step or from `report`. None stops it.
        """
        self._on_step = _cache.checked_callback(callback)
        self._runner.cache.keep_steps(callback is not None)

    def report(self) -> Report:
        """Wait for the steps in flight, and return the ledger of all calls on this device."""
        runner = self._runner
        if isinstance(runner, HostRunner):
            return _cache.report_of(runner.cache, runner.notes)
        runner.drain()
        if self._on_step:
            _cache.deliver_steps(runner.cache, self._on_step)
        live = ", ".join(sorted({place[2] for place in self._tracked.hyperparameters.live}))
        notes = [f"Graphs read these from the device, as they change often: {live}."] * bool(live)
        return _cache.report_of(runner.cache, [*notes, *runner.notes])

    def invalidate(self) -> None:
        """Drop all graphs and free their memory. Each key warms up again.

        Call it after a change that stepgraph cannot see, or before other work needs the memory.
        """
        if isinstance(self._runner, Replayer):
            self._runner.invalidate("invalidate() was called")

    def _move_to(self, device: torch.device) -> None:
        if shared_gpu.is_gpu(device):
            self._runner = self._runner_on(device)
        else:
            self._tracked.refresh()
            subject = "the step" if self._tracked.whole_step else "the module"
            self._runner = HostRunner(self._tracked, self._ambient, self._limits)
            self._runner.cache.warn(f"{subject} is not on a CUDA device, so it runs eagerly")
        self._runner.cache.keep_steps(self._on_step is not None)
        self._run = self._runner.run
        self._device = device

    def _runner_on(self, gpu: torch.device) -> HostRunner | Replayer:
        return StepReplayer(self._tracked, self._ambient, gpu, self._limits)


def device_of(args: object, kwargs: object, last: torch.device | None = None) -> torch.device:
    """Where a step without parameters runs: on the first GPU that its arguments were on."""
    if last is not None and shared_gpu.is_gpu(last):
        return last
    leaves: list[Any] = []
    _tree.flatten((args, kwargs), leaves)
    return next((x.device for x in leaves if isinstance(x, torch.Tensor) and x.is_cuda), _CPU)


def require_counts(**options: int) -> None:
    for option, limit in options.items():
        if type(limit) is not int or not 0 < limit < 2**31:
            raise _core.Error(f"{option} is {limit!r}, and must be a whole number from 1")


def names_in(excuse: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(excuse, Iterable) and not isinstance(excuse, str)
    names = tuple(excuse) if is_list else (excuse,)
    if not all(isinstance(name, str) and name for name in names):
        raise _core.Error(f'excuse= takes names, as in excuse=["timer.last"], and not {excuse!r}')
    return tuple(map(str, names))


@overload
def graphed(
    function: Callable[P, R],
    /,
    *,
    model: Models = None,
    optimizer: Optimizers = None,
    key: KeyFunction = None,
    in_flight: int = 4,
    max_graphs: int = 64,
    fall_back: bool = False,
    strict: bool = False,
    audit: Literal["once", "recurring"] = "once",
    excuse: Iterable[str] = (),
    name: str | None = None,
) -> Graphed[P, R]: ...
@overload
def graphed(
    *,
    model: Models = None,
    optimizer: Optimizers = None,
    key: KeyFunction = None,
    in_flight: int = 4,
    max_graphs: int = 64,
    fall_back: bool = False,
    strict: bool = False,
    audit: Literal["once", "recurring"] = "once",
    excuse: Iterable[str] = (),
    name: str | None = None,
) -> Callable[[Callable[P, R]], Graphed[P, R]]: ...
def graphed(
    function: Callable[P, R] | None = None,
    /,
    *,
    model: Models = None,
    optimizer: Optimizers = None,
    key: KeyFunction = None,
    in_flight: int = 4,
    max_graphs: int = 64,
    fall_back: bool = False,
    strict: bool = False,
    audit: Literal["once", "recurring"] = "once",
    excuse: Iterable[str] = (),
    name: str | None = None,
) -> Graphed[P, R] | Callable[[Callable[P, R]], Graphed[P, R]]:
    """Record a step into a CUDA graph once per shape, and replay it. Works as a decorator too.

    Each call makes one real step, on the current stream, and returns without waiting for it. Its
    results are detached, and stay valid. Arguments on the CPU are moved to the model's GPU.

    >>> train = stepgraph.torch.graphed(step, model=model, optimizer=optimizer, audit="recurring")
    >>> loss = train(x)

    Args:
        function: The step. Leave it out to get a decorator.
        model: The modules that the step uses: one, or a list.
        optimizer: Its optimizers: one, or a list. Their `param_groups` are read on every call.
        key: Returns the plain values, other than arguments, that change what the step does. It
            takes the step's arguments, or none.
        in_flight: A call blocks while this many steps are unfinished.
        max_graphs: The least recently used makes room.
        fall_back: Run a step that cannot be replayed eagerly, with a warning, instead of raising.
        strict: Raise instead of warning, as of a step that runs eagerly. Audits then recur.
        audit: With "recurring", 32 of a million calls run eagerly, to be compared with the graph.
        excuse: Names of Python state on which training does not depend, as warnings give them.
        name: For its warnings and reports, in place of the function's.

    Raises:
        stepgraph.Error: Here or in a call, if a replay would not do what the function does.
    """
    require_counts(in_flight=in_flight, max_graphs=max_graphs)
    if audit not in ("once", "recurring"):
        raise _core.Error(f'audit is {audit!r}, and must be "once" or "recurring"')
    if strict and fall_back:
        raise _core.Error("strict=True raises where fall_back=True runs eagerly. Pass one of them")
    recurring = bool(strict) or audit == "recurring"
    limits = Limits(
        in_flight, max_graphs, bool(fall_back), recurring, bool(strict), names_in(excuse)
    )

    def wrap(function: Callable[P, R]) -> Graphed[P, R]:
        named = limits._replace(name=_cache.checked_name(name, _keys.name_of(function)))
        return Graphed(TrackedState(function, model, optimizer), AmbientKey(key), named)

    return wrap if function is None else wrap(function)
