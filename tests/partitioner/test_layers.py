"""What import-linter cannot see: the modules that are imported only once a child needs them."""

import ast
import re
from pathlib import Path

import grimp
from importlinter.api import read_configuration

ROOT = Path(__file__).parents[2]
SOURCES = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for package in ("partitioner", "webapp", "worker")
    for path in (ROOT / package).rglob("*.py")
}


def deferred_in(tree):
    """Each call of `Deferred`, as its code."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return sorted(ast.unparse(call) for call in calls if ast.unparse(call.func) == "Deferred")


def followed_in(tree):
    """Those that stand in for the very module that a type checker is shown."""
    for block in tree.body:
        if isinstance(block, ast.If) and ast.unparse(block.test) == "TYPE_CHECKING":
            assignments = set(map(ast.unparse, block.orelse))
            for statement in block.body:
                package = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
                for alias in getattr(statement, "names", ()):
                    call = f"Deferred('{package}{alias.name}')"
                    if f"{alias.asname or alias.name} = {call}" in assignments:
                        yield call


def test_a_deferred_module_is_the_one_that_the_type_checker_sees():
    deferred = {path: deferred_in(tree) for path, tree in SOURCES.items()}
    assert any(deferred.values())
    assert deferred == {path: sorted(followed_in(tree)) for path, tree in SOURCES.items()}


def test_no_function_of_the_library_is_named_by_a_string():
    texts = (
        (str(path), node.value)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert [own for own in texts if re.fullmatch(r"partitioner[.\w]*:\w+", own[1])] == []


def test_deferred_imports_follow_the_layers_too():
    contracts = read_configuration(str(ROOT / "pyproject.toml"))["contracts_options"]
    (layers,) = (own["layers"] for own in contracts if "containers" in own)
    graph = grimp.build_graph("partitioner", cache_dir=None)
    order = [set(layer.split(" | ")) for layer in layers]
    assert graph.find_illegal_dependencies_for_layers(order, {"partitioner"}) == set()
