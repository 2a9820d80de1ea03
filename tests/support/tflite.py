"""TFLite files written field by field, and stages run in this process."""

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from partitioner.plan.wiring import wire
from partitioner.runtime.engines.litert import LiteRtEngine
from tests.support.models import node_per_stage


class Draft:
    """A model whose last subgraph is being written."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], b"Drafted.", [schema.BufferT()])
        self.add_subgraph()

    def add_subgraph(self):
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)

    def buffer(self, content):
        self.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, name, shape, dtype="FLOAT32", values=None, **fields):
        buffer = 0 if values is None else self.buffer(values.tobytes())
        dtype = getattr(schema.TensorType, dtype)
        self.graph.tensors.append(schema.TensorT(list(shape), dtype, buffer, name, **fields))
        return len(self.graph.tensors) - 1

    def operator(self, op, inputs, outputs, options=None, **fields):
        code = getattr(schema.BuiltinOperator, op)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
        if options is not None:
            kind = type(options).__name__.removesuffix("T")
            union = "" if hasattr(schema.BuiltinOptions, kind) else "2"
            fields[f"builtinOptions{union}"] = options
            number = getattr(getattr(schema, f"BuiltinOptions{union}"), kind)
            fields[f"builtinOptions{union}Type"] = number
        index = len(self.model.operatorCodes) - 1
        self.graph.operators.append(schema.OperatorT(index, inputs, outputs, **fields))

    def metadata(self, name, content):
        entry = schema.MetadataT(name, self.buffer(content))
        self.model.metadata = [*(self.model.metadata or ()), entry]

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        (folder / "model.tflite").write_bytes(builder.Output())
        return folder / "model.tflite"


def pack(builder, value):
    """Text, floats, a list of tables, or a table as a dict by slot. A number is one byte."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [pack(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    inner = {slot: pack(builder, item) for slot, item in value.items() if type(item) is not int}
    builder.StartObject(10)
    for slot, item in value.items():
        prepend = builder.PrependUOffsetTRelativeSlot if slot in inner else builder.PrependUint8Slot
        prepend(slot, inner.get(slot, item), 0)
    return builder.EndObject()


def chain(*ops):
    """Element-wise operators from `x`, each with an output that is named after it."""
    draft = Draft()
    draft.graph.inputs = [last] = [draft.tensor("x", (1, 4))]
    for op in ops:
        source, last = last, draft.tensor(op.lower(), (1, 4))
        draft.operator(op, [source], [last])
    draft.graph.outputs = [last]
    return draft


def converted(folder, **signatures):
    """Concrete functions as one file, with a signature for each."""
    tf.saved_model.save(tf.Module(), str(folder / "saved"), signatures)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
    converter.allow_custom_ops = True
    (folder / "model.tflite").write_bytes(converter.convert())
    return folder / "model.tflite"


def traced(function, **shapes):
    specs = [tf.TensorSpec(shape, name=name) for name, shape in shapes.items()]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def oracle(path, sample):
    interpreter = Interpreter(str(path))
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], sample.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def unpacked(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes())


def stage_files(opened, folder):
    """A stage for each node, and its file."""
    stages = wire(opened.graph, node_per_stage(opened.graph))
    return [(s, opened.cut(s).save(folder / f"stage_{s.index + 1}")) for s in stages]


def pipeline(opened, folder):
    """A function that runs those files in turn, from the model's inputs to its first output."""
    engines = [(stage, LiteRtEngine(path, {})) for stage, path in stage_files(opened, folder)]

    def run(*inputs):
        values = {port.tensor: x for port, x in zip(opened.graph.inputs, inputs, strict=True)}
        for stage, engine in engines:
            results = engine([values[key] for key in stage.inputs])
            values.update(zip(stage.outputs, results, strict=True))
        return values[opened.graph.outputs[0].tensor]

    return run
