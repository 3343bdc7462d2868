"""The reference builds with no warning, leaves out no public name, and its examples compile."""

import functools
import inspect
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

import pdoc.doc

ROOT = Path(__file__).resolve().parents[3]
INCLUDE_FOLDERS = [*ROOT.glob("*/include"), ROOT / "engine/cuda/include"]
HEADERS = [path for folder in INCLUDE_FOLDERS for path in sorted(folder.rglob("*.*h"))]


def text_of(node):
    parts = (node.find(tag) for tag in ("briefdescription", "detaileddescription"))
    return "".join(text for part in parts for text in part.itertext()).strip()


def examples():
    for header in HEADERS:
        for block in re.findall(r"@code\n(.*?\n)[ /*]*@endcode", header.read_text(), re.DOTALL):
            yield re.sub(r"(?m)^ *(///|\*) ?", "", block)


@unittest.skipUnless(shutil.which("doxygen"), "needs Doxygen")
class Pages(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        command = [sys.executable, "-B", ROOT / "tools/reference.py", cls.folder]
        cls.done = subprocess.run(command, capture_output=True, text=True, check=False)
        files = (ElementTree.parse(path) for path in cls.folder.glob("xml/*.xml"))
        cls.compounds = [compound for file in files for compound in file.iter("compounddef")]

    def public(self, tag):
        found = [node for compound in self.compounds for node in compound.iter(tag)]
        return [node for node in found if node.get("prot") == "public"]

    def test_there_is_no_warning(self):
        self.assertEqual((self.done.returncode, self.done.stderr), (0, ""))

    def test_every_name_has_a_text(self):
        names = self.public("memberdef") + self.public("enumvalue") + self.public("compounddef")
        self.assertGreater(len(names), 600)
        silent = [node for node in names if not text_of(node)]
        silent = [node for node in silent if "=delete" not in node.findtext("argsstring", "")]
        self.assertEqual([node.findtext("name") or node.get("id") for node in silent], [])

    def test_every_type_has_an_example_and_says_what_it_throws(self):
        """That of a nested type is its owner's."""
        nested = {
            inner.get("refid")
            for owner in self.public("compounddef")
            for inner in owner.iter("innerclass")
        }
        types = [node for node in self.public("compounddef") if node.get("id") not in nested]
        self.assertGreater(len(types), 50)
        for node in types:
            with self.subTest(node.findtext("compoundname")):
                description = node.find("detaileddescription")
                self.assertIsNotNone(description.find(".//programlisting"))
                listed = description.find(".//parameterlist[@kind='exception']") is not None
                self.assertTrue(listed or "throw" in text_of(node))

    def test_links_lead_somewhere(self):
        read = functools.cache(Path.read_text)
        pages = list(self.folder.rglob("*.html"))
        self.assertGreater(len(pages), 100)
        for page in pages:
            for file, anchor in re.findall(r'<a [^>]*href="([\w./-]*)#?([^":$]*)"', read(page)):
                target = (page.parent / file if file else page).resolve()
                self.assertTrue(target.is_file(), f"{page.name}: {file}")
                if anchor:
                    named = re.findall(r'(?:id|name)="([^"]*)"', read(target))
                    self.assertIn(anchor, named, page.name)


class Sources(unittest.TestCase):
    @unittest.skipUnless(shutil.which("nvcc"), "needs the CUDA toolkit")
    def test_the_examples_compile(self):
        start = (ROOT / "docs/reference/start.md").read_text()
        (declarations,) = re.findall(r"```cpp\n(.*?)```", start, re.DOTALL)
        lines = [f"#include <{name}>" for name in ("cstdio", "fstream", "iostream")]
        lines += [f'#include "{header}"' for header in HEADERS] + [declarations]
        for number, example in enumerate(examples()):
            defines = example.startswith(("__global__", "struct"))
            lines.append(example if defines else f"void Example{number}() {{\n{example}}}")
        self.assertGreater(number, 60)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "examples.cu").write_text("\n".join(lines))
            command = ["nvcc", "-std=c++20", "-c", "examples.cu"]
            command += [f"-I{include}" for include in INCLUDE_FOLDERS]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_every_python_name_has_a_text_an_example_and_says_what_it_raises(self):
        for name in ("stepgraph", "stepgraph.torch"):
            module = pdoc.doc.Module.from_name(name)
            self.assertEqual(list(module.members), module.obj.__all__)
            for entry in module.members.values():
                with self.subTest(entry.fullname):
                    self.assertTrue(entry.docstring)
                    if callable(getattr(module.obj, entry.name)):
                        self.assertRegex(entry.docstring, ">>> ")
                        self.assertRegex(entry.docstring, "[Rr]aise")
                    if inspect.isclass(entry.obj):
                        public = [each for each in entry.own_members if each.name[0] != "_"]
                        self.assertEqual([each.name for each in public if not each.docstring], [])
