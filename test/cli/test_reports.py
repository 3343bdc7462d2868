"""The commands that read a saved report."""

import json
from html.parser import HTMLParser

from cli_testing import ProgramTest, once

HOSTILE = "<script>alert(1)</script>\"'&amp;</svg><img src=x>"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def with_texts(value, text):
    """The same report, with `text` added to every string."""
    if isinstance(value, dict):
        named = ("kernels", "regions", "settings", "metrics")
        return {
            name: {key + text: v for key, v in item.items()}
            if name in named
            else with_texts(item, text)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [with_texts(item, text) for item in value]
    return value + text if isinstance(value, str) else value


@once
class Reports(ProgramTest):
    def setUp(self):
        super().setUp()
        self.report = self.train("mlp", "--set", "hidden=4", "--steps", 40, "--regions")[1]

    def save(self, report):
        return self.write("new.json", json.dumps(report).encode())

    def test_a_slower_capture_fails_and_what_differs_is_listed(self):
        shape = self.report["shapes"][0]
        shape["capture_us"]["total"] = shape["capture_us"]["total"] * 5 + 100
        shape["kernels"]["Transpose"] = 2
        self.report["environment"]["kernel"] = "9.9"
        text = self.run_program("compare", "run.json", self.save(self.report), status=1).stdout
        self.assertRegex(text, r"capture .* slower")
        self.assertRegex(text, r"execute .* same")
        self.assertIn("2 more Transpose", text)
        self.assertIn("now 9.9", text)

    def test_a_report_saved_again_by_an_editor_is_the_same(self):
        text = json.dumps(self.report, indent="\t", sort_keys=True).replace("\n", "\r\n")
        same = self.run_program("compare", "run.json", "run.json").stdout
        for encoding in ("utf-8-sig", "utf-16"):
            path = self.write("new.json", text.encode(encoding))
            self.assertEqual(self.run_program("compare", "run.json", path).stdout, same)

    def test_what_is_no_report_is_refused(self):
        shape = self.report["shapes"][0]
        for report, message in [
            (self.report | {"schema": 2}, "use a newer stepgraph"),
            ([1], "not a stepgraph report"),
            (self.report | {"shapes": [shape | {"key": "other"}]}, "no shape in common"),
            (self.report | {"shapes": [shape | {"execute_us": {"median": "x"}}]}, "damaged"),
        ]:
            self.assert_refused(["compare", "run.json", self.save(report)], message)
        for data, message in [(b"{", "damaged"), (b"[" * 10**6, "nested too deeply")]:
            self.assert_refused(["report", self.write("bad", data), "--html", "page"], message)
        self.assertFalse((self.folder / "page").exists())

    def test_a_page_is_offline_and_names_stay_text(self):
        self.run_program("sweep", "spin", "--vary", "us=50,99", "--budget", 0, "--json", "s.json")
        for report in (self.report, json.loads((self.folder / "s.json").read_text())):
            self.run_program("report", self.save(with_texts(report, HOSTILE)), "--html", "page")
            page = Page((self.folder / "page").read_text())
            self.assertIn(HOSTILE, page.text)
            self.assertIn("svg", page.tags)
            self.assertFalse(page.tags & {"script", "img", "link"})
            self.assertFalse(page.attributes & {"src", "href"})
