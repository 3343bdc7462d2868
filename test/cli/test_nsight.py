"""`profile` with the real Nsight tools, where they are on the PATH."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import unittest

from cli_testing import PROGRAM, ProgramTest, once

TRAIN = [PROGRAM, "train", "mlp", "--device", "cpu", "--set", "hidden=4", "--steps", 70]


def needs(tool):
    return unittest.skipUnless(shutil.which(tool), f"needs {tool}")


@once
@unittest.skipUnless(os.environ.get("STEPGRAPH_TEST_NVTX"), "needs the toolkit's NVTX headers")
class Nsight(ProgramTest):
    def ranges(self, report):
        """Each one's name, number, thread, start and end."""
        database = self.folder / "report.sqlite"
        export = ["nsys", "export", "--type=sqlite", f"--output={database}", self.folder / report]
        subprocess.run(export, capture_output=True, check=True)
        query = "select text, uint64Value, globalTid, start, end from NVTX_EVENTS where end > 0"
        with contextlib.closing(sqlite3.connect(database)) as connection:
            return connection.execute(query + " order by start").fetchall()

    @needs("nsys")
    def test_a_window_on_the_cpu_has_its_steps_and_their_regions(self):
        flags = ["--steps", "50:60", "--output", "50% of a run", "--tool-flag=--sample=none"]
        self.run_program("profile", *flags, "--", *TRAIN)
        ranges = self.ranges("50% of a run.nsys-rep")
        for name in ("step", "execute"):
            self.assertEqual([r[1] for r in ranges if r[0] == name], list(range(50, 61)))
        (caller,) = {r[2] for r in ranges if r[0] == "step"}
        for _, _, worker, start, end in (r for r in ranges if r[0] == "execute"):
            inside = [r[0] for r in ranges if r[2] == worker and start < r[3] < end]
            self.assertNotEqual(worker, caller)
            self.assertEqual(inside, ["forward", "backward", "update"])

    @needs("nsys")
    def test_a_window_that_never_opens_is_an_error(self):
        done = self.run_program("profile", "--steps", "900:", "--", *TRAIN, status=2)
        self.assertIn("no report was written", done.stderr)

    @needs("ncu")
    def test_ncu_takes_our_flags(self):
        def complaint(*flags):
            command = self.command(
                "profile", "--tool", "ncu", "--steps", "5:5", *flags, "--", *TRAIN
            )
            done = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
            self.assertNotEqual(done.returncode, 0)  # No kernel runs on a GPU.
            return (done.stdout + done.stderr).decode()

        # ncu looks for a driver only once it has accepted every flag.
        self.assertRegex(complaint(), "failed to connect to the CUDA driver|test accuracy")
        self.assertIn("unrecognised option '--wrong'", complaint("--tool-flag=--wrong"))
