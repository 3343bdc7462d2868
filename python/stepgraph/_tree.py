"""Takes nested tuples, lists, mappings and dataclasses apart, and puts them together again."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple


class Node(NamedTuple):
    """The structure of a container. Its `children` have None in the place of each leaf."""

    kind: type
    names: tuple[Hashable, ...] | None
    children: tuple["Node | None", ...]


def flatten(value: object, leaves: list[Any]) -> Node | None:
    """Append the value's leaves to `leaves`, and return its structure, or None for a leaf."""
    kind = type(value)
    names: tuple[Any, ...] | None = None
    if isinstance(value, tuple | list):
        children = value
    elif dataclasses.is_dataclass(kind) and all(field.init for field in dataclasses.fields(kind)):
        names = tuple(field.name for field in dataclasses.fields(kind))
        children = [getattr(value, name) for name in names]
    elif isinstance(value, Mapping):
        names, children = tuple(value), list(value.values())
    else:
        leaves.append(value)
        return None
    return Node(kind, names, tuple([flatten(child, leaves) for child in children]))


def rebuild(node: Node | None, leaves: Iterator[Any]) -> Any:
    if node is None:
        return next(leaves)
    children = [rebuild(child, leaves) for child in node.children]
    if node.names is None:
        return node.kind(*children) if hasattr(node.kind, "_fields") else node.kind(children)
    named: dict[Any, Any] = dict(zip(node.names, children, strict=True))
    if dataclasses.is_dataclass(node.kind):
        return node.kind(**named)
    return named if node.kind is defaultdict else node.kind(named)


def paths(node: Node | None, root: str) -> Iterator[str]:
    """Each leaf's name, such as `batch.images[0]`."""
    if node is None:
        yield root
        return
    for index, child in enumerate(node.children):
        yield from paths(child, root + (f".{node.names[index]}" if node.names else f"[{index}]"))
