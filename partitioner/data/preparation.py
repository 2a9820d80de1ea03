"""How data is made ready for a model: its pixels, its held-out rows, and its labels' losses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer

from partitioner.data import keras_names
from partitioner.graph.graph import Graph
from partitioner.spec import Flag, Number, Spec, invalid, listed, option
from partitioner.wording import name_some


def _by_output_flag(name: str, convert: Callable[[str], Any], several: bool = False) -> Flag:
    """Values are given in order, or each as OUTPUT=VALUE."""

    def read(texts: Sequence[str]) -> Any:
        pairs = [text.rpartition("=") for text in texts]
        if not any(output for output, _, _ in pairs):
            return [convert(text) for text in texts]
        grouped: dict[str, list[Any]] = {}
        for output, _, text in pairs:
            grouped.setdefault(output, []).append(convert(text))
        return grouped if several else {output: values[-1] for output, values in grouped.items()}

    return Flag(name, "[OUTPUT=]NAME" if convert is str else "[OUTPUT=]X", read)


_LISTED_IN_JSON = PlainSerializer(
    lambda value: value if isinstance(value, Mapping) else listed(value),
    when_used="json-unless-none",
)


@dataclass(frozen=True)
class Objective:
    """What is asked of one model output."""

    output: str
    tensor: str
    loss: str
    weight: float
    metrics: tuple[str, ...]
    # A sample's values, where they count as one row whatever the output's shape.
    width: int | None = None


class Pixels(Spec):
    raw_pixels: Annotated[bool, option("Keep pixels from 0 to 255")] = False
    standardise: Annotated[
        bool, option("Standardise each image", "Give each image zero mean and unit spread.")
    ] = False


class Preparation(Pixels):
    """`loss`, `loss_weights` and `metrics` are given once, in order, or by output name."""

    loss: Annotated[
        str | Sequence[str] | Mapping[str, str] | None,
        option("Loss", "Keras' name. By default, one that suits the output's activation."),
        _by_output_flag("--loss", str),
        _LISTED_IN_JSON,
    ] = None
    loss_weights: Annotated[
        Number | Sequence[Number] | Mapping[str, Number] | None,
        option("Loss weights"),
        _by_output_flag("--loss-weight", float),
        _LISTED_IN_JSON,
    ] = None
    metrics: Annotated[
        str | Sequence[str] | Mapping[str, str | Sequence[str]] | None,
        option("Metrics", "Keras' names."),
        _by_output_flag("--metric", str, several=True),
        _LISTED_IN_JSON,
    ] = None
    from_logits: Annotated[bool, option("The outputs are logits")] = False
    validation_split: Annotated[
        Number,
        option(
            "Fraction to validate on",
            "The fraction to hold out: the last rows, or some of each class of images.",
            ge=0,
            lt=1,
        ),
    ] = 0.0
    crop: Annotated[bool, option("Crop larger images")] = False
    flip: Annotated[bool, option("Flip images at random")] = False

    def objectives(self, graph: Graph) -> list[Objective]:
        outputs = [port.name for port in graph.outputs]
        losses = _by_output(self.loss, outputs, "loss")
        weights = _by_output(self.loss_weights, outputs, "loss weight")
        metrics = self.metrics
        if not isinstance(metrics, Mapping | None):
            metrics = dict.fromkeys(outputs, listed(metrics))
        chosen = _by_output(metrics, outputs, "metric")
        found = []
        for port in graph.outputs:
            if losses and port.name not in losses:
                continue
            given = losses.get(port.name) or _suited_loss(graph, port.tensor)
            loss = keras_names.canonical(given, keras_names.LOSSES, "loss")
            usual = ["accuracy"] if "crossentropy" in loss and self.metrics is None else []
            wanted = listed(chosen.get(port.name, usual))
            names = [keras_names.canonical(name, keras_names.METRICS, "metric") for name in wanted]
            if graph.producers[port.tensor].is_input:
                raise invalid(f"The output '{port.name}' is an input. Give `loss` for the others.")
            weight = float(weights.get(port.name, 1))
            found.append(Objective(port.name, port.tensor, loss, weight, tuple(names)))
        return found


def last_activation(graph: Graph, tensor: str) -> str:
    node = graph.producers[tensor]
    return str(node.attrs.get("activation", node.op.lower()))


def _suited_loss(graph: Graph, tensor: str) -> str:
    suited = {"softmax": keras_names.SPARSE_LOSS, "sigmoid": keras_names.BINARY_LOSS}
    return suited.get(last_activation(graph, tensor), "mean_squared_error")


def _by_output(given: Any, outputs: list[str], kind: str) -> Mapping[str, Any]:
    if not given:
        return {}
    if isinstance(given, Mapping):
        if strangers := [name for name in given if name not in outputs]:
            raise invalid(
                f"A {kind} is given for {name_some(strangers)}, but the model's outputs are "
                f"{name_some(outputs, 20)}."
            )
        return given
    values = listed(given)
    if len(values) not in (1, len(outputs)):
        raise invalid(f"Give one {kind}, or one for each of the outputs {name_some(outputs, 20)}.")
    return dict(zip(outputs, values * len(outputs), strict=False))
