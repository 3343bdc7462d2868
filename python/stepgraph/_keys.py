"""Turns a call's arguments into the named fields of a key, which reports and warnings show."""

import inspect
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from . import _tree

Field = tuple[str, str | tuple[str, Sequence[int]]]
Describe = Callable[[str, Any], list[Field]]
T = TypeVar("T")

_MOST_REMEMBERED = 4096
_MOST_LEAVES_SHOWN = 6


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def remember(table: dict[Hashable, T], key: Hashable, value: T) -> T:
    """Add to a table that stays bounded however many keys there are."""
    if len(table) >= _MOST_REMEMBERED:
        del table[next(iter(table))]
    table[key] = value
    return value


def checksum(value: object) -> str:
    """A short stand-in for a value that is too long to show. It is the same in every run."""
    return f"#{zlib.crc32(repr(value).encode()):08x}"


def named_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    for index, value in enumerate(args):
        yield names[index] if index < len(names) else f"args[{index}]", value
    yield from kwargs.items()


def fields_of(name: str, value: object, describe: Describe) -> list[Field]:
    """The fields of an argument's leaves. Many leaves, such as a model's weights, get a summary."""
    leaves: list[Any] = []
    return list(_fields(_tree.flatten(value, leaves), name, iter(leaves), describe))


def _fields(
    node: _tree.Node | None, name: str, leaves: Iterator[Any], describe: Describe
) -> Iterator[Field]:
    paths = list(_tree.paths(node, name))
    if node and node.names and len(node.names) <= _MOST_LEAVES_SHOWN < len(paths):
        for part, child in zip(node.names, node.children, strict=True):
            yield from _fields(child, f"{name}.{part}", leaves, describe)
        return
    fields = [field for path in paths for field in describe(path, next(leaves))]
    if len(paths) > _MOST_LEAVES_SHOWN:
        fields = [(name, f"{len(paths)} values {checksum(fields)}")]
    yield from fields
