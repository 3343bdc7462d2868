"""`timed`: keeps the ledger of any framework's step, by waiting for each call on the host."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from . import _cache, _core, _frameworks, _keys
from ._frameworks import Waited
from ._report import Report
from ._timed_keys import TimedKeys

P = ParamSpec("P")
R = TypeVar("R")
Wait = Callable[[Any], object]

HOST_NOTE = (
    "These times are as seen from the host. Each call is waited for, so steps do not overlap. "
    "A call counts as warmup if it compiled, or if it is a shape's first and may have."
)
NOT_WAITED_NOTE = (
    "The step returned no array that stepgraph knows, so nothing was waited for, and execute ends "
    "when the call returns. If the step starts work that outlasts it, pass wait=."
)
ALL_WORK_NOTE = (
    "The step returned no array on a device, so all of the framework's work was waited for. Any "
    "that was started elsewhere, such as a prefetch, counts as the step's, and with many arrays "
    "alive the search takes time. To avoid both, return one of the step's arrays, or pass wait=."
)
LAZY_NOTE = (
    "The step returned a generator or a coroutine, so only making that was timed, and its work "
    "counts as your code between steps. Time the function that does the work."
)
TRACED_NOTE = (
    "The step was called under a transformation of JAX's, such as jit, grad or scan. That traces "
    "it, so the call is no step. Put timed around the outermost transformation."
)
_LAZY = (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)
_RECOMPILATIONS_SHOWN = 8


class Timed(Generic[P, R]):
    """What `timed` returns: call it as the function itself, from one thread at a time.

    A call raises what the function does, and then counts as no step.

    >>> step, modes = stepgraph.timed(abs), []
    >>> step.on_step(lambda record: modes.append(record["mode"]))
    >>> step(-1), step(-2), modes
    (1, 2, ['warmup', 'eager'])
    """

    def __init__(self, function: Callable[P, R], wait: Wait | None, name: str | None) -> None:
        """@private"""
        if not callable(function) or not (wait is None or callable(wait)):
            raise _core.Error("timed needs a function, and another as `wait`")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._wait = wait
        self._name = _cache.checked_name(name, _keys.name_of(function))
        self._notes = {"clock": HOST_NOTE}  # By subject, so that one can be rewritten.
        self._cache = _cache.new_cache(self, self._name, self._notes.values())
        self._keys = TimedKeys(function, self._notes)
        self._failures = 0
        self._recompilations = 0
        self._recompiled_at: list[str] = []
        self._on_step: _cache.OnStep | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        cache = self._cache
        with cache:
            if _frameworks.is_tracing():
                self._warn_once("traced", TRACED_NOTE)
                return self._function(*args, **kwargs)
            key = self._keys.of(args, kwargs)
            compilations = _frameworks.compilations()
            first = cache.launch_on_host(key)
            try:
                result = self._function(*args, **kwargs)
                cache.mark(_core.DISPATCH)
                waited = self._wait_for(result)
            except BaseException:
                self._note_failure()
                raise
            if waited & (Waited.FOR_JAX | Waited.FOR_OTHER):
                cache.mark(_core.SYNC)
            compiled = _frameworks.compilations() > compilations
            if compiled and not first:
                self._note_recompilation()
            if self._wait is None and isinstance(result, _LAZY):
                self._warn_once("lazy", LAZY_NOTE)
            elif waited is Waited.UNKNOWN:
                self._notes["wait"] = NOT_WAITED_NOTE
            elif Waited.FOR_ALL in waited:
                self._notes["wait"] = ALL_WORK_NOTE
            # JAX tells of every compilation. Another framework may have compiled without a word.
            unheard = (
                first and Waited.FOR_JAX not in waited and not _frameworks.has_jax_array(result)
            )
            cache.end_on_host(_core.AS_WARMUP if compiled or unheard else _core.AS_EAGER)
        if self._on_step:
            _cache.deliver_steps(cache, self._on_step)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """On a method, all instances share the ledger."""
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """The wrapped function's public attributes, such as a jitted one's `lower`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name, as a plain one does. A copy has a new ledger."""
        name: str = vars(self).get("__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Timed, (self._function, self._wait, self._name))

    def on_step(self, callback: _cache.OnStep | None) -> None:
        """Call `callback` after each step, with a dict of its key and phases. None stops it."""
        self._on_step = _cache.checked_callback(callback)
        self._cache.keep_steps(callback is not None)

    def report(self) -> Report:
        """The ledger of all calls so far."""
        return _cache.report_of(self._cache, self._notes.values())

    def _wait_for(self, result: object) -> Waited:
        if self._wait is None:
            return _frameworks.wait_for(result)
        self._wait(result)
        return Waited.FOR_OTHER

    def _warn_once(self, subject: str, note: str) -> None:
        if subject not in self._notes:
            self._cache.warn(note)
        self._notes[subject] = note

    def _note_failure(self) -> None:
        self._failures += 1
        self._notes["failures"] = (
            f"{self._failures} of the calls raised an exception. Such a call is no step, and its "
            "time counts as your code between steps."
        )

    def _note_recompilation(self) -> None:
        self._recompilations += 1
        if self._recompilations <= _RECOMPILATIONS_SHOWN:
            self._recompiled_at.append(str(self._cache.steps + 1))
        remedy = (
            "Look for a static argument or a placement that changes, or a function that is "
            "compiled anew on each call"
        )
        self._notes["recompilations"] = (
            f"The framework recompiled for a known shape in {self._recompilations} of the calls, "
            f"beginning with step {', '.join(self._recompiled_at)}. {remedy}."
        )
        if self._recompilations.bit_count() == 1:  # The 1st, 2nd, 4th, 8th time, and so on.
            self._cache.warn(f"this is a recompilation for a known shape. {remedy}")


@overload
def timed(
    function: Callable[P, R], /, *, wait: Wait | None = None, name: str | None = None
) -> Timed[P, R]: ...
@overload
def timed(
    *, wait: Wait | None = None, name: str | None = None
) -> Callable[[Callable[P, R]], Timed[P, R]]: ...
def timed(
    function: Callable[P, R] | None = None, /, *, wait: Wait | None = None, name: str | None = None
) -> Timed[P, R] | Callable[[Callable[P, R]], Timed[P, R]]:
    """Keep a ledger, per shape, of a function that returns before its work is done.

    Every call is waited for. `wait` takes the function's result and blocks until it is complete.
    By default it waits for the JAX arrays and PyTorch tensors in the result, or without any for
    all of their work. `name` is for reports, in place of the function's. Works as a decorator too.

    >>> @stepgraph.timed(name="train")
    ... def step(batch):
    ...     return sum(batch)

    Raises:
        stepgraph.Error: If `function` or `wait` cannot be called.
    """
    if function is None:
        return lambda function: Timed(function, wait, name)
    return Timed(function, wait, name)
