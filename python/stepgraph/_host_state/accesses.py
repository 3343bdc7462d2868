"""Works out which places Python's operations touch, and what they give, without running them.

Each method is called just before the real operation. Where that will run Python code, such as a
property, the result is AWAITED: the tracer follows that code too, and sees what it returns.
"""

import collections
import contextvars
import functools
import gc
import io
import operator
import queue
import re
import socket
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

from . import places
from .footprint import Footprint, Touch, is_library
from .places import (
    CONTAINERS,
    ClassAttribute,
    Contents,
    Element,
    Item,
    Place,
    attributes_of,
    can_change,
)
from .values import (
    AWAITED,
    MISSING,
    UNKNOWN,
    OneOf,
    is_a,
    is_plain,
    is_plain_class,
    is_tensor_class,
)

_ATTRIBUTE = "{holder}.{key}"
_SEQUENCES = (list, collections.deque)
_UNBOUND_IN_C = (types.MethodDescriptorType, types.WrapperDescriptorType)
_BOUND_IN_C = (types.BuiltinMethodType, types.MethodWrapperType)
_CACHED_FUNCTION = type(functools.cache(len))
_TUPLE_FIELD = type(vars(collections.namedtuple("_", "field"))["field"])
_FIELDS_OF_FUNCTION = [vars(FunctionType)[name] for name in ("__code__", "__defaults__")]
_STREAMS = (io.IOBase, queue.SimpleQueue, socket.socket)
# Methods in C that read all of an object's attributes, as for a copy.
_INSPECTING = ("__reduce_ex__", "__reduce__", "__getstate__", "__eq__", "__ne__", "__repr__")
_DEEPEST_INSPECTION = 3
_NAMES_ATTRIBUTE = re.compile(r"{\w*\.")  # In a format.
_SHAPE_OF_ARRAY = ("shape", "ndim", "size", "dtype")


class Count(int):
    """A number as it was read from a place, perhaps with something added since."""

    touch: Touch
    is_known = True  # False once something unknown was added.


def _counted(touch: Touch, value: object) -> object:
    if type(value) is not int:
        return value
    count = Count(value)
    count.touch = touch
    return count


def plainly(value: Any) -> Any:
    """The value without any note of where it came from."""
    if type(value) is not Count:
        return value
    return int(value) if value.is_known else UNKNOWN


class Accesses:
    def __init__(self, footprint: Footprint) -> None:
        self.footprint = footprint
        self.called: object = None  # The Python function that the latest call is about to run.
        self._in_classes: dict[Hashable, tuple[Any, list[Touch]]] = {}

    # Places.

    def load(self, kind: type[Place], holder: Any, key: Any, name: str, label: str = "") -> Any:
        touch = self.footprint.touch(kind, holder, key, name, label)
        if touch is None:
            return kind(holder, key).get()
        value = touch.place.get()
        if touch.is_overwritten():
            return value
        touch.reads += 1
        return _counted(touch, value)

    def store(
        self, kind: type[Place], holder: Any, key: Any, name: str, value: object, label: str = ""
    ) -> None:
        if touch := self.footprint.touch(kind, holder, key, name, label):
            touch.added += type(value) is Count and value.touch is touch
            touch.writes += 1
            if kind is Item and not touch.reads and is_plain(key):
                self.footprint.overwritten.setdefault(id(holder), {})[key] = None

    # Attributes.

    def attribute(self, owner: Any, name: Any, *, raw: bool = False) -> Any:
        """`raw` passes over the class's own `__getattribute__`."""
        kind: type = type(owner)
        if kind is OneOf:
            return OneOf(self.attribute(each, name) for each in owner.values)
        if owner is UNKNOWN or is_plain_class(kind):
            return MethodType(str.format, owner) if kind is str and name == "format" else UNKNOWN
        if type(name) is not str:
            return self._every_attribute(owner)
        if kind in weakref.ProxyTypes:
            return self.attribute(self._behind(owner), name)
        if kind is super:
            return self.inherited(owner.__thisclass__, owner.__self__, name)
        if not raw and self._has_own(kind, "__getattribute__"):
            return AWAITED
        if issubclass(kind, type):
            return self._of_class(owner, name)
        found, touches = self._look_up(kind, name)
        owner_name = self.footprint.name_of(owner)
        if is_tensor_class(kind):
            if type(found) in _UNBOUND_IN_C or (owner_name is None and found is MISSING):
                return UNKNOWN
        elif owner_name is None and kind.__weakrefoffset__:
            self.footprint.strangers[id(owner)] = weakref.ref(owner)
        elif owner_name is not None and touches:
            self.footprint.read(places.Class, owner, None, owner_name)
        if not hasattr(type(found), "__set__"):
            value = self._of_instance(owner, name, owner_name)
            if value is not MISSING:
                return value
        return self._bound(self._read(found, touches), owner, kind, name)

    def inherited(self, after: Any, owner: Any, name: str) -> Any:
        """What `super(after, owner)` has."""
        if not is_a(after, type) or owner is UNKNOWN:
            return UNKNOWN
        of_class = is_a(owner, type) and after in owner.__mro__
        kind = owner if of_class else type(owner)
        found = self._read(*self._look_up(kind, name, after))
        return self._bound(found, None if of_class else owner, kind, name)

    def store_attribute(
        self, owner: Any, name: Any, value: object = MISSING, *, raw: bool = False
    ) -> Any:
        kind: type = type(owner)
        if kind is OneOf:  # Reading makes any change a reason for caution.
            return self.attribute(owner, name)
        if kind in weakref.ProxyTypes:
            return self.store_attribute(self._behind(owner), name, value)
        owner_name = self.footprint.name_of(owner)
        if owner_name is None:
            return UNKNOWN
        if type(name) is not str:
            return self._every_attribute(owner)
        found = self._look_up(kind, name)[0]
        if not raw and self._has_own(
            kind, "__setattr__" if value is not MISSING else "__delattr__"
        ):
            # The store will come, but by then the number has lost its note.
            if type(value) is Count:
                place = value.touch.place
                holds = place.holder is owner or place.holder is attributes_of(owner)
                value.touch.added += holds and (place.key is found or place.key == name)
        elif issubclass(kind, type):
            self._in_classes.clear()
            self.store(ClassAttribute, owner, name, owner_name, value)
        elif type(found) is types.MemberDescriptorType:
            self.store(places.Slot, owner, found, owner_name, value)
        elif hasattr(type(found), "__set__"):
            pass  # A property is followed, and state in C cannot be.
        elif issubclass(kind, threading.local):
            self.store(places.ThreadAttribute, owner, name, owner_name, value)
        elif (attributes := attributes_of(owner)) is not None:
            self.store(Item, attributes, name, owner_name, value, _ATTRIBUTE)
        return UNKNOWN

    def _look_up(self, kind: type, name: str, after: type | None = None) -> tuple[Any, list[Touch]]:
        """What the class or a base defines, and the places that decide that."""
        if known := self._in_classes.get((id(kind), name, id(after))):
            return known
        bases, found, touches = kind.__mro__, MISSING, []
        for base in bases[bases.index(after) + 1 if after in bases else 0 :]:
            found = places.class_dict(base).get(name, MISSING)
            if can_change(base):
                touch = self.footprint.touch(ClassAttribute, base, name, base.__name__)
                touches += [touch] if touch else []
            if found is not MISSING:
                break
        self.footprint.outside.setdefault(id(kind), (kind, kind.__name__))  # Keeps its id its own.
        self._in_classes[id(kind), name, id(after)] = found, touches
        return found, touches

    def _has_own(self, kind: type, method: str) -> bool:
        """Whether the class defines a special method in Python."""
        return type(self._look_up(kind, method)[0]) is FunctionType

    @staticmethod
    def _read(found: object, touches: list[Touch]) -> object:
        for touch in touches:
            touch.reads += not touch.is_overwritten()
        return _counted(touches[-1], found) if touches else found

    def _of_class(self, owner: type, name: str) -> Any:
        found = self._read(*self._look_up(owner, name))
        if found is not MISSING and name not in ("__dict__", "__class__"):
            return self._bound(found, None, owner, name)
        return self._bound(self._read(*self._look_up(type(owner), name)), owner, type(owner), name)

    def _of_instance(self, owner: object, name: str, owner_name: str | None) -> Any:
        if owner_name is not None and is_a(owner, threading.local):
            return self.load(places.ThreadAttribute, owner, name, owner_name)
        attributes = attributes_of(owner) if type(owner).__dictoffset__ else None
        if attributes is None:
            return MISSING
        if owner_name is None:
            return dict.get(attributes, name, MISSING)
        return self.load(Item, attributes, name, owner_name, _ATTRIBUTE)

    def _bound(self, found: Any, owner: Any, kind: type, name: str) -> Any:
        """What a class's attribute gives for an instance; or for the class, if `owner` is None."""
        sort: type = type(found)
        if sort is FunctionType or sort in _UNBOUND_IN_C or sort is _CACHED_FUNCTION:
            return found if owner is None else MethodType(found, owner)
        if sort is staticmethod:
            return found.__func__
        if sort is classmethod:
            return MethodType(found.__func__, kind) if callable(found.__func__) else UNKNOWN
        if found is MISSING:
            return AWAITED  # From `__getattr__`, if there is one.
        if not hasattr(sort, "__get__"):
            return found
        if sort is property or self._has_own(sort, "__get__"):
            return AWAITED
        return UNKNOWN if owner is None else self._kept_in_c(found, owner, name)

    def _kept_in_c(self, descriptor: Any, owner: Any, name: str) -> Any:
        footprint = self.footprint
        owner_name = footprint.name_of(owner)
        if name == "__class__":
            return type(owner)
        if name == "__dict__":
            attributes = places.class_dict(owner) if is_a(owner, type) else attributes_of(owner)
            if owner_name is not None:
                footprint.reach(attributes, f"vars({owner_name})")
            return UNKNOWN if attributes is None else attributes
        if type(descriptor) is _TUPLE_FIELD:
            return descriptor.__get__(owner)
        if type(descriptor) is types.MemberDescriptorType:
            if owner_name is not None and can_change(descriptor.__objclass__):
                return self.load(places.Slot, owner, descriptor, owner_name)
            return places.Slot(owner, descriptor).get()
        if name not in _SHAPE_OF_ARRAY:
            footprint.use(owner)
        return UNKNOWN

    def _every_attribute(self, owner: Any) -> Any:
        """For a name that could not be worked out."""
        owner_name = self.footprint.name_of(owner)
        if owner_name is not None:
            classes = owner.__mro__ if is_a(owner, type) else type(owner).__mro__
            names = [name for kind in filter(can_change, classes) for name in vars(kind)]
            if (attributes := attributes_of(owner)) is not None:
                self.footprint.read(places.Size, attributes, None, f"vars({owner_name})")
                names += attributes
            for name in names:
                if type(name) is str and not name.startswith("__"):
                    self.attribute(owner, name)
        return UNKNOWN

    def inspect(self, owner: Any, depth: int = _DEEPEST_INSPECTION) -> None:
        """Code in C may read any of the object's own attributes, and theirs in turn."""
        footprint = self.footprint
        footprint.use(owner)
        name = footprint.name_of(owner)
        if name is None or is_a(owner, (type, ModuleType)) or is_tensor_class(type(owner)):
            return
        values = [self.load(places.Slot, owner, slot, name) for slot in places.slots_of(owner)]
        if (attributes := attributes_of(owner)) is not None:
            footprint.read(places.Size, attributes, None, f"vars({name})")
            values += [self.load(Item, attributes, key, name, _ATTRIBUTE) for key in attributes]
        for value in values if depth else ():
            self.inspect(value, depth - 1)

    def compared(self, value: Any) -> None:
        """A class in C may compare by attributes, as `SimpleNamespace` does."""
        self.footprint.use(value)
        if id(value) in self.footprint.outside:
            method = self._look_up(type(value), "__eq__")[0]
            if method is not object.__eq__ and type(method) is not FunctionType:
                self.inspect(value)

    def _behind(self, proxy: Any) -> Any:
        try:
            owner = proxy.__repr__.__self__
        except (ReferenceError, AttributeError):
            return UNKNOWN
        if name := self.footprint.name_of(proxy):
            self.footprint.reach(owner, name)
        return owner

    # Containers.

    def item(self, container: Any, key: Any, *, raw: bool = False) -> Any:
        kind, key = type(container), plainly(key)
        if kind is OneOf:
            return OneOf([*container.values, *(self.item(each, key) for each in container.values)])
        if container is UNKNOWN or is_tensor_class(kind):
            self.footprint.use(key)
            return UNKNOWN
        if not raw and self._has_own(kind, "__getitem__"):
            return AWAITED
        place = self._place_of(container, key)
        name = self.footprint.name_of(container)
        if place and name is not None:
            value = self.load(place, container, key, name)
        else:
            self.footprint.use(None if place else container)
            is_index = issubclass(kind, tuple) and type(key) is int
            if is_index and -len(container) <= key < len(container):
                return tuple.__getitem__(container, key)
            value = place(container, key).get() if place else self._among([container])
        return AWAITED if value is MISSING else value  # From `__missing__`, or a default's maker.

    def store_item(self, container: Any, key: Any, value: object, *, raw: bool = False) -> Any:
        name, key = self.footprint.name_of(container), plainly(key)
        if type(container) is OneOf:
            return self._use([container])
        method = "__delitem__" if value is MISSING else "__setitem__"
        if name is None or (not raw and self._has_own(type(container), method)):
            return UNKNOWN
        place = self._place_of(container, key)
        if place is None or (place is Element and value is MISSING):
            self.footprint.use(container)
        else:
            self.store(place, container, key, name, value)
        return UNKNOWN

    def contains(self, container: Any, key: Any, *, raw: bool = False) -> Any:
        name, key = self.footprint.name_of(container), plainly(key)
        if name is None:
            self.footprint.use(container if type(container) is OneOf else None)
            return UNKNOWN
        if not raw and self._has_own(type(container), "__contains__"):
            return UNKNOWN
        if not is_a(container, (dict, set)) or not self._can_look_up(key):
            self.footprint.use(container)
        elif not self._is_overwritten(container, key):
            self.footprint.read(places.Presence, container, key, name)
        return UNKNOWN

    def measure(self, kind: type[places.Size], value: Any) -> Any:
        """For `len`, and for a test of truth."""
        name = self.footprint.name_of(value)
        grown = self._is_appended_to(value) or id(value) in self.footprint.overwritten
        if name is None or not is_a(value, CONTAINERS) or grown:
            self.footprint.use(None if is_a(value, tuple) else value)
        else:
            self.footprint.read(kind, value, None, name)
        return UNKNOWN

    def iterate(self, value: Any) -> Any:
        name, kind = self.footprint.name_of(value), type(value)
        if name is not None and hasattr(kind, "__next__") and not issubclass(kind, io.IOBase):
            if not self._has_own(kind, "__next__"):
                self.footprint.find(f"the step advances the iterator {name}", name)
            return AWAITED
        return self._use([value])

    def _can_look_up(self, key: Any) -> bool:
        if type(key) is tuple:
            return all(self._can_look_up(part) and is_plain(part) for part in key)
        known = is_plain(key) or self.footprint.name_of(key) is not None
        return key is not UNKNOWN and known and type(key).__hash__ is not None

    def _place_of(self, container: Any, key: Any) -> type[Place] | None:
        """The kind of place that holds this one item, if it can be told from the others."""
        if is_a(container, dict):
            return Item if self._can_look_up(key) else None
        if type(key) is not int:
            return None
        if is_a(container, _SEQUENCES):
            return None if self._is_appended_to(container) else Element
        is_flat = type(container) in self.footprint.arrays and getattr(container, "ndim", 1) == 1
        return Element if is_flat else None

    def _is_appended_to(self, container: object) -> bool:
        touch = self.footprint.touches.get(Contents.identify(container, None))
        return touch is not None and touch.added > 0

    def _is_overwritten(self, container: object, key: object) -> bool:
        touch = self.footprint.touches.get(Item.identify(container, key))
        return touch is not None and touch.is_overwritten()

    # Calls.

    def call(self, function: Any, args: Sequence[Any]) -> Any:
        kind: type = type(function)
        if kind is FunctionType:
            self.called = function
            self._read_definition(function)
            return AWAITED
        if kind is MethodType:
            return self.call(function.__func__, (function.__self__, *args))
        if kind is functools.partial:
            self.footprint.use(function.keywords)
            return self.call(function.func, (*function.args, *args))
        if args and (builtin := _BUILTINS.get(id(function))):
            try:
                return builtin(self, *args)
            except TypeError:  # The real call has the wrong arguments, and is about to say so.
                return UNKNOWN
        if kind in _BOUND_IN_C and not is_a(function.__self__, (type(None), ModuleType)):
            return self._method(function.__name__, function.__self__, args)
        if kind in _UNBOUND_IN_C and args:
            return self._method(function.__name__, args[0], args[1:])
        if kind is _CACHED_FUNCTION:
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
        if kind is OneOf and all(type(each) is not MethodType for each in function.values):
            return self._use((function, *args))
        result = self._use(args)
        return AWAITED if function is UNKNOWN or kind is OneOf else result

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
        return self._among(values)

    def _among(self, values: Sequence[Any]) -> Any:
        """The result of code that cannot be followed, given all that it was handed."""
        outside, found = self.footprint.outside, []
        for value in values:
            if type(value) is OneOf:
                found += value.values
            elif id(value) in outside and is_a(value, (tuple, *CONTAINERS)):
                items = value if is_a(value, tuple) else Contents(value).get()
                found += [item for item in items if id(item) in outside]
            elif id(value) in outside:
                found.append(value)
        candidates = OneOf(found)
        return candidates if candidates.values else UNKNOWN

    def _method(self, method: str, owner: Any, args: Sequence[Any]) -> Any:
        """A call of a method that is written in C."""
        if args and method == "__getattribute__":
            return self.attribute(owner, args[0], raw=True)
        if args and method in ("__setattr__", "__delattr__"):
            return self.store_attribute(owner, *args[:2], raw=True)
        if method in _INSPECTING:
            self.inspect(owner, 0 if "reduce" in method else _DEEPEST_INSPECTION)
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
            if method == "append" and name is not None:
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

    def _cached(self, function: Any) -> Any:
        """A function under `functools.cache` gives one of the results that it holds."""
        name = self.footprint.name_of(function)
        if name is None:
            return UNKNOWN
        own = vars(function)
        held = [part for part in gc.get_referents(function) if part is not own]
        held += [value for part in held if type(part) is dict for value in part.values()]
        results = OneOf(x for x in held if not is_a(x, (type, FunctionType)))
        for result in results.values:
            self.footprint.reach(result, f"{name}()")
        return results


# By the id of a built-in function: what it does, given the Accesses and its arguments.
_BUILTINS: dict[int, Callable[..., object]] = {
    id(getattr): lambda self, owner, name, *_: self.attribute(owner, name),
    id(hasattr): lambda self, owner, name: (self.attribute(owner, name), UNKNOWN)[1],
    id(setattr): Accesses.store_attribute,
    id(delattr): Accesses.store_attribute,
    id(vars): lambda self, owner: self.attribute(owner, "__dict__"),
    id(len): lambda self, value: self.measure(places.Size, value),
    id(bool): lambda self, value: self.measure(places.Truth, value),
    id(iter): lambda self, value, *_: self.iterate(value),
    id(next): lambda self, iterator, *_: self.iterate(iterator),
    id(type): lambda self, x, *_: UNKNOWN if x is UNKNOWN or type(x) is Count else type(x),
    **dict.fromkeys(map(id, (isinstance, issubclass, id, callable)), lambda *_: UNKNOWN),
}
