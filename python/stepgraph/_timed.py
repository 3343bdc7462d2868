"""`timed`: keeps the ledger of any framework's step, by waiting for each call on the host."""

import enum
import functools
import math
import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from . import _core, _keys, _tree
from ._cache import new_cache
from ._report import Report

P = ParamSpec("P")
R = TypeVar("R")
Wait = Callable[[Any], object]

HOST_NOTE = (
    "These times are as seen from the host. Each call is waited for, so steps do not overlap: "
    "warmup is a shape's first call with any compilation, dispatch lasts until a call returns, "
    "sync from there until its work is complete, and execute is both."
)
# A call that takes this much longer to return than the fastest of its shape has compiled again.
_COMPILATION_RATIO = 10
_COMPILATION_US = 10_000


def _jax_leaves(leaf: object) -> list[Any]:
    """The contents of an object whose class is a JAX pytree; otherwise just the leaf itself."""
    jax = sys.modules.get("jax")
    if jax is None or leaf is None or _is_array(leaf):
        return [leaf]
    return list(jax.tree_util.tree_leaves(leaf))


def wait_for_arrays(result: object) -> None:
    """Wait for the JAX arrays and the PyTorch CUDA tensors in a result."""
    leaves: list[Any] = []
    _tree.flatten(result, leaves)
    leaves = [inner for leaf in leaves for inner in _jax_leaves(leaf)]
    for leaf in leaves:
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    for device in {leaf.device for leaf in leaves if getattr(leaf, "is_cuda", False)}:
        sys.modules["torch"].cuda.synchronize(device)


def _is_array(leaf: object) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)


def _leaf_key(leaf: Any) -> object:
    if _is_array(leaf):
        return tuple(leaf.shape), leaf.dtype, getattr(leaf, "weak_type", False)
    if len(inner := _jax_leaves(leaf)) != 1 or inner[0] is not leaf:
        return type(leaf), *map(_leaf_key, inner)
    # A number's value is left out of the key, as frameworks do not usually compile for each value.
    return repr(leaf) if isinstance(leaf, bool | str | enum.Enum | None) else type(leaf)


def _describe(name: str, leaf: Any) -> list[_keys.Field]:
    if _is_array(leaf):
        dtype = str(getattr(leaf.dtype, "name", leaf.dtype)).removeprefix("torch.")
        weak = "weak " if getattr(leaf, "weak_type", False) else ""
        return [(name, (weak + dtype, [int(size) for size in leaf.shape]))]
    key = _leaf_key(leaf)
    if isinstance(key, tuple):
        return _keys.fields_of(name, _jax_leaves(leaf), _describe)
    return [(name, key if isinstance(key, str) else type(leaf).__name__)]


@dataclass(slots=True)
class _Shape:
    key: _core.Key
    fastest_us: float = math.inf
    # The second call's step number and dispatch time. Only later calls show whether it was slow.
    second_call: tuple[int, float] | None = None


class Timed(Generic[P, R]):
    """What `timed` returns: call it as the function itself, from one thread at a time."""

    def __init__(self, function: Callable[P, R], wait: Wait) -> None:
        if not callable(function) or not callable(wait):
            raise _core.Error("timed needs a function, and another as `wait`")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._wait = wait
        self._cache = new_cache(self, None)
        self._shapes: dict[Hashable, _Shape] = {}
        self._recompiled: list[int] = []
        # JAX counts compilations, which exposes a function that is never fast. Others give 0.
        self._count_compilations: Callable[[], int] = getattr(function, "_cache_size", int)
        self._cache_grew = False
        self._last_us = (0.0, 0.0)  # Of the latest call: until it returned, and until it was done.

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        cache = self._cache
        with cache:
            shape = self._shape_of(args, kwargs)
            compilations = self._count_compilations()
            cache.mark(_core.OTHER)
            first = cache.launch_on_host(shape.key)
            result = self._function(*args, **kwargs)
            dispatch_us = cache.mark(_core.DISPATCH)
            self._wait(result)
            self._last_us = (dispatch_us, dispatch_us + cache.mark(_core.SYNC))
            self._cache_grew = self._count_compilations() > compilations
            compiled = first or self._compiled_again(shape, dispatch_us)
            cache.end_on_host(_core.AS_WARMUP if compiled else _core.AS_EAGER)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """On a method, all instances share the ledger."""
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """The wrapped function's public attributes, such as a jitted one's `lower`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._function, name)

    def report(self) -> Report:
        """The ledger of all calls so far."""
        notes = [HOST_NOTE]
        if self._recompiled:
            steps = ", ".join(map(str, self._recompiled[:8]))
            notes.append(
                f"Likely recompilations of a known shape: {len(self._recompiled)}, from step "
                f"{steps}. Look for a static argument that changes."
            )
        name = _keys.name_of(self._function)
        return Report(*_core.report(self._cache, name, {"clock": "host"}, notes))

    def _shape_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Shape:
        leaves: list[Any] = []
        key = (_tree.flatten((args, kwargs), leaves), *map(_leaf_key, leaves))
        if shape := self._shapes.get(key):
            return shape
        arguments = _keys.named_arguments(self._function, args, kwargs)
        fields = [field for pair in arguments for field in _keys.fields_of(*pair, _describe)]
        return _keys.remember(self._shapes, key, _Shape(_core.Key(fields)))

    def _compiled_again(self, shape: _Shape, dispatch_us: float) -> bool:
        step = self._cache.steps + 1
        if math.isinf(shape.fastest_us):
            shape.second_call = (step, dispatch_us)
        shape.fastest_us = min(shape.fastest_us, dispatch_us)
        if self._cache_grew and dispatch_us > _COMPILATION_US:
            shape.second_call = None
            self._flag(step, dispatch_us)
            return True
        limit_us = max(_COMPILATION_US, _COMPILATION_RATIO * shape.fastest_us)
        if shape.second_call and shape.second_call[1] > limit_us:
            self._flag(*shape.second_call)
            shape.second_call = None
        if dispatch_us > limit_us:
            self._flag(step, dispatch_us)
        return dispatch_us > limit_us

    def _flag(self, step: int, dispatch_us: float) -> None:
        self._recompiled.append(step)
        if len(self._recompiled).bit_count() == 1:  # The 1st, 2nd, 4th, 8th time, and so on.
            self._cache.warn(
                f"step {step} took {dispatch_us / 1e3:.0f} ms to return, which looks like a "
                "recompilation"
            )


@overload
def timed(function: Callable[P, R], /, *, wait: Wait | None = None) -> Timed[P, R]: ...
@overload
def timed(*, wait: Wait | None = None) -> Callable[[Callable[P, R]], Timed[P, R]]: ...
def timed(
    function: Callable[P, R] | None = None, /, *, wait: Wait | None = None
) -> Timed[P, R] | Callable[[Callable[P, R]], Timed[P, R]]:
    """Keep a ledger, per shape, of a function that returns before its work is done.

    `wait` takes the function's result and blocks until it is complete; by default, it waits for
    JAX arrays and PyTorch tensors. Every call is waited for. Works as a decorator too.
    """
    if function is None:
        return lambda function: timed(function, wait=wait)
    return Timed(function, wait_for_arrays if wait is None else wait)
