import json
import os
import re
import sys
import unittest

from cli_testing import DEVICE, PROGRAM, ProgramTest, once

MLP = ["mlp", "--set", "hidden=4", "--batch", "4"]
NVTX_LOGGER = os.environ.get("STEPGRAPH_TEST_NVTX")


class Trace(ProgramTest):
    def test_it_follows_the_trace_event_format(self):
        self.train(*MLP, "--steps", 12, "--regions", "--trace", "trace.json")
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]

        def of(kind):
            return [event for event in events if event["ph"] == kind]

        self.assertEqual({event["ph"] for event in events}, set("MXsfC"))
        lanes = {e["args"]["name"]: e["tid"] for e in of("M") if e["name"] == "thread_name"}
        slices = {name: [e for e in of("X") if e["tid"] == tid] for name, tid in lanes.items()}
        self.assertEqual(set(slices), {"host", "copies", "device"})
        for lane in slices.values():
            self.assertTrue(lane)
            ends = []  # The slices of a lane must nest.
            for event in sorted(lane, key=lambda e: (e["ts"], -e["dur"])):
                self.assertGreaterEqual(event["dur"], 0)
                ends = [end for end in ends if end > event["ts"]] + [event["ts"] + event["dur"]]
                self.assertEqual(ends, sorted(ends, reverse=True), event)
        self.assertEqual([e["name"] for e in slices["device"]].count("backward"), 12)
        self.assertEqual(len(of("s")), 12)
        for start, finish in zip(of("s"), of("f"), strict=True):
            self.assertEqual(start["id"], finish["id"])
            self.assertLessEqual(start["ts"], finish["ts"])
            for end, lane in ((start, "host"), (finish, "device")):
                (step,) = (e for e in slices[lane] if e["name"] == f"step {end['id']}")
                self.assertTrue(step["ts"] <= end["ts"] <= step["ts"] + step["dur"])
        counts = [event["args"]["steps"] for event in of("C")]
        self.assertEqual((min(counts), counts[-1]), (0, 0))
        self.assertGreater(max(counts), 0)


class Graph(ProgramTest):
    def test_it_lists_the_nodes_that_train_replays(self):
        nodes = self.train(*MLP, "--steps", 3)[1]["shapes"][0]["nodes"]
        text = self.run_program("graph", *MLP, "--dot", "step.dot").stdout
        regions = re.findall(r"^ +\d+  (\w+) ", text, re.M)
        self.assertEqual(len(regions), nodes)
        self.assertEqual(list(dict.fromkeys(regions)), ["forward", "backward", "update"])
        self.assertNotIn("_Z", text)
        note = "It is a chain of kernels" if DEVICE == "cuda" else "one entry in the queue"
        self.assertIn(note, text)
        self.assertEqual("<<<" in text, DEVICE == "cuda")
        self.assertEqual((self.folder / "step.dot").read_text().count(" -> "), nodes - 1)


@unittest.skipUnless(NVTX_LOGGER, "needs the toolkit's NVTX headers")
class Nvtx(ProgramTest):
    def ranges(self, **environment):
        environment["NVTX_INJECTION64_PATH"] = NVTX_LOGGER
        log = self.run_program("train", *MLP, "--steps", 9, environment=environment).stderr
        return re.findall(r"^nvtx\|stepgraph\|step#(\d+)\|x=float32\[4, .*?\|(.*)", log, re.M)

    def test_each_step_phase_and_region_has_a_range(self):
        ranges = self.ranges()
        expected = [("1", "warmup|forward"), ("2", "record|backward"), ("2", "instantiate")]
        expected += [("2", "upload"), ("3", "audit|update"), ("9", "feed"), ("9", "replay")]
        self.assertLessEqual(set(expected), set(ranges))
        self.assertNotIn(("6", "record"), ranges)

    def test_a_window_records_again_so_that_kernels_have_regions(self):
        self.assertIn(("6", "record|backward"), self.ranges(STEPGRAPH_PROFILE_STEPS="6:8"))


@once
class Profile(ProgramTest):
    def profile(self, *flags, tools=(), command=(PROGRAM, "train", *MLP, "--steps", 9), **options):
        for tool in tools:
            echo = "import json, os, sys\n"
            echo += "print(json.dumps([os.environ.get('STEPGRAPH_PROFILE_STEPS'), *sys.argv[1:]]))"
            echo += f"\nopen('stepgraph-profile.{tool}-rep', 'w')"
            self.write(tool, f"#!{sys.executable}\n{echo}".encode()).chmod(0o755)
        only_these = {"PATH": str(self.folder)}
        return self.run_program(
            "profile", *flags, "--", *command, environment=only_these, **options
        )

    def test_nsys_sees_nodes_and_leaves_the_program_running(self):
        done = self.profile(
            "--steps", "3:5", tools=["nsys", "ncu"], command=["a b", "--help", "$x"]
        )
        window, *words = json.loads(done.stdout)
        self.assertEqual(
            (window, words[0], words[-3:]), ("3:5", "profile", ["a b", "--help", "$x"])
        )
        for flag in (
            "cuda-graph-trace=node",
            "capture-range=nvtx",
            "capture-range-end=stop",
        ):
            self.assertIn("--" + flag, words)
        self.assertIn("'a b' --help '$x'", done.stderr)

    def test_ncu_waits_for_the_window_and_leaves_the_clocks_alone(self):
        done = self.profile("--tool", "ncu", "--steps", "3:", tools=["ncu"])
        flags = {"--graph-profiling=node", "--profile-from-start=off", "--clock-control=none"}
        self.assertLessEqual(flags, set(json.loads(done.stdout)))
        self.assertNotIn("hours", done.stderr)
        self.assertIn("can take hours", self.profile("--tool", "ncu", tools=["ncu"]).stderr)

    def test_the_users_flags_are_added_or_replace_ours(self):
        mine = ["--tool-flag=--trace=cuda,cublas", "--tool-flag", "--sample=none"]
        words = json.loads(self.profile(*mine, tools=["nsys"], command=["app"]).stdout)
        self.assertEqual(words[-3:], ["--trace=cuda,cublas", "--sample=none", "app"])
        self.assertNotIn("--trace=cuda,nvtx", words)
        self.assertIn("is for nsys", self.profile(*mine, "--tool", "trace", status=2).stderr)

    def test_without_nsys_the_window_goes_to_our_own_trace(self):
        self.assertIn("its own trace", self.profile("--steps", "3:5", tools=["ncu"]).stderr)
        events = json.loads((self.folder / "stepgraph-trace.json").read_text())["traceEvents"]
        self.assertEqual([event["id"] for event in events if event["ph"] == "s"], [3, 4, 5])

    def test_failures_are_passed_on(self):
        self.profile(command=[sys.executable, "-c", "exit(7)"], status=7)
        self.assertIn("no trace", self.profile("--steps", "5000:", status=2).stderr)
        self.assertIn("FIRST:LAST", self.profile("--steps", "5:2", status=2).stderr)
        self.assertIn("not on the PATH", self.profile("--tool", "ncu", status=2).stderr)
