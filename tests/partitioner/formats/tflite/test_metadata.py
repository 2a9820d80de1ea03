"""What a model says of itself reaches its stages."""

import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from partitioner.plan import runtimes
from partitioner.targets import litert
from tests.support.models import assert_close, noise, open_here
from tests.support.tflite import chain, converted, pack, stage_files, traced, unpacked


@pytest.fixture(scope="module")
def two_signatures(tmp_path_factory):
    def score(image, bias):
        return {"scores": tf.tanh(image) + bias}

    return converted(
        tmp_path_factory.mktemp("signatures"),
        embed=traced(lambda text: {"vector": tf.exp(tf.sin(text))}, text=(None, 3)),
        score=traced(score, image=(None, None), bias=(None, 1)),
    )


def entries(path):
    model = unpacked(path)
    return {m.name.decode(): model.buffers[m.buffer].data.tobytes() for m in model.metadata}


def test_stages_have_the_signature_with_its_names(two_signatures, tmp_path):
    given = {"image": noise(2, 5), "bias": noise(2, 1, seed=1)}
    opened = open_here(two_signatures, signature="score", samples=given)
    first, second = (Interpreter(str(path)) for _, path in stage_files(opened, tmp_path))
    between = first.get_signature_runner("score")(image=given["image"])
    assert list(between) == [opened.graph.operations[0].id]
    results = second.get_signature_runner("score")(**between, bias=given["bias"])
    assert_close(results["scores"], np.tanh(given["image"]) + given["bias"])


def test_inputs_keep_their_names_and_also_answer_to_the_signatures(two_signatures):
    graph = open_here(two_signatures, signature="score", input_shapes={"image": (1, 7)}).graph
    inputs = {node.id: node for node in graph.nodes if node.is_input}
    assert {port.name for port in graph.inputs} == {"score_image:0", "score_bias:0"}
    assert inputs["score_image:0"].outputs[0].example == (1, 7)
    assert inputs["score_image:0"].attrs == {"signature_name": "image"}


def test_metadata_is_kept_unless_it_lists_positions(tmp_path):
    draft = chain("ABS", "NEG")
    kept = {"min_runtime_version": b"1.5.0", "debug_metadata": b"places", "licence": b"MIT"}
    for name, content in kept.items():
        draft.metadata(name, content)
    draft.metadata("OfflineMemoryAllocation", np.array([1, 0, 3, 0, 16, 0], "int32").tobytes())
    draft.metadata("TFLITE_METADATA", b"\xff\xff\0\0M001")
    draft.graph.debugMetadataIndex, draft.graph.operators[1].debugMetadataIndex = 0, 5
    opened = open_here(draft.save(tmp_path))
    stage, path = stage_files(opened, tmp_path)[1]
    assert entries(path) == kept
    (graph,) = unpacked(path).subgraphs
    assert (graph.debugMetadataIndex, graph.operators[0].debugMetadataIndex) == (0, 5)
    assert unpacked(path).description == b"Drafted. Cut by Stagecut"
    first, second = litert.export(opened.cut(stage), tmp_path / "s", runtimes.get("litert")).notes
    assert "'OfflineMemoryAllocation' is left out" in first
    assert "'TFLITE_METADATA' is left out, as it cannot be read" in second


def tables(table, slot):
    entry = table.Offset(4 + 2 * slot)
    places = [table.Vector(entry) + 4 * n for n in range(table.VectorLen(entry))] if entry else []
    return [flatbuffers.Table(table.Bytes, table.Indirect(place)) for place in places]


def words(table, slot=0):
    entry = table.Offset(4 + 2 * slot)
    return table.String(table.Pos + entry).decode() if entry else None


def test_the_description_of_inputs_and_outputs_goes_to_the_stages_that_have_them(tmp_path):
    name, subgraphs, licence, inputs, outputs, files, output_groups = 0, 3, 5, 2, 3, 6, 8
    described = {
        inputs: [{name: "picture"}],
        outputs: [{name: "probability", files: [{name: "labels.txt"}]}],
        output_groups: [{name: "answers"}],
    }
    builder = flatbuffers.Builder()
    root = pack(builder, {name: "Pets", licence: "MIT", subgraphs: [described]})
    builder.Finish(root, b"M001")
    draft = chain("ABS", "NEG")
    draft.metadata("TFLITE_METADATA", bytes(builder.Output()))
    path = draft.save(tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    found = []
    for _, stage in stage_files(open_here(path), tmp_path):
        content = entries(stage)["TFLITE_METADATA"]
        model = flatbuffers.Table(content, flatbuffers.Table(content, 0).Indirect(0))
        assert (content[4:8], words(model), words(model, licence)) == (b"M001", "Pets", "MIT")
        (graph,) = tables(model, subgraphs)
        found.append([list(map(words, tables(graph, s))) for s in (inputs, outputs, output_groups)])
        assert zipfile.ZipFile(stage).read("labels.txt") == b"cat\ndog\n"
        Interpreter(str(stage)).allocate_tensors()
    assert found == [[["picture"], ["abs"], []], [["abs"], ["probability"], ["answers"]]]
    assert words(tables(tables(graph, outputs)[0], files)[0]) == "labels.txt"
