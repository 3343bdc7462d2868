"""Finds the optimizers that do the work, behind those of Accelerate, Lightning and the like."""

from collections.abc import Iterable, Iterator

from torch.optim import Optimizer


def is_facade(optimizer: Optimizer) -> bool:
    """Whether its groups and state are simply those of another, to which it passes each call."""
    return "param_groups" not in vars(optimizer) and any(_wrapped_by(optimizer))


def unwrapped(optimizers: Iterable[Optimizer]) -> list[Optimizer]:
    """The optimizers and all that they wrap, each once, without the facades."""
    found: dict[int, Optimizer] = {}
    waiting = list(optimizers)
    for optimizer in waiting:
        if id(optimizer) not in found:
            found[id(optimizer)] = optimizer
            waiting += _wrapped_by(optimizer)
    return [optimizer for optimizer in found.values() if not is_facade(optimizer)]


def _wrapped_by(optimizer: Optimizer) -> Iterator[Optimizer]:
    for value in vars(optimizer).values():
        if isinstance(value, Optimizer) and value.param_groups is optimizer.param_groups:
            yield value
