"""Compares a padded call with the same call unpadded, and names the likely cause if they differ."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _tree
from ..._core import Error
from ..._host_state.values import same
from .._audit.op_recorder import tensors_in
from .._key.arguments import is_plain
from .._key.tracked_state import TrackedState
from .._module import inner_results
from .._module.forward_pass import Records, Results
from .._torch_compat import version_of
from .buckets import Extent
from .trial import Trial

Cuts = dict[tuple[int, int], set[int]]  # By output and dimension: the groups that it may be of.

TOLERANCE = 1e-4  # Of a norm. Right padding gives about 2e-7, and the mildest wrong one 8e-3.
# A gradient that is smaller than this share of them all may be nothing but rounding.
_SMALLEST_SHARE = 0.02
_MIXES = (
    "The padding reaches the real positions{}. Most likely a mask is missing: pass one, and "
    "declare it in Buckets with the fill that hides a position. A convolution, a pooling or a "
    "backward RNN over that dimension does the same"
)
_COUNTS = (
    "Most likely a mean, a sum or a count takes in the padding{}. Use ignore_index with labels "
    "that are padded with it, or a masked mean; or take the mean outside the module"
)
_COARSE = (
    "the module computes in 16 bits, so its padding is checked only to {:.0e}, which a mean over a "
    "little padding may pass. Check it once in float32"
)
_KEEPS = (
    "what the module stores in {0} takes in the padding. If no harm comes of that, pass "
    "excuse=[{0!r}]"
)
_ISLAND_SEES = "the island {} is given padded tensors, and is run for each check of them too"
_BATCH_NORM = (
    "{}: batch norm in training would take the padding into its statistics. Use layer norm, or put "
    "those layers in eval mode"
)
_DRAWS = (
    "{}: the module draws random numbers other than dropout's, so padding cannot be checked. Draw "
    "them outside, and pass them as a padded argument"
)


class UncheckableError(Exception):
    """The module does not run in a trial even without padding."""


class Finding(NamedTuple):
    """What a comparison has shown, if the two calls agree."""

    cuts: Cuts
    outputs: int
    inner: list[set[int]]  # As in `Passes`, but of all outputs.
    had_dropout: bool
    warnings: list[str]


def _distance(real: Tensor, padded: Tensor) -> tuple[float, float]:
    """The norms of their difference, and of `real`. Equal infinities make no difference."""
    kind = torch.promote_types(real.dtype, torch.float32)
    ours, theirs = (x.detach().to_dense().to(kind) for x in (real, padded))
    equal = (ours == theirs) | (ours.isnan() & theirs.isnan())
    difference = float(torch.where(equal, 0, ours - theirs).abs().double().norm())
    return difference, float(ours.abs().nan_to_num(0, 0, 0).double().norm())


def _ratio(difference: float, size: float) -> float:
    if not difference:
        return 0.0
    return difference / size if size and math.isfinite(difference) else math.inf


def _gap(real: Tensor, padded: Tensor) -> float:
    return _ratio(*_distance(real, padded))


def _gradient_gap(real: list[Tensor], padded: list[Tensor], *, is_coarse: bool) -> float:
    """Each counts alone too, as an optimizer such as Adam makes much of a small one."""
    distances = list(map(_distance, real, padded))
    difference, size = (math.hypot(*(each[part] for each in distances)) for part in (0, 1))
    alone = (_ratio(own, max(norm, _SMALLEST_SHARE * size)) for own, norm in distances)
    return max([_ratio(difference, size), *(() if is_coarse else alone)])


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
        is_excused: Callable[[str], bool],
    ) -> None:
        """`call` has the arguments' structure and leaves, and `pad` pads such leaves."""
        self._tracked = tracked
        self._records = records
        self._node, self._leaves = call
        self._pad = pad
        self._is_excused = is_excused
        self._extents = {group: x for group, x in extents.items() if x.size != x.bucket}
        self._device = tensors_in(self._leaves)[0].device

    def run(self, undeclared: str) -> Finding:
        """Raises unless they agree. `undeclared` is a hint for a padded call that fails."""
        try:
            with self._trial(padded=False) as (real, results, outputs, arguments):
                gradients = self._backward(real, outputs, arguments)
                inner = self._inner_results(outputs)
                outputs = [x.detach() for x in outputs]
        except RuntimeError as error:
            raise UncheckableError(str(error).strip().partition("\n")[0]) from error
        with self._trial(padded=True, hint=undeclared) as (padded, others, longer, arguments):
            self._require_comparable(real, padded)
            cuts = self._cuts(results, others, outputs, longer)
            theirs = list(map(_cut_like, outputs, longer))
            their_gradients = self._backward(padded, theirs, arguments)
        tolerance = max(TOLERANCE, 2 * real.seen.rounding)
        names = _names(results, outputs)
        gaps = dict(zip(names, map(_gap, outputs, theirs), strict=True))
        state, kept = self._state_gaps(real, padded)
        gaps |= state
        gaps["the gradients"] = _gradient_gap(
            gradients, their_gradients, is_coarse=tolerance > TOLERANCE
        )
        if over := [name for name, x in gaps.items() if x > tolerance]:
            cause = self._cause(tolerance, any(names[number] in over for number, _ in cuts))
            raise self._error(
                f"padding changes {over[0]} by {gaps[over[0]]:.1e} of the norm, where rounding "
                f"explains {tolerance:.0e}. {cause}"
            )
        warnings = [_COARSE.format(tolerance)] * (tolerance > TOLERANCE)
        warnings += (_KEEPS.format(name) for name in kept if not self._is_excused(name))
        warnings += (
            _ISLAND_SEES.format(name)
            for name, shapes in padded.islands
            if (name, shapes) not in real.islands
        )
        return Finding(cuts, len(outputs), inner, real.seen.had_dropout, warnings)

    def _state_gaps(self, real: Trial, padded: Trial) -> tuple[dict[str, float], list[str]]:
        """Also names what is stored with padding in it, and is no part of training."""
        gaps: dict[str, float] = {}
        kept = [
            name
            for name in sorted(real.values | padded.values)
            if not same(real.values.get(name), padded.values.get(name))
        ]
        for key in sorted(real.state.keys() | padded.state.keys()):
            ours, theirs, found = real.state.get(key), padded.state.get(key), 0.0
            if ours is not None and theirs is not None and ours.shape == theirs.shape:
                found = _gap(ours, theirs)
            elif theirs is not None and theirs.requires_grad:
                raise self._error(
                    f"it stores a padded tensor in {key[0]}, which gradients flow through. Return "
                    "it"
                )
            else:
                kept.append(key[0])
            if not self._is_excused(key[0]):
                gaps[key[0]] = max(gaps.get(key[0], 0), found)
        return gaps, kept

    def _error(self, what: str) -> Error:
        sizes = " and ".join(f"{x.size} to {x.bucket}" for x in self._extents.values())
        return Error(f"the module cannot be padded from {sizes}: {what}")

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
    def _inner_results(outputs: list[Tensor]) -> list[set[int]]:
        numbers = [number for number, x in enumerate(outputs) if x.requires_grad]
        _, inner = inner_results.relate([outputs[number] for number in numbers], ())
        found = {
            number: {numbers[i] for i in each} for number, each in zip(numbers, inner, strict=True)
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
            if groups is not None and _gap(real, _cut_like(real, other)) > tolerance:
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
