"""Runs Arm's compiler Vela, and reads what it reports."""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from partitioner.targets.exported import CompilerReport

_CONFIGURATION = (
    *("--accelerator-config", "ethos-u55-256", "--config", "Arm/vela.ini"),
    *("--system-config", "Ethos_U55_High_End_Embedded", "--memory-mode", "Shared_Sram"),
)


def compile_file(path: Path, compiled: Path) -> CompilerReport:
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
