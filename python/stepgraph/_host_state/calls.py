"""As attributes.py, for calls. One of a function in C reads all that it is handed."""

import contextvars
import functools
import gc
import io
import itertools
import operator
import queue
import re
import socket
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from . import places
from .attributes import CACHED_FUNCTION, DEEPEST_INSPECTION, UNBOUND_IN_C, Count
from .containers import Containers
from .footprint import is_library
from .places import (
    CONTAINERS,
    Contents,
)
from .values import (
    AWAITED,
    MISSING,
    UNKNOWN,
    OneOf,
    is_a,
)

# The keywords of a call's last arguments; or None, if it may have others that are not shown.
Names = tuple[str, ...] | None

_BOUND_IN_C = (types.BuiltinMethodType, types.MethodWrapperType)
_FIELDS_OF_FUNCTION = [vars(FunctionType)[name] for name in ("__code__", "__defaults__")]
_STREAMS = (io.IOBase, queue.SimpleQueue, socket.socket)
# Methods in C that read all of an object's attributes, as for a copy.
_INSPECTING = ("__reduce_ex__", "__reduce__", "__getstate__", "__eq__", "__ne__", "__repr__")
_MOST_WATCHED = 64  # Of a cache's results. Clearing it changes them all.
_NAMES_ATTRIBUTE = re.compile(r"{\w*\.")  # In a format.


class Calls(Containers):
    called: object = None  # The Python function that the latest call is about to run.

    def call(self, function: Any, args: Sequence[Any], names: Names = None) -> Any:
        kind: type = type(function)
        if kind is FunctionType:
            self.called = function
            self._read_definition(function)
            return AWAITED
        if kind is MethodType:
            return self.call(function.__func__, (function.__self__, *args), names)
        if kind is functools.partial:
            self.footprint.use(function.keywords)
            return self.call(function.func, (*function.args, *args))
        if args and (builtin := _BUILTINS.get(id(function))):
            try:
                return builtin(self, *args)
            except TypeError:  # The real call has the wrong arguments, and is about to say so.
                return UNKNOWN
        if kind in _BOUND_IN_C and not is_a(function.__self__, (type(None), ModuleType)):
            return self._method(function.__name__, function.__self__, args, names)
        if kind in UNBOUND_IN_C and args:
            return self._method(function.__name__, args[0], args[1:], names)
        if kind is CACHED_FUNCTION:
            return self._cached(function)
        if issubclass(kind, weakref.ref):
            return weakref.ref.__call__(function)
        if function is operator.attrgetter and all(type(name) is str for name in args):
            return operator.attrgetter(*args) if args else UNKNOWN
        if kind is operator.attrgetter and args:
            paths = (path.split(".") for path in function.__reduce__()[1])
            return OneOf([functools.reduce(self.attribute, path, args[0]) for path in paths])
        if issubclass(kind, type):
            if self._has_own(function, "__init__"):
                return AWAITED
        elif function is not UNKNOWN and self._has_own(kind, "__call__"):
            return self.call(self._read(*self._look_up(kind, "__call__")), args)
        if kind is OneOf:
            result = self._use((function, *args))
            return AWAITED if any(type(x) is MethodType for x in function.values) else result
        result = self._use(args)
        return AWAITED if function is UNKNOWN else result

    def _read_definition(self, function: FunctionType) -> None:
        """A notebook that reloads a user's module puts the new code into the old functions."""
        name = self.footprint.name_of(function)
        if name is not None and not is_library(function.__code__):
            for field in _FIELDS_OF_FUNCTION:
                self.footprint.read(places.Slot, function, field, name)
            self.footprint.reach(function.__kwdefaults__, f"{name}.__kwdefaults__")
            self.footprint.use(function.__kwdefaults__)

    def _use(self, values: Sequence[object]) -> Any:
        """They are handed to code in C."""
        for value in values:
            self.footprint.use(value)
            name = self.footprint.name_of(value)
            if name and is_a(value, _STREAMS) and value not in (sys.stdout, sys.stderr):
                self.footprint.find(f"the step reads or writes {name}, a file or a queue", name)
        for getter in (value for value in values if type(value) is operator.attrgetter):
            self.call(getter, [self._among(values)])  # As `map` and `sorted` will.
        if any(value is getattr or value is vars for value in values):  # As `reduce` is given one.
            for value in values:
                self.inspect(value)
        return self._among(values)

    def _method(self, method: str, owner: Any, args: Sequence[Any], names: Names) -> Any:
        """A call of a method that is written in C."""
        if args and method == "__getattribute__":
            return self.attribute(owner, args[0], raw=True)
        if args and method in ("__setattr__", "__delattr__"):
            return self.store_attribute(owner, *args[:2], raw=True)
        if method in _INSPECTING:
            self.inspect(owner, 0 if "reduce" in method else DEEPEST_INSPECTION)
        if method == "format" and type(owner) is str and _NAMES_ATTRIBUTE.search(owner):
            for argument in args:
                self.inspect(argument)
        name = self.footprint.name_of(owner)
        if args and is_a(owner, CONTAINERS):
            if method == "__getitem__":
                return self.item(owner, args[0], raw=True)
            if method in ("__setitem__", "__delitem__"):
                return self.store_item(owner, args[0], (*args, MISSING)[1], raw=True)
            if method == "__contains__":
                return self.contains(owner, args[0], raw=True)
            if is_a(owner, dict) and method in ("get", "pop", "setdefault"):
                value = self.item(owner, args[0], raw=True)
                if method == "pop" or (method == "setdefault" and value is AWAITED):
                    self.store_item(owner, args[0], None, raw=True)
                return (*args, None)[1] if value is AWAITED else value
            if is_a(owner, dict) and method == "update" and names is not None:
                return self._update(owner, args, names)
            extends = method == "extend" and type(owner) is list
            if name is not None and (method == "append" or extends):
                self._use(args if extends else ())
                if touch := self.footprint.touch(Contents, owner, None, name):
                    touch.added += 1
                    touch.writes += 1
                return UNKNOWN
        if method == "clear" and name is not None and is_a(owner, CONTAINERS):
            if touch := self.footprint.touch(Contents, owner, None, name):
                touch.writes += 1
                self.footprint.cleared.add(id(owner))
            return UNKNOWN
        if name is not None and is_a(owner, contextvars.ContextVar):
            value = self.load(places.ContextValue, owner, None, name)
            return value if method == "get" and value is not MISSING else UNKNOWN
        if method in ("__next__", "send"):
            return self.iterate(owner)
        return self._use((owner, *args))

    def _update(self, table: object, args: Sequence[Any], names: tuple[str, ...]) -> Any:
        """It stores the entries that it is given, and reads no others."""
        sources = args[: len(args) - len(names)]
        if any(type(source) is not dict for source in sources):
            return self._use((table, *args))
        self._use(args)
        for key in itertools.chain(*sources, names):
            self.store_item(table, key, None, raw=True)
        return UNKNOWN

    def _cached(self, function: Any) -> Any:
        """A function under `functools.cache` gives one of the results that it holds."""
        name = self.footprint.name_of(function)
        if name is None:
            return UNKNOWN
        own = vars(function)
        held = [part for part in gc.get_referents(function) if part is not own]
        for cache in [part for part in held if type(part) is dict]:
            self.footprint.read(places.FirstValues, cache, min(len(cache), _MOST_WATCHED), name)
            held += cache.values()
        results = OneOf(x for x in held if not is_a(x, (type, FunctionType)))
        for result in results.values:
            self.footprint.reach(result, f"{name}()")
        return results


# By the id of a built-in function: what it does, given the Calls and its arguments.
_BUILTINS: dict[int, Callable[..., object]] = {
    id(getattr): lambda self, owner, name, *_: self.attribute(owner, name),
    id(hasattr): lambda self, owner, name: (self.attribute(owner, name), UNKNOWN)[1],
    id(setattr): Calls.store_attribute,
    id(delattr): Calls.store_attribute,
    id(vars): lambda self, owner: self.attribute(owner, "__dict__"),
    id(len): lambda self, value: self.measure(places.Size, value),
    id(bool): lambda self, value: self.measure(places.Truth, value),
    id(iter): lambda self, value, *_: self.iterate(value),
    id(next): lambda self, iterator, *_: self.iterate(iterator),
    id(type): lambda self, x, *_: UNKNOWN if x is UNKNOWN or type(x) is Count else type(x),
    **dict.fromkeys(map(id, (isinstance, issubclass, id, callable)), lambda *_: UNKNOWN),
}
