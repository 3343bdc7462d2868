"""`Buckets`, and the padding of a call's arguments by them."""

import bisect
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _keys, _tree
from ..._core import Error

_FORM = "Give each argument a dimension and a fill, as in Buckets([64, 128], input_ids=(1, 0))"


class Buckets:
    """Sizes to which `graphed_module` pads some arguments together, such as a batch's length.

    >>> rows = stepgraph.torch.Buckets([8, 16], input=(0, 0.0))
    >>> model = stepgraph.torch.graphed_module(model, buckets=rows)

    Raises:
        stepgraph.Error: If a size is not a whole number from 1, or an argument lacks its pair.
    """

    def __init__(
        self, sizes: Iterable[int], /, **arguments: "tuple[int | tuple[int, ...], float | Buckets]"
    ) -> None:
        """Give each argument a dimension and a fill, as in `input_ids=(1, 0), labels=(1, -100)`.

        A name is that of a parameter of `forward`, or of a key or a field within an argument. The
        dimension may be a tuple of them. For indices into another group, such as a graph's edges,
        the fill may be that group: it then always has some padding, and the indices point there.
        """
        try:
            self._sizes = sorted(set(map(operator.index, sizes)))
        except TypeError:
            self._sizes = []
        if not self._sizes or self._sizes[0] < 1:
            raise Error(f"the sizes of Buckets are {sizes!r}, and must be whole numbers from 1")
        if not arguments:
            raise Error(f"Buckets names no argument. {_FORM}")
        for name, given in arguments.items():
            dims, fill = given if isinstance(given, tuple) and len(given) == 2 else ((), None)
            dims = dims if isinstance(dims, tuple) else (dims,)
            whole = dims and all(type(dim) is int for dim in dims)
            if not whole or not isinstance(fill, numbers.Real | Buckets):
                raise Error(f"Buckets was given {name}={given!r}. {_FORM}")
        self._arguments = arguments

    def __repr__(self) -> str:
        arguments = (f"{name}={given!r}" for name, given in self._arguments.items())
        return f"Buckets({self._sizes}, {', '.join(arguments)})"


class Padded(NamedTuple):
    """One dimension of one of a call's leaves."""

    leaf: int
    path: str
    name: str  # As Buckets has it.
    dim: int
    group: int
    fill: Any  # A number, or a Buckets.


class Extent(NamedTuple):
    """A group's size in one call, and what it is padded to."""

    size: int
    bucket: int


class Groups:
    """A module's Buckets, numbered."""

    def __init__(self, given: Buckets | Iterable[Buckets]) -> None:
        self._groups = list(given) if isinstance(given, Iterable) else [given]
        for group in self._groups:
            if not isinstance(group, Buckets):
                raise Error(f"buckets= takes a Buckets or a list of them, and not {given!r}")
        self.sizes: list[list[int]] = [group._sizes for group in self._groups]
        self.arguments: list[dict[str, Any]] = [group._arguments for group in self._groups]
        fills = [fill for each in self.arguments for _, fill in each.values()]
        if any(isinstance(fill, Buckets) and fill not in self._groups for fill in fills):
            raise Error("a fill is a Buckets that is not in buckets=")
        # For each group: the padding that it must have, which is 1 if indices point there.
        self.spare = [int(any(fill is group for fill in fills)) for group in self._groups]

    def find(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Padded], list[str]]:
        """The declared dimensions among a call's leaves, and the leaves' names."""
        paths = [
            path
            for name, value in _keys.named_arguments(function, args, kwargs)
            for path in _tree.paths(_tree.flatten(value, []), name)
        ]
        found = [
            Padded(leaf, path, name, dim, group, fill)
            for group, arguments in enumerate(self.arguments)
            for name, (dims, fill) in arguments.items()
            for leaf, path in enumerate(paths)
            if f".{name}." in f".{path}.".replace("[", ".[")
            for dim in (dims if isinstance(dims, tuple) else (dims,))
        ]
        return found, paths

    def extents(self, found: list[Padded], leaves: list[Any]) -> dict[int, Extent]:
        """By group. One that no bucket is large enough for keeps its size."""
        firsts: dict[int, tuple[Padded, int]] = {}
        for each in found:
            if isinstance(x := leaves[each.leaf], Tensor):
                if not -x.dim() <= each.dim < x.dim():
                    raise Error(
                        f"Buckets pads dimension {each.dim} of {each.path}, whose shape is "
                        f"{list(x.shape)}"
                    )
                first, size = firsts.setdefault(each.group, (each, x.shape[each.dim]))
                if size != x.shape[each.dim]:
                    raise Error(
                        f"Buckets pads {first.path} and {each.path} together, and their sizes are "
                        f"{size} and {x.shape[each.dim]}. Give each a Buckets of its own"
                    )
        extents = {}
        for group, (_, size) in firsts.items():
            sizes = self.sizes[group]
            index = bisect.bisect_left(sizes, size + self.spare[group])
            extents[group] = Extent(size, sizes[index] if index < len(sizes) else size)
        return extents

    def blocked(self, found: list[Padded], extents: dict[int, Extent]) -> set[int]:
        """The groups of indices that have no padding to point at."""
        pointing = (x for x in found if isinstance(x.fill, Buckets) and x.group in extents)
        targets = ((x.group, extents.get(self._groups.index(x.fill))) for x in pointing)
        return {group for group, x in targets if x is None or x.size == x.bucket}

    def pad(self, found: list[Padded], leaves: list[Any], extents: dict[int, Extent]) -> list[Any]:
        leaves = list(leaves)
        for leaf, _, _, dim, group, fill in found:
            x = leaves[leaf]
            if isinstance(x, Tensor) and (more := extents[group].bucket - extents[group].size):
                value = (
                    extents[self._groups.index(fill)].bucket - 1
                    if isinstance(fill, Buckets)
                    else fill
                )
                after = (0, 0) * (x.dim() - 1 - dim % x.dim())
                leaves[leaf] = torch.nn.functional.pad(x, (*after, 0, more), value=value)
        return leaves
