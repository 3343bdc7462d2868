"""The values in an optimizer's `param_groups`, and which of them change too often to recapture.

A graph freezes a plain number, so a change drops it. A value that changes often becomes live: it is
mirrored in a scalar on the device, which graphs read, while `param_groups` keeps the plain number.
"""

import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

Group = dict[str, Any]
Place = tuple[int, int, str]  # The indices of an optimizer and of its group, and a name.

# A value that changes twice within this many updates becomes live.
_OFTEN = 32


def _parts(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_real(value: object) -> bool:
    return all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in _parts(value))


@dataclass(slots=True)
class LiveValue:
    """A number, or a tuple of them such as `betas`, that graphs read from the device."""

    group: Group
    name: str
    value: Any = None  # What the tensors hold.
    tensors: list[torch.Tensor] = field(default_factory=list)
    # The optimizer has branched on whether it is 0, as for weight decay.
    branched_on: bool = False

    def upload(self) -> bool:
        """Copy the group's value to the device. Returns whether existing graphs are still right."""
        old, new = self.value, self.group.get(self.name)
        if not _is_real(new) or len(_parts(new)) != len(self.tensors):
            return False
        self.value = tuple(new) if isinstance(new, list) else new
        for tensor, part in zip(self.tensors, _parts(new), strict=True):
            tensor.fill_(float(part))  # Ordered on the stream, after the steps in flight.
        return not self.branched_on or _signs(old) == _signs(new)

    def for_optimizer(self) -> object:
        return tuple(self.tensors) if isinstance(self.value, tuple) else self.tensors[0]


def _signs(value: object) -> list[tuple[bool, bool]]:
    return [(x > 0, x < 0) for x in _parts(value)]


class Hyperparameters:
    def __init__(self, optimizers: Sequence[Optimizer]) -> None:
        self.live: dict[Place, LiveValue] = {}
        self.updates = 0  # How many the step's calls have made, with any optimizer.
        self._optimizers = optimizers
        self._seen: dict[Place, tuple[Any, ...]] = {}
        self._changed_at: dict[Place, int] = {}

    def places(self) -> Iterator[tuple[Place, Group]]:
        for which, optimizer in enumerate(self._optimizers):
            for index, group in enumerate(optimizer.param_groups):
                yield from (((which, index, name), group) for name in group if name != "params")

    def review(self, device: torch.device) -> None:
        """After any change: decide anew what is live. All graphs must be recorded again."""
        was_live, self.live = self.live, {}
        for place, group in self.places():
            value = group[place[2]]
            if not _is_real(value):
                continue
            often = False
            if self._seen.setdefault(place, _parts(value)) != _parts(value):
                often = self.updates - self._changed_at.get(place, -_OFTEN - 1) <= _OFTEN
                self._seen[place], self._changed_at[place] = _parts(value), self.updates
            counts = all(isinstance(part, int) for part in _parts(value))
            if place in was_live or (often and not counts):
                live = self.live[place] = LiveValue(group, place[2])
                with torch.inference_mode(False):
                    # In float64, so that 1 - beta2 loses no more than in Python.
                    live.tensors = [
                        torch.empty((), dtype=torch.float64, device=device) for _ in _parts(value)
                    ]
                live.upload()

    def upload(self) -> str | None:
        """Bring the live values up to date. Returns the name of one that needs new graphs."""
        for live in self.live.values():
            value = live.group.get(live.name)
            unchanged = type(value) is type(live.value) and value == live.value
            if not unchanged and not live.upload():
                return live.name
        return None
