"""Works out which places an attribute touches, and what it gives, without running any code.

Each method is called just before the real operation. Where that will run Python code, such as a
property, the result is AWAITED: the tracer follows that code too, and sees what it returns.
"""

import collections
import enum
import functools
import threading
import types
import weakref
from collections.abc import Hashable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from . import places
from .footprint import Footprint, Touch
from .places import (
    ClassAttribute,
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
    may_hold_weakly,
)

_ATTRIBUTE = "{holder}.{key}"
UNBOUND_IN_C = (types.MethodDescriptorType, types.WrapperDescriptorType)
CACHED_FUNCTION = type(functools.cache(len))
_TUPLE_FIELD = type(vars(collections.namedtuple("_", "field"))["field"])
DEEPEST_INSPECTION = 3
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


class Attributes:
    def __init__(self, footprint: Footprint) -> None:
        self.footprint = footprint
        self._in_classes: dict[Hashable, tuple[Any, list[Touch]]] = {}
        # A number on its way to a place through `__setattr__`, where it arrives without its note.
        self._handed_on: tuple[Hashable, Count] | None = None

    def load(self, kind: type[Place], holder: Any, key: Any, name: str, label: str = "") -> Any:
        touch = self.footprint.touch(kind, holder, key, name, label)
        if touch is None:
            return kind(holder, key).get()
        value = touch.place.get()
        touch.note_read()
        return value if touch.is_overwritten() else _counted(touch, value)

    def store(
        self, kind: type[Place], holder: Any, key: Any, name: str, value: object, label: str = ""
    ) -> None:
        if touch := self.footprint.touch(kind, holder, key, name, label):
            if self._handed_on and self._handed_on[0] == touch.place.identify(holder, key):
                count, self._handed_on = self._handed_on[1], None
                is_changed = count.is_known and (type(value) is not int or value != count)
                value = value if is_changed else count
            touch.writes += 1
            touch.source = None
            if type(value) is Count and value.touch is touch:
                touch.added += 1
            elif type(value) is Count and value.is_known:
                touch.source = value.touch
                value.touch.copied += 1
            if kind is Item and not touch.reads and not touch.source and is_plain(key):
                self.footprint.overwritten.setdefault(id(holder), {})[key] = None

    def attribute(
        self, owner: Any, name: Any, *, raw: bool = False, is_called: bool = False
    ) -> Any:
        """`raw` passes over the class's own `__getattribute__`."""
        kind: type = type(owner)
        if kind is OneOf or owner is UNKNOWN:
            owners = owner.values if kind is OneOf else []
            if type(name) is str:
                owners = owners + self.footprint.escaped.having(name, is_called=is_called)
            found = [self.attribute(each, name) for each in owners]
            return self._one_of(found)
        if issubclass(kind, enum.Enum) and type(name) is str and name in vars(owner):
            return self.load(Item, vars(owner), name, str(kind.__name__), _ATTRIBUTE)
        if is_plain_class(kind):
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
            if type(found) in UNBOUND_IN_C or (owner_name is None and found is MISSING):
                return UNKNOWN
        elif owner_name is None and may_hold_weakly(kind):
            self.footprint.strangers[id(owner)] = weakref.ref(owner)
        elif owner_name is not None and touches:
            self.footprint.read(places.Class, owner, None, owner_name)
        if not hasattr(type(found), "__set__"):
            value = self._of_instance(owner, name, owner_name)
            if value is not MISSING:
                return value
        if found is MISSING and self._is_item(owner, "__getattr__"):
            if owner_name is not None:
                self.footprint.read(Item, owner, name, owner_name)
            return dict.get(owner, name, AWAITED)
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
        if kind is OneOf or owner is UNKNOWN:  # Reading makes any change a reason for caution.
            return self.attribute(owner, name)
        if kind in weakref.ProxyTypes:
            return self.store_attribute(self._behind(owner), name, value)
        owner_name = self.footprint.name_of(owner)
        if owner_name is None:
            return UNKNOWN
        if type(name) is not str:
            return self._every_attribute(owner)
        found = self._look_up(kind, name)[0]
        method = "__setattr__" if value is not MISSING else "__delattr__"
        if not raw and self._is_item(owner, method):
            self.store(Item, owner, name, owner_name, value)
        if not raw and self._has_own(kind, method):
            if type(value) is Count:
                self._handed_on = self._identify(owner, name, found), value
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

    @staticmethod
    def _identify(owner: Any, name: str, found: object) -> Hashable:
        """The place where a class's own `__setattr__` is likely to store an attribute."""
        if type(found) is types.MemberDescriptorType:
            return places.Slot.identify(owner, found)
        if is_a(owner, type):
            return ClassAttribute.identify(owner, name)
        holds_items = is_a(owner, dict) and dict.__contains__(owner, name)
        return Item.identify(owner if holds_items else attributes_of(owner), name)

    def _one_of(self, values: list[Any]) -> Any:
        candidates = OneOf(values)
        if candidates.is_full():
            for value in values:
                self.footprint.use(value)
        return candidates if candidates.values else UNKNOWN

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

    def _is_item(self, owner: object, method: str) -> bool:
        """Whether attributes are a dict's entries, as with `__getattr__ = dict.get` or Cython."""
        if not is_a(owner, dict):
            return False
        found = self._look_up(type(owner), method)[0]
        return type(found) is not FunctionType and found is not vars(object).get(method, MISSING)

    @staticmethod
    def _read(found: object, touches: list[Touch]) -> object:
        for touch in touches:
            touch.note_read()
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
        if sort is FunctionType or sort in UNBOUND_IN_C or sort is CACHED_FUNCTION:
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

    def inspect(self, owner: Any, depth: int = DEEPEST_INSPECTION) -> None:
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
