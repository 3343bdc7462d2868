"""Watches the places that a step's graphs have read, and puts those that change in the key."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from .._core import Watch
from .footprint import Finding, Footprint, Position, Touch, describe
from .places import Opaque, Place
from .values import fits_key, is_plain, same

# After more new values than this with no replay between them, a place is not going to settle.
_MOST_NEW_VALUES = 8
_MOST_REMEMBERED = 1024


class Guard(NamedTuple):
    place: Place
    value: object
    label: str
    position: Position

    @classmethod
    def of(cls, touch: Touch, value: object) -> "Guard":
        return cls(touch.place, value, touch.label, touch.position)

    def identity(self) -> Hashable:
        return self.place.identify(self.place.holder, self.place.key)

    def holds(self) -> bool:
        return same(self.value, self.place.get())

    def can_join_key(self) -> bool:
        plain = fits_key(self.value) and fits_key(self.place.get())
        return plain and not isinstance(self.place, Opaque)

    def finding(self, what: str) -> Finding:
        return Finding(describe(self.position), what, self.label)


class Guards:
    """Those of all of a step's keys, since a change drops all of its graphs."""

    def __init__(self, excused: Iterable[str] = ()) -> None:
        # The places whose values are part of the key, each with the texts that it has had.
        self.keyed: dict[Hashable, tuple[Guard, set[str]]] = {}
        self.new_values = 0  # Calls that brought one, since the latest replay.
        self.unsettled: Finding | None = None  # Why the call under way has no use for a graph.
        self._excused = tuple(excused)
        self.forget()

    def forget(self) -> None:
        """The graphs are gone. What has joined the key stays there."""
        self._watch = Watch()
        self._guards: list[Guard] = []
        self._guarded: set[Hashable] = set()
        self._read_by_key: dict[Hashable, Guard] = {}

    def add(self, guard: Guard) -> None:
        """Its value must be the place's present one."""
        identity = guard.identity()
        in_key = identity in self.keyed and fits_key(guard.value)
        if identity not in self._guarded and not in_key:
            self._guarded.add(identity)
            guard.place.add_to(self._watch, len(self._guards))
            self._guards.append(guard)

    def broken(self) -> Guard | None:
        """A guard whose place has changed, so that all graphs must go. Plain ones join the key."""
        numbers = self._watch.changes()
        if not numbers:
            return None
        broken = [self._guards[n] for n in sorted(numbers) if not self._guards[n].holds()]
        for guard in filter(Guard.can_join_key, broken):
            self.join_key(guard)
        if not broken:  # Such as an equal value, or a size where only emptiness matters.
            self._watch.accept()
        return broken[0] if broken else None

    def changed(self) -> Guard | None:
        """Like `broken`, but it draws no conclusion."""
        guards = (self._guards[number] for number in self._watch.changes())
        return next((guard for guard in guards if not guard.holds()), None)

    def in_key(self) -> list[Guard]:
        """Guards, at their present values, of the places that a key speaks for."""
        guards = [*(guard for guard, _ in self.keyed.values()), *self._read_by_key.values()]
        return [guard._replace(value=guard.place.get()) for guard in guards]

    def fixed(self) -> list[Guard]:
        """The guards of the graphs that there are now. The list grows until those are gone."""
        return self._guards

    def join_key(self, guard: Guard) -> None:
        self.keyed.setdefault(guard.identity(), (guard, set()))

    def key(self) -> tuple[tuple[str, str], ...]:
        """The names and values of the places in the key. Call it once for each call of the step."""
        fields, newest = [], None
        for guard, seen in self.keyed.values():
            value = guard.place.get()
            text = repr(value) if fits_key(value) else "an object"  # Which then has a guard.
            fields.append((guard.label, text))
            if text not in seen:
                if len(seen) >= _MOST_REMEMBERED:
                    seen.clear()
                seen.add(text)
                newest = guard
        self.new_values += newest is not None
        self.unsettled = None
        if newest is None or self.new_values <= _MOST_NEW_VALUES:
            return tuple(fields)
        self.unsettled = newest.finding(f"{newest.label} changed again and again")
        return ((newest.label, "a new value"),)

    def note_key_function(self, footprint: Footprint) -> None:
        """The user's own key speaks for the plain values that it reads."""
        for identity, touch in footprint.touches.items():
            if touch.reads and is_plain(touch.before):
                self._read_by_key[identity] = Guard.of(touch, None)

    def is_read_by_key(self, identity: Hashable) -> bool:
        return identity in self._read_by_key and identity not in self.keyed

    def is_excused(self, label: str) -> bool:
        """A name stands for the labels that end with it, and for all that is within those."""
        return any(
            f".{name}{after}" in f".{label}." for name in self._excused for after in (".", "[")
        )
