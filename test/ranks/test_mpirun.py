"""`stepgraph train` under mpirun."""

import json
import os
import signal
import subprocess
import time

from cli_testing import REFERENCE, ProgramTest, case, once, read_safetensors, safetensors, simulated
from launching import LIMIT_S, mpirun
from test_reference import CASES, ReferenceTest


class Launched:
    ranks = 2
    prefixes = None  # Words to start each rank's command with.

    def command(self, *arguments):
        command = super().command(*arguments)
        if self.ranks == 1:
            return command
        return mpirun(*([*prefix, *command] for prefix in self.prefixes or [[]] * self.ranks))


class Reference(Launched, ReferenceTest):
    def test_two_and_three_ranks_match_one_process_of_pytorch(self):
        cases = [
            path
            for path in CASES
            if not any("running" in name for name in read_safetensors(path / "init.safetensors")[0])
        ]
        self.assertGreaterEqual(len(cases), 6)
        for path in cases:
            for self.ranks in (2, 3):
                with self.subTest(path.name, ranks=self.ranks):
                    self.check(path)

    def test_eagerly_and_with_buckets(self):
        self.check(REFERENCE / "gpt", "--mode", "eager")
        self.check(REFERENCE / "mlp-adam", "--buckets", "9,37")


class Train(Launched, ProgramTest):
    def assert_close(self, got, wanted):
        for a, b in zip(got, wanted, strict=True):
            self.assertAlmostEqual(a, b, delta=1e-4 * b)

    def test_shards_may_be_empty(self):
        flags = case("mlp-adam", "--batch", 2, "--steps", 6)
        self.ranks = 3
        rows, _ = self.train(*flags)
        self.assertEqual([row["batch"] for row in rows], ["2"] * 6)
        self.ranks = 1
        self.assert_close([float(row["loss"]) for row in rows], self.losses(*flags))

    def test_a_checkpoint_resumes_at_another_count_within_a_window(self):
        flags = case("mlp-adam", "--accumulate", 3)
        losses = []
        for self.ranks, steps in ((2, 4), (3, 8), (1, 12)):
            resume = ["--resume", "saved"] * bool(losses)
            losses = self.losses(
                *flags, "--steps", steps, "--save", "saved", "--save-every", 5, *resume
            )
        self.assert_close(losses, self.losses(*flags, "--steps", 12))

    def test_batch_norm_trains_on_each_ranks_own_statistics(self):
        flags = case("siamese", "--steps", 4)
        together = self.losses(*flags)
        self.ranks = 1
        self.assertNotAlmostEqual(together[0], self.losses(*flags)[0], places=5)
        self.assertTrue(all(0 < loss < 10 for loss in together))

    def test_only_the_first_rank_reports_and_the_trace_has_all(self):
        done = self.run_program(
            "train",
            *case("mlp-adam", "--batch", 4, "--steps", 12),
            "--trace",
            "trace",
            "--json",
            "run",
        )
        self.assertEqual(done.stdout.count("trained in"), 1)
        report = json.loads((self.folder / "run").read_text())
        self.assertIn("all-reduce", report["shapes"][0]["regions"])
        self.assertEqual([rank["communication_us"] > 0 for rank in report["ranks"]], [True] * 2)
        events = json.loads((self.folder / "trace").read_text())["traceEvents"]
        names = {e["pid"]: e["args"]["name"][:6] for e in events if e["name"] == "process_name"}
        self.assertEqual(names, {1: "rank 0", 2: "rank 1"})
        self.assertEqual({e["pid"] for e in events if e["name"] == "all-reduce"}, {1, 2})
        self.assertEqual(len({e["id"] for e in events if e["ph"] == "s"}), 2 * 12)

    @simulated
    def test_a_straggler_is_named(self):
        flags = case("mlp-adam", "--batch", 3, "--steps", 12)
        self.ranks = 3
        self.assertIn("No rank holds the others up", " ".join(self.train(*flags)[1]["notes"]))
        self.prefixes = [[], ["env", "STEPGRAPH_SIM_CALL_US=500"], []]
        report = self.train(*flags)[1]
        self.assertEqual([rank["straggler"] for rank in report["ranks"]], [0, 1, 0])
        self.assertIn("Rank 1 is a straggler: its host", " ".join(report["notes"]))

    @once
    def test_ranks_with_other_flags_are_refused(self):
        self.prefixes = [[], ["sh", "-c", 'exec "$@" --lr 0.5', "sh"]]
        done = self.run_program("train", *case("mlp-adam"), status=2)
        self.assertIn(
            "rank 1: error: all ranks must run alike, but this one has lr 0.5", done.stderr
        )

    @once
    def test_ranks_compare_what_their_files_hold(self):
        tensors = {}
        for name in ("data", "init"):
            tensors[name], _ = read_safetensors(REFERENCE / "mlp-adam" / f"{name}.safetensors")
            for path in (name, f"same_{name}"):
                self.write(path, safetensors(tensors[name]))
            next(iter(tensors[name].values()))[2].reverse()
            self.write(f"other_{name}", safetensors(tensors[name]))
        flags = case("mlp-adam", "--steps", 2, "--data", "data", "--init", "init")
        for own, status, message in [
            ("--data same_data --init same_init", 0, ""),
            ("--data other_data", 2, "has data with the checksum"),
            ("--init other_init", 2, "has weights with the checksum"),
        ]:
            self.prefixes = [[], ["sh", "-c", f'exec "$@" {own}', "sh"]]
            self.assertIn(message, self.run_program("train", *flags, status=status).stderr)

    def test_a_batch_without_a_target_harms_nothing(self):
        targets = [-100 if 4 <= i < 8 else i for i in range(16)]
        self.write(
            "data", safetensors({"x": ("I64", [8, 2], range(16)), "y": ("I64", [8, 2], targets)})
        )
        flags = ["gpt", "--set", "layers=0", "--data", "data", "--batch", 2, "--no-shuffle"]
        together = self.losses(*flags)
        self.ranks = 1
        self.assert_close(together[2:], self.losses(*flags)[2:])

    @once
    def test_divergence_stops_all_ranks(self):
        flags = case("mlp-adam", "--optimizer", "sgd", "--lr", 1e30, "--steps", 10**9)
        self.assertIn("training diverged", self.run_program("train", *flags, status=3).stderr)

    @once
    def test_a_single_process_starts_no_mpi(self):
        self.ranks = 1
        broken = {"OMPI_MCA_pml": "absent", "OMPI_COMM_WORLD_SIZE": "1", "SLURM_NTASKS": "4"}
        self.assertNotIn("ranks", self.train(*case("mlp-adam"), environment=broken)[1])

    def signal_a_rank(self, number):
        """Once there is a checkpoint. Returns the status, the errors and the step saved."""
        self.prefixes = [[], ["sh", "-c", 'echo $$ > pid; exec "$@"', "sh"]]
        flags = case("mlp-adam", "--steps", 10**9, "--save", "saved", "--save-every", 3)
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(self.command("train", *flags), cwd=self.folder, **pipes) as launcher:
            try:
                while not (self.folder / "saved").exists() and launcher.poll() is None:
                    time.sleep(0.02)
                os.kill(int((self.folder / "pid").read_text()), number)
                errors = launcher.communicate(timeout=LIMIT_S)[1]
            finally:
                launcher.terminate()
        step = int(read_safetensors(self.folder / "saved")[1]["stepgraph.step"])
        self.ranks = 1
        rows, _ = self.train(*case("mlp-adam", "--steps", step + 2, "--resume", "saved"))
        self.assertEqual(len(rows), 2)
        return launcher.returncode, errors, step

    def test_a_killed_rank_ends_the_run_and_leaves_the_checkpoint_whole(self):
        status, _, step = self.signal_a_rank(signal.SIGKILL)
        self.assertNotEqual(status, 0)
        self.assertGreaterEqual(step, 3)

    def test_an_interrupt_of_one_rank_stops_all_and_saves(self):
        status, errors, step = self.signal_a_rank(signal.SIGTERM)
        self.assertEqual(status, 130)
        self.assertIn(f"interrupted after step {step}\n", errors)
