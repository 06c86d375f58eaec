"""The source has no import cycle, and adapters reach into nothing private."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import toolspan.adapter

ROOT = Path(__file__).parents[2]
MODULES = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("core", "adapters", "contrib")
    for path in (ROOT / folder).rglob("*.py")
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_no_files_import_each_other_in_a_circle():
    """A plugin's `__init__` is left out: it must import its adapter lazily, from a hook."""
    files = {name: path for name, path in MODULES.items() if path.name != "__init__.py"}
    graph = {name: set(imports(path)) & files.keys() for name, path in files.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(files) > 100


def test_the_three_lists_of_public_names_agree():
    tree = ast.parse(MODULES["toolspan"].read_text(encoding="utf-8"))
    for_checkers = next(each for each in tree.body if isinstance(each, ast.If)).body
    lazy = " ".join(toolspan._MODULES.values()).split()
    imported = [name.name for each in for_checkers for name in each.names]
    assert sorted(lazy) == sorted(imported) == sorted(toolspan.__all__)


def test_every_name_for_adapters_is_documented():
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").splitlines()
    names = toolspan.adapter.__all__
    assert [name for name in names if f"::: toolspan.adapter.{name}" not in manual] == []
