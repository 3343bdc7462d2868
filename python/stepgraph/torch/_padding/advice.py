"""Proposes buckets from the sizes that a module was called with."""

import bisect
import collections
import re
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from torch import Tensor

from ... import _keys, _tree
from .buckets import Groups

Sizes = collections.Counter[int]  # How many calls had each size.
Dimension = tuple[str, int]  # An argument's name, and which of its dimensions.

_BUCKETS = 8
_MOST_CANDIDATES = 64
_WORTH_A_CHANGE = 0.05  # Of the padded size.


def best_buckets(sizes: Sizes, count: int) -> list[int]:
    """Those that add the least padding, among multiples of a round step."""
    step = 1
    while len(candidates := sorted({-(-size // step) * step for size in sizes})) > _MOST_CANDIDATES:
        step *= 2
    fitting = [sum(n for size, n in sizes.items() if size <= top) for top in candidates]
    # For each candidate: the least padded sum of all calls that fit it, and the buckets for that.
    best = [(top * calls, [top]) for top, calls in zip(candidates, fitting, strict=True)]
    for _ in range(count - 1):
        best = [
            min(
                [
                    best[i],
                    *(
                        (best[j][0] + top * (fitting[i] - fitting[j]), [*best[j][1], top])
                        for j in range(i)
                    ),
                ]
            )
            for i, top in enumerate(candidates)
        ]
    return best[-1][1]


def padding_share(sizes: Sizes, buckets: list[int], spare: int = 0) -> float:
    """The share of the padded sizes that is padding. A size that no bucket fits has none."""
    tops = (
        ([*buckets, size][bisect.bisect_left(buckets, size + spare)], n)
        for size, n in sizes.items()
    )
    padded = sum(top * n for top, n in tops)
    return 1 - sum(size * n for size, n in sizes.items()) / padded if padded else 0


def on_declared(groups: Groups, seen: list[Sizes]) -> list[str]:
    each = zip(seen, groups.sizes, groups.arguments, groups.spare, strict=True)
    return [_on_group(*group) for group in each if group[0]]


def _on_group(sizes: Sizes, buckets: list[int], names: Iterable[str], spare: int) -> str:
    better = best_buckets(Sizes({size + spare: n for size, n in sizes.items()}), len(buckets))
    share, least = (padding_share(sizes, each, spare) for each in (buckets, better))
    beyond = sum(n for size, n in sizes.items() if size + spare > buckets[-1])
    text = f"The buckets of {', '.join(names)} make {share:.0%} of that dimension padding."
    if beyond:
        text += f" Calls that were too large for all of them, and not padded: {beyond}."
    if beyond or least < share - _WORTH_A_CHANGE:
        text += f" With {better} it would be {least:.0%}."
    return text


class ShapesSeen:
    """Counts the calls of a module that has no buckets, by their key."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, tuple[dict[Dimension, int], list[int]]] = {}

    def note(
        self,
        key: Hashable,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        if (known := self._calls.get(key)) is None:
            dimensions: dict[Dimension, int] = {}
            for name, value in _keys.named_arguments(function, args, kwargs):
                leaves: list[Any] = []
                for path, x in zip(
                    _tree.paths(_tree.flatten(value, leaves), name), leaves, strict=True
                ):
                    short = re.sub(r"\[\d+\]", "", path).rpartition(".")[2]
                    shape = x.shape if isinstance(x, Tensor) else ()
                    dimensions |= {(short, dim): size for dim, size in enumerate(shape)}
            known = _keys.remember(self._calls, key, (dimensions, [0]))
        known[1][0] += 1

    def notes(self) -> set[str]:
        """One for each group of dimensions that vary together, and take too many sizes."""
        calls = list(self._calls.values())
        groups: list[tuple[dict[int, int], list[Dimension]]] = []  # With the size in each key.
        for dimension in dict.fromkeys(each for dimensions, _ in calls for each in dimensions):
            column = {i: each[dimension] for i, (each, _) in enumerate(calls) if dimension in each}
            if len(set(column.values())) > _BUCKETS:
                if not any(column.items() <= other.items() for other, _ in groups):
                    groups.append((column, []))
                next(each for other, each in groups if column.items() <= other.items()).append(
                    dimension
                )
        notes = set()
        for column, dimensions in groups:
            sizes = Sizes()
            for index, size in column.items():
                sizes[size] += calls[index][1][0]
            notes.add(_proposal(sizes, dimensions))
        return notes


def _proposal(sizes: Sizes, dimensions: list[Dimension]) -> str:
    by_name: dict[str, list[int]] = {}
    for name, dim in dimensions:
        by_name.setdefault(name, []).append(dim)
    arguments = (
        f"{name}=({dims[0] if len(dims) == 1 else tuple(dims)}, FILL)"
        for name, dims in by_name.items()
    )
    buckets = best_buckets(sizes, _BUCKETS)
    (name, dim), declared = dimensions[0], ", ".join(arguments)
    return (
        f"Dimension {dim} of {name} took {len(sizes)} sizes, and each needs its own warm-ups and "
        f"graphs. Pass buckets=Buckets({buckets}, {declared}), with fills that the module ignores. "
        f"{padding_share(sizes, buckets):.0%} of it would be padding."
    )
