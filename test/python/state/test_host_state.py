"""The tracker of Python state, which needs no framework. A replay here has only effects."""

import array
import builtins
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import importlib
import io
import itertools
import logging
import operator
import os
import queue
import random
import subprocess
import sys
import threading
import types
import unittest
import weakref
from unittest import mock

from stepgraph._host_state import effects
from stepgraph._host_state.guards import Guards
from stepgraph._host_state.review import Review
from stepgraph._host_state.tracer import trace

SCALE = 1


class Replayed:
    """Drives the tracker as the wrapper does. A graph is the result of the captured call."""

    def __init__(self, step, excused=()):
        self.step, self.guards = step, Guards(excused)
        self.reviews, self.graphs, self.findings, self.replays = {}, {}, [], 0

    def start_again(self):
        self.guards.forget()
        self.reviews, self.graphs = {}, {}

    def __call__(self):
        if self.guards.broken():
            self.start_again()
        key = self.guards.key()
        self.findings += [self.guards.unsettled] * bool(self.guards.unsettled)
        if self.findings:
            return self.step()
        review = self.reviews.setdefault(key, Review())
        if key not in self.graphs:
            return self.audit(key, review)
        if self.graphs[key] is None:
            with effects.capturing(review.effects, None) as review.actions:
                self.graphs[key] = [self.step()]
        for action in review.actions:
            action()
        self.replays += 1
        self.guards.new_values = 0
        return self.graphs[key][0]

    def audit(self, key, review):
        result, footprint = trace(self.step, (), {})
        verdict = review.take(footprint, self.guards)
        self.findings += verdict.findings
        if verdict.settled:
            self.graphs[key] = None
        for guard in verdict.cycles:
            self.guards.join_key(guard)
            self.start_again()
        return result


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("value",)


class Entries(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


def matches_one(box):
    match box:
        case Box(value=1):
            return True
    return False


class Reads(unittest.TestCase):
    def assert_noticed(self, step, change):
        replayed = Replayed(step)
        before = [replayed() for _ in range(5)]
        self.assertEqual((replayed.findings, replayed.replays), ([], 3))
        change()
        self.assertNotEqual(step(), before[-1])
        self.assertEqual([replayed() for _ in range(5)], [step()] * 5)
        self.assertEqual((replayed.findings, replayed.replays), ([], 6))

    def assert_attribute_noticed(self, read, holder=None):
        holder = holder or Box()
        holder.value = 1
        self.assert_noticed(lambda: read(holder), lambda: setattr(holder, "value", 2))

    def test_a_global_of_another_function(self):
        self.addCleanup(globals().update, SCALE=1)
        for helper in (lambda: SCALE, lambda: globals()["SCALE"], lambda: eval("SCALE")):
            self.assert_noticed(lambda h=helper: h(), lambda: globals().update(SCALE=SCALE + 1))

    def test_each_way_to_an_attribute(self):
        name, index = "value", 0
        for read in (
            lambda box: box.value,
            lambda box: getattr(box, name),
            lambda box: getattr(box, f"{name[:2]}lue"),
            lambda box: vars(box)["value"],
            lambda box: box.__dict__.get("value"),
            lambda box: object.__getattribute__(box, "value"),
            lambda box: operator.attrgetter("value")(box),
            lambda box: (box or None).value,
            lambda box: (None if index else box).value,
            lambda box: (box, 0)[index].value,
            lambda box: [each.value for each in [box]],
            lambda box: sum(each.value for each in (box,)),
            lambda box: (lambda: box)().value,
            lambda box: Box(inner=box).inner.value,
            lambda box: weakref.ref(box)().value,
            lambda box: max(0, box.value, *[x for x in range(1)]),
            lambda box: dict(**vars(box)),
            lambda box: copy.copy(box).value,
            lambda box: copy.deepcopy([box])[0].value,
            lambda box: "{0.value}".format(box),  # noqa: UP030, UP032
            matches_one,
        ):
            with self.subTest(line=read.__code__.co_firstlineno):
                self.assert_attribute_noticed(read)

    def test_an_object_that_comes_back_from_c(self):
        def generate(box):
            yield box

        for read in (
            lambda box: [box].pop().value,
            lambda box: {"key": box}["key"].value,
            lambda box: sorted([box], key=id)[0].value,
            lambda box: [*generate(box)].pop().value,
            lambda box: list(map(operator.attrgetter("value"), [box])),
            lambda box: functools.lru_cache(lambda x: x)(box).value,
            lambda box: collections.defaultdict(lambda: box)[0].value,
            lambda box: types.SimpleNamespace(inner=box).inner.value,
            lambda box: functools.reduce(getattr, ["value"], box),
        ):
            with self.subTest(line=read.__code__.co_firstlineno):
                self.assert_attribute_noticed(read)
        boxes = {f"layer{i}": Box(table={"value": 1}) for i in range(100)}
        self.assert_noticed(
            lambda: boxes["LAYER99".lower()].table.get("value"),
            lambda: boxes["layer99"].table.update(value=2),
        )
        rows = [1]
        self.assert_noticed(lambda: list(map(sum, generate(rows))), lambda: rows.append(1))
        self.assert_noticed(lambda: [1, 1] in (rows, None), lambda: rows.append(1))

    def test_a_method_of_an_unknown_value_is_not_taken_for_a_namesake(self):
        meter = Box(count=0)
        replayed = Replayed(lambda: sorted([id(each) for each in [meter, 1]]).count(0))
        for meter.count in range(10):
            replayed()
        self.assertEqual(replayed.replays, 8)

    def test_a_module_that_is_imported_by_name_and_an_added_builtin(self):
        self.addCleanup(globals().update, SCALE=1)
        self.assert_noticed(
            lambda: importlib.import_module(__name__).SCALE, lambda: globals().update(SCALE=2)
        )
        with mock.patch.object(builtins, "ADDED", 1, create=True):
            self.assert_noticed(lambda: ADDED, lambda: setattr(builtins, "ADDED", 2))  # noqa: F821

    def test_each_kind_of_holder(self):
        self.assert_attribute_noticed(lambda holder: holder.value, Entries(value=0))
        kept = Box()
        holders = [Slotted(), types.SimpleNamespace(), threading.local(), weakref.proxy(kept)]
        for holder in [*holders, type("Settings", (), {}), types.ModuleType("settings")]:
            with self.subTest(type(holder)):
                self.assert_attribute_noticed(lambda holder: holder.value, holder)

    def test_private_fields_behind_properties_and_special_methods(self):
        class Base:
            @property
            def inner(self):
                return self._inner

        class Hidden(Base):
            def __getattr__(self, name):
                return super().inner

            def __getitem__(self, key):
                return self.inner

            __call__ = functools.partialmethod(__getitem__, 0)

        hidden = Hidden()
        for read in (lambda: hidden.inner.value, lambda: hidden.any.value, lambda: hidden[0].value):
            hidden._inner = Box(value=1)
            self.assert_noticed(read, lambda: setattr(hidden._inner, "value", 2))

    def test_what_is_added_later(self):
        class Base:
            value = 1

        class Derived(Base): ...

        box, table, derived = Box(), {}, Derived()
        self.assert_noticed(lambda: getattr(box, "late", 0), lambda: setattr(box, "late", 1))
        self.assert_noticed(lambda: "late" in table, lambda: table.update(late=1))
        self.assert_noticed(
            lambda: [new.value for new in [Derived()]], lambda: setattr(Base, "value", 2)
        )
        self.assert_noticed(lambda: derived.value, lambda: setattr(Derived, "value", 3))
        self.assert_noticed(lambda: derived.value, lambda: setattr(derived, "value", 4))

    def test_containers(self):
        table = {"rows": [[1, 2]], "set": {1}, "queue": collections.deque([1]), (0, "a"): 1}
        rows, numbers = table["rows"], array.array("d", [1, 2])
        boxes, view = {0: Box(value=1)}, memoryview(bytearray(b"ab"))
        for read, change in (
            (lambda: table["rows"][0][-1], lambda: rows[0].append(3)),
            (lambda: sum(map(sum, table["rows"])), lambda: rows[0].append(4)),
            (lambda: [b for _, b, *_ in rows], lambda: rows[0].reverse()),
            (lambda: len(rows), lambda: rows.append([])),
            (lambda: 2 in table["set"], lambda: table["set"].add(2)),
            (lambda: table["queue"][0], lambda: table["queue"].appendleft(2)),
            (lambda: table[0, "a"], lambda: table.update({(0, "a"): 2})),
            (lambda: 1 if rows else 0, rows.clear),
            (lambda: next(iter(boxes.values())).value, lambda: setattr(boxes[0], "value", 2)),
            (lambda: list(boxes.values())[-1].value, lambda: setattr(boxes[0], "value", 3)),
            (lambda: numbers[1], numbers.reverse),
            (lambda: sum(numbers), lambda: numbers.append(1)),
            (lambda: view[0], lambda: view.obj.reverse()),
        ):
            with self.subTest(line=read.__code__.co_firstlineno):
                self.assert_noticed(read, change)

    def test_state_that_is_reached_through_c(self):
        variable = contextvars.ContextVar("variable", default=1)
        settings = functools.cache(lambda: types.SimpleNamespace(value=1))
        settings()
        self.assert_noticed(lambda: variable.get(), lambda: variable.set(2))
        self.assert_noticed(lambda: settings().value, lambda: setattr(settings(), "value", 2))
        self.addCleanup(os.environ.pop, "A_SWITCH")
        self.assert_noticed(lambda: os.getenv("A_SWITCH"), lambda: os.environ.update(A_SWITCH="1"))

    def test_a_cache_that_is_cleared_and_not_one_that_grows(self):
        for size in (None, 100):
            source = [1]
            weight = functools.lru_cache(size)(lambda name, source=source: source[0])
            weight("used")
            replayed = Replayed(lambda weight=weight: weight("used"))
            self.assertEqual([replayed() for _ in range(3)], [1] * 3)
            self.assertEqual([(weight(i), replayed())[1] for i in range(5)], [1] * 5)
            self.assertEqual(replayed.replays, 6)
            source[0] = 2
            weight.cache_clear()
            weight("used")
            self.assertEqual(replayed(), 2)

    def test_a_loggers_level_and_an_attribute_of_an_enums_member(self):
        logger, member = logging.getLogger("levels"), enum.Enum("Loss", "SQUARED").SQUARED
        logger.setLevel(logging.INFO)
        self.assert_noticed(
            lambda: logger.getEffectiveLevel(), lambda: logger.setLevel(logging.DEBUG)
        )
        member.weight = 1
        self.assert_noticed(lambda: member.weight, lambda: setattr(member, "weight", 2))

    def test_views_orders_and_comparisons(self):
        table, space = collections.OrderedDict(a=1, b=2), types.SimpleNamespace(value=1)
        proxy, view, boxes = types.MappingProxyType(table), table.values(), [Box(value=1)]
        for read, change in (
            (lambda: proxy["a"], lambda: table.update(a=3)),
            (lambda: sum(view), lambda: table.update(a=4)),
            (lambda: list(table), lambda: table.move_to_end("a")),
            (lambda: space == types.SimpleNamespace(value=1), lambda: vars(space).clear()),
            (
                lambda: sum(map(operator.attrgetter("value"), boxes)),
                lambda: vars(boxes[0]).update(value=2),
            ),
        ):
            with self.subTest(line=read.__code__.co_firstlineno):
                self.assert_noticed(read, change)

    def test_a_method_that_is_called_from_c(self):
        table, rows = {"a": 1, "b": 2}, [1]
        for read, change in (
            (lambda: max("ab", key=table.get), lambda: table.update(a=3)),
            (lambda: sum(map(rows.__getitem__, [0])), lambda: rows.insert(0, 2)),
            (lambda: functools.partial(table.get, "b")(), lambda: table.update(b=4)),
        ):
            with self.subTest(line=read.__code__.co_firstlineno):
                self.assert_noticed(read, change)

    def test_definitions_that_change_in_place(self):
        def scale(factor=1, *, offset=0):
            return factor + offset

        class Other(Box):
            value = 2

        bound, box = functools.partial(scale, offset=1), type("Some", (Box,), {"value": 1})()
        for read, change in (
            (lambda: scale(), lambda: setattr(scale, "__defaults__", (2,))),
            (lambda: scale(), lambda: scale.__kwdefaults__.update(offset=2)),
            (lambda: bound(), lambda: bound.keywords.update(offset=5)),
            (scale, lambda: setattr(scale, "__code__", (lambda factor, *, offset: 0).__code__)),
            (lambda: box.value, lambda: setattr(box, "__class__", Other)),
        ):
            with self.subTest(line=change.__code__.co_firstlineno):
                self.assert_noticed(read, change)

    def test_the_right_one_of_two_closures(self):
        def make():
            value = 1

            def change():
                nonlocal value
                value += 1

            return lambda: [value for _ in range(1)], change

        (first, _), (second, change) = make(), make()
        self.assert_noticed(lambda: first() + second(), change)
        read, change = make()
        only_from_c = itertools.starmap(read, itertools.repeat(()))
        self.assert_noticed(lambda: list(itertools.islice(only_from_c, 1)), change)

    def test_after_an_exception_and_in_a_long_function(self):
        def recover(box):
            try:
                return box.missing.value
            except AttributeError:
                return box.value

        self.assert_attribute_noticed(recover)
        names = ", ".join(f"getattr(box, 'a{i}', 0) and box.a{i}" for i in range(300))
        self.assert_attribute_noticed(eval(f"lambda box: ({names}, box.value)"))

    def test_a_store_that_the_interpreter_has_specialized(self):
        def store(box, value):
            box.value = value

        box = Box()
        for _ in range(5000):
            store(box, 1)
        replayed = Replayed(lambda: box.value)
        for value in range(1, 5):
            for _ in range(5000):
                store(box, value)
            self.assertEqual([replayed() for _ in range(4)], [value] * 4)

    def test_what_is_not_read_may_change(self):
        trainer, table = Box(step=0, weight=1, other=Box(step=1)), {"used": 1, "layer0": 1}
        replayed = Replayed(
            lambda: (trainer.weight, trainer.other.step, table["used"], table[f"layer{SCALE - 1}"])
        )
        for trainer.step in range(10):
            table[trainer.step] = trainer.weight = int("1")
            replayed()
        self.assertEqual(replayed.replays, 8)


class Writes(unittest.TestCase):
    def run_both(self, make, calls=30, **options):
        """`make()` gives a step, and a function that is called after it and shows its state."""
        step, look = make()
        expected = [(step(), look()) for _ in range(calls)]
        step, look = make()
        replayed = Replayed(step, **options)
        self.assertEqual([(replayed(), look()) for _ in range(calls)], expected)
        return replayed

    def test_a_store_of_the_value_that_is_there_is_repeated(self):
        def make():
            metric, calls = Box(_computed=None), itertools.count()

            def look():
                seen, metric._computed = metric._computed, next(calls) > 9 or None
                return seen

            return lambda: setattr(metric, "_computed", None), look

        self.assertEqual(self.run_both(make).replays, 28)

    def test_attributes_that_are_a_dicts_entries(self):
        def make():
            entries = Entries(calls=0)
            return lambda: setattr(entries, "done", True), lambda: entries.pop("done")

        self.assertEqual(self.run_both(make).replays, 28)

    def test_each_replay_stores_objects_of_its_own(self):
        def make():
            shared, state, history, calls = Box(), Box(), [], itertools.count()

            def step():
                state.last = Box(notes=[Slotted()], pair=(shared, {"seen": 0}))
                state.last.itself = state.last
                history.append(Box(marked=False))

            def look():
                is_late, (kept, counts) = next(calls) > 5, state.last.pair
                history[-1].marked = is_late and len(history)
                counts["seen"] += is_late
                marks = [each.marked for each in history]
                return marks, counts["seen"], kept is shared, state.last.itself is state.last

            return step, look

        self.assertEqual(self.run_both(make).replays, 28)

    def test_counters_and_logs_go_on(self):
        class Checked:
            total = 0

            def __setattr__(self, name, value):
                super().__setattr__(name, value)

        def make():
            calls, box, slotted, table, log = 0, Checked(), Slotted(), {"n": [0]}, []
            box.seen = slotted.value = Checked.total = 0

            def step():
                nonlocal calls
                calls += 1
                box.seen += len("four")
                slotted.value = slotted.value - 2
                table["n"][0] += 1
                Checked.total += 1
                log.append({"done": True})
                log.extend(range(2))

            return step, lambda: repr((calls, box.seen, slotted.value, table, Checked.total, log))

        self.assertEqual(self.run_both(make).replays, 28)

    def test_a_copy_of_a_counter_follows_it_unless_the_step_acts_on_it(self):
        class Checked:
            def __setattr__(self, name, value):
                super().__setattr__(name, value)

        def make(act=lambda follower: None):
            leader, follower, calls = Box(count=0), Checked(), itertools.count()

            def step():
                leader.earlier = leader.count
                leader.count += 2
                follower.count = leader.count + 1
                return act(follower)

            def look():
                seen = leader.earlier, leader.count, follower.count
                leader.count *= next(calls) != 15
                return seen

            return step, look

        self.assertEqual(self.run_both(make).replays, 28)
        for act in (lambda copy: copy.count > 20, lambda copy: sum(vars(copy).values()) > 20):
            self.assertTrue(self.run_both(functools.partial(make, act)).findings)

    def test_a_counter_that_the_loop_takes_away_starts_again(self):
        def make():
            counts, calls = collections.defaultdict(int), itertools.count()

            def step():
                counts["samples"] += 8

            return step, lambda: (dict(counts), next(calls) == 15 and counts.clear())

        self.assertEqual(self.run_both(make).replays, 24)

    def test_containers_that_the_step_fills_before_it_reads_them(self):
        def make():
            box, calls = Box(rows=[], table={"kept": 1}, hooks={}), itertools.count()

            def step():
                box.rows.clear()
                box.rows.append(Box(value=2))
                box.table["new"] = box.hooks["passing"] = box.rows[0]
                sizes = len(list(box.table.values())), len(list(box.hooks))
                del box.hooks["passing"]
                return sizes

            def look():
                seen = len(box.rows), list(box.table), list(box.hooks)
                box.rows.append(None)
                box.table.update({"late": 1} if next(calls) == 15 else {})
                return seen

            return step, look

        self.assertEqual(self.run_both(make).replays, 26)

    def test_an_update_stores_its_entries_and_reads_no_others(self):
        for update in (
            lambda table: table.update(new=Box(), same=1),
            lambda table: table.update({"new": Box(), "same": 1}),
            lambda table: table.update({"same": 1}) or table.update(new=Box()),
            lambda table: (lambda made: table.update(made))({"new": Box(), **{"same": 1}}),
        ):

            def make(update=update):
                table = {"calls": 0}

                def look():
                    table["calls"] += 1
                    return type(table.pop("new")), table.pop("same"), table["calls"]

                return lambda: update(table), look

            with self.subTest(line=update.__code__.co_firstlineno):
                replayed = self.run_both(make)
                self.assertEqual(replayed.replays, 28)

    def test_an_update_whose_entries_cannot_be_told_is_not_lost(self):
        for update in (
            lambda table: table.update({"a": 1, **{"b": 2}}),
            lambda table: table.update(a=1, **{"b": 2}),
            lambda table: table.update([("b", 2)], a=1),
            lambda table: table.update({key: 2 for key in "ab"}),
            lambda table: functools.partial(table.update, b=2)(a=1),
        ):

            def make(update=update):
                table, calls = {}, itertools.count()
                return lambda: update(table), lambda: table.pop("b") if next(calls) > 9 else None

            with self.subTest(line=update.__code__.co_firstlineno):
                self.run_both(make)

    def test_a_cycle_gets_a_graph_for_each_value(self):
        def make():
            box = Box(phase=0)

            def step():
                box.phase = (box.phase + 1) % 3
                return box.phase == 0

            return step, lambda: box.phase

        self.assertEqual(self.run_both(make).replays, 22)

    def test_harmless_state(self):
        logger = logging.getLogger("a test")
        self.addCleanup(logger.handlers.clear)
        logger.addHandler(logging.StreamHandler(io.StringIO()))

        def make():
            box = Box(warned=False, cache={}, notes=collections.defaultdict(list), depth=[])

            def step():
                logger.warning("a step")
                if not box.warned:
                    box.warned = True
                box.depth.append(1)
                box.notes["seen"].append(box.cache.setdefault("size", 3))
                box.notes = collections.defaultdict(list)
                box.depth.pop()
                box.scratch = Box(tokens=[Box(text="a")])

            return step, lambda: repr(vars(box) | {"scratch": box.scratch.tokens[0].text})

        self.assertEqual(self.run_both(make).replays, 28)

    def test_what_cannot_be_repeated_is_named_with_its_line(self):
        @dataclasses.dataclass(slots=True)
        class State:
            count: int = 0
            last: object = None

        def count_and_branch(state):
            state.count += 1; return state.count % 100  # noqa: E702  # fmt: skip

        ticks, coin, work = itertools.count(), random.Random(0), queue.SimpleQueue()
        for act, words in (
            (count_and_branch, "state.count changed again and again"),
            (lambda state: setattr(state, "last", object()), "stores another value in state.last"),
            (lambda state: setattr(state, "last", [state.last]), "changes state.last and depends"),
            (lambda state: next(ticks), "advances the iterator ticks"),
            (lambda state: work.put(1), "writes work, a file or a queue"),
            (lambda state: coin.random(), "draws from coin"),
            (lambda state: random.choice("ab"), "draws from random"),
        ):
            with self.subTest(words):
                state = State()
                replayed = Replayed(lambda act=act, state=state: act(state))
                for _ in range(12):
                    replayed()
                finding = replayed.findings[0]
                self.assertIn(words, finding.what)
                line = max(line for *_, line in act.__code__.co_lines() if line)
                self.assertRegex(finding.where, f"test_host_state.py:{line}\\b")
                self.assertEqual(replayed.replays, 0)
                excused = Replayed(replayed.step, [finding.name])
                for _ in range(12):
                    excused()
                self.assertEqual((excused.findings, excused.replays), ([], 10))

    def test_another_threads_doings_are_not_the_steps(self):
        coin, turns = random.Random(0), threading.Barrier(2)
        thread = threading.Thread(target=lambda: (turns.wait(), coin.random(), turns.wait()))
        thread.start()
        _, footprint = trace(lambda: (turns.wait(), turns.wait(), SCALE), (), {})
        thread.join()
        labels = {touch.label for touch in footprint.touches.values()}
        self.assertTrue("SCALE" in labels and "coin" not in labels)


class BesideOtherTools(unittest.TestCase):
    def test_a_trace_function_hears_all_that_it_would(self):
        def numbers():
            yield SCALE
            yield 2

        def step():
            kept = numbers()
            return next(kept), kept

        def run(call):
            heard = []

            def hear(frame, event, value):
                if frame.f_code in (step.__code__, numbers.__code__):
                    heard.append((event, frame.f_lineno))
                    sys.settrace(hear)  # As coverage does.
                    return hear
                return None

            self.addCleanup(sys.settrace, sys.gettrace())
            sys.settrace(hear)
            (_, kept), footprint = call()
            list(kept)
            self.assertIs(sys.gettrace(), hear)
            sys.settrace(None)
            return heard, footprint

        heard, footprint = run(lambda: trace(step, (), {}))
        self.assertEqual(heard, run(lambda: (step(), None))[0])
        self.assertIn("SCALE", {touch.label for touch in footprint.touches.values()})
        self.assertFalse(footprint.findings)

    def test_a_breakpoint_in_the_step_never_hides_a_read(self):
        self.addCleanup(sys.settrace, sys.gettrace())
        _, footprint = trace(lambda: (sys.settrace(None), (lambda: SCALE)()), (), {})
        labels = {touch.label for touch in footprint.touches.values()}
        self.assertTrue("SCALE" in labels or "breakpoint" in next(iter(footprint.findings)).what)

    def test_the_steps_own_error_passes_through(self):
        before = sys.gettrace()
        self.assertRaises(TypeError, trace, lambda: len(), (), {})
        self.assertIs(sys.gettrace(), before)

    def test_it_imports_no_framework(self):
        program = "import sys, stepgraph._host_state.review, stepgraph._host_state.tracer\n"
        program += "sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
        subprocess.run([sys.executable, "-B", "-c", program], check=True, timeout=60)
