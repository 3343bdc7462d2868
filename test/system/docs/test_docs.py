"""What the manual quotes from the samples must be what they hold."""

import difflib
import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def code_lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def changes(sample, after="after.cu"):
    """The lines that differ, apart from their indentation."""
    before, after = (
        code_lines((ROOT / "samples" / sample / name).read_text()) for name in ("before.cu", after)
    )
    lines = difflib.unified_diff(before, after, n=0, lineterm="")
    return [line for line in lines if not line.startswith(("@@", "---", "+++"))]


def blocks(language):
    return [
        block
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


class Docs(unittest.TestCase):
    def test_a_loop_on_a_stream_is_wrapped_in_five_lines(self):
        self.assertIn(len(changes("wrap_stream_loop")), range(1, 6))

    def test_the_c_api_only_adds_six(self):
        self.assertEqual([line[0] for line in changes("wrap_stream_loop", "after_c.cu")], ["+"] * 6)

    def test_the_diffs_are_the_true_ones(self):
        shown = [
            [line[0] + line[1:].strip() for line in block.splitlines() if line[:1] in ("+", "-")]
            for block in blocks("diff")
        ]
        afters = list((ROOT / "samples").glob("*/after*.cu"))
        self.assertGreaterEqual(len(afters), 4)
        for after in afters:
            true = changes(after.parent.name, after.name)
            self.assertIn(sorted(true), [sorted(lines) for lines in shown])

    def test_all_code_is_quoted_from_a_sample_that_the_tests_run(self):
        for language, pattern in (("cpp", "*.c[cu]"), ("python", "*.py")):
            paths = (ROOT / "samples").rglob(pattern)
            sources = ["".join(path.read_text().split()) for path in paths]
            self.assertTrue(blocks(language))
            for block in blocks(language):
                self.assertTrue(any("".join(block.split()) in source for source in sources), block)

    def test_the_files_and_folders_that_are_named_exist(self):
        folders = "api|base|bench|c_api|cli|engine|graph_cache|ops|python|ranks|report|samples"
        folders += "|test|tools"
        named = {
            path
            for page in PAGES
            for path in re.findall(rf"`((?:{folders})/[\w./]*)`", page.read_text())
        }
        self.assertGreater(len(named), 20)
        self.assertEqual({path for path in named if not (ROOT / path).exists()}, set())

    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
            for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
                target = page.parent / file if file else page
                self.assertTrue(target.exists(), f"{page.name}: {file}")
                if anchor:
                    headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                    anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                    self.assertIn(anchor, anchors, page.name)
