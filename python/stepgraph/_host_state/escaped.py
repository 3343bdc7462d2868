"""The outer objects that a value may be, when the tracer could not work it out.

One gets out of sight only by way of C, or of a container that the step builds. So whatever comes
back from there is the step's own, or one of those that went in.
"""

from types import FunctionType
from typing import Any

from .places import attributes_of, can_change, class_dict
from .values import MISSING, is_a


def _held(owner: Any, name: str) -> object:
    """The attribute, or its slot. Methods and properties are followed as they run."""
    found = dict.get(attributes_of(owner) or {}, name, MISSING)
    if found is MISSING:
        bases = owner.__mro__ if is_a(owner, type) else type(owner).__mro__
        held = (class_dict(base) for base in bases if can_change(base))
        found = next((attributes[name] for attributes in held if name in attributes), MISSING)
        if is_a(found, (FunctionType, property, classmethod, staticmethod)):
            return MISSING
    return found


class Escaped:
    def __init__(self) -> None:
        self._objects: list[object] = []
        self._ids: set[int] = set()
        # By a name: how many of the objects have been searched, and those that have it.
        self._searches: dict[tuple[str, bool], tuple[int, list[object]]] = {}

    def add(self, value: object) -> None:
        if id(value) not in self._ids:
            self._ids.add(id(value))
            self._objects.append(value)

    def having(self, name: str, *, is_called: bool = False) -> list[object]:
        """`is_called` keeps a tensor's `sum()` from being taken for a meter's `sum`."""
        searched, owners = self._searches.get((name, is_called), (0, []))
        for owner in self._objects[searched:]:
            found = _held(owner, name)
            if found is not MISSING and (callable(found) or not is_called):
                owners.append(owner)
        self._searches[name, is_called] = len(self._objects), owners
        return owners
