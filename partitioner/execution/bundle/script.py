"""The script in each bundle: the engines that it needs, the runner, and a command line."""

import ast
import importlib.util
from pathlib import Path

from partitioner.execution.bundle.manifest import SAMPLE_NAME, Manifest
from partitioner.runtime.engines import ENGINES

SCRIPT_NAME = "run.py"
_PACKAGES = {
    "tensorflow": "tensorflow",
    "litert": "ai-edge-litert",
    "onnxruntime": "onnxruntime",
    "smaug": "protobuf",
}

# NumPy only has these types through ml_dtypes.
_NARROW_TYPES = ("bfloat16", "float8", "float4", "int4", "uint4", "int2", "uint2")

_HEADER = '''"""Runs the stages in this folder, one after another. Stagecut is not needed.

    pip install numpy {packages}
    python run.py {inputs} outputs.npz

To run a stage on another machine, take its file and its engine class. manifest.json lists the
tensors that each stage takes and gives, in order.
"""
'''
_MAIN = """
ENGINES = {{{engines}}}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the stages in this folder.")
    parser.add_argument("inputs", type=Path, help="an .npz file of the model's inputs")
    parser.add_argument("outputs", type=Path, help="the .npz file to write")
    parser.add_argument("--import", dest="modules", action="append", default=[], metavar="MODULE")
    arguments = parser.parse_args(){imports}
    pipeline = Pipeline(Path(__file__).parent, ENGINES.__getitem__)
    try:
        read = [arguments.inputs, Path(__file__), *pipeline.files]
        read += [Path(module) for module in arguments.modules if module.endswith(".py")]
        if arguments.outputs.is_file() and any(map(arguments.outputs.samefile, read)):
            raise ValueError(f"'{{arguments.outputs}}' is read here. Choose another output.")
        arrays = np.load(arguments.inputs)
        results = pipeline(arrays)
        for note in input_notes(pipeline.manifest["inputs"], arrays):
            print("Note:", note, file=sys.stderr)
        with written_aside(arguments.outputs) as aside:
            save_arrays(aside, results)
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        parser.error(str(error))
    for name, result in results.items():
        print(name, result.shape, result.dtype)
"""
_IMPORT_CUSTOM = "\n    for module in arguments.modules:\n        import_custom_objects(module)"


def write_script(folder: Path, manifest: Manifest) -> None:
    engine_names = sorted({stage["engine"] for stage in manifest["stages"]})
    used = {name: ENGINES[name].split(":") for name in engine_names}
    imports, bodies = dict.fromkeys(("import argparse", "import sys")), []
    shared = [f"partitioner.runtime.{name}" for name in ("arrays", "files", "inputs", "pipeline")]
    for module in (*(module for module, _ in used.values()), *shared):
        spec = importlib.util.find_spec(module)
        assert spec is not None
        source = Path(str(spec.origin)).read_text(encoding="utf-8")
        statements = [
            s for s in ast.parse(source).body if isinstance(s, ast.Import | ast.ImportFrom)
        ]
        absolute = (s for s in statements if not getattr(s, "level", 0))
        imports.update(dict.fromkeys(map(ast.unparse, absolute)))
        bodies.append("\n".join(source.splitlines()[statements[-1].end_lineno :]).strip())
    packages = [_PACKAGES[name] for name in used]
    if any(tensor["dtype"].startswith(_NARROW_TYPES) for tensor in manifest["tensors"].values()):
        packages.append("ml-dtypes")
    header = _HEADER.format(
        packages=" ".join(packages),
        inputs=SAMPLE_NAME if (folder / SAMPLE_NAME).exists() else "YOUR_INPUTS.npz",
    )
    main = _MAIN.format(
        engines=", ".join(f'"{name}": {engine}' for name, (_, engine) in used.items()),
        imports=_IMPORT_CUSTOM if "tensorflow" in used else "",
    )
    parts = [header + "\n" + "\n".join(sorted(imports, reverse=True)), *bodies, main.lstrip()]
    (folder / SCRIPT_NAME).write_text("\n\n\n".join(parts), encoding="utf-8")
