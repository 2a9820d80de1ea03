"""The manifest: a bundle's wiring, as versioned JSON."""

import hashlib
import json
from pathlib import Path
from typing import NotRequired

from typing_extensions import TypedDict

from partitioner.errors import StagecutError, require_version
from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.execution.bundle.state import Generation, StateEntry
from partitioner.execution.bundle.transfers import SplitTransfer
from partitioner.execution.bundle.verification import Verification
from partitioner.graph.fitting import FedPort
from partitioner.graph.stored import TensorDict
from partitioner.plan.crossings import Crossing
from partitioner.plan.machine import Machine, MachineDict
from partitioner.plan.rival import CompressedInput
from partitioner.plan.sending import Blocking
from partitioner.plan.wiring import WiredStage
from partitioner.targets.exported import CompilerReport, EngineOptions

BUNDLE_VERSION = 1
MANIFEST_NAME = "manifest.json"
SAMPLE_NAME = "sample_inputs.npz"
# Not tokenizer.json, which a model's own folder has.
TOKENIZER_NAME = "stagecut_tokenizer.json"
_REQUIRED = ("model", "inputs", "outputs", "stages", "tensors")


class BundledModel(TypedDict):
    name: str
    format: str


class BundledTokenizer(TypedDict):
    file: str
    max_length: int | None


class StageEntry(TypedDict):
    """`companions` are further files, as digests by name.

    Outputs travel as float16 if `halved`, or as `int8`. `exact` says why others of float32 do not.
    """

    target: str
    file: str
    bytes: int
    sha256: str
    companions: dict[str, str]
    report: CompilerReport | None
    engine: str
    options: EngineOptions
    inputs: list[str]
    outputs: list[str]
    halved: list[str]
    int8: NotRequired[dict[str, Blocking]]
    exact: NotRequired[dict[str, str]]
    custom: MachineDict | None
    nodes: list[str]


class Wiring(TypedDict):
    """All that it takes to run the stages. Each split's `link_mbps` decides on compression."""

    version: int
    model: BundledModel
    inputs: list[FedPort]
    outputs: list[FedPort]
    stages: list[StageEntry]
    tensors: dict[str, TensorDict]
    state: NotRequired[list[StateEntry]]
    generation: NotRequired[Generation]
    link_mbps: NotRequired[list[float | None]]


class Reused(TypedDict):
    """What came from the cache: stages by their index, and what the unsplit model gives."""

    stages: list[int]
    reference: bool


class Manifest(Wiring):
    """`files` has the digests of all but the stages' files. The first release stored none."""

    notes: list[str]
    verification: Verification
    files: NotRequired[dict[str, str]]
    tokenizer: NotRequired[BundledTokenizer]
    crossings: NotRequired[list[Crossing]]
    transfers: NotRequired[list[SplitTransfer]]
    compressed_input: NotRequired[CompressedInput | None]
    reused: NotRequired[Reused]
    precision: NotRequired[PrecisionChoice]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_manifest(folder: Path, manifest: Wiring) -> None:
    (folder / MANIFEST_NAME).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a bundle whose stage files are all there and unchanged."""
    manifest = parse_manifest(folder)
    try:
        for name, digest in stage_files(manifest).items():
            if sha256_of(folder / name) != digest:
                raise ValueError(f"{name} has changed since it was verified")
    except (OSError, ValueError) as error:
        raise _invalid(folder, error) from None
    return manifest


def parse_manifest(folder: Path) -> Manifest:
    try:
        manifest: Manifest = json.loads((folder / MANIFEST_NAME).read_bytes())
        require_version("bundle", manifest["version"], BUNDLE_VERSION)
        if missing := [key for key in _REQUIRED if key not in manifest]:
            raise ValueError(f"its {MANIFEST_NAME} has no '{missing[0]}'")
        strays = [name for name in stage_files(manifest) if Path(name).name != name]
        if "tokenizer" in manifest and manifest["tokenizer"]["file"] not in manifest["files"]:
            strays.append(manifest["tokenizer"]["file"])
        strays += [name for name in listed_files(manifest) if _leads_out(Path(name))]
        if strays:
            raise ValueError(f"its {MANIFEST_NAME} lists '{strays[0]}', which lies elsewhere")
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _invalid(folder, error) from None
    return manifest


def stage_files(manifest: Manifest) -> dict[str, str]:
    """Digests by name."""
    return {
        name: digest
        for stage in manifest["stages"]
        for name, digest in {stage["file"]: stage["sha256"], **stage["companions"]}.items()
    }


def listed_files(manifest: Manifest) -> dict[str, str]:
    return {**stage_files(manifest), **manifest.get("files", {})}


def _leads_out(path: Path) -> bool:
    return path.is_absolute() or ".." in path.parts


def _invalid(folder: Path, error: Exception) -> StagecutError:
    return StagecutError(
        "invalid_bundle",
        f"'{folder}' is not a whole bundle: {error}. Give the folder that a split wrote, or "
        "an unpacked download.",
    )


def wired_stages(manifest: Wiring) -> list[WiredStage]:
    return [
        WiredStage(index, s["target"], tuple(s["nodes"]), tuple(s["inputs"]), tuple(s["outputs"]))
        for index, s in enumerate(manifest["stages"])
    ]


def engines_of(manifest: Wiring) -> list[str]:
    return sorted({stage["engine"] for stage in manifest["stages"]})


def machine_of(stage: StageEntry) -> Machine:
    return Machine(**stage["custom"]) if stage["custom"] else Machine()
