"""However a run ends, what it has done is kept."""

import csv
import json
import math
import os
import random
import resource
import signal
import subprocess
import time
import unittest

from cli_testing import SIMULATED, ProgramTest, case, once, read_safetensors, safetensors

MLP = case("mlp-adam", "--set", "dropout=0.3")
OUTPUTS = ["--save", "saved", "--save-every", 7, "--csv", "log.csv", "--json", "-"]


class Running(ProgramTest):
    def start(self, *flags, rows=8, on_hangup=signal.SIG_DFL):
        """Returns once the log has so many rows."""
        log = self.folder / flags[flags.index("--csv") + 1]
        process = subprocess.Popen(
            self.command("train", *flags),
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, on_hangup),
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        while process.poll() is None and not (log.exists() and len(self.log(log)) >= rows):
            time.sleep(0.002)
        return process

    def log(self, name="log.csv"):
        rows = csv.DictReader((self.folder / name).read_text().splitlines())
        return [(row["step"], row["loss"]) for row in rows]

    def saved_step(self, name="saved"):
        tensors, metadata = read_safetensors(self.folder / name)
        self.assertTrue(all(math.isfinite(x) for *_, values in tensors.values() for x in values))
        return int(metadata["stepgraph.step"])

    def assert_resumes_as_if_unbroken(self, flags):
        steps = ["--steps", self.saved_step() + 5]
        self.run_program("train", *flags, *steps, *OUTPUTS, "--resume", "saved")
        self.run_program("train", *flags, *steps, "--save", "whole", "--csv", "whole.csv")
        self.assertEqual(*((self.folder / name).read_bytes() for name in ("saved", "whole")))
        self.assertEqual(self.log(), self.log("whole.csv"))
        for name in ("saved", "log.csv"):
            (self.folder / name).unlink()


@unittest.skipIf(SIMULATED, "its steps take too long")
class Endings(Running):
    def end(self, how, status):
        """Ends a run at a seeded step. Returns its report's text and its messages."""
        rows = random.Random(self.id() + str(status)).randrange(8, 60)
        process = self.start(*MLP, "--steps", 10**9, *OUTPUTS, rows=rows)
        how(process)
        report, messages = process.communicate()
        self.assertEqual(process.returncode, status, messages)
        self.assertGreaterEqual(self.saved_step(), (rows - 1) // 7 * 7)
        return report, messages

    def assert_all_is_kept(self, how):
        report, _ = self.end(how, 130)
        self.assertEqual(json.loads(report)["totals"]["steps"], self.saved_step())
        self.assertEqual(len(self.log()), self.saved_step())
        self.assert_resumes_as_if_unbroken(MLP)

    def test_sigint(self):
        self.assert_all_is_kept(lambda process: process.send_signal(signal.SIGINT))

    def test_sigterm(self):
        self.assert_all_is_kept(lambda process: process.send_signal(signal.SIGTERM))

    def test_sighup(self):
        self.assert_all_is_kept(lambda process: process.send_signal(signal.SIGHUP))

    def test_a_schedulers_notice(self):
        self.assert_all_is_kept(lambda process: process.send_signal(signal.SIGUSR1))

    def test_a_closed_pipe(self):
        def close_errors(process):
            process.stderr.close()
            process.stderr = None

        self.assert_all_is_kept(close_errors)

    def test_sigkill(self):
        self.end(lambda process: process.kill(), -signal.SIGKILL)
        self.assert_resumes_as_if_unbroken(MLP)

    def test_a_full_disk(self):
        def fill(process):
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))

        report, messages = self.end(fill, 3)
        self.assertIn("cannot write saved: File too large", messages)
        self.assertGreater(json.loads(report)["totals"]["steps"], 7)
        self.assertEqual(list(self.folder.glob(".*")), [])
        self.assert_resumes_as_if_unbroken(MLP)


class Divergence(Running):
    def data(self, spoilt=None):
        x = [math.nan if i == spoilt else math.sin(i) for i in range(40)]
        self.write("data", safetensors({"x": ("F32", [40, 1], x), "y": ("I64", [40], [0, 1] * 20)}))
        return ["mlp", "--set", "hidden=4", "--data", "data", "--batch", 1, "--no-shuffle"]

    def test_the_last_good_checkpoint_stays_and_the_step_is_named(self):
        for step in [14, 40, *random.Random(1).sample(range(8, 40), 2)]:
            done = self.run_program("train", *self.data(spoilt=step - 1), *OUTPUTS, status=3)
            kept = (step - 1) // 7 * 7
            self.assertRegex(
                done.stderr, f"diverged at step {step}: .* saved still holds step {kept}"
            )
            self.assertNotIn("test_loss", json.loads(done.stdout)["metrics"])
            self.assertEqual(self.saved_step(), kept)
            self.assert_resumes_as_if_unbroken(self.data())

    def test_a_skipped_update_is_no_divergence(self):
        self.run_program("train", *self.data(spoilt=9), *OUTPUTS, "--skip-nonfinite")
        self.assertEqual(self.saved_step(), 40)

    @once
    def test_weights_that_are_not_finite_are_refused_as_a_start(self):
        self.run_program("train", *self.data(), "--save", "saved")
        tensors, _ = read_safetensors(self.folder / "saved")
        tensors["layers.0.bias"][2][1] = math.inf
        self.write("spoilt", safetensors(tensors))
        self.assert_refused(
            ["train", *self.data(), "--init", "spoilt"], 'diverged: "layers.0.bias" is not finite'
        )


@once
class Files(Running):
    def test_a_signal_that_was_ignored_at_the_start_stops_nothing(self):
        process = self.start(*MLP, "--steps", 2000, "--csv", "log.csv", on_hangup=signal.SIG_IGN)
        process.send_signal(signal.SIGHUP)
        process.communicate()
        self.assertEqual((process.returncode, len(self.log())), (0, 2000))

    def test_an_interrupted_evaluation_still_reports(self):
        x, y = ("U8", [10**6, 1], [7] * 10**6), ("U8", [10**6], [0] * 10**6)
        self.write("data", safetensors({"x": x, "y": y, "x_test": x, "y_test": y}))
        flags = ["mlp", "--set", "hidden=1024,1024", "--data", "data", "--batch", 1, "--steps", 1]
        process = self.start(*flags, *OUTPUTS, rows=1)
        while process.poll() is None and not (self.folder / "saved").exists():
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        report, messages = process.communicate()
        self.assertEqual(process.returncode, 130, messages)
        self.assertEqual(list(json.loads(report)["metrics"]), ["train_loss"])

    def test_two_jobs_keep_their_files(self):
        first = self.start(*MLP, "--steps", 10**9, "--save", "c.st", "--csv", "log.csv")
        self.assert_refused(["train", *MLP, "--csv", "log.csv"], "another job is writing log.csv")
        self.run_program("train", *MLP, "--steps", 3, "--save", "c.st")
        first.terminate()
        self.assertIn("so this one saves to c.2.st", first.communicate()[1])
        self.assertEqual((self.saved_step("c.st"), self.saved_step("c.2.st")), (3, len(self.log())))

    def test_jobs_that_end_together_keep_their_files(self):
        flags = [*MLP, "--steps", 10**9, "--save", "c.st", "--json", "r.json", "--csv"]
        jobs = [self.start(*flags, f"{seed}.csv", "--seed", seed) for seed in (1, 2)]
        for job in jobs:
            job.terminate()
        for job in jobs:
            job.communicate()
        seeds = [read_safetensors(path)[1]["stepgraph.seed"] for path in self.folder.glob("*.st")]
        self.assertEqual((sorted(seeds), len(list(self.folder.glob("*.json")))), (["1", "2"], 2))

    def test_one_report_that_fails_costs_no_other(self):
        self.run_program("train", *MLP, "--json", "/dev/full", "--html", "page", status=3)
        self.assertIn("<svg", (self.folder / "page").read_text())

    def test_a_log_can_share_a_file_with_the_table(self):
        with self.write("both", b"").open("w") as both:
            command = self.command("train", *MLP, "--steps", 2, "--csv", "-")
            subprocess.run(command, stdout=both, stderr=both, check=True)
        self.assertRegex((self.folder / "both").read_text(), "^step,.*\n1,.*\n2,.*\nmlp, ")

    def test_a_log_of_an_earlier_release_goes_on_with_its_own_columns(self):
        self.run_program("train", *MLP, "--steps", 2, "--save", "saved")
        log = self.write("log.csv", b"step,batch,mode,loss\n1,32,a,1\n2,32,a,2\n3,32,a,3\n4,3")
        self.run_program("train", *MLP, "--steps", 4, "--resume", "saved", "--csv", log)
        rows = list(csv.reader(log.read_text().splitlines()))
        self.assertEqual([(row[0], len(row)) for row in rows[1:]], [(n, 4) for n in "1234"])
        self.assertEqual([row[2] == "a" for row in rows[1:]], [True, True, False, False])

    def test_with_standard_error_closed_its_lines_go_into_no_file(self):
        flags = ["train", *MLP, "--optimizer", "sgd", "--lr", 1e30, "--csv", "log.csv"]
        self.run_program(*flags, status=3, preexec_fn=lambda: os.close(2))
        self.assertTrue(all(step.isdigit() for step, _ in self.log()), self.log())

    def test_a_link_stays_one_and_old_drafts_go(self):
        old, new = (
            self.write(f"big/.stepgraph-{name}.part", b"a") for name in ("AAAAAA", "BBBBBB")
        )
        os.utime(old, (0, 0))
        (self.folder / "link").symlink_to("big/saved")
        self.assert_refused(["train", *MLP, "--save", "link", "--json", "big/saved"], "same file")
        self.run_program("train", *MLP, "--steps", 1, "--save", "link")
        self.assertEqual(sorted(old.parent.iterdir()), [new, old.with_name("saved")])


@once
class Limits(ProgramTest):
    def under(self, kind, gigabytes):
        return {"preexec_fn": lambda: resource.setrlimit(kind, (int(gigabytes * 1e9),) * 2)}

    def test_small_runs_work_under_any_limit_on_addresses(self):
        for gigabytes in (2, 4, 5, 7, 10, 25, 28, 48):
            limit = self.under(resource.RLIMIT_AS, gigabytes)
            self.run_program("train", "cnn", "--batch", 2, "--steps", 2, "--threads", 1, **limit)

    def test_a_late_batch_that_does_not_fit_loses_no_earlier_step(self):
        self.write("text", b"a short line\n" * 3 * 64 + (b"x" * 4000 + b"\n") * 64)
        gpt = [
            "gpt",
            "--set",
            "layers=0",
            "--set",
            "context=4096",
            "--set",
            "width=8",
            "--set",
            "vocab=4096",
        ]
        flags = [*gpt, "--batch", 64, "--data", "text", "--no-shuffle", "--threads", 1, *OUTPUTS]
        done = self.run_program("train", *flags, status=3, **self.under(resource.RLIMIT_DATA, 2))
        self.assertEqual(json.loads(done.stdout)["totals"]["steps"], 3)
        self.assertIn(b'"stepgraph.step":"3"', (self.folder / "saved").read_bytes()[:9999])

    def test_running_out_names_the_limit(self):
        wide = ["train", "mlp", "--threads", 1, "--set", "hidden=1000000"]
        for kind, flag in ((resource.RLIMIT_AS, "-v"), (resource.RLIMIT_DATA, "-d")):
            self.assert_refused(wide, f"ulimit {flag} allows 2 GB", 3, **self.under(kind, 2))
        deep = ["train", "deep", "--set", "layers=1000000", "--set", "width=10000"]
        self.assert_refused(deep, "so many layers of this width do not fit", 3)
