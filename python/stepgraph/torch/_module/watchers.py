"""Hooks on a call's outputs, which see how the user's own backward passes use them."""

import functools
import weakref
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ..._core import Error
from .. import _torch_compat as compat
from .._runtime.autograd_graph import Gradients, linked, nodes_from
from .passes import IN_PARTS, INNER_RESULT, TWICE, Passes


def relate(
    outputs: Sequence[Tensor], ends: Iterable[object]
) -> tuple[list[set[object]], list[set[int]]]:
    """For each differentiable output: the nodes behind it, and the other outputs that it feeds."""
    stops = set(ends)
    starts = [get_gradient_edge(x).node for x in outputs]
    behind = [nodes_from([node], stops) for node in starts]
    feeds = [
        {i for i, nodes in enumerate(behind) if node in nodes and node is not starts[i]}
        for node in starts
    ]
    return behind, feeds


class InnerResults:
    """Notices that the user wants the gradient of an output from which another is computed.

    Our outputs are not connected to each other, so it would lack the part that comes from there.
    """

    def __init__(self, outputs: Sequence[Tensor], dependents: Sequence[set[int]]) -> None:
        self._watched = [
            (weakref.ref(x), compat.gradient_hooks_of(x), fed)
            for x, fed in zip(outputs, dependents, strict=True)
            if fed and not x.is_leaf
        ]

    def are_wanted(self, pattern: Iterable[int] | None = None, our_hooks: int = 0) -> bool:
        return any(
            (len(hooks) > our_hooks or ((x := ref()) is not None and x.retains_grad))
            and (pattern is None or not fed.isdisjoint(pattern))
            for ref, hooks, fed in self._watched
        )


def watch_first_call(
    passes: Passes, outputs: Sequence[Tensor], arguments: Sequence[Tensor]
) -> None:
    """The first call's outputs are the module's own, so they serve any use, and show it."""
    outputs = [x for x in outputs if x.grad_fn is not None]
    if len(outputs) < 2:
        return
    _, dependents = relate(outputs, (x.grad_fn for x in arguments))
    inner = InnerResults(outputs, dependents)
    for x in (x for x, fed in zip(outputs, dependents, strict=True) if fed):
        _watch_inner_result(passes, x, inner)


def _watch_inner_result(passes: Passes, x: Tensor, inner: InnerResults) -> None:
    """A backward pass that ends at a tensor calls its hook, and does not run its node."""

    def on_gradient(gradient: Tensor) -> None:
        passes.inner_targets += 1
        if inner.are_wanted(our_hooks=1):
            passes.refuse(INNER_RESULT)

    def on_node(gradients: Gradients) -> None:
        passes.inner_targets -= 1

    assert x.grad_fn is not None
    x.register_hook(on_gradient)
    x.grad_fn.register_prehook(on_node)


class _AuditedCall:
    """Lives as long as a backward pass can still come to the call."""

    def __init__(self, passes: Passes) -> None:
        self.inner: InnerResults | None = None
        self._passes = passes
        self._pass_number = -1
        self._pattern: set[int] = set()
        self._is_freed = False
        weakref.finalize(self, setattr, passes, "settled", True).atexit = False

    def pass_back(self, output: int, gradients: Gradients) -> Gradients:
        passes = self._passes
        passes.settled = True
        if gradients[0] is None:
            return gradients
        if self._pass_number != compat.backward_pass_number():
            if self._is_freed:
                passes.refuse(IN_PARTS)
            self._pass_number, self._pattern = compat.backward_pass_number(), set()
            self._is_freed = not compat.backward_retains_graph()
            passes.seen.append(self._pattern)
        self._pattern.add(output)
        if torch.is_grad_enabled():
            passes.refuse(TWICE)
        if self.inner and self.inner.are_wanted([output]):
            raise inner_result_error(passes)
        return gradients


def watched(passes: Passes, outputs: Sequence[Tensor]) -> list[Tensor]:
    """An audited call's outputs, as aliases that tell which of them get gradients."""
    call = _AuditedCall(passes)
    aliases = {
        id(x): linked(x, x, functools.partial(call.pass_back, number))
        for number, x in enumerate(x for x in outputs if x.requires_grad)
    }
    call.inner = InnerResults(list(aliases.values()), passes.dependents)
    return [aliases.get(id(x), x) for x in outputs]


def inner_result_error(passes: Passes) -> Error:
    passes.refuse(INNER_RESULT)
    return Error(
        f"{passes.where}: this backward pass cannot be made: {INNER_RESULT}. Call the module "
        "again, and it will run eagerly"
    )
