"""From an unpacked bundle, mlp learns Fashion-MNIST through the CUDA back end."""

import csv
import json
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

BUNDLE = Path(__file__).resolve().parents[3]
ON_GPU = os.environ["STEPGRAPH_TEST_DEVICE"] == "cuda"
REPORT = Path(os.environ["STEPGRAPH_RESULTS"], "mlp.json")


def train(program, device, *flags):
    """Returns each step's loss, and what was printed."""
    with tempfile.TemporaryDirectory() as scratch:
        steps = Path(scratch, "steps.csv")
        command = [BUNDLE / "bin" / program, "train", "mlp", "--device", device, *flags]
        command += ["--data", BUNDLE / "data/fashion-mnist", "--csv", steps]
        printed = subprocess.check_output(command, text=True)
        print(printed)
        return [
            float(row["loss"]) for row in csv.DictReader(steps.read_text().splitlines())
        ], printed


class MainJob(unittest.TestCase):
    def assert_captured_once(self, batches):
        report = json.loads(REPORT.read_text())
        self.assertEqual(report["environment"]["backend"], "cuda")
        captures = {shape["batch"]: shape["captures"] for shape in report["shapes"]}
        self.assertEqual(captures, dict.fromkeys(batches, 1))

    def assert_follows_the_cpu(self, losses):
        # Once rounding flips one ReLU, runs drift apart. Two on the CPU whose rates differ by a
        # millionth are 2% apart by step 200.
        expected, _ = train("stepgraph", "cpu", "--steps", "200")
        gaps = [abs(got / wanted - 1) for got, wanted in zip(losses[:200], expected, strict=True)]
        print(f"from the CPU's losses: {max(gaps[:20]):.1e} in 20 steps, {max(gaps):.1e} in 200")
        self.assertLess(max(gaps[:20]), 1e-4)
        self.assertLess(max(gaps), 5e-2)

    @unittest.skipUnless(ON_GPU, "needs a GPU")
    def test_five_epochs_on_the_gpu(self):
        losses, printed = train("stepgraph", "cuda", "--epochs", "5", "--json", REPORT)
        self.assertGreaterEqual(float(re.search(r"test accuracy ([\d.]+)%", printed)[1]), 86)
        self.assert_captured_once([128, 60_000 % 128])
        self.assert_follows_the_cpu(losses)

    @unittest.skipIf(ON_GPU, "a GPU does the whole job")
    def test_200_steps_on_the_simulator(self):
        losses, _ = train("stepgraph-sim", "cuda", "--steps", "200", "--json", REPORT)
        self.assert_captured_once([128])
        self.assert_follows_the_cpu(losses)
