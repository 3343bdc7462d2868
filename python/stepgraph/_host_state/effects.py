"""What a step does to the places outside it, and how a replay does the same."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from types import BuiltinFunctionType
from typing import Any, NamedTuple, cast

from .. import _tree
from . import places
from .footprint import Footprint, Touch
from .places import Contents, Place, builtin_class
from .values import is_a, is_plain, is_tensor_class, same

# Given a tensor that a capture made, it gives a function that copies what a replay has left there.
Copier = Callable[[Any], Callable[[], object]]

_MOST_COMPARED = 2000


def _parts(value: Any) -> tuple[object, ...] | None:
    """All that an object holds; or None, if some of it may be in C."""
    if is_a(value, tuple):
        return tuple(value)
    if type(value) in places.CONTAINERS:
        return tuple(Contents(value).get())
    makers = (vars(kind).get("__new__") for kind in type(value).__mro__[:-1])
    if not places.can_change(type(value)) or BuiltinFunctionType in map(type, makers):
        return None
    slots = (places.Slot(value, slot).get() for slot in places.slots_of(value))
    return places.attributes_of(value), *slots


def _alike(first: object, second: object) -> bool:
    """Whether two calls have made equal objects, as a library does of its scratch."""
    waiting, seen = [(first, second)], set[tuple[int, int]]()
    while waiting and len(seen) < _MOST_COMPARED:
        a, b = waiting.pop()
        if same(a, b) or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        ours, theirs = _parts(a), _parts(b)
        if type(a) is not type(b) or ours is None or theirs is None or len(ours) != len(theirs):
            return False
        waiting += zip(ours, theirs, strict=True)
    return not waiting


def _remade(value: Any, twin: Any, made: dict[int, Any]) -> Any:
    """Another like two values that are alike. What those have in common, it shares too."""
    if same(value, twin) or id(value) in made:
        return made.get(id(value), value)
    pairs = zip(_parts(value) or (), _parts(twin) or (), strict=True)
    parts = (_remade(ours, theirs, made) for ours, theirs in pairs)
    if is_a(value, tuple):
        return tuple.__new__(type(value), parts)
    if type(value) in places.CONTAINERS:
        new = made[id(value)] = value.copy()
        Contents(new).put(tuple(parts))
        return new
    new = made[id(value)] = object.__new__(type(value))
    if attributes := next(parts):
        vars(new).update(attributes)
    for slot, part in zip(places.slots_of(value), parts, strict=True):
        places.Slot(new, slot).put(part)
    return new


class Kind(enum.Enum):
    STORE = "stores another value in"
    ADD = "adds another amount to"
    COPY = "stores another counter in"
    APPEND = "appends another value to"


class Outline(NamedTuple):
    """A value without the tensors that the step made, which are new on every call."""

    node: _tree.Node | None
    leaves: tuple[object, ...]
    made: tuple[int, ...]  # The positions of those tensors among the leaves.
    twin: tuple[object, ...] | None = None  # Leaves that are alike, if the step makes any anew.

    def agrees_with(self, other: "Outline") -> bool:
        return (
            self.made == other.made
            and self.node == other.node
            and _alike(self.leaves, other.leaves)
        )

    def apart_from(self, other: "Outline") -> "Outline":
        """With objects of its own, as the loop may change those that the step has stored."""
        if same(self.leaves, other.leaves):
            return self
        leaves, twin = (_remade(self.leaves, other.leaves, {}) for _ in range(2))
        return self._replace(leaves=leaves, twin=twin)

    def is_constant(self) -> bool:
        return self.node is None and not self.made and self.twin is None


class Effect(NamedTuple):
    kind: Kind
    place: Place
    # The value that is stored, or the amount; for Contents and for appending, one for each item;
    # for a copy, its gap from the counter, and the counter's place.
    values: tuple[Outline, ...]

    def agrees_with(self, other: "Effect") -> bool:
        alike = self.kind is other.kind and len(self.values) == len(other.values)
        return alike and all(map(Outline.agrees_with, self.values, other.values))

    def apart_from(self, other: "Effect") -> "Effect":
        return self._replace(values=tuple(map(Outline.apart_from, self.values, other.values)))


def _outline(value: object, footprint: Footprint, tensors: list[Any]) -> Outline:
    if is_plain(value) or footprint.name_of(value) is not None:
        return Outline(None, (value,), ())
    leaves: list[Any] = []
    try:
        node = _tree.flatten(value, leaves)
    except RecursionError:  # It contains itself.
        node, leaves = None, [value]
    made = [
        i for i, x in enumerate(leaves) if is_tensor_class(type(x)) and not footprint.name_of(x)
    ]
    for index in made:
        tensors.append(leaves[index])
        leaves[index] = None
    return Outline(node, tuple(leaves), tuple(made))


def effect_of(touch: Touch, footprint: Footprint, tensors: list[Any]) -> Effect:
    """Adds to `tensors` those that the step made and stored."""
    only_added = touch.added and not touch.is_overwritten()
    if type(touch.place) is Contents:
        appends = only_added and not touch.reads
        # A deque may have dropped as many items as it has gained.
        kept = len(touch.before) if type(touch.place.holder) is list else -touch.added
        kind, values = (Kind.APPEND, touch.after[kept:]) if appends else (Kind.STORE, touch.after)
    elif touch.is_counter():
        kind, values = Kind.ADD, [touch.after - touch.before]
    elif touch.source and touch.source.is_counter() and type(touch.after) is int:
        kind, values = Kind.COPY, [touch.after - touch.source.after, touch.source.place]
    else:
        kind, values = Kind.STORE, [touch.after]
    return Effect(kind, touch.place, tuple(_outline(x, footprint, tensors) for x in values))


def stored_tensors(footprint: Footprint) -> Iterator[tuple[Touch, Any]]:
    """The tensors that a call made and left in a place outside it."""
    for touch in footprint.changes():
        tensors: list[Any] = []
        if touch.place.can_be_stored:
            effect_of(touch, footprint, tensors)
        yield from ((touch, tensor) for tensor in tensors)


def _maker(outline: Outline, captured: object, copier: Copier) -> Callable[[], object]:
    if outline.is_constant():
        return lambda: outline.leaves[0]
    leaves: list[Any] = []
    _tree.flatten(captured, leaves)
    copies = {index: copier(leaves[index]) for index in outline.made}

    def make() -> object:
        others = _remade(outline.leaves, outline.twin, {}) if outline.twin else outline.leaves
        filled = (copies[i]() if i in copies else x for i, x in enumerate(others))
        return _tree.rebuild(outline.node, filled)

    return make


def _action(effect: Effect, copier: Copier) -> Callable[[], object]:
    """Call it just after the capture, while the place holds what that stored."""
    kind, place, outlines = effect
    if kind is Kind.ADD:
        amount = outlines[0].leaves[0]
        return lambda: place.put(place.get() + amount)
    if kind is Kind.COPY:
        gap, counter = cast(tuple[int, Place], [outline.leaves[0] for outline in outlines])
        return lambda: place.put(counter.get() + gap)
    if type(place) is not Contents:
        if outlines[0].is_constant():
            return functools.partial(place.put, outlines[0].leaves[0])
        make = _maker(outlines[0], place.get(), copier)
        return lambda: place.put(make())
    items = place.get()
    pairs = zip(reversed(outlines), reversed(items), strict=False)
    makers = [_maker(outline, item, copier) for outline, item in pairs][::-1]
    extend = (
        functools.partial(builtin_class(place.holder).extend, place.holder)
        if kind is Kind.APPEND
        else place.put
    )
    return lambda: extend([make() for make in makers])


@contextlib.contextmanager
def capturing(effects: Sequence[Effect], copier: Copier) -> Iterator[list[Callable[[], object]]]:
    """Take back what a capture does to the places, as it runs nothing on the device either.

    The list is then filled with what to call after each replay.
    """
    before = [(effect.place, effect.place.get()) for effect in effects]
    actions: list[Callable[[], object]] = []
    try:
        yield actions
        in_order = sorted(effects, key=lambda effect: effect.kind is Kind.COPY)
        actions += [_action(effect, copier) for effect in in_order]
    finally:
        for place, value in reversed(before):
            place.put(value)
