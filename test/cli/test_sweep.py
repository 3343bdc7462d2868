import json
import os
import subprocess

from cli_testing import ProgramTest, once, simulated


def by_template(kernels):
    return sorted(name.partition("<")[0] for name, count in kernels.items() for _ in range(count))


class Sweep(ProgramTest):
    def sweep(self, *arguments, **options):
        self.output = self.run_program(
            "sweep", *arguments, "--budget", 0, "--json", "sweep.json", **options
        ).stdout
        return json.loads((self.folder / "sweep.json").read_text())

    def test_nodes_do_not_grow_with_the_batch(self):
        for flags in (["siamese", "--set", "width=1"], ["rollout", "--set", "horizon=2"]):
            with self.subTest(flags[0]):
                points = self.sweep(*flags, "--vary", "batch=3,2")["points"]
                self.assertEqual([point["batch"] for point in points], [2, 3])
                # For each small size, a real cuBLAS has another instance of one template.
                self.assertEqual(*(by_template(point["kernels"]) for point in points))
                self.assertGreater(points[0]["nodes"], 5)

    @simulated
    def test_set_up_is_split_into_phases_and_execution_is_linear(self):
        report = self.sweep("spin", "--set", "us=0", "--vary", "nodes=100,200,400")
        self.assertEqual([point["nodes"] for point in report["points"]], [100, 200, 400])
        for part in ("record", "instantiate", "upload", "first_launch"):
            self.assertGreater(report["points"][0]["capture_us"][part], 0)
        self.assertIn("execute grows linearly with nodes", self.output)

    @simulated
    def test_one_long_kernel_has_no_benefit_and_reads_its_own_time(self):
        (point,) = self.sweep("spin", "--vary", "us=10000", "--cold-cache")["points"]
        for name in ("execute", "gated_execute", "gated_eager_execute"):
            self.assertAlmostEqual(point["rounds"][name]["median"], 10000, delta=20)
        self.assertIn("no benefit", self.output)
        self.assertRegex(" ".join(self.output.split()), "cache flushed. Timing nothing reads")

    @simulated
    def test_tiny_kernels_are_launch_bound_but_not_when_gated(self):
        slow_host = {"STEPGRAPH_SIM_CALL_US": "20"}
        flags = ["spin", "--set", "us=500", "--vary", "nodes=500"]
        (point,) = self.sweep(*flags, environment=slow_host)["points"]
        self.assertIn("launch-bound", self.output)
        self.assertGreaterEqual(point["break_even"], 1)
        time = {name: value["median"] for name, value in point["rounds"].items()}
        self.assertGreater(time["eager_execute"], 1.5 * time["execute"])
        self.assertAlmostEqual(time["gated_eager_execute"] / time["execute"], 1, delta=0.05)

    def test_a_profiler_turns_gated_times_off(self):
        attached = {"NSYS_PROFILING_SESSION_ID": "1"}
        (point,) = self.sweep("spin", "--vary", "us=5000", environment=attached)["points"]
        self.assertNotIn("gated_execute", point["rounds"])
        self.assertIn("A profiler is attached", self.output)

    @once
    def test_a_point_without_memory_is_reported_and_the_rest_go_on(self):
        flags = ["deep", "--set", "layers=1", "--batch", 1, "--vary", "width=4,4000000"]
        small, huge = self.sweep(*flags)["points"]
        self.assertGreater(small["replays"], 0)
        self.assertIn("memory", huge["error"])
        self.assertIn("width 4000000 could not be run", self.output)

    @once
    def test_all_points_share_the_data(self):
        rows = 40_000
        header = {"x": {"dtype": "U8", "shape": [rows, 784], "data_offsets": [0, rows * 784]}}
        header["y"] = {"dtype": "U8", "shape": [rows], "data_offsets": [rows * 784, rows * 785]}
        text = json.dumps(header).encode()
        data = self.write("data", len(text).to_bytes(8, "little") + text + bytes(rows * 785))

        def peak_bytes(batches):
            flags = ["--set", "hidden=4", "--data", data, "--budget", 0, "--vary", batches]
            with subprocess.Popen(
                self.command("sweep", "mlp", *flags), stdout=subprocess.DEVNULL
            ) as running:
                _, status, usage = os.wait4(running.pid, 0)
            self.assertEqual(status, 0)
            return usage.ru_maxrss * 1024

        self.assertLess(peak_bytes("batch=1,2,3,4,5,6") - peak_bytes("batch=1"), 2 * rows * 784)

    @once
    def test_bad_ranges_are_refused(self):
        for vary, message in [
            ("batch", "NAME=VALUE"),
            ("batch=1,x", '"x"'),
            ("batch=0", "batch"),
            ("depth=1,2", "depth"),
            ("us=" + ",".join(map(str, range(300))), "at most 256"),
        ]:
            self.assert_refused(["sweep", "spin", "--vary", vary], message)
