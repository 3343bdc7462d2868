"""Timing any framework's step, and the commands that read its reports."""

import contextlib
import importlib.util
import io
import json
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import stepgraph
from stepgraph import _timed

with_jax = unittest.skipUnless(importlib.util.find_spec("jax"), "needs JAX")


def python(*words):
    command = [sys.executable, "-B", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


class Timed(unittest.TestCase):
    def test_a_step_that_calls_itself_is_refused(self):
        step = stepgraph.timed(lambda n: n and step(n - 1))
        with self.assertRaisesRegex(stepgraph.Error, "called from within itself"):
            step(2)
        step(0)
        self.assertEqual(step.report().to_dict()["totals"]["steps"], 1)

    def test_a_call_during_another_threads_is_refused_and_leaves_that_one_whole(self):
        def call_beside():
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(step, int).exception()

        step = stepgraph.timed(lambda function: function())
        self.assertIn("two threads at once", str(step(call_beside)))
        self.assertEqual(step.report().to_dict()["totals"]["steps"], 1)

    @with_jax
    def test_jax_has_a_first_call_for_each_shape(self):
        import jax

        weights = {f"w{i}": jax.numpy.ones(3) for i in range(20)}
        double = jax.jit(lambda weights, x, lr: x * lr * weights["w0"][0])
        step = stepgraph.timed(double, wait=jax.block_until_ready)
        for i, size in enumerate([8] * 10 + [4] * 2):
            self.assertEqual(step(weights, jax.numpy.ones(size), float(i)).tolist(), [i] * size)
        shapes = step.report().to_dict()["shapes"]
        self.assertEqual([(s["batch"], s["eager_steps"]) for s in shapes], [(8, 10), (4, 2)])
        self.assertRegex(shapes[0]["key"], r"^weights=20 values #\w+, x=float32\[8\], lr=float$")
        self.assertIn("seen from the host", str(step.report()))

    @with_jax
    def test_classes_that_are_registered_with_jax_are_opened(self):
        import jax

        @jax.tree_util.register_pytree_node_class
        class State:
            def __init__(self, x):
                self.x = x

            def tree_flatten(self):
                return [self.x], None

            @classmethod
            def tree_unflatten(cls, _, children):
                return cls(*children)

        pending = mock.Mock(is_cuda=False)
        step = stepgraph.timed(lambda state: State(pending))
        step(State(jax.numpy.ones(3)))
        pending.block_until_ready.assert_called_once()
        self.assertIn("state[0]=float32[3]", str(step.report()))

    def test_on_a_method(self):
        class Model:
            @stepgraph.timed
            def step(self, x):
                return x + 1

        self.assertEqual(
            (Model().step(1), Model().step.report().to_dict()["totals"]["steps"]), (2, 1)
        )

    def test_each_result_is_waited_for(self):
        waited = []
        step = stepgraph.timed(wait=waited.append)(lambda x: x + 1)
        self.assertEqual([step(1), step(x=2)], waited)

    def test_a_call_that_is_far_slower_than_its_shapes_others_is_flagged(self):
        def flagged(dispatches_us):
            step, shape = stepgraph.timed(len), _timed._Shape(None)
            with contextlib.redirect_stderr(io.StringIO()):
                for us in dispatches_us:
                    step("")
                    step._compiled_again(shape, us)
            return step._recompiled, "recompilations" in str(step.report())

        self.assertEqual(flagged([50, 60, 5e4, 50]), ([4], True))
        self.assertEqual(flagged([5e4, 50, 60]), ([2], True))
        self.assertEqual(flagged([5e4, 6e4, 5e4]), ([], False))
        self.assertEqual(flagged([50, 5e3]), ([], False))

    def test_a_call_that_raises_is_no_step(self):
        step = stepgraph.timed(lambda x: 1 / x)
        with self.assertRaises(ZeroDivisionError):
            step(0)
        step(1)
        self.assertEqual(step.report().to_dict()["totals"]["steps"], 1)

    def test_importing_needs_no_framework(self):
        done = python(
            "-c", "import stepgraph, sys; print({'torch', 'jax', 'numpy'} & set(sys.modules))"
        )
        self.assertEqual(done.stdout, "set()\n")


class Sweep(unittest.TestCase):
    @with_jax
    def test_a_sweep_of_jax_has_a_diagnosis_and_plots(self):
        import jax

        def make_step(batch):
            if batch == 64:
                raise MemoryError
            x, step = jax.numpy.ones((batch, 16)), jax.jit(lambda x: x @ x.T)
            return lambda: step(x)

        report = stepgraph.sweep(make_step, batch=[2, 8, 32, 64], budget=0)
        points = report.to_dict()["points"]
        self.assertEqual([point["value"] for point in points], [2, 8, 32, 64])
        self.assertEqual(points[0]["rounds"]["step"]["count"], 5)
        self.assertIsNone(points[0]["break_even"])
        for words in ("best batch size", "batch 64 could not be run", "seen from the host"):
            self.assertIn(words, " ".join(str(report).split()))
        self.assertNotIn("graph", str(report))
        with tempfile.TemporaryDirectory() as folder:
            report.save_html(Path(folder, "page.html"))
            self.assertEqual(Path(folder, "page.html").read_text().count("<svg"), 3)

    def test_wrong_use_is_named(self):
        for vary, words in (
            ({}, "one parameter"),
            ({"batch": [0]}, "above 0"),
            ({"batch": 8}, "a list"),
        ):
            with self.assertRaisesRegex(stepgraph.Error, words):
                stepgraph.sweep(len, **vary)
        with self.assertRaisesRegex(stepgraph.Error, "must return a function"):
            stepgraph.sweep(lambda batch: 3, batch=[1])


class Commands(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.saved = self.folder / "run é.json"
        step = stepgraph.timed(lambda label: None)
        for _ in range(30):
            step("<b>")
        self.report = step.report()
        self.report.save_json(self.saved)

    def test_compare(self):
        self.assertEqual(python("-m", "stepgraph", "compare", self.saved, self.saved).returncode, 0)
        slower = self.report.to_dict()
        slower["shapes"][0]["execute_us"]["median"] += 1e6
        (self.folder / "slower.json").write_text(json.dumps(slower))
        done = python("-m", "stepgraph", "compare", self.saved, self.folder / "slower.json")
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stdout, "execute.*slower")

    def test_report_keeps_text_as_text(self):
        page = self.folder / "page.html"
        self.assertEqual(
            python("-m", "stepgraph", "report", self.saved, "--html", page).returncode, 0
        )
        self.assertIn("&lt;b&gt;", page.read_text())

    def test_bad_input(self):
        for words, cause in (
            (["compare", self.saved, self.folder / "absent\udcff"], "absent"),
            (["report", self.saved, "--html", self.saved], "the same file"),
            (["profile"], "needs a program"),
        ):
            done = python("-m", "stepgraph", *words)
            self.assertEqual(done.returncode, 2)
            self.assertRegex(done.stderr, f"^stepgraph: error: .*{cause}")
        with self.assertRaisesRegex(stepgraph.Error, "nowhere"):
            self.report.save_json(self.folder / "nowhere" / "run.json")

    def test_profile_traces_a_python_program(self):
        program = "import stepgraph; step = stepgraph.timed(len); [step('') for _ in range(5)]"
        trace = self.folder / "trace.json"
        for window, steps in (("2:3", {2, 3}), ("4:", {4, 5})):
            flags = ["--tool", "trace", "--steps", window, "--output", trace]
            done = python("-m", "stepgraph", "profile", *flags, "--", sys.executable, "-c", program)
            self.assertEqual(done.returncode, 0, done.stderr)
            names = {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
            self.assertEqual({int(n[5:]) for n in names if n.startswith("step ")}, steps)
