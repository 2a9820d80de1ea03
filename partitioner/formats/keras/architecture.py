"""A Keras configuration as a flat list of calls, with nested models opened.

No keras.Model is built on the way. That keeps the work linear in the number of layers, and lets
a model be shown although some of its layers may not run.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.keras import Config
from partitioner.formats.keras.inbound import History, parse_call, parse_references
from partitioner.formats.keras.nesting import keyed_leaves, leaves, map_leaves
from partitioner.graph.graph import Shape
from partitioner.graph.naming import NamePool
from partitioner.graph.order import ancestors_first

_Call = tuple[list[Any], Config]


@dataclass(eq=False)
class LayerSpec:
    """One layer's entry. A model has `children`; a shared layer is one object in all places."""

    id: str
    name: str
    entry: Config
    frozen: bool
    children: list["LayerSpec"] | None = None
    calls: dict[str, list[_Call]] = field(default_factory=dict)
    inputs: Any = None
    outputs: Any = None

    @property
    def class_name(self) -> str:
        return str(self.entry["class_name"])

    @property
    def config(self) -> Any:
        return self.entry["config"]

    @property
    def is_operation(self) -> bool:
        """Whether this is a `keras.ops` call, and not a layer, some of which share its name."""
        module = self.entry.get("module")
        if module:
            return str(module).startswith(("keras.src.ops", "keras.src.activations"))
        return self.children is None and "trainable" not in self.config


@dataclass(frozen=True)
class Ref:
    """Output `index` of a call, or its whole result."""

    call: str
    index: int | None


@dataclass(frozen=True)
class Call:
    """An InputLayer call is a model input, or with an argument, the input of a nested model."""

    id: str
    layer: LayerSpec
    group: str
    args: list[Any]
    kwargs: Config


@dataclass
class Architecture:
    root: LayerSpec
    calls: list[Call] = field(default_factory=list)
    inputs: list[tuple[str, Ref]] = field(default_factory=list)
    outputs: list[tuple[str, Ref]] = field(default_factory=list)
    recorded: dict[Ref, tuple[Shape, str]] = field(default_factory=dict)


def is_model(entry: Config) -> bool:
    config = entry["config"]
    return entry["class_name"] == "Sequential" or {"layers", "output_layers"} <= set(config)


def flatten(config: Config) -> Architecture:
    if not is_model(config):
        raise StagecutError(
            "subclassed_model",
            f"'{config['class_name']}' is a subclassed Keras model: its graph is Python code, "
            "which the file does not hold. Export it with model.export('folder') in Keras 3, or "
            "model.save('folder') in Keras 2, and give that SavedModel, as a folder or a zip.",
        )
    root = _SpecReader().read(config, "", frozen=False, depth=0)
    architecture = Architecture(root)
    _Flattener(architecture).open_root()
    return architecture


class _SpecReader:
    def __init__(self) -> None:
        self._ids = NamePool("#")
        self._shared: dict[Any, LayerSpec] = {}
        self._count = 0

    def read(self, entry: Config, prefix: str, frozen: bool, depth: int) -> LayerSpec:
        if depth > limits.MAX_NESTING:
            raise limits.too_large("The model nests", depth, limits.MAX_NESTING, "models")
        self._count += 1
        limits.check_node_count(self._count - 1)
        shared_id = entry.get("shared_object_id")
        if shared_id in self._shared:
            return self._shared[shared_id]
        if isinstance(entry["config"], list):  # a Sequential before Keras 2.2.3
            entry = {**entry, "config": {"name": "sequential", "layers": entry["config"]}}
        name = _name(entry)
        frozen = frozen or entry["config"].get("trainable") is False
        spec = LayerSpec(self._ids.take(prefix + name) if depth else "", name, entry, frozen)
        if is_model(entry):
            self._read_model(spec, spec.id + "/" if depth else "", depth)
        if shared_id is not None:
            self._shared[shared_id] = spec
        return spec

    def _read_model(self, spec: LayerSpec, prefix: str, depth: int) -> None:
        entries = list(spec.config["layers"])
        sequential = spec.class_name == "Sequential"
        if sequential and entries[0]["class_name"] != "InputLayer":
            entries.insert(0, _implied_input(spec, entries[0]))
        # Keras keeps each layer's own flag when it loads a model, whatever the model's says.
        spec.children = [self.read(entry, prefix, False, depth + 1) for entry in entries]
        if sequential:
            previous = spec.inputs = History(spec.children[0].name, 0, 0)
            spec.calls[previous.layer] = [([], {})]
            for child in spec.children[1:]:
                calls = spec.calls.setdefault(child.name, [])
                calls.append(([previous], {}))
                previous = History(child.name, len(calls) - 1, None)
            spec.outputs = previous
            return
        for entry, child in zip(entries, spec.children, strict=True):
            nodes = entry.get("inbound_nodes") or []
            spec.calls[child.name] = [parse_call(node, child.class_name) for node in nodes]
            if child.class_name == "InputLayer":
                spec.calls[child.name] = [([], {})]
        spec.inputs = parse_references(spec.config["input_layers"])
        spec.outputs = parse_references(spec.config["output_layers"])
        _renumber_model_calls(spec, spec.children)


def _name(entry: Config) -> str:
    return str(entry.get("name") or entry["config"].get("name") or entry["class_name"].lower())


def _implied_input(model: LayerSpec, first: Config) -> Config:
    """A Sequential may leave its input to its first layer, or to the shape it was built for."""
    inner = first["config"]
    while (nested := inner if isinstance(inner, list) else inner.get("layers")) is not None:
        inner = nested[0]["config"]
    shape = (
        inner.get("batch_input_shape")
        or inner.get("batch_shape")
        or model.config.get("build_input_shape")
        or (model.entry.get("build_config") or {}).get("input_shape")
    )
    dtype = inner.get("dtype") if isinstance(inner.get("dtype"), str) else "float32"
    name = f"{_name(first)}_input"
    return {
        "class_name": "InputLayer",
        "implied": True,
        "config": {"name": name, "batch_shape": shape, "dtype": dtype},
    }


def _renumber_model_calls(model: LayerSpec, children: list[LayerSpec]) -> None:
    """Keras counts a nested model's own construction as its call 0, but not in every place."""
    nested = {child.name for child in children if child.children is not None}
    if not nested:
        return

    def renumber(value: Any, shift: dict[str, int]) -> Any:
        def one(leaf: Any) -> Any:
            if not isinstance(leaf, History) or leaf.layer not in nested:
                return leaf
            return replace(leaf, call=max(0, leaf.call - shift.get(leaf.layer, 0)))

        return map_leaves(one, value)

    entries = model.config["layers"]
    if any("args" in node for entry in entries for node in entry.get("inbound_nodes") or []):
        functional = {c.name: 1 for c in children if c.class_name != "Sequential"}
        model.outputs = renumber(model.outputs, functional)
        return
    highest: Counter[str] = Counter()
    for leaf in leaves([model.calls, model.outputs]):
        if isinstance(leaf, History):
            highest[leaf.layer] = max(highest[leaf.layer], leaf.call)
    shift = {name: max(0, highest[name] + 1 - len(model.calls[name])) for name in nested}
    model.calls, model.outputs = renumber(model.calls, shift), renumber(model.outputs, shift)


class _Flattener:
    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        self._ids = NamePool("#")

    def open_root(self) -> None:
        root = self._architecture.root
        inputs, outputs = self._open(root, "", None, {})
        for ports, declared, refs in (
            (self._architecture.inputs, root.inputs, inputs),
            (self._architecture.outputs, root.outputs, outputs),
        ):
            for (key, history), ref in zip(keyed_leaves(declared), leaves(refs), strict=False):
                ports.append((key or history.layer, ref))
        # A Sequential that ends in a nested model has as many outputs as that model.
        for ref in leaves(outputs)[len(self._architecture.outputs) :]:
            self._architecture.outputs.append((self._architecture.outputs[0][0], ref))

    def _open(self, model: LayerSpec, group: str, fed: Any, kwargs: Config) -> tuple[Any, Any]:
        """Add a model's calls in the order of its configuration, which Keras runs them in."""
        children = {child.name: child for child in model.children or []}
        results: dict[tuple[str, int], Any] = {}
        nested_inputs = _nested_inputs(model, fed, kwargs.get("mask"))
        inherited = {"training": kwargs["training"]} if kwargs.get("training") is not None else {}

        def parents(key: tuple[str, int]) -> list[tuple[str, int]]:
            found = leaves(model.calls[key[0]][key[1]])
            return [(leaf.layer, leaf.call) for leaf in found if isinstance(leaf, History)]

        def resolve(leaf: Any) -> Any:
            if not isinstance(leaf, History):
                return leaf
            result = results[leaf.layer, leaf.call]
            if leaf.index is None:
                return result
            whole = isinstance(result, Ref) and result.index is None
            ref = Ref(result.call, leaf.index) if whole else leaves(result)[leaf.index]
            if leaf.shape is not None and leaf.dtype is not None:
                self._architecture.recorded[ref] = leaf.shape, leaf.dtype
            return ref

        keys = [(name, number) for name in children for number in range(len(model.calls[name]))]
        for name, number in ancestors_first(keys, parents):
            layer = children[name]
            args, options = nested_inputs.get(name) or map_leaves(
                resolve, model.calls[name][number]
            )
            if not layer.is_operation and options.get("training") is None:
                options = {**options, **inherited}
            call_id = self._ids.take(f"{group}/{name}" if group else name)
            if layer.children is not None:
                first = args[0] if args else options["inputs"]
                results[name, number] = self._open(layer, call_id, first, options)[1]
                continue
            self._architecture.calls.append(Call(call_id, layer, group, args, options))
            limits.check_node_count(len(self._architecture.calls))
            results[name, number] = Ref(call_id, None)
        outputs = map_leaves(resolve, model.outputs)
        single = isinstance(outputs, list | tuple) and len(outputs) == 1
        return map_leaves(resolve, model.inputs), outputs[0] if single else outputs


def _nested_inputs(model: LayerSpec, fed: Any, masks: Any) -> dict[str, _Call]:
    """What each input layer of a nested model receives."""
    if fed is None:
        return {}
    names = [history.layer for history in leaves(model.inputs)]
    if isinstance(fed, dict) and not isinstance(model.inputs, dict):
        fed = [fed[name] for name in names]
    elif isinstance(fed, Ref) and fed.index is None and len(names) > 1:
        fed = [Ref(fed.call, index) for index in range(len(names))]
    values = [fed] if len(names) == 1 and model.class_name == "Sequential" else leaves(fed)
    padded = [*leaves(masks), *[None] * len(names)]
    return {
        name: ([value], {} if mask is None else {"mask": mask})
        for name, value, mask in zip(names, values, padded, strict=False)
    }
