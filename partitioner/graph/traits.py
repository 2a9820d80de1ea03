"""What holds for every model of a format. `partitioner.formats` declares it."""

# What the pieces that a model is cut into may be. A runtime names those that it takes.
KERAS_MODEL, GRAPH_DEF, ONNX_FILE, TFLITE_FILE = "Keras", "GraphDef", "ONNX", "TFLite"
TRACEABLE = "TensorFlow function"


class Traits:
    name: str
    label: str
    pieces: tuple[str, ...]
    # The runtime that runs its files as they are.
    default_target: str
    # What opening and cutting such a model imports, for `Task.using`.
    frameworks: tuple[str, ...] = ()
    # Where an image's channels are, unless a node says otherwise.
    channels_first = False
    trains = False
    # Whether some sizes are learnt by running the model, so that samples may change them.
    is_probed = True
    # Whether it runs any batch, whatever its input declares.
    takes_any_batch = False
    # The ops that can be sliced into parts.
    sliceable: tuple[str, ...] = ()


TRAITS: dict[str, Traits] = {}
