#!/usr/bin/env python3
"""Fuzz each parser with libFuzzer. Inputs and findings are kept beside the fuzzer."""

import argparse
import gzip
import io
import os
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parents[2]


def npy(dtype, shape, data, fortran=False):
    header = f"{{'descr': '{dtype}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data


def npz(method):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as members:
        members.writestr("x.npy", npy("|u1", (2, 2, 3), bytes(12)))
        members.writestr("y.npy", npy("<i8", (2,), bytes(16)))
    return archive.getvalue()


def safetensors(x_shape, y_shape):
    header = (
        f'{{"x":{{"dtype":"U8","shape":{x_shape},"data_offsets":[0,4]}},'
        f'"y":{{"dtype":"{"I8" if len(y_shape) > 1 else "I16"}","shape":{y_shape},'
        '"data_offsets":[4,8]},"__metadata__":{"stepgraph.format_version":"1"}}'
    ).encode()
    return struct.pack("<Q", len(header)) + header + bytes(8)


IDX = struct.pack(">4i", 0x803, 2, 2, 2) + bytes(8)
SEEDS = {
    "safetensors": [safetensors([2, 1, 2], [2]), safetensors([2, 2], [2, 2])],
    "npy": [npy("<f4", (2, 2), bytes(16)), npy(">f2", (2, 1, 2), bytes(8), fortran=True)],
    "npz": [npz(zipfile.ZIP_STORED), npz(zipfile.ZIP_DEFLATED)],
    "idx": [IDX, gzip.compress(IDX)],
    "text": [b"\xef\xbb\xbfone line\r\n\nand a longer one\r"],
    "table": [
        b'\xef\xbb\xbfA title\r\n;"a";Label\r\n0;1,5;2\r\n;;\r\n',
        b"a,y\n1.5,0\n",
        b"1\t2\n",
    ],
    "tokens": [bytes(20), struct.pack("<3i1012x3H", 20240520, 1, 3, 1, 2, 3)],
    "report": [path.read_bytes() for path in sorted(TESTS.glob("compatibility/v*/*.json"))],
    "words": [b"[32, 64]", b"10:20", b"1e-3", b"_ZN6layers5ScaleIfEEvPT_PKS1_fi"],
}


def fuzz(fuzzer, parser, seconds):
    corpus = fuzzer.parent / "corpus" / parser
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[parser]):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4096", "-close_fd_mask=2"]
    flags += [f"-artifact_prefix={fuzzer.parent}/{parser}-"]
    environment = {"STEPGRAPH_FUZZ": parser, "UBSAN_OPTIONS": "halt_on_error=1"}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        done = subprocess.run(
            [fuzzer, *flags, corpus],
            cwd=scratch,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    outcome = re.findall("Done .*", done.stderr) if done.returncode == 0 else [done.stderr[-5000:]]
    print(f"{parser}: {outcome[-1]}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fuzzer", type=Path)
    parser.add_argument("--parsers", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    fuzzer = options.fuzzer.resolve()
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda name: fuzz(fuzzer, name, options.seconds), options.parsers))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
