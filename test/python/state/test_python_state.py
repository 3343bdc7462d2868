"""The Python state that a graphed step uses: each loop equals its eager twin, or says why not."""

import collections
import gc
import itertools
import os
import random
import threading
import time
import types
import warnings
from unittest import mock

import numpy
import stepgraph
import torch
from stepgraph.torch import check, graphed
from support import DEVICE, OnGpu, batches, marked_line, mlp, out_of_sight, totals, training_step
from torch import nn


def one():
    return torch.ones(1, device=DEVICE)


def run(step, calls):
    return [step(one()).item() for _ in range(calls)]


class Replays(OnGpu):
    def assert_noticed(self, change, act=lambda model, y: y):
        def loop(wrap):
            model = mlp()
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            train = training_step(lambda x: act(model, model(x)), optimizer)
            train, losses = wrap(train, model=model, optimizer=optimizer), []
            for i, (x, y) in enumerate(batches([4] * 14)):
                if i == 7:
                    change(model)
                losses.append(train(x, y))
            return losses

        self.assert_equals_eager(loop, replays=6)

    def test_hooks_that_are_added_late(self):
        for add in (
            lambda model: model[0].weight.register_hook(lambda gradient: 9 * gradient),
            lambda model: model[0].bias.register_post_accumulate_grad_hook(scale_gradient),
            lambda model: model[2].register_full_backward_pre_hook(lambda _, g: (9 * g[0],)),
        ):
            self.assert_noticed(add)
        self.assertFalse(self.printed.getvalue())

    def test_what_a_hook_reads_through_its_owner(self):
        class Scaler:
            def hook(self, gradient):
                return gradient * self.scale

        def loop(wrap):
            model, scaler = mlp(), Scaler()
            model[0].weight.register_hook(scaler.hook)
            step, gradients = wrap(lambda x: model(x).sum().backward(), model=model), []
            for scaler.scale, (x, _) in zip([1] * 6 + [2] * 6, batches([4] * 12), strict=True):
                model.zero_grad()
                step(x)
                gradients.append(model[0].weight.grad.clone())
            return gradients

        self.assert_equals_eager(loop, replays=6)

    def test_an_array_and_a_tensor_that_change_in_place(self):
        def loop(wrap):
            weights, matrix = numpy.ones((2, 2)), torch.arange(4.0, device=DEVICE).view(2, 2)
            step, results = wrap(lambda x: x * matrix * float(weights.mean())), []
            for change in (int, lambda: weights.fill(2), matrix.t_):
                change()
                results += [step(one()) for _ in range(5)]
            return results

        self.assert_equals_eager(loop, replays=6)

    def test_a_flag_that_chooses_kernels_joins_the_key(self):
        step = graphed(lambda x: x + 1)
        self.addCleanup(setattr, torch.backends.cudnn, "deterministic", False)
        for torch.backends.cudnn.deterministic in (False, True, False, True):
            run(step, 5)
        self.assertEqual(totals(step)["captures"], 3)
        self.assertIn("torch.backends.cudnn.deterministic=True", str(step.report().to_dict()))

    def test_tensors_that_the_step_keeps_are_its_own_in_every_call(self):
        def loop(wrap):
            state, history = types.SimpleNamespace(calls=0), []

            def step(x):
                state.calls += 1
                state.last = {"twice": 2 * x}
                history.append(3 * x)

            step, seen = wrap(step), []
            for i in range(8):
                step(i * one())
                seen.append(state.last)
            return seen, history, state.calls

        self.assert_equals_eager(loop, exact=True, replays=5)
        self.assertFalse(self.printed.getvalue())

    def test_an_audit_tells_of_replays_for_which_the_key_said_too_little(self):
        state = types.SimpleNamespace(epoch=0)

        @graphed(key=lambda: state.epoch >= 0, audit="recurring")
        def step(x):
            return x * (0.1 if state.epoch >= 2 else 1)

        with self.assertRaisesRegex(stepgraph.Error, "replays since then may have been wrong"):
            for state.epoch in range(6):
                run(step, 10)

    def test_an_undeclared_parameter_that_is_unfrozen_is_not_left_out(self):
        model, scale = mlp(), nn.Parameter(one(), requires_grad=False)
        step = graphed(lambda x, y: model(x * scale).sum().backward(), model=model)
        for batch in batches([4] * 8):
            step(*batch)
        scale.requires_grad_()
        with self.assertRaisesRegex(stepgraph.Error, "neither model= nor"):
            for batch in batches([4] * 8):
                step(*batch)

    def test_check_warns_of_batches_that_each_have_a_name(self):
        named = [({"x": one(), "name": f"image {i}"},) for i in range(3)]
        (warning,) = check(lambda batch: batch["x"] + 1, named).warnings
        self.assertIn("a graph of its own (argument 1)", warning)

    def test_a_capture_that_fails_counts_nothing(self):
        state, errors = types.SimpleNamespace(calls=0), out_of_sight([torch.OutOfMemoryError()])

        @graphed
        def step(x):
            state.calls += 1
            x = x + 1
            if errors.value and not gc.isenabled():  # As in a capture.
                raise errors.value.pop()
            return x

        run(step, 8)
        self.assertEqual((state.calls, errors.value), (8, []))


def scale_gradient(parameter):
    parameter.grad.mul_(9)


class Findings(OnGpu):
    def stamping(self):
        log = types.SimpleNamespace()

        def step(x):
            log.time = time.perf_counter_ns()  # Blamed.
            return x + 1

        return step, marked_line() + r": the step stores another value in log\.time"

    def test_one_warning_names_the_place_and_the_step_runs_eagerly(self):
        body, blame = self.stamping()
        step = graphed(body)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for size in [1] * 6 + [2] * 6:
                step(torch.ones(size, device=DEVICE))
        (warning,) = caught
        self.assertRegex(str(warning.message), blame)
        self.assertEqual((warning.category, warning.filename), (stepgraph.Warning, __file__))
        self.assertEqual(totals(step)["replays"], 0)
        self.assertIn("log.time", str(step.report()))

    def test_a_filter_may_raise_once_the_call_is_complete(self):
        step = graphed(self.stamping()[0])
        with warnings.catch_warnings():
            warnings.simplefilter("error", stepgraph.Warning)
            self.assertRaises(stepgraph.Warning, run, step, 3)
            self.assertEqual(run(step, 3), [2] * 3)
        self.assertEqual(totals(step)["steps"], 6)

    def test_strict_raises_and_check_agrees(self):
        body, blame = self.stamping()
        self.assertRaisesRegex(stepgraph.Error, blame, run, graphed(body, strict=True), 3)
        self.assertRaisesRegex(
            stepgraph.Error, blame, check, graphed(body, strict=True), [(one(),)]
        )
        report = check(body, [(one(),)])
        self.assertFalse(report.ok)
        self.assertRegex(report.warnings[0], blame)

    def test_an_excused_place_is_left_alone(self):
        step = graphed(self.stamping()[0], excuse=["log.time"])
        run(step, 8)
        self.assertEqual((totals(step)["replays"], self.printed.getvalue()), (5, ""))
        self.assertTrue(check(step, [(one(),)]).ok)

    def test_strict_raises_if_nothing_replays(self):
        weight, scale = 0, one()
        by_number, by_tensor = (
            graphed(f, strict=True) for f in (lambda x: x * weight, lambda x: x * scale)
        )
        with self.assertRaisesRegex(stepgraph.Error, "weight changed again and again"):
            for weight in range(20):  # noqa: B007
                by_number(one())
        with self.assertRaisesRegex(stepgraph.Error, "scale changed again and again"):
            for scale in [one() for _ in range(40)]:  # noqa: B007
                by_tensor(one())
        by_argument = graphed(lambda x, n: x * n, strict=True, max_graphs=2)
        with self.assertRaisesRegex(stepgraph.Error, "n takes too many values"):
            for n in range(40):
                by_argument(one(), n)

    def test_a_helpers_counter_is_not_taken_for_one_of_the_steps_own(self):
        counter, rates = types.SimpleNamespace(step=0), types.SimpleNamespace(step=1)

        def is_due():
            counter.step += 1
            return counter.step % 50 == 0

        step = graphed(lambda x: -x if is_due() else x * rates.step + rates.step)
        self.assertEqual(run(step, 50), [2] * 49 + [-1])
        self.assertIn("counter.step changed again and again", self.printed.getvalue())

    def test_a_value_that_comes_to_rest_replays_again(self):
        factor = 0
        step = graphed(lambda x: x * factor)
        for i in range(30):
            factor = min(i, 15)
            self.assertEqual(step(one()).item(), factor)
        self.assertGreaterEqual(totals(step)["replays"], 10)
        self.assertEqual(self.printed.getvalue().count("again and again"), 1)

    def test_a_draw_is_laid_to_the_thread_that_made_it(self):
        done = threading.Event()
        thread = threading.Thread(
            target=lambda: [random.random() for _ in iter(lambda: done.wait(0.001), True)]
        )
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(done.set)
        quiet = graphed(lambda x: x + 1)
        run(quiet, 6)
        self.assertEqual((totals(quiet)["replays"], self.printed.getvalue()), (3, ""))
        drawing = graphed(lambda x: -x if numpy.random.rand() < 2 else x)  # Blamed.
        run(drawing, 6)
        self.assertRegex(self.printed.getvalue(), marked_line() + ": the step draws from numpy")
        self.assertEqual(totals(drawing)["replays"], 0)

    def test_check_reports_all_in_one_pass(self):
        rates, (stamp, _) = itertools.count(2), self.stamping()

        def step(x, y):
            x.sum().item()
            stamp(y.nonzero())
            return x * next(rates)

        with self.assertRaises(stepgraph.Error) as caught:
            check(step, [*batches([4]), (object(), 1)])
        for words in ("item", "nonzero", "a scalar", "iterator rates", "log.time", "is a object"):
            self.assertIn(words, str(caught.exception))

    def test_bad_options_are_named(self):
        for options, words in (
            ({"audit": "always"}, '"once" or "recurring"'),
            ({"excuse": [len]}, "excuse= takes names"),
            ({"strict": True, "fall_back": True}, "Pass one of them"),
        ):
            self.assertRaisesRegex(stepgraph.Error, words, graphed, len, **options)


class KeyFunction(OnGpu):
    def test_it_speaks_for_a_counter_that_the_step_advances(self):
        def loop(wrap):
            state = types.SimpleNamespace(step=0)

            def step(x):
                state.step += 1
                return x * 2 if state.step % 3 else -x

            step = wrap(step, key=lambda: (state.step + 1) % 3 == 0)
            return [step(one()) for _ in range(30)], state.step

        self.assert_equals_eager(loop, exact=True, replays=24)
        self.assertFalse(self.printed.getvalue())

    def test_but_not_for_a_value_that_the_step_computes_with(self):
        for period in (1, 8):

            def loop(wrap, period=period):
                epoch = 0
                step, results = wrap(lambda x: x * epoch, key=lambda: epoch > 100), []
                for i in range(24):
                    epoch = i // period
                    results.append(step(one()))
                return results

            self.assert_equals_eager(loop, exact=True, replays=0 if period == 1 else 10)


class RecurringAudits(OnGpu):
    def test_they_find_what_tracing_cannot_and_say_since_when(self):
        def by_variable(body):
            self.stack.enter_context(mock.patch.dict(os.environ, STEPGRAPH_CHECK="recurring"))
            return graphed(body)

        def body(x):
            x = x * rate.value
            return x + 2 * rate.value

        first = body.__code__.co_firstlineno + 1
        for wrap in (graphed(audit="recurring"), graphed(strict=True), by_variable):
            rate = out_of_sight(1)
            step = wrap(body)
            run(step, 40)
            rate.value = 5
            with self.assertRaisesRegex(
                stepgraph.Error,
                f"(?s):{first}: .*now 5.*:{first + 1}: .*now 10.*matched the code at step 34,",
            ):
                run(step, 40)

    def test_they_count_as_warm_ups_and_not_as_what_a_graph_saves(self):
        step, modes = graphed(lambda x: x + 1, audit="recurring"), []
        step.on_step(lambda record: modes.append(record["mode"]))
        run(step, 120)
        report = step.report()
        self.assertEqual((modes.count("warmup"), modes.count("eager")), (3 + 4, 0))
        self.assertIsNone(report.to_dict()["shapes"][0]["break_even"])
        self.assertIn("were audits", str(report))

    def test_nine_steps_in_ten_still_replay(self):
        model = mlp(nn.BatchNorm1d(8), nn.Dropout())
        optimizer = torch.optim.AdamW(model.parameters())
        train = graphed(
            training_step(model, optimizer), model=model, optimizer=optimizer, strict=True
        )
        for x, y in batches([4] * 200):
            train(x, y)
        self.assertEqual(totals(train)["replays"], 200 - 4 - 5)  # Warm-ups, and audits.


# Random programs. A place is an expression, and the statements are made of them.
_SETUP = """
import collections, types
class Base: shared = 1
class Derived(Base):
    @property
    def through(self): return self._private
    @through.setter
    def through(self, value): self._private = value
class Slotted: __slots__ = ("slot",)
class Dynamic:
    def __init__(self): vars(self)["table"] = {"entry": 1}
    def __getattr__(self, name): return self.table[name]
    def __setattr__(self, name, value): self.table[name] = value
top, thing, slotted, dynamic, log = 1, Derived(), Slotted(), Dynamic(), []
thing._private = slotted.slot = 1
nest = {"a": [1, {"b": collections.deque([1])}], "c": types.SimpleNamespace(d=1)}
def holder(): return nest["c"]
"""
_PLACES = [
    *("top", "cell", "Base.shared", "thing.through", "slotted.slot", "dynamic.entry"),
    *("nest['a'][0]", "nest['a'][1]['b'][-1]", "holder().d"),
]
_READ_ONLY = ["thing.shared", "getattr(thing, 'late', 1)", "len(log)"]
_STATEMENTS = [
    *["x = x + {read}", "x = -x if {read} % 2 else x + 1"] * 3,
    *("{place} = {number}", "{place} += 1", "{place} = ({place} + 1) % 3", "{place} = {read}"),
    "log.append({number})",
]
_CHANGES = ["{place} = {number}"] * 4 + [
    "thing.late = {number}",
    "Derived.shared = 7",
    "log.clear()",
]


def random_program(seed):
    """Source that defines `step`, a list of `changes`, and `look`, which shows all state."""
    chance = random.Random(seed)

    def function(name, forms):
        read, place = chance.choice(_PLACES + _READ_ONLY), chance.choice(_PLACES)
        line = chance.choice(forms).format(read=read, place=place, number=chance.randrange(4))
        body = ["global top", "nonlocal cell", line, "return x"]
        return f"    def {name}(x):\n" + "".join(f"        {each}\n" for each in body)

    parts = [f"part{i}" for i in range(chance.randint(1, 4))]
    changes = [f"change{i}" for i in range(3)]
    return "".join(
        [
            _SETUP + "def make():\n    cell = 1\n",
            *(function(name, _STATEMENTS) for name in parts),
            *(function(name, _CHANGES) for name in changes),
            f"    step = lambda x: {'('.join(parts)}(x + 1{')' * len(parts)}\n",
            f"    look = lambda: [{', '.join(_PLACES + _READ_ONLY)}]\n",
            f"    return step, [{', '.join(changes)}], look\n",
            "step, changes, look = make()\n",
        ]
    )


class RandomPrograms(OnGpu):
    def outcome(self, seed):
        source, twins = random_program(seed), ({}, {})
        for variables in twins:
            exec(compile(source, f"<program {seed}>", "exec"), variables)
        step = twins[0]["step"] = graphed(twins[0]["step"])
        changes = dict(zip(random.Random(seed).sample(range(30), 3), range(3), strict=True))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for call in range(36):
                for variables in twins if call in changes else ():
                    variables["changes"][changes[call]](None)
                try:
                    ours, theirs = ((v["step"](one()).item(), v["look"]()) for v in twins)
                except stepgraph.Error as error:
                    self.assertRegex(str(error), rf"<program {seed}>:\d+: ")
                    return "refused"
                self.assertEqual(ours, theirs, f"call {call} of\n{source}")
        if not totals(step)["replays"]:
            self.assertRegex(str(caught[0].message), rf"<program {seed}>:\d+: ", source)
        return "replayed" if totals(step)["replays"] else "eager"

    def test_each_equals_its_eager_twin_or_says_why_not(self):
        outcomes = collections.Counter(map(self.outcome, range(60)))
        self.assertGreater(outcomes["replayed"], 0.8 * outcomes.total())
