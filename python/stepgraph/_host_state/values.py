"""Which values are plain, and when two values count as the same."""

import enum
import functools
import itertools
import numbers
import weakref
from collections.abc import Iterable
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

_LONGEST_IN_KEY = 200  # Characters.
_MOST_CANDIDATES = 64


class Marker(enum.Enum):
    MISSING = "absent"  # The value of a place that holds nothing.
    UNKNOWN = "unknown"  # A value that the tracer could not work out.
    AWAITED = "awaited"  # One that a Python function is about to return.
    NULL = "null"  # What CPython puts beside a function that is no method.

    def __repr__(self) -> str:
        return self.value


MISSING, UNKNOWN, AWAITED, NULL = Marker


class OneOf:
    """What a function in C has returned, perhaps in a container, if it is from outside the step."""

    __slots__ = ("values",)

    def __init__(self, values: Iterable[object]) -> None:
        kept = (x for x in values if not is_plain(x) and not is_tensor_class(type(x)))
        self.values = list(itertools.islice(kept, _MOST_CANDIDATES))

    def is_full(self) -> bool:
        """Whether some may have been left out."""
        return len(self.values) == _MOST_CANDIDATES


_plain: list[type] = [type(None), numbers.Number, str, bytes, enum.Enum, slice, range, type(...)]
_tensors: list[type] = []
_never_held: list[type] = []
# By the id of a class, which may hold a model and must not be kept.
_is_plain: dict[int, bool] = {}


def declare(*, plain: tuple[type, ...], tensor: type, never_held: tuple[type, ...]) -> None:
    """Make a framework's classes known. A tensor's contents are the graph's business.

    The tracer makes no weak reference to an object of a class in `never_held`.
    """
    _never_held.extend(never_held)
    _plain.extend(plain)
    _tensors.append(tensor)
    _is_plain.clear()


def is_plain_class(kind: type) -> bool:
    answer = _is_plain.get(id(kind))
    if answer is None:
        numpy_bool = kind.__module__ == "numpy" and kind.__name__.startswith("bool")
        answer = _is_plain[id(kind)] = numpy_bool or issubclass(kind, tuple(_plain))
        weakref.finalize(kind, _is_plain.pop, id(kind), None).atexit = False
    return answer


def is_tensor_class(kind: type) -> bool:
    return issubclass(kind, tuple(_tensors))


def may_hold_weakly(kind: type) -> bool:
    return bool(kind.__weakrefoffset__) and not issubclass(kind, tuple(_never_held))


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, it runs none of the value's code, and sees through no proxy."""
    return issubclass(type(value), kinds)


def is_plain(value: Any) -> bool:
    """Whether it cannot change, and its `repr` says all about it."""
    kind: type = type(value)
    if issubclass(kind, (tuple, frozenset)):
        return all(map(is_plain, value))
    return is_plain_class(kind)


def fits_key(value: object) -> bool:
    return is_plain(value) and len(repr(value)) <= _LONGEST_IN_KEY


def same(a: Any, b: Any) -> bool:
    """Whether a step could not tell them apart. Loops remake equal values and methods freely."""
    if a is b:
        return True
    kind: Any = type(a)
    if id(kind) != id(type(b)):
        return False
    if issubclass(kind, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if kind in (MethodType, BuiltinMethodType):
        return bool(a == b)
    if kind is functools.partial:
        return same((a.func, a.args, *a.keywords.items()), (b.func, b.args, *b.keywords.items()))
    if kind is FunctionType:
        return same(_parts_of_function(a), _parts_of_function(b))
    return is_plain(a) and is_plain(b) and bool(a == b or repr(a) == repr(b))


def _parts_of_function(function: FunctionType) -> tuple[object, ...]:
    named = (*(function.__kwdefaults__ or {}).items(), *vars(function).items())
    code = (function.__code__, function.__globals__, function.__closure__)
    return (*code, function.__defaults__, named)
