"""As attributes.py, for the items of a container, its size and its iteration."""

import collections
import io
from collections.abc import Sequence
from typing import Any

from . import places
from .attributes import Attributes, plainly
from .places import (
    CONTAINERS,
    Contents,
    Element,
    Item,
    Place,
)
from .values import (
    AWAITED,
    MISSING,
    UNKNOWN,
    OneOf,
    is_a,
    is_plain,
    is_tensor_class,
)

_SEQUENCES = (list, collections.deque)


class Containers(Attributes):
    def item(self, container: Any, key: Any, *, raw: bool = False) -> Any:
        kind, key = type(container), plainly(key)
        if kind is OneOf:
            items = [self.item(each, key) for each in container.values]
            return self._one_of(container.values + items)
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
            self.footprint.use(container)
            return UNKNOWN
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
            self.footprint.use(container)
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
        self.footprint.use(value)
        return self._among([value])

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
        return self._one_of(found)
