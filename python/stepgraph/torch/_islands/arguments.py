"""How an island is given the step's own tensors, and how its changes to them come back.

The step's memory is overwritten by later replays, and an island may keep what it is given. So it
gets copies, which are copied back. A gradient that reaches a copy in any other way than from the
island's results would be lost, so each copy has a node that reports that.
"""

import enum
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .. import _torch_compat as compat
from .._key.sharing import extent_of
from .._runtime.autograd_graph import Gradients, edge_of, linked

OnEscape = Callable[[int, Tensor], None]  # Gets an argument's number, and such a gradient.

_WRITES_TRAINED = "changes an argument that requires a gradient. Return the new value"
_WRITES_SHARED = "changes an argument that shares its memory with another. Return the new value"
_HOOKS = "puts a hook on an argument, or retains its gradient, and has only a copy. Do it outside"


class Way(enum.Enum):
    COPIED = enum.auto()
    READ_ONLY = enum.auto()  # A copy, which cannot be copied back, as its elements are shared.
    AS_IT_IS = enum.auto()  # Its memory outlives the step, or is a gradient's.


def ways_of(tensors: Sequence[Tensor], is_lasting: Callable[[Tensor], bool]) -> list[Way]:
    spans = [range(x.data_ptr(), x.data_ptr() + extent_of(x)) for x in tensors]

    def way(number: int, x: Tensor) -> Way:
        ours, others = spans[number], spans[:number] + spans[number + 1 :]
        overlaps = any(ours.start < each.stop and each.start < ours.stop for each in others)
        if is_lasting(x):
            return Way.AS_IT_IS
        return Way.READ_ONLY if overlaps or len(ours) < x.nbytes or 0 in x.stride() else Way.COPIED

    return [way(number, x) for number, x in enumerate(tensors)]


def stand_in_for(x: Tensor) -> Tensor:
    """A tensor of its shape with one element, for a node that passes on only its gradient."""
    return x.new_zeros(()).expand(x.shape)


class Given:
    """What one run of an island is given."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        ways: Sequence[Way],
        needs: Sequence[bool],
        on_escape: OnEscape,
    ) -> None:
        def pass_back(number: int, gradients: Gradients) -> Gradients:
            if gradients[0] is not None:
                on_escape(number, gradients[0])
            return [None]

        self._originals, self._ways = tensors, ways
        with torch.inference_mode(False):
            self.tensors = [
                x.detach() if way is Way.AS_IT_IS else x.detach().clone()
                for x, way in zip(tensors, ways, strict=True)
            ]
            for number, x in enumerate(self.tensors):
                if needs[number]:
                    leaf = nn.Parameter(stand_in_for(x))  # To another island, it is one.
                    self.tensors[number] = linked(x, leaf, functools.partial(pass_back, number))
        self.edges = [edge_of(x) for x in self.tensors if x.requires_grad]
        self._versions = compat.versions_of(self.tensors)

    def written(self, *, compared: bool) -> list[int]:
        """A change by `.data` shows only if they are `compared`, which waits for the device."""
        rows = zip(
            self._originals,
            self.tensors,
            self._versions,
            compat.versions_of(self.tensors),
            strict=True,
        )
        return [
            number
            for number, (x, given, before, now) in enumerate(rows)
            if before != now or (compared and not ((x == given) | (x != x)).all())
        ]

    def faults(self, written: list[int]) -> list[str]:
        versions = compat.versions_of(self.tensors)
        trained = [i for i, x in enumerate(self.tensors) if x.requires_grad]
        hooked = (
            x
            for x in map(self.tensors.__getitem__, trained)
            if x.retains_grad or getattr(x, compat.GRADIENT_HOOKS)
        )
        return [
            *(_WRITES_TRAINED for i in trained if versions[i] != self._versions[i]),
            *(_WRITES_SHARED for i in written if self._ways[i] is Way.READ_ONLY),
            *(_HOOKS for _ in hooked),
        ]

    def hand_back(self, written: list[int]) -> None:
        """After a fault this still keeps an audited call right, as far as that can be done."""
        rows = enumerate(zip(self._originals, self.tensors, self._ways, strict=True))
        for number, (x, given, way) in rows:
            is_possible = way is Way.READ_ONLY and number in written and 0 not in x.stride()
            if way is Way.COPIED or is_possible:
                x.data.copy_(given.detach())
            hooks = getattr(given, compat.GRADIENT_HOOKS) if x.requires_grad else None
            while hooks:
                x.register_hook(hooks.pop(next(iter(hooks))))
