"""What can be known of the kernels' speed without a GPU: counts on the simulator, and their PTX."""

import collections
import functools
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
MULTIPROCESSORS = 132
Launch = collections.namedtuple("Launch", "case kernel blocks bytes steps")

# A matrix of 640 KiB, with four times the rows and four times the width; and two extreme shapes.
BASE, TALLER, WIDER = ("others", 320, 512), ("others", 1280, 512), ("others", 320, 2048)
FLAT, THIN = ("others", 20, 16384), ("others", 40960, 8)
PRODUCTS, MORE_PRODUCTS = ("products", 128, 512), ("products", 512, 512)


@functools.cache
def launches(size):
    command = [os.environ["STEPGRAPH_KERNEL_COUNTS"], *map(str, size)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [
        Launch(*words[:2], *map(int, words[2:])) for words in map(str.split, lines.splitlines())
    ]


@functools.cache
def ptx():
    """Each kernel's code, by its name."""
    folders = [
        "ops",
        "ops/include",
        "ops/internal",
        "base/include",
        "engine/include",
        "engine/cuda/include",
    ]
    command = [os.environ["NVCC"], "-std=c++20", "-arch=sm_90", "--ptx"]
    command += [f"-I{folder}" for folder in folders] + ["ops/cuda/kernels.cu"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*command, "-o", Path(folder, "kernels.ptx")], cwd=ROOT, check=True)
        text = Path(folder, "kernels.ptx").read_text()
    entries = re.findall(r"\.entry \w*?_Z(\d+)(\w+)(.*?)\n}\n", text, re.DOTALL)
    return {symbol[: int(length)]: code for length, symbol, code in entries}


def steps_by_kernel(size):
    steps = collections.Counter()
    for launch in launches(size):
        steps[launch.case, launch.kernel] += launch.steps
    return steps


class Counts(unittest.TestCase):
    def test_the_cases_run_every_kernel(self):
        ran = {launch.kernel for size in (BASE, PRODUCTS) for launch in launches(size)}
        self.assertEqual(set(ptx()) - ran, {"Spin"})

    def test_work_grows_no_faster_than_the_data(self):
        """Each pair has four times the data. A kernel that only finishes another's sums has few
        steps, most of them in threads whose number is rounded up to a power of two."""
        for small, large in (BASE, TALLER), (BASE, WIDER), (PRODUCTS, MORE_PRODUCTS):
            before, after = steps_by_kernel(small), steps_by_kernel(large)
            growth = {key: after[key] / steps for key, steps in before.items()}
            self.assertGreater(max(growth.values()), 3.9)
            for (case, kernel), times in growth.items():
                limit = 6 if kernel in ("ChannelMoments", "FinishNormSums") else 4.2
                self.assertLessEqual(times, limit, (case, kernel, large))

    def test_a_megabyte_reaches_every_multiprocessor(self):
        for size in BASE, TALLER, WIDER, FLAT, THIN, MORE_PRODUCTS:
            large = [
                each for each in launches(size) if each.bytes > 1e6 and each.case != "attention"
            ]
            self.assertGreater(len(large), 5)
            self.assertEqual([each for each in large if each.blocks < MULTIPROCESSORS], [], size)


class Code(unittest.TestCase):
    def test_memory_moves_sixteen_bytes_at_a_time(self):
        def without_vectors(instruction):
            vector = rf"\b{instruction}\.global(\.nc|\.wb)?\.(v4\.[bfsu]32|v2\.[bfsu]64)"
            return {name for name, code in ptx().items() if not re.search(vector, code)}

        # The first two finish the sums of others, and the third adds single picks.
        scalar = {"ChannelMoments", "MeanOfRows", "GatherBackward", "Spin"}
        self.assertEqual(without_vectors("ld"), scalar | {"Draw", "Full"})  # These read no array.
        sums = {"ArgMax", "EmbedBackwardScales", "EmbedBackwardSums", "FinishNormSums", "NormSums"}
        sums |= {"PartMoments", "SumAxis", "SumLastAxis", "SumSquares"}
        self.assertEqual(without_vectors("st"), scalar | sums)

    def test_no_kernel_has_a_local_array(self):
        """The build refuses a spill, which only ptxas knows of."""
        self.assertEqual([name for name, code in ptx().items() if ".local" in code], [])
