"""What one call of a step did to the places outside it.

An object is *outside* if the step reached it from a global, a class, a cell or another such object.
Any other was made by the step, and only its class is of interest.
"""

import array
import functools
import gc
import os
import random
import sys
import sysconfig
import types
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, NamedTuple

from . import places
from .closures import Closures
from .escaped import Escaped
from .places import CONTAINERS, Place
from .values import UNKNOWN, OneOf, is_a, is_plain, is_plain_class, is_tensor_class, same

Line = tuple[str, int]  # A file, and a line in it.
Position = tuple[Line | None, Line | None]  # The user's innermost line, and a library's below it.

_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")
_VIEWS_OF_DICTS: tuple[type, ...] = (
    types.MappingProxyType,
    *(type(view({})) for view in (dict.keys, dict.values, dict.items)),
)
_MOST_SEARCHED = 64  # Of a container that the step made, the items that may be outer containers.

_SOME_KEY = "..."  # In a label, for a key that has no plain text.


class Finding(NamedTuple):
    """Something that a replay cannot do as the step does."""

    where: str
    what: str
    name: str = ""  # By which the place can be excused.


@functools.cache
def path_in_library(file: str) -> str | None:
    """The file's path from where its package was installed; None if it is the user's own."""
    if "-packages" in file:
        return file.rpartition(f"-packages{os.sep}")[2]
    for folder in Path(file).parents[1:]:  # As `pip install --target` makes.
        if str(folder) in sys.path and any(folder.glob("*.dist-info")):
            return str(Path(file).relative_to(folder))
    return None


def describe(position: Position) -> str:
    user, library = position
    file = library and (
        path_in_library(library[0]) or library[0].removeprefix(_STANDARD_LIBRARY[0] + "/")
    )
    inner = library and f"{file}:{library[1]}"
    if user is None:
        return inner or "the step"
    return f"{user[0]}:{user[1]}" + (f" (in {inner})" if inner else "")


def is_library(code: types.CodeType) -> bool:
    return code.co_filename.startswith(_STANDARD_LIBRARY) or bool(path_in_library(code.co_filename))


def _numpy(module: str, *names: str) -> tuple[type, ...]:
    loaded = sys.modules.get(module)
    return tuple(getattr(loaded, name) for name in names) if loaded else ()


class Touch:
    """What the call did to one place."""

    def __init__(self, place: Place, label: str, position: Position) -> None:
        self.place = place
        self.label = label
        self.position = position
        self.before = self.after = place.get()
        self.reads = 0  # Of the value that it had before, or of a sum with that.
        self.writes = 0
        self.added = 0  # How many of the writes only added to a number or appended to a list.
        self.copied = 0  # How many of the reads were only stored in another place.
        self.source: Touch | None = None  # The place whose number it was last given.

    def note_read(self) -> None:
        if not self.is_overwritten():
            self.reads += 1
        elif self.source:
            self.source.reads += 1

    def is_overwritten(self) -> bool:
        return self.writes > self.added

    def is_counter(self) -> bool:
        only_added = self.added > 0 and not self.is_overwritten()
        return only_added and type(self.before) is type(self.after) is int

    def is_depended_on(self) -> bool:
        """Whether its old value mattered for more than being added to, or copied as a counter."""
        if type(self.place) is places.Contents:
            return self.reads > 0
        return self.reads > self.added + (self.copied if self.is_counter() else 0)


class Footprint:
    def __init__(self, is_managed: Callable[[object, object], bool]) -> None:
        """`is_managed(holder, key)` picks out places that the caller looks after itself."""
        self.touches: dict[Hashable, Touch] = {}
        self.findings: dict[Finding, None] = {}
        self.outside: dict[int, tuple[object, str]] = {}  # By id, with a name for each.
        self.strangers: dict[int, weakref.ref[Any]] = {}  # Other objects that had attributes read.
        self.closures = Closures()
        self.escaped = Escaped()
        self.position: Callable[[], Position] = lambda: (None, None)
        self.arrays = (array.array, bytearray, memoryview, *_numpy("numpy", "ndarray"))
        self._generators = (random.Random, *_numpy("numpy.random", "RandomState", "Generator"))
        self._is_managed = is_managed
        self.cleared: set[int] = set()  # The containers whose old contents the step has dropped.
        self.overwritten: dict[int, dict[object, None]] = {}  # By the id of a dict: such keys.
        self._empty: set[int] = set()  # The containers that were empty when first reached.

    def name_of(self, value: Any) -> str | None:
        """None unless the value is outside the step."""
        if known := self.outside.get(id(value)):
            return known[1]
        if is_a(value, type):
            return str(type.__dict__["__name__"].__get__(value))
        return vars(value).get("__name__", "a module") if type(value) is ModuleType else None

    def was_empty(self, container: object) -> bool:
        return id(container) in self._empty

    def find(self, what: str, name: str = "") -> None:
        self.findings[Finding(describe(self.position()), what, name)] = None

    def reach(self, value: Any, name: str) -> None:
        """Note that a value is outside the step, as is whatever it holds for good."""
        kind: type = type(value)
        if id(value) in self.outside or is_plain_class(kind) or issubclass(kind, type):
            return
        self.outside[id(value)] = value, name
        if kind is FunctionType:
            self.closures.add(value)
            code, defaults = value.__code__, value.__defaults__ or ()
            named = zip(
                reversed(code.co_varnames[: code.co_argcount]), defaults[::-1], strict=False
            )
            for parameter, default in (*named, *(value.__kwdefaults__ or {}).items()):
                self.reach(default, parameter)
        elif issubclass(kind, (tuple, frozenset)):
            for index, item in enumerate(value):
                self.reach(item, f"{name}[{index}]")
        elif issubclass(kind, CONTAINERS):
            if not places.size_of(value):
                self._empty.add(id(value))
        elif kind in (MethodType, BuiltinMethodType, MethodWrapperType):
            self.reach(value.__self__, name.rpartition(".")[0] or name)
            self.reach(getattr(value, "__func__", None), name)
        elif kind in (classmethod, staticmethod):
            self.reach(value.__func__, name)
        elif kind is property:
            self.reach(value.fget, name)
            self.reach(value.fset, name)
        elif issubclass(kind, functools.partial):
            self.reach(value.func, name)
            self.reach(value.args, f"{name}.args")
            self.reach(value.keywords, f"{name}.keywords")
            for parameter, item in value.keywords.items():
                self.reach(item, parameter)
        elif issubclass(kind, _VIEWS_OF_DICTS):
            self.reach(gc.get_referents(value)[0], name)
        elif issubclass(kind, weakref.ref):
            self.reach(weakref.ref.__call__(value), name)

    def touch(
        self, kind: type[Place], holder: object, key: object, name: str, label: str = ""
    ) -> Touch | None:
        """`name` is the holder's. `label` takes the place of the usual form of the place's."""
        if id(holder) in self.cleared:
            return None
        identity = kind.identify(holder, key)
        touch = self.touches.get(identity)
        if touch is None and not self._is_managed(holder, key):
            shown = key if kind is places.Slot or is_plain(key) else _SOME_KEY
            label = (label or kind.label).format(holder=name, key=shown)
            touch = self.touches[identity] = Touch(kind(holder, key), label, self.position())
            if kind is not places.Contents and not issubclass(kind, places.Opaque):
                self.reach(touch.before, label)
        return touch

    def read(self, kind: type[Place], holder: object, key: object, name: str) -> None:
        if touch := self.touch(kind, holder, key, name):
            touch.note_read()

    def use(self, value: Any) -> None:
        """Note that code which cannot be followed was given a value, and may read all of it."""
        kind: type = type(value)
        if value is UNKNOWN or is_plain_class(kind) or is_tensor_class(kind):
            return
        known = self.outside.get(id(value))
        if kind not in CONTAINERS and self.name_of(value) is not None:
            self.escaped.add(value)
        if kind is OneOf:
            for candidate in value.values:
                self.use(candidate)
        elif issubclass(kind, _VIEWS_OF_DICTS):
            self.use(gc.get_referents(value)[0])
        elif kind in (MethodType, BuiltinMethodType, MethodWrapperType):
            self.use(value.__self__)
        elif kind is functools.partial:
            self.use((value.func, value.args, value.keywords))
        elif known is None:
            if kind in (tuple, list, dict) and len(value) <= _MOST_SEARCHED:
                for item in value.values() if kind is dict else value:
                    if type(item) is tuple or self.name_of(item) is not None:
                        self.use(item)
        elif issubclass(kind, CONTAINERS):
            self._use_container(value, known[1])
        elif issubclass(kind, tuple):
            for item in value:
                self.use(item)
        elif issubclass(kind, self.arrays):
            self.read(places.Bytes, value, None, known[1])
        elif issubclass(kind, self._generators):
            self.read(places.RandomState, value, None, known[1])

    def _use_container(self, container: object, name: str) -> None:
        keys = frozenset(self.overwritten.get(id(container), ()))
        if keys and places.Contents.identify(container, None) not in self.touches:
            touch = self.touch(places.OtherItems, container, keys, name)
        else:
            touch = self.touch(places.Contents, container, None, name)
        if touch is None or touch.reads:
            return
        touch.reads += 1
        items, keyed = touch.before, is_a(container, dict)
        for index, item in enumerate(items):
            if not is_plain_class(type(item)):
                key = items[index - 1] if keyed and index % 2 else _SOME_KEY if keyed else index
                self.reach(item, f"{name}[{key if is_plain(key) else _SOME_KEY!r}]")
                if is_a(item, (tuple, *CONTAINERS, *self.arrays)):
                    self.use(item)
                elif not is_tensor_class(type(item)):
                    self.escaped.add(item)

    def changes(self) -> list[Touch]:
        """The places that hold another value now than when the call first came to them."""
        return [t for t in self.touches.values() if not same(t.before, t.place.get())]

    def undo(self) -> None:
        """Take back all that can be, once the call has returned."""
        for touch in reversed(self.changes()):
            if touch.place.can_be_stored:
                touch.place.put(touch.before)

    def end(self) -> None:
        """The call has returned."""
        for touch in self.touches.values():
            touch.after = touch.place.get()
        self.position = lambda: (None, None)
