"""The Ethos-U target: an int8 stage, compiled by Arm's Vela.

Only the hardware runs Vela's output, so the stage is verified and run as the file that Vela was
given, on LiteRT.
"""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter
from tensorflow.lite.python.convert_phase import ConverterError

from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.formats.tflite.piece import TflitePiece
from partitioner.plan.runtimes import Runtime
from partitioner.targets import litert
from partitioner.targets.exported import CompilerReport, Exported
from partitioner.targets.tracing import port_names

_CONFIGURATION = (
    *("--accelerator-config", "ethos-u55-256", "--config", "Arm/vela.ini"),
    *("--system-config", "Ethos_U55_High_End_Embedded", "--memory-mode", "Shared_Sram"),
)
_NOTE = "the file that Vela compiled is verified on LiteRT; Vela's output needs the hardware."


def export(piece: Piece, stem: Path, target: Runtime, calibration: Sequence[Any] = ()) -> Exported:
    options: dict[str, Any] = {}
    if isinstance(piece, TensorFlowPiece):
        # The accelerator has no dynamic shapes.
        dynamic = all(t.shape and t.shape[0] is None for t in (*piece.inputs, *piece.outputs))
        path = stem.with_suffix(".tflite")
        options = {**port_names(piece), "one_sample_at_a_time": dynamic}
        try:
            path.write_bytes(litert.convert(piece, 1 if dynamic else None, "int8", calibration))
        except ConverterError as error:
            raise litert.explain(error) from None
    else:
        path = piece.save(stem)
    compiled = path.with_name(f"{path.stem}_vela.tflite")
    notes = (_NOTE, *piece.notes) if isinstance(piece, TflitePiece) else (_NOTE,)
    return Exported(path, "litert", options, notes, (compiled,), _compile(path, compiled))


def _compile(path: Path, compiled: Path) -> CompilerReport:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-Pm", "ethosu.vela", *_CONFIGURATION, "--output-dir", folder]
        done = subprocess.run([*command, path.absolute()], capture_output=True, text=True)
        if done.returncode:
            raise ValueError(f"Vela failed: {(done.stderr or done.stdout).strip()[-300:]}.")
        compiled.write_bytes((Path(folder) / compiled.name).read_bytes())
        (summary,) = csv.DictReader(
            next(Path(folder).glob("*summary*.csv")).read_text().splitlines()
        )
    interpreter = Interpreter(str(compiled))
    names = {tensor["index"]: tensor["name"] for tensor in interpreter.get_tensor_details()}
    operators = interpreter._get_ops_details()
    return {
        "basis": "estimated by Vela, for the accelerator's share alone",
        "hardware": f"{summary['accelerator_configuration']}, {summary['system_config']}",
        "time_ms": 1e3 * float(summary["inference_time"]),
        "sram_bytes": round(1024 * float(summary["sram_memory_used"])),
        "flash_bytes": round(1024 * float(summary["off_chip_flash_memory_used"])),
        "accelerated_segments": sum(op["op_name"] == "ethos-u" for op in operators),
        "cpu_operators": [
            {"op": op["op_name"], "tensor": names.get(op["outputs"][0], "")}
            for op in operators
            if op["op_name"] != "ethos-u"
        ],
    }
