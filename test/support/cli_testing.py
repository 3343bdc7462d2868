"""Runs the program that STEPGRAPH names, on the device that STEPGRAPH_TEST_DEVICE names."""

import csv
import json
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

PROGRAM = os.environ["STEPGRAPH"]
DEVICE = os.environ.get("STEPGRAPH_TEST_DEVICE", "cpu")
SIMULATED = PROGRAM.endswith("-sim")
REFERENCE = Path(__file__).parent.parent / "reference"
FORMATS = {"F32": "f", "F64": "d", "F16": "e", "I64": "q", "I32": "i", "U8": "B", "BOOL": "?"}

# For tests of the host's own work, which need not be repeated for each device.
once = unittest.skipUnless(DEVICE == "cpu", "does not depend on the device")
# For tests of times, which only a virtual clock makes exact.
simulated = unittest.skipUnless(SIMULATED, "needs the simulator's clock")


def safetensors(tensors, metadata=None):
    """The bytes of a file of {name: (dtype, shape, values)}."""
    header, body = {"__metadata__": metadata} if metadata else {}, b""
    for name, (dtype, shape, values) in tensors.items():
        data = struct.pack(f"<{len(values)}{FORMATS[dtype]}", *values)
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def read_safetensors(path):
    """Returns ({name: (dtype, shape, values)}, metadata)."""
    raw = Path(path).read_bytes()
    (length,) = struct.unpack_from("<Q", raw)
    header, body = json.loads(raw[8 : 8 + length]), raw[8 + length :]
    metadata = header.pop("__metadata__", {})
    tensors = {}
    for name, entry in header.items():
        items = struct.iter_unpack(
            "<" + FORMATS[entry["dtype"]], body[slice(*entry["data_offsets"])]
        )
        tensors[name] = (entry["dtype"], entry["shape"], [value for (value,) in items])
    return tensors, metadata


class ProgramTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def command(self, command, *arguments):
        device = ["--device", DEVICE] if command in ("train", "check", "sweep", "graph") else []
        return [PROGRAM, command, *device, *map(str, arguments)]

    def run_program(self, *arguments, status=0, environment=None, **options):
        done = subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            env=os.environ | (environment or {}),
            capture_output=True,
            text=True,
            check=False,
            **options,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def train(self, *arguments, **options):
        """Returns the rows of the CSV file and the JSON report."""
        self.run_program("train", *arguments, "--csv", "steps.csv", "--json", "run.json", **options)
        rows = list(csv.DictReader((self.folder / "steps.csv").read_text().splitlines()))
        return rows, json.loads((self.folder / "run.json").read_text())

    def losses(self, *arguments, **options):
        return [float(row["loss"]) for row in self.train(*arguments, **options)[0]]

    def assert_refused(self, arguments, message, status=2, **options):
        with self.subTest(arguments=arguments):
            done = self.run_program(*arguments, status=status, **options)
            self.assertEqual(len(done.stderr.splitlines()), 1, done.stderr)
            self.assertIn(message, done.stderr)

    def write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path


def case(name, *flags):
    """A reference case's model and data, shuffled, with no length."""
    arguments = json.loads((REFERENCE / name / "expected.json").read_text())["arguments"]
    arguments.remove("--no-shuffle")
    at = arguments.index("--epochs")
    del arguments[at : at + 2]
    return [*arguments, "--data", REFERENCE / name / "data.safetensors", *flags]
