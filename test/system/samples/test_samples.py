"""Runs the samples in the folder that STEPGRAPH_SAMPLES names. Each checks its own result."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

FOLDER = Path(os.environ["STEPGRAPH_SAMPLES"])
DEVICE = os.environ.get("STEPGRAPH_TEST_DEVICE", "cpu")


class Samples(unittest.TestCase):
    def run_sample(self, name, *arguments, **variables):
        # The samples leave their memory to the end of the process, as short programs do.
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"} | variables
        command = [FOLDER / f"sample-{name}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_a_model_from_ops(self):
        self.assertIn("199 replays", self.run_sample("model", *(["gpu"] * (DEVICE == "cuda"))))

    def test_an_lstm_carries_its_state(self):
        self.assertLess(float(self.run_sample("carried-state").split()[1]), 0.003)

    def test_an_own_workload_gets_the_commands(self):
        flags = ["bottleneck", "--device", DEVICE, "--set", "width=3", "--steps", "5"]
        self.assertIn("test accuracy", self.run_sample("own-workload", "train", *flags))
        self.assertIn("replay equals eager", self.run_sample("own-workload", "check", *flags))

    @unittest.skipUnless(DEVICE == "cuda", "needs CUDA")
    def test_wrapping_and_porting_keep_the_result(self):
        for name in ("wrap", "port"):
            before, after = (self.run_sample(f"{name}-{stage}") for stage in ("before", "after"))
            self.assertEqual(after.splitlines()[-1], before.strip())
        self.assertIn("2 captures, 198 replays", self.run_sample("wrap-after"))

    @unittest.skipUnless(DEVICE == "cuda", "needs CUDA")
    def test_the_c_api_keeps_the_result_and_replays(self):
        cases = [("wrap-before", "wrap-after-c", {"fit": (2, 198)})]
        cases += [("adam-before", "adam-after", {"gradients": (1, 99), "update": (1, 99)})]
        for before, after, expected in cases:
            with tempfile.TemporaryDirectory() as folder:
                wrapped = self.run_sample(after, STEPGRAPH_REPORT=f"{folder}/run.json")
                reports = [json.loads(path.read_text()) for path in Path(folder).iterdir()]
            self.assertEqual(wrapped, self.run_sample(before))
            counts = {
                report["cache"]: (report["totals"]["captures"], report["totals"]["replays"])
                for report in reports
            }
            self.assertEqual(counts, expected)

    @unittest.skipUnless(
        DEVICE == "cuda" and (FOLDER / "sample-thrust-loop").exists(), "needs a real GPU"
    )
    def test_thrust_in_update_mode(self):
        # 100 steps leave each weight at 100/101 of its target, and the targets sum to 499,500.
        words = self.run_sample("thrust-loop").split()
        self.assertAlmostEqual(float(words[1]), 499_500 * 100 / 101, delta=5)

    @unittest.skipUnless(
        DEVICE == "cuda" and (FOLDER / "sample-tutorial").exists(), "needs a real GPU"
    )
    def test_the_tutorial_ends_with_the_weight_that_it_shows(self):
        self.assertRegex(self.run_sample("tutorial"), r"(?s)1999 replays.*weight: 0\.66")

    @unittest.skipUnless(DEVICE == "cuda", "needs CUDA")
    def test_those_with_kernels_of_their_own(self):
        self.assertIn("result: 2 2", self.run_sample("own-op"))
        self.assertIn("result: 400 42", self.run_sample("caching-allocator"))
        self.assertIn("2 captures", self.run_sample("solver"))
        self.assertIn("replay equals eager", self.run_sample("own-kernels"))
