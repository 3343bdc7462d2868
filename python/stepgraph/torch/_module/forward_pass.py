"""Calls a module's own forward on stand-ins for its arguments, and takes the results apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from ... import _tree
from ..._host_state import places
from ..._host_state.footprint import Footprint
from .._key.arguments import Call, is_plain
from .._key.change_watcher import derived_weights
from .._key.tracked_state import TrackedState
from .._runtime import exchange, nesting
from .._runtime.call_step import own_casts
from .._runtime.exchange import Containers, Edit, Inputs

IsRecord = Callable[[object], bool]


@dataclass(frozen=True)
class Output:
    """Stands for one of a call's outputs, by its number."""

    number: int


class Records:
    """The classes of results that a call makes anew, and that hold nothing but attributes."""

    def __init__(self) -> None:
        self._classes: set[type] = set()

    def knows(self, value: object) -> bool:
        return type(value) in self._classes

    def learning(self, footprint: Callable[[], Footprint]) -> IsRecord:
        """For the result of one traced call."""
        opened: set[int] = set()  # An object may contain itself.

        def is_record(value: object) -> bool:
            kind = type(value)
            in_python = places.can_change(kind) and kind.__new__ is object.__new__
            is_new = in_python and id(value) not in opened and footprint().name_of(value) is None
            if not is_new or isinstance(value, nn.Module) or is_plain(value):
                return False
            opened.add(id(value))
            self._classes.add(kind)
            return True

        return is_record


class Results(NamedTuple):
    """Where a call's outputs go. Those are the distinct tensors that it hands out, in any way."""

    node: _tree.Node | None
    edits: list[Edit]
    leaves: list[Any]  # Of the result, and then of each edit.
    weights: list[tuple[nn.Module, str, Output]]  # Which a layer's hook has derived and stored.

    def filled(self, outputs: Sequence[Tensor]) -> list[Any]:
        return [outputs[x.number] if type(x) is Output else x for x in self.leaves]

    def deliver(self, call: Call, outputs: Sequence[Tensor]) -> Any:
        for module, name, output in self.weights:
            vars(module)[name] = outputs[output.number]
        return exchange.assemble(call, self.node, self.edits, self.filled(outputs))


def take_apart(
    tracked: TrackedState, result: object, containers: Containers | None, is_record: IsRecord
) -> tuple[Results, list[Tensor]]:
    leaves: list[Any] = []
    node, edits = _tree.flatten(result, leaves, is_record=is_record), []
    for edit, stored in containers.edits() if containers else ():
        edits.append(edit)
        leaves += stored
    outputs: dict[int, tuple[Output, Tensor]] = {}

    def named(x: Any) -> Any:
        is_tensor = isinstance(x, Tensor)
        return outputs.setdefault(id(x), (Output(len(outputs)), x))[0] if is_tensor else x

    leaves = list(map(named, leaves))
    layers = tracked.modules[1:]  # The hooks of the module itself run outside its forward.
    weights = [(m, name, named(vars(m)[name])) for m in layers for name in derived_weights(m)]
    return Results(node, edits, leaves, weights), [x for _, x in outputs.values()]


def run(
    tracked: TrackedState, call: Call, inputs: Inputs, is_record: IsRecord
) -> tuple[Results, list[Tensor]]:
    args, kwargs = call.with_tensors(inputs.tensors, None)
    containers = Containers((args, kwargs)) if call.has_containers() else None
    with nesting.graphed_call(), own_casts():
        result = tracked.function(*args, **kwargs)
    return take_apart(tracked, result, containers, is_record)
