"""mobius' graph for a model of transformers, on that model's own weights."""

from dataclasses import replace
from typing import Any

import mobius
import onnx_ir as ir
import torch
from mobius._config_resolver import _config_from_hf, _default_task_for_model

from partitioner.formats.checkpoints.decoders import reach
from partitioner.graph.caching import FUSED_ATTENTION
from partitioner.wording import name_some

WINDOW = "local_window_size"
_TASK = "text-generation"
# Among the inputs of the fused attention.
_PAST_KEY, _COSINES = 3, 7


def has_graph(config: Any) -> bool:
    """Recurrent and hybrid models have other tasks, whose state is no cache of keys and values."""
    kind = config.model_type
    return kind in mobius.registry and _default_task_for_model(kind) == _TASK


def build(model: Any, context: int | None, is_fused: bool) -> ir.Model:
    """Weights are not copied: each is transposed or joined only as it is saved."""
    module_class = mobius.registry.get(model.config.model_type)
    config = _mended(_config_from_hf(model.config, model.config, module_class), model)
    module = module_class(config)
    _copy_embedding_scale(model, module)
    provider = "cpu" if is_fused else "default"
    built: ir.Model = mobius.build_from_module(module, config, execution_provider=provider)["model"]
    mobius.apply_weights(built, module.preprocess_weights(dict(model.state_dict())))
    if empty := [k for k, value in built.graph.initializers.items() if value.const_value is None]:
        raise ValueError(f"mobius finds no weights for {name_some(empty, 2)}")
    _follow_attention(model, built.graph, context)
    return built


def _mended(config: Any, model: Any) -> Any:
    """mobius overlooks Llama's `mlp_bias`, and guesses an epsilon that OPT does not state."""
    norms = (part for part in model.modules() if isinstance(part, torch.nn.LayerNorm))
    return replace(
        config,
        dtype=ir.DataType.FLOAT,
        max_position_embeddings=min(config.max_position_embeddings, reach.MOST_CONTEXT),
        mlp_bias=getattr(model.config, "mlp_bias", config.mlp_bias),
        rms_norm_eps=next((norm.eps for norm in norms), config.rms_norm_eps),
    )


def _copy_embedding_scale(model: Any, module: Any) -> None:
    """mobius rounds Gemma's."""
    scale = getattr(model.get_input_embeddings(), "embed_scale", None)
    for part in module.modules():
        if scale is not None and hasattr(part, "embed_scale"):
            part.embed_scale = float(scale)


def _follow_attention(model: Any, graph: ir.Graph, context: int | None) -> None:
    """Fusing loses a block's window, and gives all blocks the first one's table of positions.

    So those are taken from transformers, and the scale too, which mobius misreads for Gemma 3.
    """
    scales = {
        part.layer_idx: part.scaling
        for part in model.modules()
        if hasattr(part, "layer_idx") and isinstance(getattr(part, "scaling", None), float)
    }
    windows, tables = reach.windows(model.config), _Tables(model, graph, context)
    for node in (node for node in graph if node.op_type == FUSED_ATTENTION):
        past = node.inputs[_PAST_KEY]
        assert past is not None
        block = int(str(past.name).split(".")[1])
        # ONNX Runtime has no such attribute. It goes by the width of the tables.
        node.attributes.pop("rotary_embedding_dim", None)
        node.attributes.pop(WINDOW, None)
        if window := windows[block]:
            node.attributes.add(ir.AttrInt64(WINDOW, window))
        if block in scales:
            node.attributes.add(ir.AttrFloat32("scale", scales[block]))
        if node.attributes.get_int("do_rotary"):
            for position, table in enumerate(tables.of(block), _COSINES):
                node.replace_input_with(position, table)


class _Tables:
    """The cosines and sines of each position, as transformers computes them."""

    def __init__(self, model: Any, graph: ir.Graph, context: int | None) -> None:
        self._rotary = getattr(model.base_model, "rotary_emb", None)
        self._config, self._graph, self._context = model.config, graph, context
        self._made: dict[tuple[str, ...], list[ir.Value]] = {}

    def of(self, block: int) -> list[ir.Value]:
        """Nothing for a model that keeps them elsewhere. Then mobius' own stay."""
        if self._rotary is None or self._context is None:
            return []
        by_kind = isinstance(getattr(self._rotary, "rope_type", None), dict)
        kind = (self._config.layer_types[block],) if by_kind else ()
        if kind not in self._made:
            waves = self._rotary(torch.zeros(1), torch.arange(self._context)[None], *kind)
            names = (".".join(("rotary_emb", *kind, wave)) for wave in ("cos", "sin"))
            self._made[kind] = list(map(self._table, names, waves))
        return self._made[kind]

    def _table(self, name: str, wave: Any) -> ir.Value:
        """transformers has each angle twice: in two halves, or side by side."""
        first, second = wave[0].chunk(2, dim=-1)
        table = first if first.equal(second) else wave[0, :, ::2]
        return stored(self._graph, name, table.contiguous().numpy())


def stored(graph: ir.Graph, name: str, array: Any) -> ir.Value:
    tensor = ir.tensor(array)
    value = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
    graph.register_initializer(value)
    return value
