"""Decides, from the footprints of two calls with one key, what replays must guard and repeat."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from . import places
from .effects import Effect, Kind, effect_of
from .footprint import Finding, Footprint, Touch, describe
from .guards import Guard, Guards
from .values import MISSING, fits_key, is_a, same

_MOST_TRIES = 4  # Calls in which a step may do something that it did not do in the one before.


@dataclass
class Verdict:
    """What one call has shown, beside the one before."""

    # The call agrees with the one before, so a replay may stand in for the next.
    settled: bool = False
    findings: list[Finding] = field(default_factory=list)
    # The places that both calls changed and depended on. Those that can must join the key.
    cycles: list[Guard] = field(default_factory=list)
    # Places that only the user's key speaks for, and that have another value for the first time.
    varied: list[Guard] = field(default_factory=list)
    stored_tensors: list[Any] = field(default_factory=list)  # Of which replays store copies.


@dataclass
class _Summary:
    """What is kept of a footprint. It holds no tensor that the step made."""

    effects: dict[Hashable, tuple[Effect, Guard]] = field(default_factory=dict)
    changed: dict[Hashable, Guard] = field(default_factory=dict)  # And depended on.
    left_to_key: dict[Hashable, Guard] = field(default_factory=dict)


def _is_renewed_empty(touch: Touch, footprint: Footprint) -> bool:
    """Whether an empty container was swapped for another, as a step does with its scratch notes."""
    swapped = touch.after is not touch.before and type(touch.after) is type(touch.before)
    return swapped and footprint.was_empty(touch.before) and not places.size_of(touch.after)


class Review:
    """That of one key."""

    def __init__(self) -> None:
        self.effects: list[Effect] = []
        self.actions: list[Callable[[], object]] = []  # Which repeat them, once there is a graph.
        # Places that the user's key speaks for, with the only value that calls were compared at.
        self.untried: list[Guard] = []
        self._tried: set[Hashable] = set()
        self._last: _Summary | None = None
        self._tries = 0

    def start_over(self) -> None:
        """The latest call was unlike any that will follow."""
        self._last = None

    def take(self, footprint: Footprint, guards: Guards) -> Verdict:
        """Take in a call, and add its guards. Undo any patches of your own first."""
        verdict = Verdict(findings=[f for f in footprint.findings if not guards.is_excused(f.name)])
        summary = _Summary()
        touches = footprint.touches
        scratch = {id(t.before) for t in touches.values() if _is_renewed_empty(t, footprint)}
        for identity, touch in touches.items():
            if id(touch.place.holder) in scratch:
                continue
            if id(touch.before) in scratch and touch.is_depended_on():
                empty = places.EmptyContainer(touch.place)
                guards.add(Guard(empty, empty.get(), touch.label, touch.position))
            elif self._classify(identity, touch, guards, summary, verdict):
                effect = effect_of(touch, footprint, verdict.stored_tensors)
                summary.effects[identity] = effect, Guard.of(touch, None)
                if effect.kind is Kind.ADD:
                    guards.add(
                        Guard.of(touch, True)._replace(place=places.HoldsNumber(touch.place))
                    )
        last, self._last = self._last, summary
        if last is not None:
            self._compare(last, summary, guards, verdict)
        return verdict

    @staticmethod
    def _classify(
        identity: Hashable, touch: Touch, guards: Guards, summary: _Summary, verdict: Verdict
    ) -> bool:
        """Returns whether a replay must change the place as the step did."""
        place, changed = touch.place, not same(touch.before, touch.after)
        matters = touch.is_depended_on() and not guards.is_excused(touch.label)
        if type(place) is places.RandomState:
            if matters and changed:
                what = f"the step draws from {touch.label}, a generator on the host"
                verdict.findings.append(Finding(describe(touch.position), what, touch.label))
            return False
        now = place.get()
        if not same(now, touch.after):  # What the step saw was the caller's patch.
            if matters:
                guards.add(Guard.of(touch, now))
            return False
        if matters and guards.is_read_by_key(identity):
            summary.left_to_key[identity] = Guard.of(touch, touch.before)
        elif (matters and not changed) or touch.before is touch.after is MISSING:
            guards.add(Guard.of(touch, now))
            return False
        elif matters and not (identity in guards.keyed and fits_key(touch.before)):
            kept = touch.before if fits_key(touch.before) else object()
            summary.changed[identity] = Guard.of(touch, kept)
            return False
        # Methods in C change these. Any other place that changes unwritten is not the step's doing.
        by_method = changed and is_a(place, (places.Contents, places.ContextValue))
        return place.can_be_stored and (touch.writes > 0 or by_method)

    def _compare(self, last: _Summary, now: _Summary, guards: Guards, verdict: Verdict) -> None:
        once = [guard for identity, guard in now.changed.items() if identity not in last.changed]
        verdict.cycles = [
            now.changed[identity] for identity in now.changed if identity in last.changed
        ]
        verdict.findings += [
            guard.finding(f"the step changes {guard.label} and depends on it")
            for guard in verdict.cycles
            if not guard.can_join_key()
        ]
        effects = []
        for identity, (effect, guard) in now.effects.items():
            if identity in last.effects and effect.agrees_with(last.effects[identity][0]):
                effects.append(effect.apart_from(last.effects[identity][0]))
                now.effects[identity] = effects[-1], guard
            elif guards.is_excused(guard.label):
                continue
            elif identity in last.effects:
                what = f"the step {effect.kind.value} {guard.label} on each call"
                verdict.findings.append(guard.finding(what))
            else:
                once.append(guard)
        if self.actions:  # A graph repeats what the step may no longer do.
            gone = (
                last.effects[identity][1] for identity in last.effects.keys() - now.effects.keys()
            )
            once += [guard for guard in gone if not guards.is_excused(guard.label)]
        self._tries = self._tries + 1 if once else 0
        if self._tries >= _MOST_TRIES:
            what = f"the step changes another place on each call, now {once[0].label}"
            verdict.findings.append(once[0].finding(what))
        for identity, guard in now.left_to_key.items():
            before = last.left_to_key.get(identity, guard)
            if identity not in self._tried and not same(guard.value, before.value):
                self._tried.add(identity)
                verdict.varied.append(guard)
        self.untried = [g for identity, g in now.left_to_key.items() if identity not in self._tried]
        self.effects = effects
        verdict.settled = not (once or verdict.cycles or verdict.findings)
