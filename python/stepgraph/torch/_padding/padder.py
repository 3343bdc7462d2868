"""Pads each call of a module, once its bucket has been checked, and cuts the results back."""

import functools
import inspect
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ... import _cache, _keys, _tree
from ..._core import Error
from ..._host_state.guards import Guards
from .._audit.op_recorder import tensors_in
from .._graphed import HostRunner
from .._key.arguments import Call, is_plain
from .._key.tracked_state import TrackedState
from .._module import forward_pass, inner_results
from .._module.forward_pass import Records
from .._module.inner_results import INNER_RESULT
from .._module.replayer import ModuleReplayer
from .._runtime.exchange import Containers
from .._runtime.replayer import Limits, Replayer
from . import advice
from .buckets import Extent, Groups, Padded
from .verdict import Comparison, Finding, UncheckableError

_FIRST_CHECKS = 2
_FIRST_INTERVAL, _GROWTH = 16, 4  # Then a bucket is checked on its calls 16, 64, 256 and so on.
_DROPOUT_NOTE = (
    "Padded calls draw other dropout masks than unpadded ones would, so the losses agree with an "
    "unpadded run's only on average."
)
_NOT_FOUND = "Buckets names {}, and no call has had such an argument. This one has {}"
_BLOCKED = (
    "{} is not padded where the group that it points into has no padding. Give that group a bucket "
    "that is larger than any of its sizes"
)
_UNCHECKABLE = "the module's padding cannot be checked, as it fails in a trial without any: {}"
_UNLIKE = (
    "a padded call has returned other shapes than when its bucket was checked, so they cannot be "
    "cut back. Keep each padded dimension apart from the others in the module's results"
)


@dataclass
class _Checked:
    """What is known of one kind of call, padded to one bucket of each group."""

    calls: int = 0
    checks: int = 0
    next_check: int = _FIRST_INTERVAL
    most_padding: dict[int, int] = field(default_factory=dict)  # In any check, by group.
    finding: Finding | None = None
    is_given_up: bool = False

    def is_due(self, extents: dict[int, Extent]) -> bool:
        """A little padding can hide a fault, and so can weights as they are at the start."""
        if self.checks < _FIRST_CHECKS or self.calls >= self.next_check or not self.finding:
            return True
        padding = ((extents[group], most) for group, most in self.most_padding.items())
        # Groups that were padded alike cannot be told apart in the results, until they are not.
        is_unclear = any(
            len({extents[g] for g in groups}) > 1 for groups in self.finding.cuts.values()
        )
        return is_unclear or any(x.bucket - x.size > 2 * most for x, most in padding)

    def take(self, finding: Finding, extents: dict[int, Extent]) -> None:
        if earlier := self.finding:
            for place, groups in finding.cuts.items():
                groups &= earlier.cuts.get(place, set())
            if finding.cuts.keys() != earlier.cuts.keys() or not all(finding.cuts.values()):
                raise Error(_UNLIKE)
        self.checks, self.finding = self.checks + 1, finding
        self.next_check *= _GROWTH if self.calls >= self.next_check else 1
        for group, x in extents.items():
            if x.bucket > x.size:
                self.most_padding[group] = max(self.most_padding.get(group, 0), x.bucket - x.size)


class Padder:
    def __init__(
        self, groups: Groups, tracked: TrackedState, runner: HostRunner | Replayer, limits: Limits
    ) -> None:
        self._groups = groups
        self._tracked = tracked
        self._fall_back = limits.fall_back
        self._is_excused = Guards(limits.excused).is_excused
        self._warned: set[str] = set()
        self._named: set[str] = set()  # The names in Buckets that a call has had.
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
        blocked = self._groups.blocked(found, extents)
        for group, extent in extents.items():
            if group in blocked:
                extents[group] = Extent(extent.size, extent.size)
                self._warn(_BLOCKED.format(", ".join(self._groups.arguments[group])))
            else:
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
        checked.calls += 1
        is_new = checked.checks < _FIRST_CHECKS
        is_lazy = is_new and any(map(torch.nn.parameter.is_lazy, self._tracked.parameters))
        if not (checked.is_given_up or is_lazy) and checked.is_due(extents):
            if graphs:
                graphs.make_room(tensors_in(pad(leaves)))
            comparison = Comparison(
                self._tracked, self._records, (node, leaves), pad, extents, self._is_excused
            )
            self._check(checked, comparison, extents, _undeclared(paths, leaves, found, extents))
        if graphs is None or checked.is_given_up:
            return runner.run(args, kwargs)
        if is_new:
            return graphs.run_unpadded(args, kwargs)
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
        self._named.update(each.name for each in found)
        optional = inspect.signature(self._tracked.function).parameters.keys() if found else ()
        for names in self._groups.arguments:
            for name in (
                each for each in names if each not in self._named and each not in optional
            ):
                self._named.add(name)
                self._warn(_NOT_FOUND.format(name, ", ".join(paths) or "none"))
        return _keys.remember(self._found, node, (found, paths))

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _cache.issue([message])

    def _check(
        self, checked: _Checked, comparison: Comparison, extents: dict[int, Extent], hint: str
    ) -> None:
        """A fault in a bucket's first checks raises. A later one need not end a run."""
        try:
            checked.take(finding := comparison.run(hint), extents)
        except (Error, UncheckableError) as error:
            is_fault = isinstance(error, Error)
            problem = str(error) if is_fault else _UNCHECKABLE.format(error).rstrip(".")
            if checked.checks >= _FIRST_CHECKS:
                problem += (
                    f". Its {checked.calls - 1} earlier calls in this bucket may have been wrong"
                )
            if not self._fall_back or (is_fault and checked.checks < _FIRST_CHECKS):
                raise Error(f"{problem}. This call has not run") from error.__cause__
            checked.is_given_up = True
            self._warn(f"{problem}. Such calls will not be padded")
            return
        if finding.had_dropout and isinstance(self._runner, ModuleReplayer):
            self._runner.notes.add(_DROPOUT_NOTE)
        for warning in finding.warnings:
            self._warn(warning)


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
    """They have no gaps, as a caller may take a view of one."""
    if len(outputs) != finding.outputs:
        raise Error(_UNLIKE)
    cut = list(outputs)
    for (number, dim), groups in finding.cuts.items():
        extent = extents[min(groups)]
        if cut[number].shape[dim] != extent.bucket:
            raise Error(_UNLIKE)
        cut[number] = cut[number].narrow(dim, 0, extent.size)
    shortened = {number for number, _ in finding.cuts}
    cut = [x.clone() if number in shortened else x for number, x in enumerate(cut)]
    return inner_results.guarded(cut, [each & shortened for each in finding.inner], _fail)


def _fail() -> None:
    raise Error(f"this backward pass cannot be made: {INNER_RESULT}. Do without buckets")
