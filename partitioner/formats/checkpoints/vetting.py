"""What a checkpoint's configuration may ask for. It is data, and never names code to run."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.formats.checkpoints import can_convert

if TYPE_CHECKING:
    from partitioner.formats.checkpoints import classes
else:
    classes = Deferred("partitioner.formats.checkpoints.classes")

FROM_PYTHON = "in Python, and give it to `partitioner.load(module, example_inputs=...)`."
# transformers would fetch code or kernels for these, or open the files that they name.
_DROPPED = (
    *("auto_map", "custom_pipelines", "attn_implementation", "experts_implementation"),
    *("transformers_weights", "configuration_files", "fast_tokenizer_files", "name_or_path"),
    *("kernel_config", "use_kernels", "use_pretrained_backbone", "init_inputs"),
)


def refusal(config: Mapping[str, Any], name: str) -> StagecutError | None:
    """Why it cannot be converted, as far as that shows before its weights are there."""
    if "architecture" in config and "pretrained_cfg" in config:
        return unsupported(name, "is a model of timm, not of transformers")
    if not isinstance(config.get("model_type"), str):
        return unsupported(name, "is not a model of transformers: its config.json has no type")
    if config.get("auto_map") and not (can_convert() and classes.is_known(config)):
        return StagecutError(
            "custom_code",
            f"'{name}' needs its own code, which Stagecut never runs. Use an ONNX export of it. "
            f"If you trust it, load it yourself {FROM_PYTHON}",
        )
    if config.get("quantization_config"):
        return StagecutError(
            "unsupported_file",
            f"'{name}' is quantised for another runtime. Use the model that it was made from, "
            "and a target with small weights.",
        )
    return None


def unsupported(name: str, reason: str) -> StagecutError:
    detail = f"'{name}' {reason}. Use an ONNX export of it, or build it {FROM_PYTHON}"
    return StagecutError("unsupported_file", detail)


def harmless(settings: Any) -> Any:
    """Without the keys that point at anything outside it, at any depth."""
    if isinstance(settings, list):
        return list(map(harmless, settings))
    if not isinstance(settings, dict):
        return settings
    return {key: harmless(value) for key, value in settings.items() if _is_kept(key, value)}


def _is_kept(key: str, value: Any) -> bool:
    if (key, value) == ("__type", "AddedToken"):  # as older tokenizers mark a special token
        return True
    return key not in _DROPPED and not key.startswith("_") and not key.endswith("_file")
