"""The runtime is copied into bundles, where only NumPy and a stage's engine are installed."""

import ast
import sys

import pytest

from partitioner.execution.bundle.standalone import copied_files

FRAMEWORKS = {
    "stagecut_runtime/engines/tensorflow.py": {"tensorflow", "keras"},
    "stagecut_runtime/engines/litert.py": {"ai_edge_litert"},
    "stagecut_runtime/engines/onnxruntime.py": {"onnxruntime"},
    "stagecut_runtime/engines/smaug.py": {"google"},
    "stagecut_runtime/generation/generator.py": {"tokenizers"},
    "stagecut_runtime/generation/template.py": {"jinja2"},
    "stagecut_runtime/pictures.py": {"PIL"},
    "stagecut_runtime/tokens.py": {"tokenizers"},
}


@pytest.mark.parametrize("name", copied_files())
def test_a_file_imports_only_what_a_bundle_has(name):
    imported = set()
    for node in ast.walk(ast.parse(copied_files()[name].read_text())):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level <= name.count("/")
            imported.update([] if node.level else [node.module])
    packages = {module.partition(".")[0] for module in imported}
    if name.startswith("stagecut_runtime/serving/"):
        packages -= {"starlette", "uvicorn"}
    assert packages - sys.stdlib_module_names - {"numpy"} == FRAMEWORKS.get(name, set())
