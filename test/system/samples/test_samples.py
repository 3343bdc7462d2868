"""Runs the samples in the folder that STEPGRAPH_SAMPLES names. Each checks its own result."""

import os
import subprocess
import unittest
from pathlib import Path

FOLDER = Path(os.environ["STEPGRAPH_SAMPLES"])
DEVICE = os.environ.get("STEPGRAPH_TEST_DEVICE", "cpu")


class Samples(unittest.TestCase):
    def run_sample(self, name, *arguments):
        # The samples leave their memory to the end of the process, as short programs do.
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
        command = [FOLDER / f"sample-{name}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_a_model_from_ops(self):
        self.assertIn("199 replays", self.run_sample("model", *(["gpu"] * (DEVICE == "cuda"))))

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
    def test_those_with_kernels_of_their_own(self):
        self.assertIn("result: 2 2", self.run_sample("own-op"))
        self.assertIn("result: 400 42", self.run_sample("caching-allocator"))
        self.assertIn("2 captures", self.run_sample("solver"))
        self.assertIn("replay equals eager", self.run_sample("own-kernels"))
