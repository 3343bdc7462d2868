"""One module has all of PyTorch's private names that the package uses, and each has a test."""

import ast
import re
from pathlib import Path

import stepgraph
from stepgraph.torch import _torch_compat as compat
from support import Quiet

PACKAGE = Path(stepgraph.__file__).parent

# Private names of Python's, JAX's and our own, which are read from another object or as strings.
NOT_PYTORCHS = {
    *("_getframe", "_current_frames", "_CFuncPtr", "_fields", "_replace", "_py_warnings.py"),
    *("_cache", "_tracked", "_ambient", "_recipe", "_limits", "_circumstances"),
    *("_module", "_earlier", "_groups", "_sizes", "_arguments"),
    *("_leaves", "_node", "_as", "_notes"),
}


def private_uses(source):
    """The private names, source paths and comparisons of versions in a module."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
            names = [node.attr]
        elif isinstance(node, ast.keyword) and node.arg:
            names = [node.arg]
        elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            paths = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
            names = ".".join(paths).split(".")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            if re.fullmatch(r"torch\S*\._\S+|(?!torch/_runtime/)(\w+/)+(\w+\.py)?", node.value):
                yield node.value
            names = [node.value] if re.fullmatch(r"[\w.]+", node.value) else []
        elif isinstance(node, ast.Compare) and "torch.__version__" in ast.unparse(node):
            yield ast.unparse(node)
        yield from (x for x in names if re.match("_[A-Za-z]", x) and x not in NOT_PYTORCHS)


class Completeness(Quiet):
    def test_no_other_module_uses_a_private_name(self):
        modules = [*PACKAGE.glob("*.py"), *(PACKAGE / "torch").resolve().rglob("*.py")]
        self.assertIn("replayer.py", [module.name for module in modules])
        for module in modules:
            if module.name != "_torch_compat.py":
                with self.subTest(module.name):
                    for_timed = ["torch._dynamo.utils"] if module.name == "_frameworks.py" else []
                    self.assertEqual(list(private_uses(module.read_text())), for_timed)

    def test_each_way_to_use_one_is_seen(self):
        for source in (
            "torch._C",
            "module._parameters",
            "import torch.utils._device",
            "from torch.utils._python_dispatch import TorchDispatchMode",
            "from torch import _dynamo",
            "getattr(x, '_version')",
            "replaced(optimizer, _step_supports_amp_scaling=True)",
            "sys.modules.get('torch._dynamo.utils')",
            "file == 'optim/lr_scheduler.py'",
            "torch.__version__ < '2.16'",
        ):
            self.assertTrue(list(private_uses(source)), source)

    def test_each_entry_has_a_test(self):
        entries = set()
        for statement in ast.parse(Path(compat.__file__).read_text()).body:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                entries.add(statement.name)
            else:
                names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                entries |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        tested = {
            node.attr
            for file in Path(__file__).parent.glob("test_*.py")
            for test in ast.walk(ast.parse(file.read_text()))
            if isinstance(test, ast.FunctionDef) and test.name.startswith("test_")
            for node in ast.walk(test)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "compat"
        }
        self.assertEqual(entries - tested, set())
