"""Notices that the user wants the gradient of an output from which another is computed.

Logits beside a loss are such an inner result. A replay's outputs are not connected to each other,
so its gradient would lack the part that comes by way of the other.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from .. import _torch_compat as compat
from .._runtime.autograd_graph import Gradients, joined, nodes_from

INNER_RESULT = (
    "one of its results is computed from another, whose own gradient is wanted, as by a hook, "
    "retain_grad or autograd.grad. A replay's results are not connected to each other"
)


def relate(
    outputs: Sequence[Tensor], ends: Iterable[object]
) -> tuple[list[set[object]], list[set[int]]]:
    """For each differentiable output: the nodes behind it, and the other outputs among those."""
    stops = set(ends)
    starts = [get_gradient_edge(x).node for x in outputs]
    behind = [nodes_from([node], stops) for node in starts]
    inner = [
        {number for number, other in enumerate(starts) if other in nodes and other is not start}
        for start, nodes in zip(starts, behind, strict=True)
    ]
    return behind, inner


class _Inner:
    """It does not keep the output alive."""

    def __init__(self, x: Tensor) -> None:
        self._tensor = weakref.ref(x)
        self._hooks = compat.gradient_hooks_of(x)

    def is_wanted(self, targets: list[object], our_hooks: int = 0) -> bool:
        x = self._tensor()
        is_asked_for = x is not None and (x.retains_grad or any(x is each for each in targets))
        return is_asked_for or len(self._hooks) > our_hooks


def watch(
    outputs: Sequence[Tensor], arguments: Sequence[Tensor], on_wanted: Callable[[], None]
) -> None:
    """For the module's own outputs, which serve any use."""

    def on_gradient(inner: _Inner, gradient: Tensor) -> None:
        if inner.is_wanted(compat.backward_targets(), our_hooks=1):
            on_wanted()

    outputs = [x for x in outputs if x.grad_fn is not None]
    if len(outputs) > 1:
        for number in set().union(*relate(outputs, (x.grad_fn for x in arguments))[1]):
            outputs[number].register_hook(functools.partial(on_gradient, _Inner(outputs[number])))


def guarded(
    outputs: Sequence[Tensor], inner: Sequence[set[int]], on_wanted: Callable[[], None]
) -> list[Tensor]:
    """For outputs that are not connected. `on_wanted` must raise.

    Each that has inner results gets a node with edges to them, so that a backward pass which is
    bound for one of them comes there first.
    """

    def pass_back(watched: list[_Inner], gradients: Gradients) -> Gradients:
        if gradients[0] is not None:
            targets = compat.backward_targets()
            if any(each.is_wanted(targets) for each in watched):
                on_wanted()
        return [gradients[0], *[None] * len(watched)]

    outputs, watchers = list(outputs), dict[int, _Inner]()
    # An output has more inner results than any of those has.
    for number in sorted((i for i, each in enumerate(inner) if each), key=lambda i: len(inner[i])):
        for other in inner[number] - watchers.keys():
            watchers[other] = _Inner(outputs[other])
        sources = [outputs[number], *(outputs[other] for other in inner[number])]
        checked = functools.partial(pass_back, [watchers[other] for other in inner[number]])
        outputs[number] = joined([outputs[number].detach()], sources, checked)[0]
    return outputs
