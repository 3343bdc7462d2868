#!/usr/bin/env python3
"""Time stepgraph and its peers in turns, on the same weights and batches, and print the ratios.

Each time is the mean over a run of steps, from the first one's start to the last one's end, after a
few to warm up. stepgraph's includes loading its batches; a peer's are ready beforehand.
"""

import argparse
import collections
import contextlib
import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from work import Case

CASES = ["mlp:1", "mlp:32", "mlp:128", "mlp:1024", "cnn:64", "cnn:256", "deep:1"]
CASES += ["gpt:8", "siamese:64", "rollout:64", "lstm:32"]
PEERS = {
    "cpu": ["torch", "torch-compile", "jax"],
    "cuda": ["torch", "torch-graph", "torch-stepgraph", "torch-reduce-overhead", "jax"],
}
SECONDS_A_TURN = 0.7
WARM_STEPS = 4


class Ours:
    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.folder = command, folder
        report = self.train(20, "--csv", "csv")
        self.loss = float(list(csv.DictReader((folder / "csv").open()))[2]["loss"])
        self.capture_s = report["shapes"][0]["capture_us"]["total"] / 1e6
        step_us = statistics.median(step["execute_us"] for step in report["timeline"])
        self.steps = math.ceil(SECONDS_A_TURN * 1e6 / step_us)

    def train(self, steps: int, *flags: str) -> Any:
        command = [*self.command, "--steps", str(steps), "--json", "json", *flags]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        return json.loads((self.folder / "json").read_text())

    def step_s(self) -> float:
        report = self.train(WARM_STEPS + self.steps)
        first, timed = report["timeline"][0], report["timeline"][WARM_STEPS]
        warming_us = timed["launch_us"] + timed["queue_us"] - first["begin_us"]
        return float((report["wall_s"] - warming_us / 1e6) / self.steps)


class Theirs:
    """A peer in a process of its own, which stays, so that it compiles only once."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self.requests, self.answers = process.stdin, process.stdout
        self.first_s, self.loss = map(float, self.answers.readline().split())
        self.steps = 3
        self.steps = math.ceil(SECONDS_A_TURN / self.step_s())

    def step_s(self) -> float:
        print(self.steps, file=self.requests, flush=True)
        return float(self.answers.readline()) / self.steps


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        os.sched_setaffinity(hog.pid, [max(os.sched_getaffinity(0))])
        try:
            yield
        finally:
            hog.kill()


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):5.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def start_peers(
    case: Case, folder: Path, options: argparse.Namespace, stack: contextlib.ExitStack
) -> Iterator[tuple[str, Theirs]]:
    script = Path(__file__).with_name("frameworks.py")
    for name in PEERS[options.device] if options.peers is None else options.peers:
        command = [sys.executable, "-B", str(script), name, str(case), str(folder), options.device]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        try:
            yield name, Theirs(stack.enter_context(subprocess.Popen(command, **pipes)))
        except ValueError:
            print(f"  {name} did not run")


def start_ours(case: Case, folder: Path, options: argparse.Namespace) -> dict[str, Ours]:
    def entry(program: Path, *flags: str) -> Ours:
        command = [*case.command(program.resolve()), "--init", "init", "--device", options.device]
        return Ours([*command, *flags], folder)

    entries = {"stepgraph": entry(options.program)}
    entries["stepgraph-eager"] = entry(options.program, "--mode", "eager")
    if options.baseline:
        try:
            entries["baseline"] = entry(options.baseline)
        except subprocess.CalledProcessError:
            print("  baseline did not run")
    return entries


def race(case: Case, options: argparse.Namespace) -> bool:
    """Returns whether all did the same work."""
    print(case, flush=True)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        case.write(folder, options.program.resolve())
        own = start_ours(case, folder, options)
        peers = dict(start_peers(case, folder, options, stack))
        entries: dict[str, Ours | Theirs] = {**own, **peers}
        ours = own["stepgraph"]
        times: dict[str, list[float]] = collections.defaultdict(list)
        for _ in range(options.pairs):
            for name, entry in entries.items():
                times[name].append(entry.step_s())
            if options.busy:
                with busy_core():
                    times["stepgraph-busy"].append(ours.step_s())
    remarks = collections.defaultdict(str, stepgraph=f"capture {ours.capture_s * 1e3:.2f} ms")
    remarks |= {name: f"first step {peer.first_s:.2f} s" for name, peer in peers.items()}
    for name, samples in times.items():
        ratios = [theirs / mine for theirs, mine in zip(samples, times["stepgraph"], strict=True)]
        milliseconds = statistics.median(samples) * 1e3
        print(f"  {name:22}{milliseconds:8.3f} ms  {spread(ratios)}  {remarks[name]}", flush=True)
    other = [
        n for n, each in entries.items() if not math.isclose(each.loss, ours.loss, rel_tol=1e-3)
    ]
    for name in other:
        print(f"  {name} did other work: its third loss is {entries[name].loss}, not {ours.loss}")
    return not other


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the stepgraph program")
    parser.add_argument("--cases", type=Case.parse, nargs="+", metavar="WORKLOAD:BATCH")
    parser.add_argument("--peers", nargs="*", choices=sorted({*PEERS["cpu"], *PEERS["cuda"]}))
    parser.add_argument("--device", choices=PEERS, default="cpu")
    parser.add_argument("--pairs", type=int, default=11)
    parser.add_argument("--baseline", type=Path, help="another build's program, to race as well")
    parser.add_argument("--busy", action="store_true", help="also race with one core taken")
    options = parser.parse_args()
    agreed = [race(case, options) for case in options.cases or map(Case.parse, CASES)]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
