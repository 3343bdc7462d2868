"""Compares a padded call with the same call unpadded, and names the likely cause if they differ."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _tree
from ..._core import Error
from .._audit.op_recorder import tensors_in
from .._key.arguments import is_plain
from .._key.tracked_state import TrackedState
from .._module import watchers
from .._module.forward_pass import Records, Results
from .._torch_compat import version_of
from .buckets import Extent
from .trial import Trial

Cuts = dict[tuple[int, int], set[int]]  # By output and dimension: the groups that it may be of.

TOLERANCE = 1e-4  # Of a norm. Right padding gives about 2e-7, and the mildest wrong one 8e-3.
_MIXES = (
    "The padding reaches the real positions{}. Most likely a mask is missing: pass one, and "
    "declare it in Buckets with the fill that hides a position. A convolution, a pooling or a "
    "backward RNN over that dimension does the same"
)
_COUNTS = (
    "Most likely a mean, a sum or a count takes in the padding{}. Use ignore_index with labels "
    "that are padded with it, or a masked mean; or take the mean outside the module"
)
_BATCH_NORM = (
    "{}: batch norm in training would take the padding into its statistics. Use layer norm, or put "
    "those layers in eval mode"
)
_DRAWS = (
    "{}: the module draws random numbers other than dropout's, so padding cannot be checked. Draw "
    "them outside, and pass them as a padded argument"
)


class Finding(NamedTuple):
    """What a comparison has shown, if the two calls agree."""

    cuts: Cuts
    outputs: int
    dependents: list[set[int]]  # As in `Passes`, but of all outputs.
    had_dropout: bool
    tolerance: float


def gap(real: Sequence[Tensor], padded: Sequence[Tensor]) -> float:
    """The norm of their difference, over that of `real`. Equal infinities make no difference."""
    difference = size = 0.0
    for a, b in zip(real, padded, strict=True):
        kind = torch.promote_types(a.dtype, torch.float32)
        ours, theirs = (x.detach().to_dense().to(kind) for x in (a, b))
        equal = (ours == theirs) | (ours.isnan() & theirs.isnan())
        difference += float(torch.where(equal, 0, ours - theirs).abs().double().square().sum())
        size += float(ours.abs().nan_to_num(0, 0, 0).double().square().sum())
    if not difference:
        return 0.0
    return math.sqrt(difference / size) if size and math.isfinite(difference) else math.inf


def _state_gaps(real: Trial, padded: Trial) -> dict[str, float]:
    gaps: dict[str, float] = {}
    for key in sorted(real.state.keys() | padded.state.keys()):
        ours, theirs, found = real.state.get(key), padded.state.get(key), math.inf
        if ours is not None and theirs is not None and ours.shape == theirs.shape:
            found = gap([ours], [theirs])
        gaps[key[0]] = max(gaps.get(key[0], 0), found)
    return gaps


def _cut_like(real: Tensor, padded: Tensor) -> Tensor:
    return padded[tuple(map(slice, real.shape))] if real.shape != padded.shape else padded


class Comparison:
    def __init__(
        self,
        tracked: TrackedState,
        records: Records,
        call: tuple[_tree.Node | None, list[Any]],
        pad: Callable[[list[Any]], list[Any]],
        extents: dict[int, Extent],
    ) -> None:
        """`call` has the arguments' structure and leaves, and `pad` pads such leaves."""
        self._tracked = tracked
        self._records = records
        self._node, self._leaves = call
        self._pad = pad
        self._extents = {group: x for group, x in extents.items() if x.size != x.bucket}
        self._device = tensors_in(self._leaves)[0].device

    def run(self, undeclared: str) -> Finding:
        """Raises unless they agree. `undeclared` is a hint for a padded call that fails."""
        with self._trial(padded=False) as (real, results, outputs, arguments):
            gradients = self._backward(real, outputs, arguments)
            dependents = self._dependents(outputs)
            outputs = [x.detach() for x in outputs]
        with self._trial(padded=True, hint=undeclared) as (padded, others, longer, arguments):
            self._require_comparable(real, padded)
            cuts = self._cuts(results, others, outputs, longer)
            theirs = list(map(_cut_like, outputs, longer))
            their_gradients = self._backward(padded, theirs, arguments)
        tolerance = max(TOLERANCE, 2 * real.seen.rounding)
        names = _names(results, outputs)
        gaps = {name: gap([x], [y]) for name, x, y in zip(names, outputs, theirs, strict=True)}
        gaps |= _state_gaps(real, padded) | {"the gradients": gap(gradients, their_gradients)}
        if over := [name for name, x in gaps.items() if x > tolerance]:
            cause = self._cause(tolerance, any(names[number] in over for number, _ in cuts))
            raise self._error(
                f"padding changes {over[0]} by {gaps[over[0]]:.1e} of the norm, where rounding "
                f"explains {tolerance:.0e}. {cause}"
            )
        return Finding(cuts, len(outputs), dependents, real.seen.had_dropout, tolerance)

    def _error(self, what: str) -> Error:
        sizes = " and ".join(f"{x.size} to {x.bucket}" for x in self._extents.values())
        return Error(f"the module cannot be padded from {sizes}, and this call has not run: {what}")

    @contextlib.contextmanager
    def _trial(
        self, *, padded: bool, hint: str = ""
    ) -> Iterator[tuple[Trial, Results, list[Tensor], list[Tensor]]]:
        """Gives it after its forward pass, with its results, outputs and trainable arguments."""
        floats = (p.dtype for p in self._tracked.parameters if p.is_floating_point())
        dtype = next(floats, None) if torch.is_autocast_enabled(self._device.type) else None
        trial = Trial(self._tracked, self._records, self._device)
        with trial.running():
            roots = [_fresh(x, dtype) if isinstance(x, Tensor) else x for x in self._leaves]
            leaves = [x.clone() if isinstance(x, Tensor) else x for x in roots]
            longer = self._pad(leaves) if padded else leaves
            copies = [
                (x, version_of(x)) for x, old in zip(longer, leaves, strict=True) if x is not old
            ]
            try:
                results, outputs = trial.forward(*_tree.rebuild(self._node, iter(longer)))
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                if not padded or isinstance(error, torch.OutOfMemoryError):
                    raise
                cause = str(error).strip().partition("\n")[0]
                raise self._error(f"the padded call fails: {cause}. {hint}") from error
            if any(version_of(x) != version for x, version in copies):
                raise self._error("it changes a padded argument in place, which is a copy")
            yield trial, results, outputs, [x for x in tensors_in(roots) if x.requires_grad]

    def _backward(
        self, trial: Trial, outputs: list[Tensor], arguments: list[Tensor]
    ) -> list[Tensor]:
        """Under one random weight for each element. Each output counts alike, whatever its size."""
        random = torch.Generator().manual_seed(0)
        outputs = [x for x in outputs if x.requires_grad]
        weights = [
            torch.randn(x.shape, generator=random, device="cpu") / math.sqrt(max(1, x.numel()))
            for x in outputs
        ]
        return trial.backward(
            outputs, [w.to(x) for w, x in zip(weights, outputs, strict=True)], arguments
        )

    @staticmethod
    def _dependents(outputs: list[Tensor]) -> list[set[int]]:
        numbers = [number for number, x in enumerate(outputs) if x.requires_grad]
        _, feeds = watchers.relate([outputs[number] for number in numbers], ())
        found = {
            number: {numbers[i] for i in fed} for number, fed in zip(numbers, feeds, strict=True)
        }
        return [found.get(number, set()) for number in range(len(outputs))]

    def _require_comparable(self, real: Trial, padded: Trial) -> None:
        if real.seen.draws_at:
            raise self._error(_DRAWS.format(real.seen.draws_at))
        pairs = zip(real.seen.batch_norms, padded.seen.batch_norms, strict=False)
        for (shape, where), (other, _) in pairs:
            if shape != other:
                raise self._error(_BATCH_NORM.format(where))

    def _groups_of(self, real: Tensor, padded: Tensor) -> dict[int, set[int]] | None:
        """By dimension, the groups whose padding has made it longer; None if something else has."""
        if real.dim() != padded.dim():
            return None
        sizes = enumerate(zip(real.shape, padded.shape, strict=True))
        found = {
            dim: {group for group, extent in self._extents.items() if extent == pair}
            for dim, pair in sizes
            if pair[0] != pair[1]
        }
        return found if all(found.values()) else None

    def _cuts(
        self, results: Results, others: Results, real: list[Tensor], padded: list[Tensor]
    ) -> Cuts:
        plain = [[repr(x) for x in each.leaves if is_plain(x)] for each in (results, others)]
        if results.node != others.node or len(real) != len(padded) or plain[0] != plain[1]:
            raise self._error("it then returns other plain values, or nests its result otherwise")
        cuts: Cuts = {}
        for number, (x, y) in enumerate(zip(real, padded, strict=True)):
            if (groups := self._groups_of(x, y)) is None:
                raise self._error(
                    f"{_names(results, real)[number]} then has the shape {list(y.shape)} for "
                    f"{list(x.shape)}, and only a dimension of the padded size can be cut back"
                )
            cuts |= {(number, dim): each for dim, each in groups.items()}
        return cuts

    def _cause(self, tolerance: float, positions_differ: bool) -> str:
        """By the first layer whose output differs, and whether that has the padded dimension."""
        seen: list[list[tuple[str, Tensor]]] = []
        for padded in (False, True):
            with _layers_watched(self._tracked) as layers, self._trial(padded=padded):
                seen.append(list(layers))
        for (name, real), (_, other) in zip(*seen, strict=False):
            groups = self._groups_of(real, other)
            if groups is not None and gap([real], [_cut_like(real, other)]) > tolerance:
                return (
                    _MIXES.format(f" by the end of {name}")
                    if groups
                    else _COUNTS.format(f", before the end of {name}")
                )
        return (_MIXES if positions_differ else _COUNTS).format("")


def _fresh(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    """A leaf like `x`. Without autocast, the module may not take what autocast has made."""
    kind = dtype if dtype and x.is_floating_point() else x.dtype
    return x.detach().clone().to(kind).requires_grad_(x.requires_grad)


def _names(results: Results, outputs: list[Tensor]) -> list[str]:
    paths = zip(_tree.paths(results.node, "result"), results.filled(outputs), strict=False)
    by_id = {id(x): f"its {path}" for path, x in paths}
    return [
        by_id.get(id(x), f"a tensor that it stores ({number})") for number, x in enumerate(outputs)
    ]


@contextlib.contextmanager
def _layers_watched(tracked: TrackedState) -> Iterator[list[tuple[str, Tensor]]]:
    """Gives a list that gains each layer's name and first output."""
    names = {
        id(x): path
        for name, model in tracked.named_models()
        for path, x in model.named_modules(prefix=name)
    }
    layers: list[tuple[str, Tensor]] = []

    def note(layer: torch.nn.Module, args: object, result: object) -> None:
        leaves: list[Any] = []
        _tree.flatten(result, leaves)
        layers.extend(
            (names.get(id(layer), "a layer"), x.detach().clone()) for x in tensors_in(leaves)[:1]
        )

    with torch.nn.modules.module.register_module_forward_hook(note):
        yield layers
