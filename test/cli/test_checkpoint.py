import signal
import subprocess
import time

from cli_testing import REFERENCE, ProgramTest, case, once, read_safetensors, safetensors

MLP = case("mlp-adam", "--set", "dropout=0.3")


class Checkpoints(ProgramTest):
    def read(self, name):
        return (self.folder / name).read_bytes()

    def test_a_resumed_run_has_the_bits_of_an_unbroken_one(self):
        for flags in [
            MLP,
            case("mlp-accumulate-clip"),  # It stops between two updates.
            case("mlp-sgd-cosine", "--schedule", "constant"),
            case("siamese"),
            case("rollout", "--set", "noise=0.1"),
        ]:
            with self.subTest(flags[0]):
                whole, _ = self.train(*flags, "--seed", 7, "--steps", 10, "--save", "whole")
                self.train(*flags, "--seed", 7, "--steps", 5, "--save", "part")
                rest, _ = self.train(*flags, "--steps", 10, "--resume", "part", "--save", "part")
                self.assertEqual(
                    *([(r["step"], r["loss"]) for r in rows] for rows in (rest, whole))
                )
                self.assertEqual(self.read("part"), self.read("whole"))

    def start(self, *flags):
        """Returns once training is under way."""
        process = subprocess.Popen(
            self.command("train", *flags, "--csv", "live.csv"),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.kill)
        log = self.folder / "live.csv"
        while process.poll() is None and not (log.exists() and log.stat().st_size > 1000):
            time.sleep(0.01)
        return process

    def test_ctrl_c_finishes_saves_and_reports(self):
        process = self.start(*MLP, "--steps", 10**9, "--save", "part")
        process.send_signal(signal.SIGINT)
        report, messages = process.communicate()
        self.assertEqual(process.returncode, 130, messages)
        steps = len(self.read("live.csv").splitlines()) - 1
        self.assertIn(f"interrupted after step {steps}", messages)
        self.assertIn(f"{steps} steps on", report)
        self.train(*MLP, "--steps", steps + 3, "--resume", "part", "--save", "part")
        self.train(*MLP, "--steps", steps + 3, "--save", "whole")
        self.assertEqual(self.read("part"), self.read("whole"))

    @once
    def test_a_kill_while_saving_leaves_a_whole_checkpoint(self):
        flags = [
            "mlp",
            "--set",
            "hidden=2048,2048",
            "--batch",
            1,
            "--data",
            MLP[MLP.index("--data") + 1],
        ]
        self.run_program("train", *flags, "--steps", 1, "--save", "earlier")
        self.run_program("train", *flags, "--steps", 2, "--save", "later")
        target = self.write("out/saved", self.read("earlier"))
        with subprocess.Popen(
            self.command("train", *flags, "--steps", 2, "--save", target), stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None and not self.is_being_written(target):
                pass
            process.kill()
        self.assertTrue(target.read_bytes() in (self.read("earlier"), self.read("later")))

    def is_being_written(self, target):
        try:
            return any(path.stat().st_size > 0 for path in target.parent.glob(".*"))
        except FileNotFoundError:
            return False

    @once
    def test_the_weights_keep_pytorchs_names_and_serve_as_a_start(self):
        self.train(*case("siamese"), "--steps", 2, "--save", "saved")
        tensors, metadata = read_safetensors(self.folder / "saved")
        theirs, _ = read_safetensors(REFERENCE / "siamese" / "init.safetensors")
        self.assertEqual(
            {name for name in tensors if not name.startswith("stepgraph.")}, set(theirs)
        )
        self.assertEqual(metadata["stepgraph.format_version"], "1")
        rows, _ = self.train(*case("siamese"), "--steps", 1, "--init", "saved")
        self.assertEqual(rows[0]["step"], "1")

    @once
    def test_another_runs_checkpoint_is_refused(self):
        self.train(*MLP, "--steps", 2, "--save", "saved")
        tensors, metadata = read_safetensors(self.folder / "saved")
        self.write("newer", safetensors(tensors, metadata | {"stepgraph.format_version": "2"}))
        self.write("short", self.read("saved")[:-5])
        self.write("pickle", b"PK\3\4 and so on")
        for flags, message in [
            (case("cnn", "--resume", "saved"), "its workload is mlp, and this one's is cnn"),
            ([*MLP, "--resume", "saved", "--set", "hidden=9"], "its set.hidden is 32,16"),
            ([*MLP, "--resume", "saved", "--batch", 5], "its batch is 32, and this one's is 5"),
            ([*MLP, "--resume", "saved", "--optimizer", "sgd"], "its optimizer is adam"),
            ([*MLP, "--resume", "newer"], "format version 2"),
            ([*MLP, "--resume", "short"], "truncated"),
            ([*MLP, "--resume", REFERENCE / "mlp-adam" / "init.safetensors"], "use --init"),
            ([*MLP, "--init", "pickle"], "safetensors.torch.save_file"),
            ([*MLP, "--init", "saved", "--set", "hidden=32,16,5"], "is it of another model?"),
        ]:
            self.assert_refused(["train", *flags], message)
        done = self.run_program("train", *MLP, "--resume", "saved", "--lr", 0.5)
        self.assertIn("trained with lr 0.01, and goes on with 0.5", done.stderr)

    @once
    def test_damage_is_noticed(self):
        self.train(*MLP, "--steps", 2, "--save", "saved")
        whole = self.read("saved")
        for damaged in (whole[:-64] + bytes(64), whole.replace(b'step":"2"', b'step":"3"')):
            self.write("damaged", damaged)
            self.assert_refused(["train", *MLP, "--resume", "damaged"], "its checksum is wrong")
            self.assertIn("damaged", self.run_program("train", *MLP, "--init", "damaged").stderr)

    @once
    def test_data_is_known_by_its_contents(self):
        self.train(*MLP, "--steps", 2, "--save", "saved")
        tensors, _ = read_safetensors(MLP[MLP.index("--data") + 1])
        for expected in ("^$", "was trained on other data"):
            flags = ["--data", self.write("copy", safetensors(tensors)), "--resume", "saved"]
            self.assertRegex(self.run_program("train", *MLP, *flags).stderr, expected)
            tensors["y"][2].reverse()
