"""Takes back changes to an object's attributes, and to the contents of storages."""

import contextlib
from collections.abc import Iterator

import torch

_REPLACED: dict[int, tuple[object, dict[str, object]]] = {}  # Attributes, and the values put there.


def is_replaced(attributes: object, name: str) -> bool:
    """Whether this entry of an object's `__dict__` is one that `replaced` has put there."""
    return any(held is attributes and name in values for held, values in list(_REPLACED.values()))


@contextlib.contextmanager
def replaced(holder: object, **values: object) -> Iterator[None]:
    """Give an object or a module other attributes for a while."""
    attributes = vars(holder)
    old = {name: attributes[name] for name in values if name in attributes}
    attributes.update(values)
    _REPLACED[id(values)] = attributes, values
    try:
        yield
    finally:
        del _REPLACED[id(values)]
        for name in values.keys() - old.keys():
            attributes.pop(name, None)
        attributes.update(old)


class Undo:
    """What storages held before they were first written."""

    def __init__(self) -> None:
        self.saved: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def save(self, storage: torch.UntypedStorage) -> None:
        if storage not in self.saved:
            self.saved[storage] = storage.clone()

    def restore(self) -> None:
        for storage, old in self.saved.items():
            if storage.nbytes() == old.nbytes():
                storage.copy_(old)
