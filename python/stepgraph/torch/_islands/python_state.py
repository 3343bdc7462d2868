"""Shows an island the Python state that the step has changed before it.

A replay repeats the step's stores only at its end. So around an island, each such place is lent the
value that it had there in the capture. A value with tensors of the step cannot be lent, and the
place then holds an object that raises if it is used.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from ..._core import Error
from ..._host_state import places
from ..._host_state.footprint import Footprint, Touch
from ..._host_state.values import is_plain, same

READS_STORED = (
    "reads {}, which the step has changed, as a replay does only at its end. Pass it as an argument"
)
_USES = "getitem len iter contains bool int float index call repr format eq add radd mul rmul array"


class Changed(NamedTuple):
    place: places.Place
    label: str
    counts: bool  # The step adds to it.


def changed_so_far(footprint: Footprint) -> list[Changed]:
    return [
        Changed(
            t.place, t.label, type(t.before) is int and (not t.is_overwritten() or bool(t.source))
        )
        for t in footprint.changes()
        if t.place.can_be_stored
    ]


def cannot_be_lent(touch: Touch) -> bool:
    now = touch.place.get()
    is_whole = type(touch.place) is places.Contents
    return (
        touch.place.can_be_stored
        and not same(touch.before, now)
        and (is_whole or not is_plain(now))
    )


def overlapping(touch: Touch, footprint: Footprint) -> Iterator[Touch]:
    """The footprint's touches of the same place, or of a whole container and a part of it."""
    place, wholes = touch.place, (places.Contents, places.Size, places.Truth)
    for other in footprint.touches.values():
        if other.place.holder is place.holder:
            is_whole = type(place) in wholes or type(other.place) in wholes
            if is_whole or same(other.place.key, place.key):
                yield other


class _Absent:
    def __init__(self, message: str) -> None:
        self.message = message

    def fail(self, *_: object, **__: object) -> NoReturn:
        raise Error(self.message)

    __getattr__ = fail


for _name in _USES.split():
    setattr(_Absent, f"__{_name}__", _Absent.fail)


class Loan:
    """Make it in the capture, where the island is called."""

    def __init__(self, changed: Sequence[Changed], at_start: dict[int, Any], problem: str) -> None:
        """`at_start` has the places' first values, and `problem` a field for the name of one."""
        self._values: list[tuple[Changed, Any]] = []
        self._appended: list[tuple[list[Any], list[Any]]] = []
        for each in changed:
            place, absent = each.place, _Absent(problem.replace("{}", each.label))
            now, before = place.get(), at_start[id(place)]
            if type(place) is not places.Contents:
                self._values.append(
                    (each, now - before if each.counts else now if is_plain(now) else absent)
                )
                continue
            items = [x if is_plain(x) else absent for x in now]
            if type(place.holder) is list and same(now[: len(before)], before):
                self._appended.append((place.holder, items[len(before) :]))
            else:
                self._values.append((each, tuple(items)))

    @contextlib.contextmanager
    def open(self) -> Iterator[list[str]]:
        """Gives a list that ends up with the names of the lent places that the island changed."""
        overwritten: list[str] = []

        def take_back(each: Changed, lent: object, before: object) -> None:
            if not same(each.place.get(), lent):
                overwritten.append(each.label)
            each.place.put(before)

        with contextlib.ExitStack() as stack:
            for each, value in self._values:
                before = each.place.get()
                each.place.put(before + value if each.counts else value)
                stack.callback(take_back, each, each.place.get(), before)
            for holder, items in self._appended:
                stack.callback(holder.__delitem__, slice(len(holder), len(holder) + len(items)))
                holder.extend(items)
            yield overwritten
