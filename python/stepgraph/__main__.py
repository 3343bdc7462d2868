"""The commands of the stepgraph program that need no workload."""

import argparse
import os
import sys

from . import _core


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m stepgraph",
        epilog="Exit status: 0; 1 if compare finds a regression; 2 for bad usage or input.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"stepgraph {_core.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    compare = command("compare", "Say what got slower between two reports")
    compare.add_argument("old", type=os.fsencode, metavar="OLD.json")
    compare.add_argument("new", type=os.fsencode, metavar="NEW.json")
    report = command("report", "Turn a JSON report into a page")
    report.add_argument("run", type=os.fsencode, metavar="RUN.json")
    report.add_argument("--html", type=os.fsencode, required=True, metavar="PATH")
    profile = command("profile", "Run a program under Nsight: profile [OPTIONS] -- COMMAND...")
    profile.add_argument("--steps", default="", metavar="A:B", help="only these, counted from 1")
    profile.add_argument("--tool", default="auto", choices=["auto", "nsys", "ncu", "trace"])
    profile.add_argument("--output", type=os.fsencode, default=b"", metavar="PATH")
    profile.add_argument(
        "--tool-flag",
        type=os.fsencode,
        action="append",
        default=[],
        metavar="FLAG",
        help="one more word for nsys or ncu, as in --tool-flag=--sample=none",
    )
    return parser


def _main(words: list[str]) -> int:
    program: list[bytes] = []
    if words[:1] == ["profile"] and "--" in words:
        dashes = words.index("--")
        words, program = words[:dashes], [os.fsencode(word) for word in words[dashes + 1 :]]
    flags = _parser().parse_args(words)
    try:
        if flags.command == "compare":
            return _core.compare_command(flags.old, flags.new)
        if flags.command == "report":
            return _core.report_command(flags.run, flags.html)
        return _core.profile_command(
            flags.tool, flags.steps, flags.output, flags.tool_flag, program
        )
    except _core.Error as error:
        print(f"stepgraph: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
