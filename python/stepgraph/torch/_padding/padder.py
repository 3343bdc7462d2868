"""Pads each call of a module, once its bucket has been checked, and cuts the results back."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import _cache, _keys, _tree
from ..._core import Error
from .._audit.op_recorder import tensors_in
from .._graphed import HostRunner
from .._key.arguments import Call, is_plain
from .._key.tracked_state import TrackedState
from .._module import forward_pass
from .._module.forward_pass import Records
from .._module.passes import INNER_RESULT
from .._module.replayer import ModuleReplayer
from .._module.watchers import InnerResults
from .._runtime.exchange import Containers
from .._runtime.replayer import Replayer
from . import advice
from .buckets import Extent, Groups, Padded
from .verdict import TOLERANCE, Comparison, Finding

_CHECKS = 2
_DROPOUT_NOTE = (
    "Padded calls draw other dropout masks than unpadded ones would, so the losses agree with an "
    "unpadded run's only on average."
)
_COARSE = (
    "the module computes in 16 bits, so its padding is checked only to {:.0e}, which a mean over a "
    "little padding may pass. Check it once in float32"
)
_NOT_FOUND = "Buckets names {}, and a call has no such argument, so it is not padded. It has {}"
_UNLIKE = (
    "a padded call has returned other shapes than when its bucket was checked, so they cannot be "
    "cut back. Keep each padded dimension apart from the others in the module's results"
)


@dataclass
class _Checked:
    """What is known of one kind of call, padded to one bucket of each group."""

    count: int = 0
    finding: Finding | None = None

    def is_done(self) -> bool:
        """Groups that were padded alike cannot be told apart in the results, until they are not."""
        certain = self.finding and all(len(groups) == 1 for groups in self.finding.cuts.values())
        return self.count >= _CHECKS and bool(certain)

    def take(self, finding: Finding) -> None:
        if earlier := self.finding:
            for place, groups in finding.cuts.items():
                groups &= earlier.cuts.get(place, set())
            if finding.cuts.keys() != earlier.cuts.keys() or not all(finding.cuts.values()):
                raise Error(_UNLIKE)
        self.count, self.finding = self.count + 1, finding


class Padder:
    def __init__(
        self, groups: Groups, tracked: TrackedState, runner: HostRunner | Replayer
    ) -> None:
        self._groups = groups
        self._tracked = tracked
        self._warned: set[str] = set()
        self._records = Records()
        self._found: dict[Hashable, tuple[list[Padded], list[str]]] = {}  # By a call's nesting.
        self._checked: dict[Hashable, _Checked] = {}
        self._sizes = [advice.Sizes() for _ in groups.sizes]
        self._runner = runner
        if isinstance(runner, ModuleReplayer):
            runner.notes.sources.append(functools.partial(advice.on_declared, groups, self._sizes))

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Without graphs there is nothing to gain, so a call is then only checked."""
        runner = self._runner
        graphs = runner if isinstance(runner, ModuleReplayer) else None
        leaves: list[Any] = []
        node = _tree.flatten((args, kwargs), leaves)
        found, paths = self._found.get(node) or self._find(node, args, kwargs)
        extents = self._groups.extents(found, leaves)
        for group, extent in extents.items():
            self._sizes[group][extent.size] += 1
        buckets = tuple((group, x.bucket) for group, x in extents.items() if x.size != x.bucket)
        if not buckets:
            return runner.run(args, kwargs)
        pad = functools.partial(self._groups.pad, found, extents=extents)
        values = tuple(
            repr(x) if is_plain(x) else x.dim() if isinstance(x, Tensor) else None for x in leaves
        )
        kind = (
            buckets,
            node,
            values,
            self._tracked.modes(),
            torch.is_grad_enabled(),
            graphs and graphs.invalidations,
        )
        checked = self._checked.get(kind) or _keys.remember(self._checked, kind, _Checked())
        if not checked.is_done():
            if not any(map(torch.nn.parameter.is_lazy, self._tracked.parameters)):
                if graphs:
                    graphs.make_room(tensors_in(pad(leaves)))
                comparison = Comparison(self._tracked, self._records, (node, leaves), pad, extents)
                self._take(checked, comparison.run(_undeclared(paths, leaves, found, extents)))
            return (graphs.run_unpadded if graphs else runner.run)(args, kwargs)
        if graphs is None:
            return runner.run(args, kwargs)
        assert checked.finding
        call, padded = Call(args, kwargs), _tree.rebuild(node, iter(pad(leaves)))
        containers = Containers(padded) if call.has_containers() else None
        results, outputs = forward_pass.take_apart(
            self._tracked, graphs.run(*padded), containers, self._records.knows
        )
        return results.deliver(call, _cut(outputs, checked.finding, extents))

    def _find(
        self, node: _tree.Node | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Padded], list[str]]:
        found, paths = self._groups.find(self._tracked.function, args, kwargs)
        for group, names in enumerate(self._groups.arguments):
            if all(each.group != group for each in found):
                self._warn(_NOT_FOUND.format(", ".join(names), ", ".join(paths) or "none"))
        return _keys.remember(self._found, node, (found, paths))

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _cache.issue([message])

    def _take(self, checked: _Checked, finding: Finding) -> None:
        checked.take(finding)
        if finding.had_dropout and isinstance(self._runner, ModuleReplayer):
            self._runner.notes.add(_DROPOUT_NOTE)
        if finding.tolerance > TOLERANCE:
            self._warn(_COARSE.format(finding.tolerance))


def _undeclared(
    paths: list[str], leaves: list[Any], found: list[Padded], extents: dict[int, Extent]
) -> str:
    sizes, declared = {x.size for x in extents.values()}, {each.leaf for each in found}
    others = (i for i, x in enumerate(leaves) if isinstance(x, Tensor) and i not in declared)
    names = [paths[index] for index in others if sizes & set(leaves[index].shape)]
    if names:
        return f"Buckets does not name {', '.join(names)}, which may need padding too"
    return "The bucket may be larger than the module allows, or a fill may be out of its range"


def _cut(outputs: list[Tensor], finding: Finding, extents: dict[int, Extent]) -> list[Tensor]:
    """They are contiguous, as a caller may take a view of one."""
    if len(outputs) != finding.outputs:
        raise Error(_UNLIKE)
    cut = list(outputs)
    for (number, dim), (group,) in finding.cuts.items():
        if cut[number].shape[dim] != extents[group].bucket:
            raise Error(_UNLIKE)
        cut[number] = cut[number].narrow(dim, 0, extents[group].size)
    cut = [x if x is whole else x.contiguous() for x, whole in zip(cut, outputs, strict=True)]
    pairs = zip(cut, outputs, finding.dependents, strict=True)
    dependents = [set() if x is whole else fed for x, whole, fed in pairs]
    if any(dependents):
        inner = InnerResults(cut, dependents)
        for number in set().union(*dependents):
            if (node := cut[number].grad_fn) is not None:
                node.register_prehook(functools.partial(_require_unwanted, inner, number))
    return cut


def _require_unwanted(inner: InnerResults, number: int, gradients: object) -> None:
    if inner.are_wanted([number]):
        raise Error(f"this backward pass cannot be made: {INNER_RESULT}. Do without buckets")
