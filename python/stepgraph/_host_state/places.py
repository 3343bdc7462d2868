"""The kinds of place that hold a step's state. Reading or writing one runs no code of a user's."""

import collections
import contextlib
import functools
import gc
import itertools
import pickle
import random
import threading
from collections.abc import Hashable
from types import MemberDescriptorType
from typing import Any

from .._core import Watch
from .values import MISSING, is_a, is_plain

CONTAINERS = (dict, list, set, collections.deque)
_IMMUTABLE_CLASS, _CLASS_ON_HEAP = 1 << 8, 1 << 9  # In `__flags__`.


def builtin_class(container: object) -> Any:
    """The class whose methods reach a container's contents, whatever a subclass overrides."""
    if type(container) in CONTAINERS:
        return type(container)
    return next(kind for kind in (collections.OrderedDict, *CONTAINERS) if is_a(container, kind))


def size_of(container: object) -> int:
    return int(builtin_class(container).__len__(container))


def class_dict(kind: type) -> dict[str, Any]:
    """The dict behind a class's read-only `__dict__`."""
    attributes: dict[str, Any] = gc.get_referents(type.__dict__["__dict__"].__get__(kind))[0]
    return attributes


def can_change(kind: type) -> bool:
    """Whether a class takes new attributes, as those that are written in Python do."""
    return kind.__flags__ & (_IMMUTABLE_CLASS | _CLASS_ON_HEAP) == _CLASS_ON_HEAP


def attributes_of(owner: object) -> dict[str, Any] | None:
    try:
        attributes = object.__getattribute__(owner, "__dict__")
    except (AttributeError, TypeError):
        return None
    return attributes if is_a(attributes, dict) else None


def slots_of(owner: object) -> list[MemberDescriptorType]:
    defined = (x for kind in filter(can_change, type(owner).__mro__) for x in vars(kind).values())
    return [each for each in defined if type(each) is MemberDescriptorType]


class Place:
    __slots__ = ("holder", "key")
    label = "{holder}"  # How to name it, given the name of its holder.
    can_be_stored = True

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder = holder
        self.key = key

    @classmethod
    def identify(cls, holder: object, key: object) -> Hashable:
        """Tells places apart, for as long as their holders and keys live."""
        by_value = key is None or type(key) is str or is_plain(key)
        return (id(cls), id(holder), key) if by_value else (id(cls), id(holder), None, id(key))

    def get(self) -> Any:
        raise NotImplementedError

    def put(self, value: Any) -> None:
        raise NotImplementedError

    def add_to(self, watch: Watch, number: int) -> None:
        """Have `watch` report `number` whenever the value may differ from the present one."""
        watch.add_call(self.get, number)


class Item(Place):
    """An entry of a dict, which may be that of a module's globals or an object's attributes."""

    __slots__ = ()
    label = "{holder}[{key!r}]"

    def get(self) -> Any:
        return dict.get(self.holder, self.key, MISSING)

    def put(self, value: Any) -> None:
        kind = builtin_class(self.holder)
        if value is not MISSING:
            kind.__setitem__(self.holder, self.key, value)
        elif dict.__contains__(self.holder, self.key):
            kind.__delitem__(self.holder, self.key)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_item(self.holder, self.key, number)


class ClassAttribute(Place):
    """What one class defines itself, leaving its bases aside."""

    __slots__ = ()
    label = "{holder}.{key}"

    def get(self) -> Any:
        return class_dict(self.holder).get(self.key, MISSING)

    def put(self, value: Any) -> None:
        if value is not MISSING:
            type.__setattr__(self.holder, self.key, value)
        elif self.get() is not MISSING:
            type.__delattr__(self.holder, self.key)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_item(class_dict(self.holder), self.key, number)


class Cell(Place):
    """A variable of an enclosing function."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def put(self, value: Any) -> None:
        self.holder.cell_contents = value
        if value is MISSING:
            del self.holder.cell_contents

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_cell(self.holder, number)


class Slot(Place):
    """An attribute in `__slots__`, or a function's field. The key is its descriptor."""

    __slots__ = ()
    label = "{holder}.{key.__name__}"

    def get(self) -> Any:
        try:
            return self.key.__get__(self.holder)
        except AttributeError:
            return MISSING

    def put(self, value: Any) -> None:
        self.key.__set__(self.holder, value)
        if value is MISSING:
            self.key.__delete__(self.holder)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_field(self.holder, self.key, number)


class ThreadAttribute(Place):
    """An attribute of a `threading.local`, as the calling thread sees it."""

    __slots__ = ()
    label = "{holder}.{key}"

    def get(self) -> Any:
        return self._item().get()

    def put(self, value: Any) -> None:
        self._item().put(value)

    def _item(self) -> Item:
        return Item(threading.local.__getattribute__(self.holder, "__dict__"), self.key)


class ContextValue(Place):
    """The value of a `ContextVar`."""

    __slots__ = ()

    def get(self) -> Any:
        return self.holder.get(MISSING)

    def put(self, value: Any) -> None:
        if value is not MISSING:
            self.holder.set(value)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_call(functools.partial(self.holder.get, MISSING), number)


class Element(Place):
    """One position in a list, a deque or an array of numbers."""

    __slots__ = ()
    label = "{holder}[{key!r}]"

    def get(self) -> Any:
        try:
            return self._class().__getitem__(self.holder, self.key)
        except IndexError:
            return MISSING

    def put(self, value: Any) -> None:
        with contextlib.suppress(IndexError):
            self._class().__setitem__(self.holder, self.key, value)

    def _class(self) -> Any:
        return builtin_class(self.holder) if is_a(self.holder, CONTAINERS) else type(self.holder)


class Contents(Place):
    """All that is in a container, as a tuple. A dict's keys and values alternate."""

    __slots__ = ()

    def get(self) -> Any:
        kind = builtin_class(self.holder)
        if issubclass(kind, dict):
            return tuple(itertools.chain.from_iterable(kind.items(self.holder)))
        return tuple(kind.__iter__(self.holder))

    def put(self, value: Any) -> None:
        holder, kind = self.holder, builtin_class(self.holder)
        kind.clear(holder)
        if issubclass(kind, dict):
            for key, item in zip(value[::2], value[1::2], strict=True):
                kind.__setitem__(holder, key, item)
        else:
            (kind.update if kind is set else kind.extend)(holder, value)

    def add_to(self, watch: Watch, number: int) -> None:
        may_move = is_a(self.holder, collections.OrderedDict) and size_of(self.holder) > 1
        if is_a(self.holder, (dict, list)) and not may_move:  # A move leaves the version as it is.
            watch.add_contents(self.holder, number)
        else:
            super().add_to(watch, number)


class Derived(Place):
    """Something about a holder that changes with other places, and is not stored itself."""

    __slots__ = ()
    can_be_stored = False


class Presence(Derived):
    """Whether a key is in a dict or a set."""

    __slots__ = ()
    label = "{holder}[{key!r}]"

    def get(self) -> Any:
        return builtin_class(self.holder).__contains__(self.holder, self.key)

    def add_to(self, watch: Watch, number: int) -> None:
        if is_a(self.holder, dict):
            watch.add_item(self.holder, self.key, number)
        else:
            watch.add_call(functools.partial(set.__contains__, self.holder, self.key), number)


class Size(Derived):
    __slots__ = ()

    def get(self) -> Any:
        return size_of(self.holder)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_size(self.holder, number)


class Truth(Size):
    """Whether a container holds anything."""

    __slots__ = ()

    def get(self) -> Any:
        return size_of(self.holder) > 0


class EmptyContainer(Derived):
    """The class of the empty container in another place, which is the holder; or else None."""

    __slots__ = ()

    def get(self) -> Any:
        value = self.holder.get()
        return type(value) if is_a(value, CONTAINERS) and not size_of(value) else None


class Opaque(Place):
    """State in C that can be compared, and that a replay cannot change as the step did."""

    __slots__ = ()
    can_be_stored = False


class OtherItems(Opaque):
    """A dict's contents without the entries that the step has overwritten, which `key` lists."""

    __slots__ = ()

    def get(self) -> Any:
        items = builtin_class(self.holder).items(self.holder)
        return tuple(part for item in items if item[0] not in self.key for part in item)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_contents(self.holder, number)


class FirstValues(Opaque):
    """As many of a dict's values as `key` says. They stay as they are while it only grows."""

    __slots__ = ()
    label = "the cache of {holder}"

    def get(self) -> Any:
        return tuple(itertools.islice(self.holder.values(), self.key))

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_contents(self.holder, number)


class Class(Opaque):
    __slots__ = ()
    label = "the class of {holder}"

    def get(self) -> Any:
        return type(self.holder)

    def add_to(self, watch: Watch, number: int) -> None:
        watch.add_class(self.holder, number)


class HoldsNumber(Opaque):
    """Whether another place, which is the holder, has something that a replay can add to."""

    __slots__ = ()

    def get(self) -> Any:
        return type(self.holder.get()) is int


class Bytes(Opaque):
    """The memory of an array on the host, such as NumPy's."""

    __slots__ = ()

    def get(self) -> Any:
        return bytes(self.holder) if is_a(self.holder, bytearray) else self.holder.tobytes()


class RandomState(Opaque):
    """The position of one of Python's or NumPy's generators."""

    __slots__ = ()

    def get(self) -> Any:
        if is_a(self.holder, random.SystemRandom):
            return object()  # It has no state, and never repeats itself.
        if is_a(self.holder, random.Random):
            return random.Random.getstate(self.holder)
        return pickle.dumps(self.holder)
