"""Every field of the schema reaches a stage, with its indices renumbered."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from partitioner.formats.tflite.fields import REFERENCES
from partitioner.formats.tflite.flatbuffer import op_name, read_flatbuffer
from partitioner.formats.tflite.packing import write_model
from partitioner.formats.tflite.writing import PartWriter
from tests.support.models import noise, open_here, refusal
from tests.support.tflite import Draft, chain, oracle, pipeline, stage_files, unpacked

HANDLED = {
    # Written anew for each stage.
    "Model": "operatorCodes subgraphs buffers metadataBuffer metadata signatureDefs",
    "SubGraph": "tensors inputs outputs operators",
    "Metadata": "buffer",
    "SignatureDef": "inputs outputs subgraphIndex",
    "TensorMap": "tensorIndex",
    # Offsets into the file, whose data is taken in.
    "Buffer": "offset size",
    "Operator": "largeCustomOptionsOffset largeCustomOptionsSize",
}
INTO_DEBUG_METADATA = {"SubGraph": "debugMetadataIndex", "Operator": "debugMetadataIndex"}
BLOCKED = {
    "Model": "externalBufferGroups externalBuffers",
    "Tensor": "externalBuffer",
    "ExternalBuffer": "id group offset length packing",
    "ExternalBufferGroup": "name",
}


def test_every_field_of_the_installed_schema_is_classified():
    lines = Path(__file__).with_name("plain_fields.txt").read_text().splitlines()[1:]
    plain = dict(line.split(maxsplit=1) for line in lines)
    classified = [(table, field) for table, fields in REFERENCES.items() for field in fields]
    for group in (plain, HANDLED, INTO_DEBUG_METADATA, BLOCKED):
        classified += [(table, field) for table in group for field in group[table].split()]
    installed = [
        (name.removesuffix("T"), field)
        for name, table in vars(schema).items()
        if hasattr(table, "Pack")
        for field in vars(table())
    ]
    assert set(installed) - set(classified) == set(), "does it hold an index? See REFERENCES"
    assert sorted(classified) == sorted(installed)


def blockwise_model():
    """Two products with int4 weights, and a scale for each 32 of them."""
    draft, random = Draft(), np.random.default_rng(0)
    draft.graph.inputs = [last] = [draft.tensor("x", (1, 64))]
    for name in ("a", "b"):
        scales = random.integers(1, 9, (64, 2)).astype("float16") / 64
        details = schema.BlockwiseQuantizationT(
            draft.tensor(f"{name}_scales", (64, 2), "FLOAT16", scales), -1, 32
        )
        quantization = schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
        )
        packed = random.integers(0, 256, 64 * 32, "uint8")
        kernel = draft.tensor(f"{name}_kernel", (64, 64), "INT4", packed, quantization=quantization)
        source, last = last, draft.tensor(name, (1, 64))
        options = schema.FullyConnectedOptionsT()
        draft.operator("FULLY_CONNECTED", [source, kernel, -1], [last], options)
    draft.graph.outputs = [last]
    return draft


def test_blockwise_weights_take_their_scales_along(tmp_path):
    path, sample = blockwise_model().save(tmp_path), noise(1, 64)
    opened = open_here(path)
    assert np.abs(oracle(path, sample)).max() > 1
    np.testing.assert_array_equal(pipeline(opened, tmp_path)(sample), oracle(path, sample))
    assert [node.weight_bytes for node in opened.graph.operations] == [64 * 32 + 64 * 2 * 2] * 2


def test_weights_are_aligned_as_the_schema_asks(tmp_path):
    for _, path in stage_files(open_here(blockwise_model().save(tmp_path)), tmp_path):
        content = path.read_bytes()
        stored = [b.data.tobytes() for b in unpacked(path).buffers if b.data is not None]
        assert [content.index(data) % 16 for data in stored] == [0, 0]


def last_operator_alone(draft, folder):
    """Written without being run, since LiteRT has no kernel for some of these."""
    model, _ = read_flatbuffer(draft.save(folder), "model")
    last = model.subgraphs[0].operators[-1]
    write_model(PartWriter(model, 0, [last], last.inputs[:1], last.outputs).part, folder / "part")
    return unpacked(folder / "part")


def test_scales_and_zero_points_over_several_axes_are_renumbered(tmp_path):
    draft = chain("ABS", "NEG", "TANH")
    parts = [draft.tensor(name, (1,), values=np.ones(1, "float32")) for name in ("zeros", "scales")]
    draft.graph.tensors[draft.graph.outputs[0]].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.MultiAxisQuantization,
        details=schema.MultiAxisQuantizationT(parts[1], parts[0], 4, [0, 1]),
    )
    (graph,) = last_operator_alone(draft, tmp_path).subgraphs
    details = graph.tensors[graph.outputs[0]].quantization.details
    assert graph.tensors[details.scales].name == b"scales"
    assert graph.tensors[details.zeroPoints].name == b"zeros"
    assert list(details.quantizedDimensions) == [0, 1]


@pytest.mark.parametrize(
    ("op", "options", "field", "expected"),
    [
        ("CALL", schema.CallOptionsT(3), "subgraph", ["SIN"]),
        ("IF", schema.IfOptionsT(3, 2), "elseSubgraphIndex", ["COS"]),
        (
            "STABLEHLO_CASE",
            schema.StablehloCaseOptionsT([3, 2]),
            "branchSubgraphIndices",
            ["SIN", "COS"],
        ),
        (
            "STABLEHLO_CUSTOM_CALL",
            schema.StablehloCustomCallOptionsT(calledComputations=[2]),
            "calledComputations",
            ["COS"],
        ),
    ],
)
def test_called_subgraphs_come_along(op, options, field, expected, tmp_path):
    draft = chain("ABS")
    draft.operator(op, draft.graph.outputs, [draft.tensor("y", (1, 4))], options)
    for inner in ("EXP", "COS", "SIN"):
        draft.add_subgraph()
        draft.operator(inner, [draft.tensor("in", (1, 4))], [draft.tensor("out", (1, 4))])
    part = last_operator_alone(draft, tmp_path)
    (caller,) = part.subgraphs[0].operators
    called = np.atleast_1d(getattr(caller.builtinOptions or caller.builtinOptions2, field))
    assert [op_name(part, part.subgraphs[n].operators[0]) for n in called] == expected


def test_data_behind_the_flatbuffer_is_taken_in(tmp_path):
    draft = chain("ABS")
    draft.model.buffers.append(schema.BufferT(offset=4096, size=16))
    bias = draft.tensor("bias", (1, 4))
    draft.graph.tensors[bias].buffer = 1
    appended = {"largeCustomOptionsOffset": 4112, "largeCustomOptionsSize": 7}
    draft.operator("ADD", [1, bias], [draft.tensor("y", (1, 4))], **appended)
    draft.graph.outputs = [len(draft.graph.tensors) - 1]
    path, values = draft.save(tmp_path), noise(1, 4)
    path.write_bytes(path.read_bytes().ljust(4096, b"\0") + values.tobytes() + b"options")
    np.testing.assert_array_equal(
        pipeline(open_here(path), tmp_path)(-(values**2)), values**2 + values
    )
    (operator,) = unpacked(tmp_path / "stage_2.tflite").subgraphs[0].operators
    assert (operator.customOptions.tobytes(), operator.largeCustomOptionsOffset) == (b"options", 0)


def test_weights_in_other_files_are_refused(tmp_path):
    draft = blockwise_model()
    kernel = draft.graph.tensors[2]
    kernel.buffer, kernel.externalBuffer = 0, 1
    draft.model.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    draft.model.externalBuffers = [schema.ExternalBufferT(1, 0, 0, 2048)]
    error = refusal(open_here(draft.save(tmp_path)).graph.require_runnable)
    assert error.code == "external_weights"
    assert "one self-contained file" in error.detail


class SoftmaxOptionsT:
    """As a later schema might have it, with a second field."""

    def Pack(self, builder):
        builder.StartObject(2)
        builder.PrependFloat32Slot(0, 1.0, 0.0)
        builder.PrependInt32Slot(1, 7, 0)
        return builder.EndObject()


@pytest.mark.parametrize(
    ("kind", "table"), [(schema.BuiltinOptions.SoftmaxOptions, "SoftmaxOptions"), (250, "Operator")]
)
def test_a_file_that_is_newer_than_the_schema_is_refused(kind, table, tmp_path):
    draft = chain("ABS", "SOFTMAX")
    operator = draft.graph.operators[1]
    operator.builtinOptionsType, operator.builtinOptions = kind, SoftmaxOptionsT()
    error = refusal(open_here(draft.save(tmp_path)).graph.require_runnable)
    assert error.code == "newer_format"
    assert f"'{table}'" in error.detail
    assert "Upgrade ai-edge-litert" in error.detail


def test_slots_of_deprecated_fields_do_not_make_a_file_newer(tmp_path):
    draft = chain("ABS")
    draft.operator("RESIZE_BILINEAR", [0], [1], schema.ResizeBilinearOptionsT(True, True))
    assert read_flatbuffer(draft.save(tmp_path), "model")[1] == []
