#!/usr/bin/env python3
"""Run the main job, the tests, the probes and the benchmarks on this host's GPU.

The most telling parts come first. Each is a process with a time limit of its own, so none can stop
the others. Without a GPU, the main job runs on the simulator, and the rest is skipped.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

BUNDLE = Path(__file__).resolve().parent
BIN = BUNDLE / "bin"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
CUDA_LIBRARIES = ["libcudart", "libcublas", "libcublasLt", "libcurand", "libnccl"]
# What NVIDIA's tools print where they cannot work, as under gVisor or without the counters' rights.
UNAVAILABLE = [b"Device not supported", b"LibraryNotLoaded", b"ERR_NVGPUCTRPERM"]
OUT_OF_TIME = "out of time; run it by name"
# These start first, or the other workers would wait for them at the end of their stage.
LONGEST = ("-manual", "-on_hardware", "-trainers", "-models")
Command = list[str | Path]


class Part(NamedTuple):
    name: str
    limit_s: int
    command: Command
    needs_gpu: bool = True
    needs_program: str = ""  # Besides the command's own.


def has_gpu() -> bool:
    return any(Path(name).exists() for name in ("/dev/nvidiactl", "/dev/dxg"))


def python_tests(folder: str, pattern: str) -> Command:
    discover = ["-m", "unittest", "discover", "-v", "-p", pattern]
    return [sys.executable, "-B", *discover, "-s", BUNDLE / "test" / folder]


def by_file(folder: str, limit_s: int) -> list[Part]:
    top = BUNDLE / "test" / folder
    packages = [top, *(marker.parent for marker in top.glob("*/__init__.py"))]
    files = sorted(file for package in packages for file in package.glob("test_*.py"))
    names = {f"{top.name}-{file.stem.removeprefix('test_')}": file.name for file in files}
    parts = [Part(name, limit_s, python_tests(folder, file)) for name, file in names.items()]
    return sorted(parts, key=lambda part: not part.name.endswith(LONGEST))


def unit(pattern: str) -> Command:
    return [BIN / "unit-tests", f"--gtest_filter={pattern}"]


def stages(results: Path) -> list[list[Part]]:
    """A stage's parts run side by side. Whatever measures time has a stage to itself."""
    # A failed capture may leave CUDA unusable, so the suites that make them have their own process.
    suites = {
        "engine-tests": "StreamContract.*/cuda:ArenaTest.*/cuda",
        "op-tests": "*OpTest.*_cuda:Training.*/cuda",
        "wrapping-tests": "Wrapping.*",
        "recovery-tests": "Recovery.*",
    }
    suites["other-tests"] = "*/cuda-" + ":".join(suites.values())
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    idioms = python_tests("python/on_null_device", "test_idioms.py")  # It needs only real captures.
    ranks: Command = ["env", f"PYTHONPATH={BUNDLE}/test/cli:{BUNDLE}/test/support"]
    ranks += python_tests("ranks", "test_mpirun.py")  # They can share one GPU.
    program = BIN / "stepgraph"
    on_gpu = ["--device", "cuda"]
    spin = ["spin", *on_gpu, "--set", "us=20000", "--steps", "40", "--in-flight", "16"]
    kernels = ["cnn", *on_gpu, "--steps", "600", "--kernels", "--mode", "auto"]
    sweep = ["rollout", *on_gpu, "--vary", "batch=2,64,1024", "--budget", "5"]
    bench = ["--benchmark_filter=^cuda/", "--benchmark_min_time=0.05"]
    race: Command = [sys.executable, "-B", BUNDLE / "bench/peers/race.py", program, *on_gpu]
    race += ["--peers", "torch-graph", "torch-stepgraph", "--pairs", "3"]
    race += ["--cases", "mlp:128", "deep:1", "lstm:32"]
    ncu: Command = [program, "profile", "--tool", "ncu", "--steps", "6:6"]
    ncu += ["--output", Path(tempfile.gettempdir(), "stepgraph-bundle-profile"), "--", program]
    return [
        [Part("start", 60, python_tests("system/bundle", "test_start.py"), needs_gpu=False)],
        [Part("nvidia-smi", 10, ["nvidia-smi"]), Part("doctor", 20, [program, "doctor"])],
        [
            Part(
                "main-job",
                40 if has_gpu() else 500,
                python_tests("system/bundle", "test_main_job.py"),
                needs_gpu=False,
            )
        ],
        [Part("probes", 90, [BIN / "probes"])],
        [Part(name, 60, unit(pattern)) for name, pattern in suites.items()]
        + [Part(name, 20, [BIN / name]) for name in ("two-runtimes", "released-c-api")]
        + by_file("system/samples", 60),
        [*by_file("python", 180), Part("python-idioms", 60, idioms)],
        [
            Part(
                "benchmarks",
                90,
                [BIN / "stepgraph-bench", *bench, f"--benchmark_out={results}/bench.json"],
            )
        ],
        [*by_file("cli", 100), Part("ranks", 150, ranks, needs_program="mpirun")],
        [Part("spin", 15, [program, "train", *spin, "--csv", results / "spin.csv"])],
        [Part("kernels", 15, [program, "train", *kernels, "--json", results / "kernels.json"])],
        [Part("sweep", 20, [program, "sweep", *sweep, "--json", results / "sweep.json"])],
        [
            Part(tool, 120, [*sanitizer, "--tool", tool, *unit("OpTest.IsRight*_cuda")])
            for tool in ("memcheck", "racecheck")
        ],
        [Part("python-race", 200, race)],
        [Part("ncu", 40, [*ncu, "train", "mlp", *on_gpu, "--steps", "8"])],
    ]


def link_cuda_libraries() -> None:
    """The toolkit's where it has them, and otherwise those that pip installed with PyTorch."""
    folders = [CUDA / "lib64", CUDA / "lib"]
    folders += [found for path in sys.path for found in sorted(Path(path).glob("nvidia/*/lib"))]
    links = BUNDLE / "cuda"
    links.mkdir(exist_ok=True)
    for link in links.iterdir():
        link.unlink()
    for library in (f for d in folders for name in CUDA_LIBRARIES for f in d.glob(f"{name}.so.*")):
        if library.exists() and not (links / library.name).exists():
            (links / library.name).symlink_to(library)


def environment(results: Path) -> dict[str, str]:
    folders = ("python", "test/python", "test/support", "test/devices/stand_in")
    paths = [*(str(BUNDLE / folder) for folder in folders), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PATH": f"{os.environ['PATH']}:{CUDA}/bin",
        "PYTHONPATH": ":".join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        "STEPGRAPH": str(BIN / "stepgraph"),
        "STEPGRAPH_RESULTS": str(results),
        "STEPGRAPH_SAMPLES": str(BIN),
        "STEPGRAPH_TEST_DEVICE": "cuda" if has_gpu() else "cpu",
        "STEPGRAPH_TEST_REQUIRE_GPU": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # JAX would take most of the GPU from the others.
    }


def run(part: Part, deadline: float, variables: dict[str, str]) -> tuple[str, bytes]:
    """Returns the outcome, and all that the part printed."""
    left_s = deadline - time.monotonic()
    if part.needs_gpu and not has_gpu():
        return "skipped: there is no GPU", b""
    if left_s < min(part.limit_s, 20):
        return OUT_OF_TIME, b""
    for program in filter(None, (part.command[0], part.needs_program)):
        if not shutil.which(program, path=variables["PATH"]):
            return f"unavailable: there is no {program}", b""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            part.command, stdout=log, stderr=log, env=variables, start_new_session=True
        )
        try:
            status = process.wait(min(part.limit_s, left_s))
            outcome = "ok" if status == 0 else f"FAILED with status {status}"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            outcome = OUT_OF_TIME if left_s < part.limit_s else "FAILED: timed out"
        log.seek(0)
        printed = log.read()
    if outcome != "ok" and (sign := next((s for s in UNAVAILABLE if s in printed), None)):
        outcome = f"unavailable: {sign.decode()}"
    return outcome, printed


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("results"), help="a folder")
    parser.add_argument("parts", nargs="*", help="only those whose names begin with one of these")
    parser.add_argument("--seconds", type=int, default=540, help="for the whole run")
    flags = parser.parse_args()
    deadline, results = time.monotonic() + flags.seconds, flags.results.resolve()
    wanted = tuple(flags.parts) or ("",)
    names = [part.name for stage in stages(results) for part in stage]
    if unknown := [start for start in wanted if not any(n.startswith(start) for n in names)]:
        parser.error(f"no part begins with {unknown[0]}; there are {', '.join(names)}")
    results.mkdir(parents=True, exist_ok=True)
    link_cuda_libraries()
    variables = environment(results)

    def timed(part: Part) -> tuple[str, bytes]:
        start = time.monotonic()
        outcome, printed = run(part, deadline, variables)
        return f"{part.name:20} {time.monotonic() - start:5.1f} s  {outcome}\n", printed

    failed = False
    with (
        (results / "summary.txt").open("w", buffering=1) as summary,
        (results / "log.txt").open("wb", buffering=0) as log,
        ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool,
    ):
        for stage in stages(results):
            for line, printed in pool.map(timed, [p for p in stage if p.name.startswith(wanted)]):
                summary.write(line)
                log.write(b"==== " + line.encode() + printed)
                with contextlib.suppress(BrokenPipeError):  # The files still get the rest.
                    os.write(sys.stdout.fileno(), line.encode())
                failed |= "FAILED" in line or OUT_OF_TIME in line
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
