import os
import re
import socket
import subprocess
import sys
import unittest
from pathlib import Path

from support import on_stand_in


@on_stand_in
class Distributed(unittest.TestCase):
    def output_of_two_ranks(self, script):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        torchrun = [sys.executable, "-B", "-m", "torch.distributed.run", "--nproc-per-node=2"]
        torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
        here = Path(__file__).parent
        path = os.pathsep.join([str(here), os.environ.get("PYTHONPATH", "")])
        done = subprocess.run(
            [*torchrun, here / script],
            env=os.environ
            | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_ddp_runs_on_the_cpu_and_is_refused_on_a_gpu_with_a_fix_that_works(self):
        output = self.output_of_two_ranks("two_ranks.py")
        self.assertEqual(output.count("slope 3.000"), 2, output)

    def test_ddp_around_a_graphed_module_trains_as_it_does_eagerly(self):
        output = self.output_of_two_ranks("parts/two_ranks_ddp.py")
        self.assertEqual(sorted(re.findall(r"replays (\d\d)", output)), ["94", "97"], output)
