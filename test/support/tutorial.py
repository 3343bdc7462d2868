"""Follows a tutorial as a reader would. The words after a block's language say what to do with it.

    cpp file=NAME     Save it under that name.
    diff file=NAME    Make that change to the file.
    sh                Run it. With `fails` it must fail, and with `writes=NAME` make that file.
    sh setup          Skip it: it installs stepgraph, which the caller has done.
    text example      Skip it.
    text output       The command before must have printed this. `output=cpu` is for one device.

In an output, `...` stands for anything, and a line with a time or a share is only an example.
"""

import re
import subprocess
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
BLOCK = re.compile(r"^```(\w+)(.*?)\n(.*?)^```", re.DOTALL | re.MULTILINE)
MEASURED = re.compile(r"\d (ns|µs|ms|s|times)\b|\d%")


def patch(path, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(x[1:] or x for x in lines if x[0] != other) for other in "+-")
    text = path.read_text()
    assert text.count(old) == 1, f"{path.name} must hold this once:\n{old}"
    path.write_text(text.replace(old, new))


def expect(shown, printed):
    exact = [" ".join(line.split()) for line in shown.splitlines() if not MEASURED.search(line)]
    pieces = [piece.strip() for line in exact for piece in line.split("...") if piece.strip()]
    assert pieces, f"nothing in this can be compared:\n{shown}"
    rest = " ".join(printed.split())
    for piece in pieces:
        _, found, rest = rest.partition(piece)
        assert found, f"the tutorial shows {piece!r}, and the command printed:\n{printed}"


def follow(page, folder, environment, device="cpu"):
    """Returns what each command printed."""
    printed = []
    for language, words, text in BLOCK.findall((DOCS / page).read_text()):
        marks = dict(word.partition("=")[::2] for word in words.split())
        if language == "diff":
            patch(folder / marks["file"], text)
        elif language == "text":
            if marks.get("output") in ("", device):
                expect(text, printed[-1])
        elif language != "sh":
            (folder / marks["file"]).write_text(text)
        elif "setup" not in marks:
            done = subprocess.run(
                ["bash", "-e", "-o", "pipefail", "-c", text],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                check=False,
            )
            assert (done.returncode != 0) == ("fails" in marks), text + done.stdout
            if "writes" in marks:
                assert (folder / marks["writes"]).stat().st_size > 0, text
            printed.append(done.stdout)
    return printed
