from cli_testing import SIMULATED, ProgramTest, case, once, safetensors, simulated


class Workloads(ProgramTest):
    def test_each_passes_the_replay_check(self):
        for name in ["mlp-accumulate-clip", "deep", "cnn", "siamese", "rollout", "gpt", "lstm"]:
            with self.subTest(name):
                noise = ["--set", "noise=0.1"] * (name == "rollout")
                self.run_program("check", *case(name, *noise), "--steps", 6)

    @simulated
    def test_launches_are_few(self):
        def nodes(*flags):
            """A cuBLASLt call counts once, though it may add a kernel to sum its parts."""
            kernels = self.train(*flags, "--steps", 2)[1]["shapes"][0]["kernels"]
            return sum(count for name, count in kernels.items() if name != "sm90_xmma_sgemm_reduce")

        self.assertLessEqual(nodes("mlp", "--set", "hidden=8,8"), 14)
        few, more = (nodes("deep", "--batch", 1, "--set", f"layers={n}") for n in (1, 3))
        self.assertLessEqual(more - few, 2 * 4)

    def test_padding_keeps_the_random_draws(self):
        flags = case("rollout", "--set", "noise=0.5", "--steps", 6)
        for exact, padded in zip(
            self.losses(*flags), self.losses(*flags, "--buckets", 11), strict=True
        ):
            self.assertAlmostEqual(padded, exact, delta=1e-5 * exact)

    def test_a_step_that_is_not_finite_can_be_skipped(self):
        values = [1.0, float("inf"), 2.0, 3.0]
        data = self.write(
            "data", safetensors({"x": ("F32", [4, 1], values), "y": ("F32", [4], [0] * 4)})
        )
        flags = ["deep", "--set", "layers=1", "--data", data, "--batch", 1, "--no-shuffle"]
        rows, report = self.train(*flags, "--skip-nonfinite")
        self.assertEqual(report["metrics"]["skipped_updates"], 1)
        self.assertLess(float(rows[-1]["loss"]), 100)

    def test_each_learns_its_generated_data(self):
        if SIMULATED:
            self.skipTest("too slow")
        for flags in [
            ["deep", "--set", "layers=2"],
            ["cnn", "--set", "channels=4,4"],
            ["siamese", "--set", "width=2"],
            ["rollout", "--set", "horizon=8"],
            ["gpt", "--set", "layers=1", "--set", "width=32", "--set", "context=8"],
            ["lstm", "--set", "width=16", "--set", "context=8"],
        ]:
            with self.subTest(flags[0]):
                losses = self.losses(*flags, "--batch", 16, "--steps", 100, "--lr", 0.01)
                self.assertLess(sum(losses[-10:]), sum(losses[:10]))

    @once
    def test_thirty_thousand_layers(self):
        flags = ["deep", "--set", "layers=30000", "--set", "width=16", "--batch", 1, "--steps", 4]
        data = safetensors({"x": ("F32", [1, 1], [1]), "y": ("F32", [1], [1])})
        losses = self.losses(*flags, "--data", self.write("data", data))
        self.assertLess(losses[-1], losses[0])
