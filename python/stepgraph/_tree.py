"""Takes nested containers apart, and puts them together again.

A container is a tuple, a list, a mapping, a record such as a dataclass, or an object of a class in
one of the `registries`. A record, or a subclass of list or dict, is filled in without a call of its
constructor, which has done its work already, and may not be repeatable.
"""

import contextlib
import dataclasses
import io
import pickle
import types
import zlib
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, MutableSequence
from typing import Any, NamedTuple

Names = tuple[Hashable, ...] | None

# Each maps classes to objects with `flatten_fn`, `flatten_with_keys_fn` and `unflatten_fn`.
registries: list[Mapping[type, Any]] = []

_BUILT_IN = (tuple, list, dict, OrderedDict, defaultdict)  # A registry's way with these is unused.


class _ValuePickler(pickle.Pickler):
    """Writes an object by its value; tensors, and code that has no name, by their identity."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Without the memo, it does not matter which equal parts are one object.

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | types.FunctionType)
        if is_code and "<" in value.__qualname__ and _is_only_code(value):
            return id, (id(value.__code__),)  # As for `lambda: 0`, which each batch makes anew.
        by_identity = "<" in value.__qualname__ if is_code else hasattr(type(value), "data_ptr")
        return (id, (id(value),)) if by_identity else NotImplemented


def _is_only_code(value: Any) -> bool:
    is_function = isinstance(value, types.FunctionType)
    return is_function and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)


class Context:
    """What a container has besides its children. Two are equal if they were when they were made.

    The value's own `==` would not do: a TensorDict's, for one, leaves out the batch size.
    """

    __slots__ = ("state", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        file = io.BytesIO()
        try:
            _ValuePickler(file).dump(value)
            self.state = file.getvalue()
        except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError):
            parts = value.values() if isinstance(value, dict) else [value]
            self.state = repr(list(map(id, parts))).encode()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self.state == other.state

    def __hash__(self) -> int:
        return hash(self.state)

    def __repr__(self) -> str:
        return f"#{zlib.crc32(self.state):08x}"


class Node(NamedTuple):
    """The structure of a container. Its `children` have None in the place of each leaf."""

    kind: type
    names: Names
    children: tuple["Node | None", ...]
    join: "Join"
    context: Context | None

    def __repr__(self) -> str:
        """It is the same in every run, so that reports can be matched by a checksum of it."""
        context = f", context={self.context!r}" if self.context else ""
        return (
            f"Node(kind={self.kind!r}, names={self.names!r}, children={self.children!r}{context})"
        )


Join = Callable[[Node, list[Any]], Any]


class Parts(NamedTuple):
    """One level of a container."""

    names: Names
    children: list[Any]
    join: Join
    context: Context | None = None


def split(value: Any) -> Parts | None:
    """The container's parts, or None for a leaf."""
    kind = type(value)
    if kind is list or isinstance(value, tuple):
        return Parts(None, list(value), _join_sequence)
    if kind is dict:
        return Parts(tuple(value), list(value.values()), _join_mapping)
    fields = _fields_of(kind)
    is_record = fields is not None and not isinstance(value, Mapping | list)
    attributes = _attributes_of(value) if is_record else {}
    # A registered class that keeps its fields elsewhere, as a tensorclass does, knows best.
    holds_fields = is_record and attributes.keys() >= {*(fields or ())}
    if not holds_fields and (registration := _registration_of(kind)):
        return _split_registered(value, registration)
    if is_record:
        return _split_record(fields or [], attributes)
    if fields and isinstance(value, Mapping):  # Only its constructor knows how the two are related.
        return Parts(tuple(fields), [getattr(value, x) for x in fields], _join_by_keywords)
    if isinstance(value, list | dict | UserDict):
        return _split_subclass(value)
    if isinstance(value, Mapping):
        return Parts(tuple(value.keys()), list(value.values()), _join_mapping)
    return None


def flatten(
    value: object,
    leaves: list[Any],
    whole: Container[int] = (),
    is_record: Callable[[object], bool] | None = None,
) -> Node | None:
    """Append the value's leaves to `leaves`, and return its structure, or None for a leaf.

    A container whose id is in `whole` counts as a leaf, unless it is the value itself. Any other
    object is taken apart by its attributes if `is_record` says so.
    """
    parts = split(value)
    if parts is None and is_record and is_record(value):
        parts = _split_record(list(attributes := _attributes_of(value)), attributes)
    if parts is None:
        leaves.append(value)
        return None
    children: list[Node | None] = []
    for child in parts.children:
        if whole and id(child) in whole:
            leaves.append(child)
            children.append(None)
        else:
            children.append(flatten(child, leaves, whole, is_record))
    return Node(type(value), parts.names, tuple(children), parts.join, parts.context)


def rebuild(node: Node | None, leaves: Iterator[Any]) -> Any:
    if node is None:
        return next(leaves)
    return node.join(node, [rebuild(child, leaves) for child in node.children])


def paths(node: Node | None, root: str) -> Iterator[str]:
    """Each leaf's name, such as `batch.images[0]`."""
    if node is None:
        yield root
        return
    for index, child in enumerate(node.children):
        yield from paths(child, root + (f".{node.names[index]}" if node.names else f"[{index}]"))


def walk(value: object, whole: Container[int] = ()) -> Iterator[tuple[Any, Parts | None]]:
    """The value and all that it holds, each container before its children."""
    yield value, (parts := None if id(value) in whole else split(value))
    for child in parts.children if parts else ():
        yield from walk(child, whole)


def update(target: Any, source: Any) -> None:
    """Give a container the contents of another of its class. A mapping keeps its other keys."""
    if isinstance(target, Mapping):
        mutable: Any = target
        for name, child in source.items():
            if name not in target or target[name] is not child:
                mutable[name] = child
    elif isinstance(target, MutableSequence):
        target.clear()
        target.extend(source)
    else:
        _set_attributes(target, _attributes_of(source))
    if isinstance(target, list | dict | UserDict):
        _set_attributes(target, _added_attributes(source))


def _join_sequence(node: Node, children: list[Any]) -> Any:
    is_named_tuple = hasattr(node.kind, "_fields")
    return tuple.__new__(node.kind, children) if is_named_tuple else node.kind(children)


def _named(node: Node, children: list[Any]) -> dict[Any, Any]:
    return dict(zip(node.names or (), children, strict=True))


def _join_mapping(node: Node, children: list[Any]) -> Any:
    named = _named(node, children)
    return named if node.kind is dict else node.kind(named)


def _join_by_keywords(node: Node, children: list[Any]) -> Any:
    return node.kind(**_named(node, children))


def _fields_of(kind: type) -> list[str] | None:
    """The names that a record's class declares; None if it is no record."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return [] if kind is types.SimpleNamespace else None


def _attributes_of(value: object) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", ()))
    for kind in type(value).__mro__:
        has_slots = "__slots__" in vars(kind) or kind is defaultdict
        for name, slot in vars(kind).items() if has_slots else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # It is empty.
                    attributes[name] = slot.__get__(value)
    return attributes


def _set_attributes(target: object, attributes: dict[Any, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(slot := getattr(type(target), name, None), types.MemberDescriptorType):
            slot.__set__(target, value)
        else:
            vars(target)[name] = value


def _holds_arrays(value: object) -> bool:
    return any(hasattr(type(each), "shape") for each, _ in walk(value))


def _split_record(fields: list[str], attributes: dict[str, Any]) -> Parts:
    """Attributes that were added to the fields are children only if they hold arrays."""
    names = [name for name in fields if name in attributes]
    names += [name for name, x in attributes.items() if name not in fields and _holds_arrays(x)]
    children = [attributes.pop(name) for name in names]
    return Parts(tuple(names), children, _join_record, Context(attributes) if attributes else None)


def _join_record(node: Node, children: list[Any]) -> Any:
    base: Any = types.SimpleNamespace if node.kind is types.SimpleNamespace else object
    record = base.__new__(node.kind)
    _set_attributes(record, (node.context.value if node.context else {}) | _named(node, children))
    return record


class _Extras(NamedTuple):
    """What an object of a subclass of list, dict or UserDict has besides its items."""

    children: tuple[str, ...]  # The attributes that hold arrays. They follow the items.
    mirrors: tuple[str, ...] | None  # Those that are also items; None if it is its own `__dict__`.
    others: dict[str, Any]


def _added_attributes(value: Any) -> dict[str, Any]:
    if getattr(value, "__dict__", None) is value:
        return {}
    attributes = _attributes_of(value)
    if isinstance(value, UserDict):  # A tokenizer's batch has private ones that always differ.
        return {n: x for n, x in attributes.items() if n != "data" and not n.startswith("_")}
    return attributes


def _split_subclass(value: Any) -> Parts:
    keys = None if isinstance(value, list) else tuple(value.keys())
    items = list(value) if keys is None else list(value.values())
    others = _added_attributes(value)
    mirrors = tuple(name for name in others if name in (keys or ()) and others[name] is value[name])
    others = {name: x for name, x in others.items() if name not in mirrors}
    names = tuple(name for name, x in others.items() if _holds_arrays(x))
    items += map(others.pop, names)
    extras = _Extras(names, None if getattr(value, "__dict__", None) is value else mirrors, others)
    context = None if extras == _NO_EXTRAS else Context(extras)
    return Parts(None if keys is None else keys + names, items, _join_subclass, context)


_NO_EXTRAS = _Extras((), (), {})


def _join_subclass(node: Node, children: list[Any]) -> Any:
    extras = node.context.value if node.context else _NO_EXTRAS
    count = len(children) - len(extras.children)
    items = dict(zip((node.names or ())[:count], children, strict=False))
    base: Any = next(x for x in (UserDict, OrderedDict, dict, list) if issubclass(node.kind, x))
    if base is UserDict:
        value = node.kind(items)
    else:
        value = base.__new__(node.kind)
        if base is list:
            list.extend(value, children[:count])
        for key, item in items.items():
            base.__setitem__(value, key, item)
    if extras.mirrors is None:
        object.__setattr__(value, "__dict__", value)
    _set_attributes(value, extras.others | {name: items[name] for name in extras.mirrors or ()})
    _set_attributes(value, dict(zip(extras.children, children[count:], strict=True)))
    return value


def _registration_of(kind: type) -> Any:
    for registry in registries:
        for base in kind.__mro__:
            if base in registry and base not in _BUILT_IN:
                return registry[base]
    return None


def _split_registered(value: object, registration: Any) -> Parts:
    names = None
    if registration.flatten_with_keys_fn:
        pairs, context = registration.flatten_with_keys_fn(value)
        names, children = tuple(str(key).strip(".[]'") for key, _ in pairs), [x for _, x in pairs]
    else:
        children, context = registration.flatten_fn(value)
    return Parts(names, list(children), _join_registered, Context(context))


def _join_registered(node: Node, children: list[Any]) -> Any:
    assert node.context
    return _registration_of(node.kind).unflatten_fn(children, node.context.value)
