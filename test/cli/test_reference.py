"""Holds every loss and final weight against PyTorch's, which trained each case in float64."""

import json
import math
import unittest

from cli_testing import REFERENCE, SIMULATED, ProgramTest, read_safetensors

LOSS_TOLERANCE = 1e-4  # Relative.
WEIGHT_TOLERANCE = 1e-2  # Of the distance that training moved the tensor.
CASES = sorted(path.parent for path in REFERENCE.glob("*/expected.json"))


class ReferenceTest(ProgramTest):
    def check(self, case, *flags, **options):
        expected = json.loads((case / "expected.json").read_text())
        files = ["--init", case / "init.safetensors", "--data", case / "data.safetensors"]
        losses = self.losses(*expected["arguments"], *files, "--save", "saved", *flags, **options)
        self.assertEqual(len(losses), len(expected["losses"]))
        for got, wanted in zip(losses, expected["losses"], strict=True):
            self.assertAlmostEqual(got, wanted, delta=LOSS_TOLERANCE * wanted)
        saved, _ = read_safetensors(self.folder / "saved")
        initial, _ = read_safetensors(case / "init.safetensors")
        for name, (dtype, shape, wanted) in read_safetensors(case / "final.safetensors")[0].items():
            self.assertEqual(saved[name][:2], (dtype, shape), name)
            moved = math.dist(initial[name][2], wanted)
            self.assertLessEqual(math.dist(saved[name][2], wanted), WEIGHT_TOLERANCE * moved, name)
        return losses, saved


class Reference(ReferenceTest):
    def test_graph_and_eager_match_pytorch_and_give_equal_bits(self):
        self.assertGreaterEqual(len(CASES), 9)
        for case in CASES:
            with self.subTest(case.name):
                self.assertEqual(self.check(case), self.check(case, "--mode", "eager"))

    def test_padding_to_a_bucket_changes_nothing(self):
        for case in CASES:
            with self.subTest(case.name):
                self.check(case, "--buckets", "9,37")

    @unittest.skipUnless(SIMULATED, "only the simulator can refuse epilogues")
    def test_without_cublas_epilogues(self):
        for case in CASES:
            for mode in ("graph", "eager"):
                with self.subTest(case.name, mode=mode):
                    refusing = {"STEPGRAPH_SIM_REFUSE_EPILOGUES": "1"}
                    self.check(case, "--mode", mode, environment=refusing)
